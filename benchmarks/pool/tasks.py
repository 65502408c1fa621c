"""What a Python task costs, beside the peers: `pytest benchmarks/pool/tasks.py`.

pytest-benchmark times our side. Each peer runs once before each of its rounds, so that drift in the machine's speed
reaches all alike. The peers' medians are printed, and saved in the benchmark's `extra_info`.
"""

import concurrent.futures
import gc
import hashlib
import importlib.util
import statistics
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any

import pytest

from oarlock.threadpool import Async, ThreadPool, ThreadPoolExecutor, scope

Work = Callable[[], object]
Race = Callable[..., None]

POOL = ThreadPool.GetInstance()
MANY = 100_000


@pytest.fixture
def standard() -> Iterator[Executor]:
    with concurrent.futures.ThreadPoolExecutor(POOL.num_threads) as executor:
        yield executor


@pytest.fixture(params=["ThreadPool", "ThreadPoolExecutor"])
def ours(request: pytest.FixtureRequest) -> Iterator[Executor]:
    with POOL if request.param == "ThreadPool" else ThreadPoolExecutor(POOL.num_threads) as executor:
        yield executor


@pytest.fixture
def report(request: pytest.FixtureRequest, benchmark: Any, capsys: pytest.CaptureFixture[str]) -> Race:
    def show(unit: str, own: float, peers: dict[str, float]) -> None:
        benchmark.extra_info.update(unit=unit, oarlock=own, **peers)
        others = "".join(f"; {name} {value:.4g} ({value / own:.3g}x)" for name, value in peers.items())
        with capsys.disabled():
            print(f"\n{request.node.name}, {unit}: oarlock {own:.4g}{others}")

    return show


@pytest.fixture
def race(benchmark: Any, report: Race) -> Race:
    def run(items: int, own: Work, peers: dict[str, Work], rounds: int) -> None:
        seconds: dict[str, list[float]] = {name: [] for name in peers}

        def run_peers() -> None:
            for name, work in peers.items():
                gc.collect()
                start = time.perf_counter()
                work()
                seconds[name].append(time.perf_counter() - start)
            gc.collect()

        own()  # starts the threads
        benchmark.pedantic(own, setup=run_peers, rounds=rounds)
        medians = {name: statistics.median(times) / items * 1e6 for name, times in seconds.items()}
        report("µs an item", benchmark.stats["median"] / items * 1e6, medians)

    return run


def nothing() -> None:
    pass


def identity(item: int) -> int:
    return item


def submit_all_then_wait(executor: Executor) -> None:
    for future in [executor.submit(nothing) for _ in range(MANY)]:
        future.result()


def on_fastthreadpool() -> None:
    """It has no futures, so the results are read from its queue."""
    pool = importlib.import_module("fastthreadpool").Pool(POOL.num_threads)
    for _ in range(MANY):
        pool.submit(nothing)
    pool.shutdown()
    for _ in pool.done:
        pass


def test_many_tasks(race: Race, ours: Executor, standard: Executor) -> None:
    peers: dict[str, Work] = {"standard": partial(submit_all_then_wait, standard)}
    if importlib.util.find_spec("fastthreadpool"):
        peers["fastthreadpool"] = on_fastthreadpool
    race(MANY, partial(submit_all_then_wait, ours), peers, rounds=5)


def test_many_tasks_in_a_scope(race: Race) -> None:
    def in_scope() -> None:
        with scope(timeout=100, priority="high"):
            submit_all_then_wait(POOL)

    race(MANY, in_scope, {"no scope": partial(submit_all_then_wait, POOL)}, rounds=5)


def test_recursion_on_every_core(race: Race) -> None:
    """Only a free-threaded Python can gain here."""

    def leaves(pool: Executor, depth: int) -> int:
        if not depth:
            return 1
        left, right = pool.submit(leaves, pool, depth - 1), pool.submit(leaves, pool, depth - 1)
        return right.result() + left.result()

    def tree(pool: Executor) -> None:
        pool.submit(leaves, pool, 16).result()

    with ThreadPool(1) as single:
        race(2**17, partial(tree, POOL), {"one worker": partial(tree, single)}, rounds=5)


def test_map(race: Race) -> None:
    peers = {"plain loop": lambda: [identity(item) for item in range(MANY)]}
    race(MANY, lambda: list(POOL.map(identity, range(MANY))), peers, rounds=31)


def test_round_trip(race: Race, ours: Executor, standard: Executor) -> None:
    def one_at_a_time(executor: Executor) -> None:
        for _ in range(2000):
            executor.submit(nothing).result()

    race(2000, partial(one_at_a_time, ours), {"standard": partial(one_at_a_time, standard)}, rounds=15)


def bytes_per_queued_task(executor: Executor) -> float:
    """Counts the caller's list of futures too. A ThreadPool's ring, 16 to 32 bytes a task, is not traced."""
    held = [True]

    def occupy() -> None:
        while held:  # computes, since a blocked worker would be replaced
            pass

    with executor:
        executor.submit(occupy)
        tracemalloc.start()
        futures = [executor.submit(identity, 1) for _ in range(10_000)]
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        held.clear()
    return size / len(futures)


@pytest.mark.parametrize("kind", [ThreadPool, ThreadPoolExecutor])
def test_memory(benchmark: Any, report: Race, kind: Callable[[int], Executor]) -> None:
    own = benchmark.pedantic(bytes_per_queued_task, (kind(1),))
    report("bytes a task", own, {"standard": bytes_per_queued_task(concurrent.futures.ThreadPoolExecutor(1))})


SMALL_TASKS: dict[str, Work] = {
    "python": partial(sum, range(100)),
    "hashing": partial(hashlib.sha256, bytes(64 * 1024)),  # releases the GIL
}


@pytest.mark.parametrize("kind", SMALL_TASKS)
def test_async_beside_a_loop_and_two_threads(race: Race, kind: str) -> None:
    task = SMALL_TASKS[kind]

    def with_async() -> None:
        for future in [Async(task) for _ in range(1000)]:
            future.wait()

    def loop(count: int) -> None:
        for _ in range(count):
            task()

    def two_threads() -> None:
        threads = [threading.Thread(target=loop, args=(500,)) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    race(1000, with_async, {"plain loop": partial(loop, 1000), "two threads": two_threads}, rounds=15)
