"""A system that refuses to start a thread: a task runs, or someone gets an error."""

import functools

import pytest

pytestmark = pytest.mark.timeout(60)

PRELUDE = """
import concurrent.futures as standard, ctypes, logging, os, sys, threading, time
from oarlock.threadpool import *
allow, shared = ctypes.CDLL(None).allow, ThreadPool.GetInstance()
# A pool that starves for a second says so, in the log or from C. Python's errors must still show.
logging.disable()
sys.stderr = open(os.dup(2), "w")
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
"""


@pytest.fixture
def limited(sized_script, preloaded):
    return functools.partial(sized_script, prelude=PRELUDE, LD_PRELOAD=preloaded("thread_limit"))


def test_a_pool_with_no_thread_refuses_tasks_until_it_can_have_one(limited):
    code = """
        def in_a_group(fn, arg):
            with TaskGroup() as group:
                group.submit(fn, arg)

        def as_a_continuation(fn, arg):
            (first := Future()).set_result(arg)
            first.then(fn).result()

        ran = []
        allow(0)
        for submit in (Async, AsyncIO, shared.map, ThreadPoolExecutor().submit, in_a_group, as_a_continuation):
            try:
                submit(ran.append, [0])
            except RuntimeError as error:
                assert "can't start new thread" in str(error)
            else:
                raise AssertionError(submit)
        shared.shutdown()
        allow(1)
        print(Async(len, ran).result())
    """
    assert limited(code) == "0"


def test_loops_and_chains_need_no_thread(limited):
    code = """
        allow(0)
        items = []
        def body(start, stop):
            items.extend(range(start, stop))
        parallel_for(50, body)
        parallel_for(50, ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)(body))
        first = last = Future()
        for _ in range(2000):
            last = when_any([last])
        first.set_result(1)
        print(len(items), last.done())
    """
    assert limited(code) == "100 True"


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_waiters_run_what_no_thread_can_be_had_for(limited, threads):
    code = f"""
        def descend(depth):
            return depth and 1 + Async(descend, depth - 1).result()

        def fib(n):
            if n < 2:
                return n
            futures = [Async(fib, n - 1), Async(fib, n - 2)]
            when_any(futures).wait()
            next(standard.as_completed(futures))
            return sum(shared.map(Future.result, futures)) + when_all(futures).then(lambda _: 0).result()

        allow({threads})
        print(Async(descend, 200).result(), Async(fib, 8).result(), Async(descend, 10**5).exception())
    """
    assert limited(code).startswith("200 21 can't start new thread")


def test_waits_that_pass_between_pools(limited):
    code = """
        pools = ThreadPool(1), ThreadPool(1)
        def descend(depth):
            return depth and 1 + pools[depth % 2].submit(descend, depth - 1).result()
        for pool in pools:
            pool.submit(int).result()
        allow(0)
        print(descend(4))
    """
    assert limited(code) == "4"


def test_a_blocked_task_is_replaced_once_the_limit_lifts(limited):
    code = """
        pool, go = ThreadPool(1), threading.Event()
        allow(1)
        blocked = pool.submit(go.wait, 30)
        pool.submit(go.set)
        assert not blocked.wait(0.1)
        allow(9)
        print(blocked.result())
    """
    assert limited(code) == "True"
