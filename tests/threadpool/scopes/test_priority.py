"""The order in which a pool starts tasks of different priorities, and how a waiter lends its own."""

import asyncio
import threading

import pytest

from oarlock.threadpool import Future, ThreadPool, blocking, scope, when_all
from oarlock.threadpool._pool import _thread_priority

pytestmark = pytest.mark.timeout(60)
AGEING_PERIOD = 16


@pytest.fixture
def hog(single, occupy):
    def start(priority):
        with scope(priority=priority):
            return occupy(single)

    return start


def order_of(pool, hog, priorities):
    """The tasks are run one at a time: each is too quick for a higher one to be given an extra seat meanwhile."""
    order, first = [], hog("high")
    for number, priority in enumerate(priorities):
        with scope(priority=priority):
            pool.submit(order.append, number)
    first.set()
    pool.shutdown()
    return order


def test_higher_tasks_start_first_and_equals_in_order(single, hog):
    assert order_of(single, hog, ["low", "normal", "high"] * 3) == [2, 5, 8, 1, 4, 7, 0, 3, 6]


@pytest.mark.parametrize(("lower", "higher"), [("low", "normal"), ("low", "high"), ("normal", "high")])
def test_a_lower_task_is_not_starved(single, hog, lower, higher, eventually):
    ended = []

    def again():
        if not ended:
            single.submit(again)

    with scope(priority=higher):
        for _ in range(4):
            single.submit(again)
    with scope(priority=lower):
        single.submit(ended.append, True)
    try:
        eventually(lambda: ended)
    finally:
        ended.append(False)


def test_dropped_tasks_use_up_no_turns(single, hog):
    first, started = hog("high"), []
    with scope(priority="low") as dropped:
        for _ in range(100):
            single.submit(int)
    dropped.cancel()
    with scope(priority="low"):
        single.submit(lambda: started.append(single.stats()["priorities"]["normal"]["queued"]))
    for _ in range(100 * AGEING_PERIOD):
        single.submit(int)
    first.set()
    single.shutdown()
    assert started[0] > 0


def test_a_task_gets_a_seat_beside_lower_ones_but_not_beside_equals(single, hog):
    for priority in ("low", "normal", "high"):
        hog(priority)
    waiting = []
    for priority in ("low", "normal", "high"):
        with scope(priority=priority):
            waiting.append(single.submit(int))
    assert not when_all(waiting).wait(0.05) and not any(future.done() for future in waiting)


def test_an_extra_seat_does_not_pass_to_low_tasks(single, hog):
    hog("low")
    with scope(priority="low"):
        queued = single.submit(int)
    for _ in range(3 * AGEING_PERIOD):
        with scope(priority="high"):
            single.submit(int).result()
    assert not queued.done()


@pytest.mark.parametrize(
    "wait",
    [
        Future.result,
        lambda future: when_all([future]).then(min).result(),
        lambda future: asyncio.run(asyncio.wait_for(awaited(future), 30)),
    ],
)
@pytest.mark.parametrize("priority", ["low", "normal"])
def test_a_queued_task_inherits(single, hog, wait, priority):
    hog("normal")
    with scope(priority=priority):
        other, needed = single.submit(int), single.submit(_thread_priority)
    with scope(priority="high"):
        assert wait(needed) == "high"
    assert not other.done()


async def awaited(future):
    return await future


def test_a_maps_items_inherit(single, hog):
    hog("normal")
    with scope(priority="low"):
        results = single.map(lambda _: _thread_priority(), range(3))
    with scope(priority="high"):
        assert next(results) == "high"


def until_high(started):
    started.set()
    while _thread_priority() != "high":
        pass


@pytest.mark.parametrize("in_scope", [True, False])
def test_a_running_task_inherits_until_it_ends(single, in_scope):
    started = threading.Event()
    if in_scope:
        with scope(priority="low"):
            needed = single.submit(until_high, started)
    else:
        needed = single.submit(until_high, started)
    started.wait()
    with scope(priority="high"):
        needed.result()
    assert single.submit(_thread_priority).result() == "normal"


def test_a_loan_passes_to_what_a_sleeping_task_waits_for(single):
    started = threading.Event()

    def middle():
        with blocking():
            single.submit(until_high, started).result()

    with scope(priority="low"):
        needed = single.submit(middle)
    started.wait()
    with scope(priority="high"):
        needed.result()


def test_a_waiter_in_no_scope_lends_nothing(single):
    with scope(priority="low"):
        future = single.submit(_thread_priority)
    assert future.result() == "low"


@pytest.mark.parametrize("priority", ["low", "high"])
@pytest.mark.parametrize("timeout", [None, 50], ids=["in place", "asleep"])
def test_a_recursion_takes_few_threads(priority, timeout):
    def leaves(depth):
        return sum(half.result(timeout) for half in [pool.submit(leaves, depth - 1) for _ in "ab"]) if depth else 1

    with ThreadPool(2) as pool, scope(timeout=50, priority=priority):
        assert pool.submit(leaves, 10).result() == 1024
    assert len(pool.stats()["workers"]) < (20 if timeout is None else 150)
