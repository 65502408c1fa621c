"""Compiles stress/ with the core, and runs each of its scenarios."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(120)

HERE = Path(__file__).parent
CORE = HERE.parents[2] / "threadpool" / "core"
COMPILER = [*shlex.split(os.environ.get("CC", "cc")), "-std=gnu11", "-pthread", "-g"]
EFFORT = int(os.environ.get("OARLOCK_TEST_EFFORT", "1"))  # `make check-all` runs for longer
CPUS = len(os.sched_getaffinity(0))
BUILDS = {
    "plain": ["-O2", "-Wall", "-Werror"],
    "tsan": ["-O1", "-fsanitize=thread"],
    "posix": ["-O1", "-DOARLOCK_PLAIN_POSIX"],
}
CASES = [
    *((build, 2, scenario) for build in ("plain", "tsan") for scenario in ("deque", "huge", "spares", "stand_in")),
    *(
        (build, permits, scenario)
        for build in ("plain", "tsan")
        for permits in (2, 16)
        for scenario in ("loops", "turns", "tasks", "wakeups", "spawns", "controls", "teams")
    ),
    *(("plain", permits, scenario) for permits in (1, 70) for scenario in ("loops", "huge", "tasks", "spawns")),
    *((build, CPUS, "nearby") for build in ("plain", "tsan") if 2 <= CPUS <= 256),
    *((build, permits, "priorities") for build in ("plain", "tsan") for permits in (2, 16)),
    *((build, permits, "giving_way") for build, permits in (("plain", 2), ("plain", 8), ("tsan", 3))),
    *((build, 2, scenario) for build in ("plain", "tsan") for scenario in ("line_order", "ageing", "lock_in_loop")),
    *((build, 2, scenario) for build in ("plain", "tsan") for scenario in ("ranked", "recall")),
    *(("plain", permits, "low_chunks") for permits in (1, 2)),
    ("plain", 2, "search_order"),
    ("plain", 1, "teams"),
    ("posix", 2, "loops"),
    ("posix", 2, "tasks"),
]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stress")

    def build(name):
        target = folder / name
        if not target.exists():
            if name == "tsan":
                require_tsan(folder)
            sources = sorted([*HERE.glob("stress/*.c"), *CORE.glob("*.c")])
            subprocess.run([*COMPILER, *BUILDS[name], f"-I{CORE}", *sources, "-lm", "-o", target], check=True)
        return target

    return build


def require_tsan(folder):
    empty = folder / "empty"
    command = [*COMPILER, *BUILDS["tsan"], "-x", "c", "-", "-o", empty]
    if subprocess.run(command, input=b"int main(void) { return 0; }").returncode or subprocess.run(empty).returncode:
        pytest.skip("ThreadSanitizer cannot build or run an empty program here")


@pytest.mark.parametrize(("build", "permits", "scenario"), CASES)
def test_stress(program, build, permits, scenario):
    done = subprocess.run(
        [program(build), str(permits), scenario, str(EFFORT)],
        env=os.environ | {"TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr
