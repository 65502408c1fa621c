"""Times native tasks and parallel_for on oarlock, oneTBB and Rayon, in one process and in interleaved rounds.

oneTBB comes from `pip install tbb-devel`, and Rayon from Debian's librust-rayon-dev. A missing peer is left out.
"""

import argparse
import ctypes
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from ctypes import CDLL, c_double, c_int, c_int64, c_long, c_void_p
from pathlib import Path

from oarlock.threadpool import ThreadPool, _pool, get_include

SOURCES = Path(__file__).with_name("native")
DEBIAN_CRATES = Path("/usr/share/cargo/registry")
FIB_30, TASKS = 832_040, 1_346_268
ITEM_NS = 100_000


class Trial(ctypes.Structure):
    _fields_ = (
        ("loop", c_void_p),
        ("count", c_int),
        ("item_ns", c_int64),
        ("idle_ns", c_int64),
        ("wall_ns", ctypes.POINTER(c_double)),
        ("cores", c_double),
    )


def compile_library(folder: Path, compiler: str, source: str, *flags: str) -> CDLL:
    target = folder / f"{source}.so"
    subprocess.run([compiler, "-O2", "-shared", "-fPIC", SOURCES / source, *flags, "-o", target], check=True)
    return CDLL(str(target))


def build_oarlock(folder: Path) -> CDLL:
    library = compile_library(folder, "cc", "with_oarlock.c", f"-I{get_include()}")
    unwrap = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    c_void_p.in_dll(library, "pool").value = unwrap(_pool._C_API, b"oarlock.threadpool._pool._C_API")
    return library


def build_tbb(folder: Path) -> CDLL | None:
    include, lib = Path(sys.prefix, "include"), Path(sys.prefix, "lib")
    if not (include / "oneapi/tbb.h").exists():
        return None
    flags = ["-DNDEBUG", "-fno-semantic-interposition", f"-I{include}", str(lib / "libtbb.so.12"), f"-Wl,-rpath,{lib}"]
    return compile_library(folder, "c++", "with_tbb.cpp", *flags)


def build_rayon(folder: Path) -> CDLL | None:
    if not shutil.which("cargo") or not any(DEBIAN_CRATES.glob("rayon-*")):
        return None
    crate = shutil.copytree(SOURCES, folder / "crate")
    source = ["--config=source.crates-io.replace-with='debian'", f"--config=source.debian.directory='{DEBIAN_CRATES}'"]
    subprocess.run(["cargo", "build", "--quiet", "--release", "--offline", *source], cwd=crate, check=True)
    return CDLL(str(crate / "target/release/libwith_rayon.so"))


class Contender:
    def __init__(self, harness: CDLL, library: CDLL, inside: bool = False) -> None:
        self.harness, self.library, self.inside = harness, library, inside
        library.run_fib.argtypes, library.run_fib.restype = [c_long], c_long

    def task_ns(self) -> float:
        start = time.perf_counter_ns()
        if self.library.run_fib(30) != FIB_30:
            raise AssertionError("fib(30) came out wrong")
        return (time.perf_counter_ns() - start) / TASKS

    def loops(self, count: int, item_ns: int, idle_ns: int) -> tuple[float, float]:
        """The median microseconds that a loop takes beyond one item, and the percentage of a core used."""
        times = (c_double * count)()
        trial = Trial(ctypes.cast(self.library.run_loop, c_void_p), count, item_ns, idle_ns, times)
        if self.inside:
            self.library.run_inside(self.harness.run_trial, ctypes.byref(trial))
        else:
            self.harness.run_trial(ctypes.byref(trial))
        return (statistics.median(times) - item_ns) / 1e3, 100 * trial.cores


WORKLOADS: dict[str, Callable[[Contender], float]] = {
    "fib(30), ns a task": Contender.task_ns,
    "Two 100 µs items, back to back, µs of overhead": lambda contender: contender.loops(300, ITEM_NS, 0)[0],
    "Two 100 µs items after 10 ms idle, µs of overhead": lambda contender: contender.loops(15, ITEM_NS, 10**7)[0],
    "An empty loop every millisecond, % of a core": lambda contender: contender.loops(100, 0, 10**6)[1],
}


def build_contenders(folder: Path) -> dict[str, Contender]:
    harness = compile_library(folder, "cc", "harness.c")
    contenders = {"oarlock": Contender(harness, build_oarlock(folder))}
    if tbb := build_tbb(folder):
        contenders["oneTBB"] = Contender(harness, tbb)
    if rayon := build_rayon(folder):
        contenders["Rayon"] = Contender(harness, rayon)
        contenders["Rayon, from inside"] = Contender(harness, rayon, inside=True)
    return contenders


def race(contenders: dict[str, Contender], rounds: int) -> None:
    print(f"{ThreadPool.GetInstance().num_threads} cores, median of {rounds} rounds; lower is better\n")
    print("| Work |", " | ".join(contenders), "|\n| --- |" + " ---: |" * len(contenders))
    for contender in contenders.values():
        contender.task_ns()  # starts its threads
    for title, workload in WORKLOADS.items():
        samples: dict[str, list[float]] = {name: [] for name in contenders}
        for number in range(rounds):
            for name in reversed(contenders) if number % 2 else contenders:
                time.sleep(0.02)  # the last contender's threads stop spinning
                samples[name].append(workload(contenders[name]))
        print(f"| {title} |", " | ".join(f"{statistics.median(row):.1f}" for row in samples.values()), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be 1 or more")
    with tempfile.TemporaryDirectory() as folder:
        race(build_contenders(Path(folder)), rounds)


if __name__ == "__main__":
    main()
