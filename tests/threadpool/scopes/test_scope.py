"""A scope reaches all the work that is started in it, and stops that when it is cancelled or expires."""

import asyncio
import concurrent.futures
import contextvars
import ctypes
import gc
import itertools
import json
import random
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import CancelledError

import pytest

from oarlock.threadpool import (
    Async,
    AsyncIO,
    Future,
    TaskGroup,
    ThreadPool,
    ThreadPoolExecutor,
    parallel_for,
    scope,
    trace,
    when_all,
    when_any,
)

pytestmark = pytest.mark.timeout(60)


@pytest.fixture(params=["cancel", "timeout"])
def doomed(request):
    """Makes a scope that will stop in a moment, and gives the error with which it does."""

    def make():
        if request.param == "timeout":
            return scope(timeout=0.05)
        threading.Timer(0.05, (made := scope()).cancel).start()
        return made

    return make, CancelledError if request.param == "cancel" else TimeoutError


@pytest.fixture
def own_log(caplog):
    """Without the unread errors of earlier tests, which are logged when they are collected."""
    gc.collect()
    return caplog


def where(*_):
    return scope.current()


def in_group():
    with TaskGroup() as group:
        future = group.submit(where)
    return future.result()


def in_loop():
    seen = set()
    parallel_for(50, lambda *_: seen.add(where()), 1)
    (only,) = seen
    return only


def in_executor():
    with ThreadPoolExecutor(1) as executor:
        inside = executor.submit(where).result()
        assert contextvars.Context().run(executor.submit, where).result() is None
    return inside


async def in_coroutine():
    async def child():
        return await Async(where)

    return await asyncio.create_task(child())


@pytest.mark.parametrize(
    "start",
    [
        lambda: Async(where).result(),
        lambda: AsyncIO(where).result(),
        lambda: Async(lambda: Async(where).result()).result(),
        lambda: next(ThreadPool.GetInstance().map(where, [0])),
        lambda: contextvars.Context().run(Async, int).then(where).result(),
        in_group,
        in_loop,
        in_executor,
        lambda: asyncio.run(in_coroutine()),
    ],
)
def test_it_flows_into(start):
    with scope(timeout=50, priority="low") as request:
        assert start() is request
    assert start() is None


def test_a_callback_is_in_the_scope_that_added_it():
    future, seen, removed = Future(), [], []
    with scope() as adder:
        future.add_done_callback(lambda _: seen.append(Async(where).result()))
        future.add_done_callback(removed.append)
    future.add_done_callback(lambda _: seen.append(Async(where).result()))
    assert future.remove_done_callback(removed.append) == 1
    with scope(timeout=0) as finisher:
        future.set_result(None)
        assert where() is finisher
    assert seen == [adder, None] and not removed


def test_nesting_takes_the_earlier_deadline_and_the_nearest_priority():
    with scope(timeout=100, priority="low") as outer, scope(timeout=1000) as inner, scope(10, "high") as last:
        assert 10 < inner.remaining <= 100 and last.remaining <= 10 < outer.remaining
        assert [each.priority for each in (outer, inner, last)] == ["low", "low", "high"]
    with scope() as plain:
        assert (plain.remaining, plain.priority) == (None, "normal")


def test_cancelling_flows_down_and_not_up(occupied):
    pool, _ = occupied
    with scope() as outer:
        with scope() as sibling:
            pass
        with scope(), scope():  # nothing here holds either of these
            future = pool.submit(int)
        sibling.cancel()
        assert not outer.cancelled and not future.done()
        outer.cancel()
        with scope() as late:
            assert late.cancelled and future.cancelled()


def test_the_first_cause_stands():
    with scope(timeout=0) as request:
        request.cancel()
    assert request.expired and not request.cancelled and request.remaining == 0
    with pytest.raises(TimeoutError):
        request.check()


@pytest.mark.parametrize("options", [{"timeout": -1}, {"timeout": float("nan")}, {"priority": "urgent"}])
def test_senseless_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        scope(**options)


def test_a_timeout_that_is_no_number_is_refused():
    with pytest.raises(TypeError, match="timeout is 'high'"):
        scope("high")


def test_it_is_entered_once():
    with scope() as request, pytest.raises(RuntimeError, match="only once"), request:
        pass


def test_it_is_left_once_and_where_it_was_entered():
    with scope() as request, pytest.raises(RuntimeError, match="that entered it"):
        contextvars.copy_context().run(request.__exit__, None, None, None)
    assert scope.current() is None
    with pytest.raises(RuntimeError, match="left once"):
        request.__exit__(None, None, None)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_generators_that_end_in_any_order_leave_no_scope_behind(order):
    def stream():
        with scope(timeout=0):
            yield

    with scope() as outer:
        streams = [stream() for _ in order]
        for each in streams:
            next(each)
        for index in order:
            streams[index].close()
        assert scope.current() is outer


