"""Model-checks the real deque, sleep protocol, join, permits and teams under Relacy. A weakened order must fail."""

import os
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(900)

MODEL = Path(__file__).with_name("model")
CORE = Path(__file__).parents[3] / "threadpool" / "core"
EFFORT = int(os.environ.get("OARLOCK_TEST_EFFORT", "1"))  # `make check-all` searches further
DEQUE = ["last_items", "two_thieves", "wrap_and_grow"]
SLEEP = ["going_to_sleep", "searcher_leaves", "worker_blocks"]
SCOPES = ["first_low_task", "high_taken_back", "seat_beside_low", "loan_meets_change", "cancelled_in_line"]
CORES = ["one_helper_leaves", "raised_in_line", "low_gives_way", "racks_grow"]
TEAMS = ["teammate_sleeps", "teammate_retires", "two_leaders"]


def executions(scenario):
    """Enough to catch each weakened order below. The two leaders' is rare."""
    return 60_000 if scenario == "two_leaders" else 20_000


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    if not Path("/usr/include/relacy/relacy.hpp").exists():
        pytest.skip("needs Relacy: apt install relacy-dev")
    folder = tmp_path_factory.mktemp("model")
    sources = [MODEL / "scenarios.c", *(source for source in CORE.glob("*.c") if source.name != "platform.c")]
    intercepted = ["-std=gnu11", "-O1", f"-I{CORE}", "-include", MODEL / "intercept.h"]
    subprocess.run(["cc", *intercepted, "-c", *sources], cwd=folder, check=True)
    # Relacy switches stacks with longjmp, which a fortified one refuses.
    flags = ["-std=c++11", "-O1", "-w", "-U_FORTIFY_SOURCE", "-pthread", "-o", folder / "checker"]
    subprocess.run(["c++", *flags, MODEL / "checker.cpp", *folder.glob("*.o")], check=True)

    def run(*arguments):
        done = subprocess.run([folder / "checker", *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode in (0, 1) and "verdict: " in done.stdout, done.stdout + done.stderr
        return done.stdout.rpartition("verdict: ")[2].partition(",")[0], done.stdout

    return run


@pytest.mark.parametrize(
    ("scenario", "preemptions"),
    [
        *((scenario, 2 if EFFORT == 1 else 3) for scenario in DEQUE[:2]),
        *((scenario, 1 if EFFORT == 1 else 2) for scenario in ("wrap_and_grow", "going_to_sleep")),
    ],
)
def test_every_execution_with_few_preemptions(check, scenario, preemptions):
    verdict, history = check(scenario, "bound", preemptions)
    assert verdict == "SUCCESS", history


@pytest.mark.parametrize("scenario", [*DEQUE, *SLEEP, *SCOPES, *CORES, *TEAMS, "join_meets_thief"])
def test_seeded_executions_with_any_number(check, scenario):
    verdict, history = check(scenario, "random", executions(scenario) * EFFORT)
    assert verdict == "SUCCESS", history


@pytest.mark.parametrize(
    ("scenario", "weakening", "failure"),
    [
        # The first three are the two fences of Chase and Lev: an item is then taken twice.
        ("last_items", "deque_pop store acq_rel", "USER ASSERT FAILED"),
        ("last_items", "deque_pop load acq_rel", "USER ASSERT FAILED"),
        ("last_items", "deque_peek load acq_rel", "USER ASSERT FAILED"),
        ("last_items", "deque_claim update acq_rel", "USER ASSERT FAILED"),
        ("wrap_and_grow", "deque_offer store relaxed", None),
        ("wrap_and_grow", "deque_grow store relaxed", "DATA RACE"),
        # Each side of "write, then read what the other side writes": a wake-up is then missed.
        ("going_to_sleep", "deque_push store acq_rel", "DEADLOCK"),
        ("searcher_leaves", "pool_notify load acq_rel", "DEADLOCK"),
        ("searcher_leaves", "stop_searching update acq_rel", "DEADLOCK"),
        ("going_to_sleep", "deque_has_items load acq_rel", "DEADLOCK"),
        ("worker_blocks", "deque_has_items load acq_rel", "DEADLOCK"),
        ("raised_in_line", "put_back load acq_rel", "DEADLOCK"),
        ("one_helper_leaves", "eviction_end update relaxed", "USER ASSERT FAILED"),
        ("racks_grow", "rack_at load relaxed", "DATA RACE"),
        ("low_gives_way", "deal store relaxed", None),
        ("first_low_task", "pool_note_priorities store relaxed", "DEADLOCK"),
        ("going_to_sleep", "latch_count_down update relaxed", "DATA RACE"),
        ("join_meets_thief", "latch_is_open load relaxed", None),
        ("teammate_sleeps", "call update relaxed", "DATA RACE"),
        ("teammate_sleeps", "await_call load relaxed", "DATA RACE"),
        ("two_leaders", "team_leave load acq_rel", "DEADLOCK"),
    ],
)
def test_a_weakened_order_is_caught(check, scenario, weakening, failure):
    verdict, _ = check(scenario, "random", executions(scenario), *weakening.split())
    assert verdict != "SUCCESS" and failure in (verdict, None)
