"""Tasks that wait: for other tasks, inside blocking(), or with no warning."""

import asyncio
import queue
import threading
import time

import pytest

from oarlock.threadpool import ThreadPool, blocking

pytestmark = pytest.mark.timeout(60)


@pytest.mark.parametrize("size", [1, 2, 8])
def test_recursive_fib(size):
    def fib(n):
        if n < 2:
            return n
        left, right = pool.submit(fib, n - 1), pool.submit(fib, n - 2)
        return left.result() + right.result()

    with ThreadPool(size) as pool:
        assert pool.submit(fib, 20).result() == 6765
    assert sum(row["tasks"] for row in pool.stats()["workers"]) == 21891


def test_a_chain_of_waits_outgrows_both_the_stack_and_the_cap_on_spares(single):
    def descend(depth):
        return depth and 1 + single.submit(descend, depth - 1).result()

    assert single.submit(descend, 10_000).result() == 10_000


def test_a_waiter_runs_the_task_that_it_awaits_and_no_other(single):
    def parent():
        awaited, unrelated = single.submit(threading.get_ident), single.submit(threading.get_ident)
        assert awaited.result() == threading.get_ident()
        assert not unrelated.done()
        assert unrelated.result(timeout=30) != threading.get_ident()

    single.submit(parent).result()


def test_a_task_is_not_run_in_place_by_an_outsider_another_pool_or_an_event_loop(single):
    def runs_in_place():
        return single.submit(threading.get_ident).result() == threading.get_ident()

    async def under_a_loop():
        return runs_in_place()

    assert single.submit(runs_in_place).result()
    assert not runs_in_place()
    assert not ThreadPool.GetInstance().submit(runs_in_place).result()
    assert not single.submit(asyncio.run, under_a_loop()).result()


def test_a_lock_can_be_held_across_a_wait(single):
    lock = threading.Lock()

    def contender():
        with lock:
            return 1

    def holder():
        with lock:
            child = single.submit(int, "2")
            others = [single.submit(contender) for _ in range(3)]
            value = child.result(timeout=30)
        return value + sum(other.result() for other in others)

    assert single.submit(holder).result() == 5


def test_blocking_gives_up_the_seat_even_if_the_task_looks_busy(single):
    flag = threading.Event()

    def spin():
        with blocking(), blocking():
            while not flag.is_set():
                pass

    future = single.submit(spin)
    single.submit(flag.set)
    try:
        assert future.wait(30)
    finally:
        flag.set()


def test_blocking_must_end_on_its_own_thread(single):
    with (section := blocking()), pytest.raises(RuntimeError, match="thread where it began"):
        single.submit(section.__exit__, None, None, None).result()


def test_consumers_ahead_of_their_producer_while_another_worker_computes():
    items, stop = queue.SimpleQueue(), threading.Event()

    def compute():
        while not stop.is_set():
            pass

    with ThreadPool(2) as pool:
        pool.submit(compute)
        consumers = [pool.submit(items.get, timeout=30) for _ in range(5)]
        pool.submit(lambda: [items.put(i) for i in range(5)])
        try:
            assert sorted(consumer.result() for consumer in consumers) == list(range(5))
        finally:
            stop.set()


def test_a_task_that_polls_is_replaced_too(single):
    flag = threading.Event()

    def poll():
        while not flag.is_set():
            time.sleep(0.003)

    future = single.submit(poll)
    single.submit(flag.set)
    try:
        assert future.wait(30)
    finally:
        flag.set()


def test_waiting_for_the_gil_is_not_blocking():
    def compute():
        end = time.thread_time() + 0.03
        while time.thread_time() < end:
            pass

    with ThreadPool(2) as pool:
        for _ in range(16):
            pool.submit(compute)
    assert len(pool.stats()["workers"]) <= 4  # a loaded machine can make the monitor err once or twice


def test_spares_are_capped_and_retire(script):
    code = """
        def threads():
            return len(os.listdir("/proc/self/task"))

        def block():
            with blocking():
                started.append(1)
                go.wait()

        pool, go, started = ThreadPool(1), threading.Event(), []
        futures = [pool.submit(block) for _ in range(300)]
        while len(started) < 257:
            time.sleep(0.01)
        time.sleep(0.05)
        print(len(started))
        go.set()
        for future in futures:
            future.result()
        while threads() > 3:  # this one, the monitor and one worker
            time.sleep(0.05)
        print(pool.submit(int, "1").result())
    """
    assert script(code).split() == ["257", "1"]
