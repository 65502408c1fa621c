"""Tasks that wait: for other tasks, inside blocking(), or with no warning."""

import asyncio
import contextvars
import queue
import threading
import time

import pytest

from oarlock.threadpool import Async, AsyncIO, ThreadPool, blocking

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


def test_a_chain_of_waits_outgrows_both_the_stack_and_the_cap_on_spares(pool):
    def descend(depth):
        return depth and 1 + pool.submit(descend, depth - 1).result()

    assert pool.submit(descend, 10_000).result() == 10_000


def test_waiters_do_not_use_up_a_tasks_recursion_limit(pool):
    def descend(tasks, frames):
        if frames:
            return descend(tasks, frames - 1)
        return tasks and 1 + pool.submit(descend, tasks - 1, 50).result()

    assert pool.submit(descend, 100, 50).result() == 100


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


def test_a_task_run_in_place_does_not_see_the_exception_that_its_waiter_handles(single):
    def child(_):
        try:
            raise ValueError
        except ValueError as error:
            return threading.get_ident(), error.__context__

    def parent():
        try:
            raise KeyError
        except KeyError:
            assert [single.submit(child, 0).result(), *single.map(child, [0])] == [(threading.get_ident(), None)] * 2
            raise

    assert isinstance(single.submit(parent).exception(), KeyError)


def test_a_lock_can_be_held_across_a_wait(pool):
    lock = threading.Lock()

    def contender():
        with lock:
            return 1

    def holder():
        with lock:
            child = pool.submit(int, "2")
            others = [pool.submit(contender) for _ in range(3)]
            value = child.result(timeout=30)
        return value + sum(other.result() for other in others)

    assert pool.submit(holder).result() == 5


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


def test_consumers_ahead_of_their_producer(pool):
    items = queue.SimpleQueue()
    consumers = [pool.submit(items.get, timeout=30) for _ in range(10)]
    pool.submit(lambda: [items.put(i) for i in range(10)])
    assert sorted(consumer.result() for consumer in consumers) == list(range(10))


def test_a_child_runs_while_its_parent_blocks(pool):
    def parent():
        child_ran = threading.Event()
        pool.submit(child_ran.set)
        return child_ran.wait(30)

    assert all(pool.submit(parent).result() for _ in range(5))


@pytest.mark.parametrize("timeout", [None, 30])
def test_a_waiter_returns_while_unrelated_tasks_go_on(pool, timeout):
    returned = threading.Event()

    def waiter():
        before = [pool.submit(returned.wait, 30) for _ in range(3)]
        own = pool.submit(time.sleep, 0.01)
        after = [pool.submit(returned.wait, 30) for _ in range(3)]
        own.result(timeout)
        returned.set()
        return before + after

    assert all(unrelated.result() for unrelated in pool.submit(waiter).result())


def test_async_io_tasks_block_together_and_leave_the_shared_pool_free():
    barrier, variable = threading.Barrier(101), contextvars.ContextVar("variable")
    variable.set("seen")
    futures = [AsyncIO(lambda: (barrier.wait(30), variable.get())) for _ in range(100)]
    Async(barrier.wait, 30).result()
    assert {future.result()[1] for future in futures} == {"seen"}


def test_async_io_starts_while_every_core_computes(sized_script):
    code = """
        done = threading.Event()
        def compute():
            while not done.is_set():
                pass
        busy = [Async(compute) for _ in range(ThreadPool.GetInstance().num_threads + 1)]
        print(AsyncIO(done.set).wait(30))
        done.set()
    """
    assert sized_script(code) == "True"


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
    assert len(pool.stats()["workers"]) <= 8  # a loaded machine can starve a worker, which then looks as if it polled


def test_spares_are_capped_and_retire(script):
    code = """
        import logging

        def threads():
            return len(os.listdir("/proc/self/task"))

        def block():
            with blocking():
                started.append(1)
                go.wait()

        logging.disable()  # a slow machine may stay at the cap long enough for its warning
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


def test_a_pool_stuck_at_the_cap_warns_once_with_stacks(script):
    code = """
        import logging, queue
        warnings = queue.SimpleQueue()
        logging.getLogger("oarlock.threadpool").addFilter(warnings.put)

        def stuck_here():
            with blocking():
                go.wait()

        with ThreadPool(1) as pool:
            go = threading.Event()
            for _ in range(300):
                pool.submit(stuck_here)
            try:
                record = warnings.get(timeout=40)
                time.sleep(0.05)
            finally:
                go.set()
        print(warnings.empty(), record.levelname, record.getMessage())
    """
    message = script(code)
    assert message.startswith("True WARNING Tasks are queued on")
    assert "and 256 more" in message and message.count("in stuck_here") == 1
