"""However a task waits for the tasks that it has submitted, the waits that are open at once take few threads."""

import concurrent.futures as standard
import threading
import time

import pytest

from oarlock.threadpool import when_all, when_any

pytestmark = pytest.mark.timeout(100)

JOINS = """
import concurrent.futures as standard, os
from oarlock.threadpool import *

def submit(ns):
    return [Async(fib, n) for n in ns]

def after(wait):
    def join(ns):
        wait(futures := submit(ns))
        return [future.result() for future in futures]
    return join

def in_a_group(ns):
    with TaskGroup() as group:
        futures = [group.submit(fib, n) for n in ns]
    return [future.result() for future in futures]

joins = {
    "when_all": lambda ns: when_all(submit(ns)).result(),
    "then": lambda ns: [future.result() for future in [future.then(int) for future in submit(ns)]],
    "inside then": lambda ns: [future.result() for future in [Async(int, n).then(fib) for n in ns]],
    "nested": lambda ns: when_all([when_all(submit(ns)).then(sum), when_any(submit([0])).then(Future.get)]).result(),
    "when_any": after(lambda futures: when_any(futures).result()),
    "timeout": lambda ns: [future.result(60) for future in submit(ns)],
    "wait": after(standard.wait),
    "first completed": after(lambda futures: standard.wait(futures, return_when=standard.FIRST_COMPLETED)),
    "first exception": after(lambda futures: standard.wait(futures, return_when=standard.FIRST_EXCEPTION)),
    "as_completed": lambda ns: [future.result() for future in standard.as_completed(submit(ns))],
    "map": lambda ns: ThreadPool.GetInstance().map(fib, ns),
    "group": in_a_group,
}

def fib(n):
    return n if n < 2 else sum(joins[os.environ["JOIN"]]([n - 1, n - 2]))

def threads_used():
    return sum(row["name"].startswith("worker") for row in ThreadPool.GetInstance().stats()["workers"])
"""
IN_PLACE = ["when_all", "then", "inside then", "nested", "wait", "first exception", "group"]
ASLEEP = ["when_any", "timeout", "first completed", "as_completed", "map"]


@pytest.mark.parametrize("join", IN_PLACE + ASLEEP)
def test_a_recursion(script, join):
    """It makes 2,583 waits, 16 deep. Sleepers take some 30 threads, and more as a slow machine opens more branches."""
    code = "print(Async(fib, 17).result(), threads_used())"
    result, threads = map(int, script(code, prelude=JOINS, JOIN=join, OARLOCK_NUM_THREADS="2").split())
    assert result == 1597 and threads <= (40 if join in IN_PLACE else 300)


@pytest.mark.parametrize("join", ["when_all", "when_any", "then", "as_completed"])
def test_a_queue_of_tasks_that_each_wait(script, join):
    code = "print(sum(when_all(submit([4] * 500)).result()), threads_used())"
    result, threads = map(int, script(code, prelude=JOINS, JOIN=join, OARLOCK_NUM_THREADS="2").split())
    assert result == 1500 and threads <= 100


@pytest.mark.parametrize(
    "wait",
    [
        lambda futures: when_any(futures).wait(),
        lambda futures: when_all(futures).wait(),
        lambda futures: standard.wait(futures, return_when=standard.FIRST_COMPLETED),
        lambda futures: standard.wait(futures, return_when=standard.FIRST_EXCEPTION),
        lambda futures: next(standard.as_completed(futures)),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_waiter_that_may_return_early_is_not_held_by_a_slow_input(pool, wait, order):
    def race():
        stop = threading.Event()
        slow, failing = pool.submit(stop.wait, 30), pool.submit(int, "x")
        wait([slow, failing][::order])
        stop.set()
        return slow.result(), type(failing.exception())

    assert pool.submit(race).result() == (True, ValueError)


@pytest.mark.parametrize("loops", [1, 3])
@pytest.mark.parametrize("from_a_task", [False, True])
def test_tasks_that_keep_waiting_do_not_keep_others_out(single, loops, from_a_task):
    stop = threading.Event()

    def keep_waiting():
        while not stop.is_set():
            single.submit(time.sleep, 0.0001).result(30)

    def start_all():
        futures = [*(single.submit(keep_waiting) for _ in range(loops)), single.submit(stop.set)]
        return when_all(futures).wait(30)

    try:
        assert single.submit(start_all).result() if from_a_task else start_all()
    finally:
        stop.set()
