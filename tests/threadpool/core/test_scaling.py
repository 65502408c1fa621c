"""Runs the core on made-up machines of up to 256 CPUs, and counts the cache lines and wake-ups that a loop costs."""

import math
import subprocess
from collections import namedtuple
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(120)

SCALING = Path(__file__).with_name("scaling")
CORE = Path(__file__).parents[3] / "threadpool" / "core"
WRAPPED = ["clock_gettime", "process_has_cpu", "current_cpu", "move_to_cpu", "permit_hand_on", "futex_wake"]
Cost = namedtuple("Cost", "owner_lines most_helper_lines wakes most_wakes_by_one_thread")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    program = tmp_path_factory.mktemp("scaling") / "scaling"
    flags = ["-std=gnu11", "-O1", "-pthread", f"-I{CORE}", "-include", SCALING / "counting.h"]
    wraps = [f"-Wl,--wrap={name}" for name in WRAPPED]
    subprocess.run(["cc", *flags, SCALING / "scaling.c", *CORE.glob("*.c"), *wraps, "-lm", "-o", program], check=True)

    def run(cpus, scenario):
        folder = tmp_path_factory.mktemp("sysfs")
        describe_machine(folder, cpus)
        done = subprocess.run([program, str(cpus), folder, scenario], capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return {loop: Cost(*map(int, counts)) for loop, *counts in map(str.split, done.stdout.splitlines())}

    return run


def describe_machine(folder, cpus):
    """Two threads to a core, four caches and two nodes, interleaved so that a nearby number is not a nearby CPU."""
    for cpu in range(cpus):
        (folder / f"cpu{cpu}/node{cpu % 2}").mkdir(parents=True)
        for name, period in ("topology/thread_siblings_list", cpus // 2), ("cache/index3/shared_cpu_list", 4):
            path = folder / f"cpu{cpu}" / name
            path.parent.mkdir(parents=True)
            path.write_text(",".join(map(str, range(cpu % period, cpus, period))) + "\n")


@pytest.mark.parametrize("cpus", [2, 16, 256])
def test_the_cost_of_a_loop_grows_slowly_with_the_cores(run, cpus):
    costs = run(cpus, "loops")
    narrow, waking, wide = costs["narrow"], costs["waking"], costs["wide"]
    assert narrow.owner_lines <= 12 and narrow.wakes <= 2
    assert waking.wakes < 2 * cpus and waking.most_wakes_by_one_thread <= 6
    assert wide.wakes == 0
    assert 0 <= wide.owner_lines - min(cpus, 64) <= 10  # the shares that it deals
    for cost in costs.values():
        assert cost.most_helper_lines <= 30 + 4 * math.log2(cpus)


@pytest.mark.parametrize(
    ("cpus", "scenario"),
    [(32, "eviction"), (4, "many_boards"), (16, "siblings"), (64, "victims"), (256, "victims")],
)
def test_on_a_made_up_machine(run, cpus, scenario):
    run(cpus, scenario)