def test_queued_work_is_dropped_after_the_block_with_no_waiter(occupied, doomed, own_log):
    (pool, release), (make, error) = occupied, doomed
    ran, called_back = [], threading.Semaphore(0)
    with make():
        futures = [pool.submit(ran.append, number) for number in range(3)]
        futures += [futures[0].then(ran.append), when_all(futures[:2])]
        mapped = pool.map(ran.append, range(5))
    kept = pool.submit(ran.append, "kept")
    for future in futures:
        future.add_done_callback(lambda _: called_back.release())
    assert all(called_back.acquire(timeout=30) for _ in futures)
    with pytest.raises(error):
        futures[0].result()
    with pytest.raises(error):
        next(mapped)
    release.set()
    kept.result()
    pool.shutdown()
    del futures, future
    gc.collect()
    assert ran == ["kept"] and not own_log.records


@pytest.mark.parametrize("submit", [Async, AsyncIO, lambda *call: ThreadPoolExecutor(1).submit(*call)])
def test_nothing_starts_in_a_scope_that_has_stopped(submit):
    ran = []
    with scope(timeout=0):
        assert isinstance(submit(ran.append, 1).exception(), TimeoutError)
    with scope() as request:
        request.cancel()
        assert submit(ran.append, 2).cancelled()
    assert ran == []


@pytest.mark.parametrize(
    "wait",
    [
        Future.result,
        lambda future: future.exception(50),
        lambda future: concurrent.futures.wait([future]),
        lambda future: next(concurrent.futures.as_completed([future])),
        lambda future: when_any([future]).result(),
    ],
)
@pytest.mark.parametrize("on", [lambda call: call(), lambda call: Async(call).result()], ids=["thread", "worker"])
def test_a_waiter_wakes_whatever_it_waits_for(doomed, wait, on, eventually):
    (make, error), never = doomed, Future()

    def waiter():
        with make(), pytest.raises(error):
            wait(never)

    on(waiter)
    assert not never.done() and never._waiters == []
    with scope(timeout=0):
        assert not never.wait(0.001)
    eventually(lambda: never._done_callbacks == [])  # the thread that stopped the scope wakes first, and then clears up


def test_an_awaiter_wakes(doomed, eventually):
    (make, error), never = doomed, Future()

    async def request():
        with make(), pytest.raises(asyncio.CancelledError if error is CancelledError else error):
            await never

    asyncio.run(request())
    assert not never.done()
    eventually(lambda: never._done_callbacks == [])


def test_the_task_that_opened_a_scope_is_not_stuck_in_its_work(single, doomed):
    (make, error), release = doomed, threading.Event()

    def handler():
        with make(), pytest.raises(error):
            single.submit(release.wait, 30).result()
        with make(), pytest.raises(error):
            next(single.map(release.wait, [30]))

    try:
        single.submit(handler).result(20)
    finally:
        release.set()


def test_a_running_task_can_ask(doomed, own_log):
    make, error = doomed

    def endless():
        while True:
            scope.current().check()
            time.sleep(0.001)

    with make():
        read, unread = Async(endless), Async(endless)
    with pytest.raises(error):
        read.result()
    assert unread.wait() and unread.cancelled() == (error is CancelledError)
    ThreadPool.GetInstance().shutdown()
    del unread
    gc.collect()
    assert not own_log.records


def test_a_group_waits_for_what_runs_and_raises_for_what_was_dropped(single):
    started, ended = threading.Event(), []

    def task():
        started.set()
        while not request.cancelled:
            pass
        time.sleep(0.02)
        ended.append(True)

    with scope() as request, pytest.raises(CancelledError), TaskGroup(single) as group:
        group.submit(task)
        started.wait()
        request.cancel()
        group.submit(ended.append, False)
    assert ended == [True]


@pytest.mark.parametrize("wrap", [lambda body: body, ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)])
@pytest.mark.parametrize("on", [lambda call: call(), lambda call: Async(call).result()], ids=["main", "worker"])
def test_a_loop_stops(doomed, wrap, on):
    make, error = doomed

    def loop():
        with make(), pytest.raises(error):
            parallel_for(10**9, wrap(lambda start, stop: time.sleep(0.003 * (stop - start))), 1)

    on(loop)


def test_an_endless_map_stops(pool, doomed):
    make, error = doomed
    with make():
        results = pool.map(abs, iter(int, 1), buffersize=4)
    with pytest.raises(error):
        sum(results)


def test_a_long_chain_ends_though_it_ends_in_a_stopped_scope():
    last = first = Future()
    for _ in range(100):
        last = when_all([last])
    with scope(timeout=0):
        first.set_exception(KeyError())
    assert isinstance(last.exception(30), KeyError)


