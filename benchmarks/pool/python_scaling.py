"""Times pure Python tasks on pools of 1, 2, 4... threads, ours and the standard one, in interleaved rounds.

They gain from more cores only on a free-threaded Python. The runtime is imported first, as a server would have it.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

from oarlock.runtime import Predictor  # noqa: F401  (an extension that needed the GIL would turn it on)
from oarlock.threadpool import ThreadPool


def count(steps: int) -> int:
    total = 0
    for step in range(steps):
        total += step & 1
    return total


def submitted(pool: Executor, steps: int, each: int) -> int:
    return sum(future.result() for future in [pool.submit(count, each) for _ in range(steps // each)])


def mapped(pool: Executor, steps: int, each: int) -> int:
    return sum(pool.map(count, [each] * (steps // each)))


def halved(pool: Executor, steps: int, each: int) -> int:
    def split(part: int) -> int:
        if part <= each:
            return count(part)
        half = pool.submit(split, part // 2)
        return split(part // 2) + half.result()

    return pool.submit(split, steps).result()


Work = Callable[[Executor, int], int]
Pool = Callable[[int], Executor]
CASES: list[tuple[str, Pool, Work]] = [
    *(
        (f"{work.__name__}, {each} steps a task, {label}", pool, partial(work, each=each))
        for work in (submitted, mapped)
        for each in (256, 16384)
        for label, pool in (("oarlock", ThreadPool), ("standard", ThreadPoolExecutor))
    ),
    ("halved, 256 steps a task, oarlock", ThreadPool, partial(halved, each=256)),  # the standard pool would deadlock
]


def seconds(make_pool: Pool, threads: int, work: Work, steps: int) -> float:
    with make_pool(threads) as pool:
        list(pool.map(time.sleep, [0.001] * threads))  # starts the threads
        start = time.perf_counter()
        total = work(pool, steps)
        taken = time.perf_counter() - start
    assert total == steps // 2
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--size", type=int, default=23, choices=range(14, 31), help="a case takes 2^SIZE steps")
    arguments = parser.parse_args()
    cores = ThreadPool.GetInstance().num_threads
    sizes = sorted({cores, *(1 << power for power in range(cores.bit_length()))})
    print(f"The GIL is {'on' if getattr(sys, '_is_gil_enabled', lambda: True)() else 'off'}.")
    print(f"{'Median ms, and speed-up; threads:':42}", *(f"{size:>15}" for size in sizes))
    for name, pool, work in CASES:
        rounds = [[seconds(pool, size, work, 1 << arguments.size) for size in sizes] for _ in range(arguments.rounds)]
        medians = [statistics.median(times) for times in zip(*rounds)]
        print(f"{name:42}", *(f"{median * 1e3:8.1f} {medians[0] / median:5.1f}x" for median in medians))


if __name__ == "__main__":
    main()
