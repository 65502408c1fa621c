"""Paddle's test of its framework's thread pool, step for step, and with more asserted."""

import threading
import time

from oarlock.threadpool import Async, ThreadPool
from tests.runtime.compat.threads import run_threads


def test_concurrent_init(script):
    """The pool is made by the import, and its first task starts the scheduler, so a new process races both."""
    code = """
        import sys, threading
        barrier, pools, ran = threading.Barrier(50), [], []
        def begin(number):
            barrier.wait()
            from oarlock.threadpool import ThreadPool
            pools.append(pool := ThreadPool.GetInstance())
            barrier.wait()
            pool.submit(ran.append, number).result(60)
        assert "oarlock.threadpool" not in sys.modules
        sys.setswitchinterval(1e-6)
        threads = [threading.Thread(target=begin, args=(number,)) for number in range(50)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        print(len(pools), len(set(map(id, pools))), sorted(ran) == list(range(50)))
    """
    assert script(code) == "50 1 True"


def test_concurrent_run():
    total, futures, sum_lock, futures_lock = 0, [], threading.Lock(), threading.Lock()

    def add_one():
        nonlocal total
        with sum_lock:
            total += 1

    def do_sum(count):
        for _ in range(count):
            with futures_lock:
                futures.append(Async(add_one))

    run_threads(do_sum, range(1, 51))
    for future in futures:
        future.wait()
    assert total == 1275


def test_performance():
    sums = []

    def task():
        sums.append(sum(range(1000)))

    def submit(count):
        for _ in range(count):
            Async(task)  # the future is dropped

    def call(count):
        for _ in range(count):
            task()

    ways = {
        "thread pool": lambda: submit(1000),
        "sequence": lambda: call(1000),
        "two threads": lambda: run_threads(call, [500, 500]),
    }
    for name, way in ways.items():
        start = time.perf_counter()
        way()
        print(f"{name}: {(time.perf_counter() - start) * 1e3:.3f} ms")
    ThreadPool.GetInstance().shutdown()  # waits for its tasks, and leaves it usable
    assert sums == [499500] * 3000