@pytest.mark.timeout(300)  # on crowded cores, each round trip may wait for a time slice
def test_finished_work_and_scopes_leave_nothing_behind(pool):
    with scope(timeout=1000):
        tracemalloc.start()
        try:
            for _ in range(15_000):
                pool.submit(int).result()
                with scope(timeout=1000):
                    pool.submit(int).result()
            grown = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    # Ten bytes a task. A free-threaded Python holds up to 60 kB of its own, however few the tasks.
    assert grown < 300_000


def test_a_scope_is_freed_without_the_collector(single, eventually):
    gc.disable()
    try:
        with scope(timeout=1000) as request:
            kept = single.submit(int)
            kept.result()
        reference = weakref.ref(request)
        del request
        eventually(lambda: reference() is None)
    finally:
        gc.enable()


def test_a_deep_chain_of_scopes_is_cancelled_and_freed():
    def nest():
        first = scope().__enter__()
        for _ in range(30_000):
            last = scope().__enter__()
        first.cancel()
        return last.cancelled

    assert contextvars.Context().run(nest)
    gc.collect()


@pytest.mark.parametrize("seed", range(3))
def test_no_task_is_lost_or_run_twice(seed, eventually):
    def caller(rng):
        for _ in range(60):
            ran = []
            with scope(rng.choice([None, 1e-4, 1e-3]), rng.choice(["low", "normal", "high"])) as request:
                futures = [pool.submit(ran.append, number) for number in range(rng.randint(1, 20))]
            if rng.random() < 0.4:
                request.cancel()
            with scope(priority="high"):
                concurrent.futures.wait(futures)
            assert sorted(ran) == [n for n, each in enumerate(futures) if not (each.cancelled() or each.exception())]

    with ThreadPool(3) as pool, ThreadPoolExecutor(4) as callers:
        rngs = map(random.Random, range(seed, 99, 15))
        for future in [rng.choice([pool, callers]).submit(caller, rng) for rng in rngs]:
            future.result()
    eventually(lambda: [row["queued"] for row in pool.stats()["priorities"].values()] == [0, 0, 0])


def test_a_forked_child_keeps_its_scope_and_its_deadlines(script):
    code = """
        import asyncio

        async def request():
            with scope(timeout=0.02):
                try:
                    await Future()
                except TimeoutError:
                    return True

        with scope(timeout=1000) as outer:
            assert asyncio.run(request())
            left = Async(time.sleep, 0.2)
            if not (child := os.fork()):
                assert asyncio.run(request()) and Async(scope.current).result() is outer
                outer.cancel()
                assert Async(int).cancelled() and left.done()
                os._exit(0)
            print(os.waitpid(child, 0)[1], left.result(), outer.cancelled)
    """
    assert script(code) == "0 None False"


def test_a_process_pool_does_not_stay_in_the_scope_that_forked_it(script):
    code = """
        import multiprocessing
        from oarlock.threadpool._pool import _thread_priority

        def work():
            return scope.current(), _thread_priority(), Async(abs, -1).result()

        with scope(priority="low"):
            processes = Async(multiprocessing.get_context("fork").Pool, 1).result()
        with processes:
            print(*processes.apply_async(work).get(20))
    """
    assert script(code) == "None normal 1"


def test_a_distant_deadline_does_not_hold_up_exit(script):
    assert script("with scope(timeout=1000) as kept: print(Async(abs, -1).result())") == "1"


def test_stats_count_by_priority(occupied):
    pool, release = occupied
    with scope(priority="low") as batch:
        for _ in range(3):
            pool.submit(int)
    with scope(priority="low"):
        pool.submit(time.sleep, 0.001)
    with scope(timeout=0, priority="high"):
        pool.submit(int)
    pool.submit(int).cancel()
    pool.submit(int)

    def column(name):
        return [pool.stats()["priorities"][priority][name] for priority in ("low", "normal", "high")]

    assert column("queued") == [4, 1, 0]
    batch.cancel()
    assert column("queued") == [1, 1, 0]
    release.set()
    with scope(priority="high"):
        pool.submit(lambda: (scope.current().cancel(), scope.current().check()))
    pool.shutdown()
    counts = [column(name) for name in ("queued", "timed", "cancelled", "expired", "stopped")]
    assert counts == [[0, 0, 0], [1, 0, 1], [3, 1, 0], [0, 0, 1], [0, 0, 1]]
    assert column("running_seconds")[0] >= 0.001 and column("waiting_seconds")[0] > 0


def test_a_trace_shows_the_scope(tmp_path):
    with trace(tmp_path / "trace.json"), scope(priority="high", name="request 7"):
        Async(int).result()
    events = {event.get("cat"): event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}
    span, task = events["scope"], events["task"]
    assert span["name"] == "request 7 (high)" and span["tid"] == task["tid"] and span["ts"] <= task["ts"]
