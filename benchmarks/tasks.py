"""Times what a task costs on ThreadPool and on the standard ThreadPoolExecutor, in interleaved rounds."""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor

from oarlock.threadpool import ThreadPool

Workload = Callable[[Executor, int], None]


def nothing() -> None:
    pass


def submit_all_then_wait(executor: Executor, count: int) -> None:
    for future in [executor.submit(nothing) for _ in range(count)]:
        future.result()


def one_at_a_time(executor: Executor, count: int) -> None:
    for _ in range(count):
        executor.submit(nothing).result()


def race(workload: Workload, count: int, executors: list[Executor], rounds: int) -> list[float]:
    """Each executor's median microseconds for one task."""
    samples: dict[Executor, list[float]] = {executor: [] for executor in executors}
    for executor in executors:
        workload(executor, 100)  # starts its threads
    for number in range(rounds):
        for executor in reversed(executors) if number % 2 else executors:
            start = time.perf_counter()
            workload(executor, count)
            samples[executor].append((time.perf_counter() - start) / count * 1e6)
    return [statistics.median(times) for times in samples.values()]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--tasks", type=positive, default=100_000, help="a tenth as many make the round trip")
    options = parser.parse_args()
    workloads = [
        (f"{options.tasks:,} no-op tasks, submit then result", submit_all_then_wait, options.tasks),
        ("One submit and result", one_at_a_time, max(1, options.tasks // 10)),
    ]

    pool = ThreadPool.GetInstance()
    print(f"Microseconds a task on {pool.num_threads} threads, median of {options.rounds} rounds\n")
    print("| Work | ThreadPool | ThreadPoolExecutor | Ratio |\n| --- | ---: | ---: | ---: |")
    with ThreadPoolExecutor(pool.num_threads) as standard:
        for name, workload, count in workloads:
            ours, theirs = race(workload, count, [pool, standard], options.rounds)
            print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
