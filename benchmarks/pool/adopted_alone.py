"""Times single calls of numpy and OpenCV, back to back, on their own threads and after adopt()."""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import cv2
import numpy as np

from oarlock.threadpool import adopt

TURN, SETTLE = 0.1, 0.2  # seconds; OpenBLAS's own threads spin for about 0.1 after a turn
CASES = [
    *(("product", size) for size in (64, 96, 128, 256, 1024)),
    *(("matrix by vector", size) for size in (700, 2000)),
    ("dot", 20_000),
    ("solve", 500),
    ("eigh", 300),
    *(("resize", size) for size in (270, 540, 2160)),
]


@cache
def call_for(kind: str, size: int) -> Callable[[], object]:
    rng = np.random.default_rng(0)
    if kind == "resize":
        image = rng.integers(0, 256, (size, size * 16 // 9, 3), np.uint8)
        return partial(cv2.resize, image, None, fx=1.3, fy=1.3)
    vector = rng.random(size)
    if kind == "dot":
        return partial(np.dot, vector, vector)
    a, b = rng.random((2, size, size))
    calls: dict[str, Callable[[], object]] = {
        "product": lambda: a @ b,
        "matrix by vector": lambda: a @ vector,
        "solve": lambda: np.linalg.solve(a, vector),
        "eigh": lambda: np.linalg.eigh(a),
    }
    return calls[kind]


def turn(kind: str, size: int) -> float:
    """Microseconds for each call."""
    call, calls = call_for(kind, size), 0
    call()
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < TURN:
        call()
        calls += 1
    time.sleep(SETTLE)
    return 1e6 * elapsed / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="turns for each side and case (default: 7)")
    rounds = parser.parse_args().rounds
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as own, ProcessPoolExecutor(1, spawn) as adopted:
        for library in adopted.submit(adopt).result():
            print(f"{library.name} {library.version}: {library.detail}")
        print(f"\n| µs a call, median of {rounds} | Own threads | Adopted | Ratio |\n| --- | ---: | ---: | ---: |")
        for case in CASES:
            turns = [[side.submit(turn, *case).result() for side in (own, adopted)] for _ in range(rounds)]
            before, after = map(statistics.median, zip(*turns))
            print(f"| {case[0]}, {case[1]} | {before:,.1f} | {after:,.1f} | {after / before:.2f} |")


if __name__ == "__main__":
    main()
