"""Many threads use oarlock in every way at once. Fails on a wrong answer, a lost task, or memory that grows."""

import argparse
import faulthandler
import os
import sys
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Left alone, glibc keeps freed memory in each thread's cache, and at the top of each thread's heap, where malloc_trim
# does not reach. Both are bounded, but they fill over minutes, and so look like a leak or hide one.
TUNABLES = "glibc.malloc.tcache_count=0:glibc.malloc.trim_threshold=131072:glibc.malloc.mmap_threshold=4194304"


def positive(kind):
    def number(text):
        if not 0 < kind(text) < float("inf"):
            raise ValueError
        return kind(text)

    return number


def main():
    if TUNABLES not in (tunables := os.environ.get("GLIBC_TUNABLES", "")):
        os.environ["GLIBC_TUNABLES"] = f"{tunables}:{TUNABLES}".lstrip(":")
        os.execv(sys.executable, sys.orig_argv)
    os.environ.pop("OPENBLAS_NUM_THREADS", None)  # the test suite's, with which no product would need a team
    sys.path[:1] = [str(ROOT / "tests"), str(ROOT / "benchmarks/models")]
    from soak.faults import FAULTS
    from soak.rounds import Soak

    parser = argparse.ArgumentParser("tests/soak", description=__doc__)
    parser.add_argument("--minutes", type=positive(float), default=30, help="how long (default: 30)")
    parser.add_argument("--threads", type=positive(int), default=50, help="callers (default: 50)")
    parser.add_argument("--seed", type=int, default=0, help="of the inputs, and of each thread's choices (default: 0)")
    parser.add_argument(
        "--patience", type=positive(float), default=120, help="seconds in which some work must end (default: 120)"
    )
    parser.add_argument("--no-ppocr", action="store_true", help="leave out PP-OCR, even if it has been fetched")
    parser.add_argument("--inject", choices=FAULTS, help="a fault, which must make the soak fail")
    options = parser.parse_args()

    faulthandler.enable()
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    soak = Soak(options)
    failures = soak.run()
    soak.print_summary()
    print(*(f"FAILED: {failure}" for failure in failures[:5]), sep="\n", end="\n" * bool(failures))
    if failures:
        sys.stdout.flush()
        os._exit(1)  # an ordinary exit would wait for a lost task
    print("Passed.")


main()
