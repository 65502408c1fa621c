"""A pool's bound on what waits, and pipelines of maps."""

import itertools
import threading
from concurrent.futures import CancelledError

import pytest

from oarlock.threadpool import Async, AsyncIO, Overloaded, TaskGroup, ThreadPool, scope

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
def full(occupy):
    """Makes a pool whose one seat is taken, with two tasks queued and room for no more."""
    hogs = {}

    def make(when_full):
        pool = ThreadPool(1, max_queued=2, when_full=when_full)
        hogs[pool] = occupy(pool)
        return pool, [pool.submit(int), pool.submit(int)], hogs[pool]

    yield make
    for pool, hog in hogs.items():
        hog.set()
        pool.shutdown()


def test_a_full_pool_refuses_until_a_task_leaves(full):
    pool, queued, _ = full("raise")
    with pytest.raises(Overloaded, match="max_queued"):
        pool.submit(int)
    with scope(priority="low"), pytest.raises(Overloaded), TaskGroup(pool) as group:
        group.submit(int)
    queued[0].cancel()
    with scope(priority="low") as request:
        pool.submit(int)
    request.cancel()
    pool.submit(int)
    rows = pool.stats()["priorities"]
    assert (rows["low"]["refused"], rows["normal"]["refused"], rows["normal"]["queued"]) == (1, 1, 2)


def test_a_full_pool_blocks_until_a_task_leaves(full):
    pool, queued, release = full("block")
    submitting = AsyncIO(pool.submit, abs, -1)
    assert not submitting.wait(0.05)
    queued[1].cancel()
    future = submitting.result()
    release.set()
    assert future.result() == 1


def test_a_blocked_submit_ends_with_its_scope_and_takes_no_room(full):
    def submit_until(error):
        with pytest.raises(error):
            for _ in range(20):
                with scope(timeout=0.02 if error is TimeoutError else None) as request:
                    if error is CancelledError:
                        threading.Timer(0.05, request.cancel).start()
                    assert pool.submit(int).done()  # it returns only if the scope stopped before the call

    pool, queued, _ = full("block")
    submit_until(TimeoutError)
    submit_until(CancelledError)
    for future in queued:
        future.cancel()
    queued = [pool.submit(int), pool.submit(int)]
    submit_until(TimeoutError)


def test_blocked_submits_hear_of_a_shutdown(full):
    pool, _, _ = full("block")
    blocked = [AsyncIO(pool.submit, int) for _ in range(5)]
    assert not blocked[0].wait(0.02)
    pool.shutdown(wait=False, cancel_futures=True)
    assert all("after shutdown" in str(each.exception()) for each in blocked)


@pytest.mark.parametrize("on", ["outside", "own task", "other pool"])
def test_the_bound_holds_and_every_task_runs(on):
    def produce(first):
        for number in range(first, 600, 3):
            pool.submit(ran.append, number)
            assert pool.stats()["priorities"]["normal"]["queued"] <= 4 + 3  # each worker may be counted late

    ran = []
    with ThreadPool(1, max_queued=4) as pool:
        start = {"outside": AsyncIO, "own task": pool.submit, "other pool": Async}[on]
        for future in [start(produce, first) for first in range(3)]:
            future.result()
    assert sorted(ran) == list(range(600))


def test_a_recursion_neither_deadlocks_nor_takes_a_thread_for_each_task():
    def leaves(depth):
        return sum(half.result() for half in [pool.submit(leaves, depth - 1) for _ in "ab"]) if depth else 1

    with ThreadPool(1, max_queued=1) as pool:
        assert pool.submit(leaves, 12).result() == 4096
    assert len(pool.stats()["workers"]) < 500


def test_a_forked_child_has_all_the_room(script):
    code = """
        pool, started, ended = ThreadPool(1, max_queued=1, when_full="raise"), threading.Event(), []
        pool.submit(lambda: (started.set(), any(iter(lambda: bool(ended), True))))
        started.wait()
        left = pool.submit(int)
        if not (child := os.fork()):
            assert left.done() and pool.submit(abs, -1).result() == 1
            os._exit(pool.stats()["priorities"]["normal"]["queued"])
        ended.append(True)
        print(os.waitpid(child, 0)[1])
    """
    assert script(code) == "0"


@pytest.mark.parametrize("options", [{"max_queued": 0}, {"max_queued": 1, "when_full": "drop"}, {"when_full": "raise"}])
def test_senseless_bounds_are_refused(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        ThreadPool(1, **options)


@pytest.mark.parametrize("ordered", [True, False])
def test_chained_maps_read_an_endless_stream_only_a_little_ahead(pool, ordered):
    stream = source = itertools.count()
    for stage in (str, int, abs):
        stream = pool.map(stage, stream, buffersize=4, ordered=ordered)
    results = list(itertools.islice(stream, 500))
    assert next(source) <= 500 + 3 * 4 and len(set(results)) == 500
    assert not ordered or results == list(range(500))


def test_an_unordered_stream_passes_a_slow_item(pool):
    release = threading.Event()
    stream = pool.map(lambda n: (n or release.wait(30), n)[1], range(100), buffersize=3, ordered=False)
    assert sorted(itertools.islice(stream, 99)) == list(range(1, 100))
    release.set()
    assert list(stream) == [0]


@pytest.mark.parametrize("ordered", [True, False])
def test_a_stages_error_reaches_the_end_of_the_pipeline(pool, ordered):
    inverses = pool.map(lambda n: 1 / n, range(-20, 20), buffersize=2, ordered=ordered)
    with pytest.raises(ZeroDivisionError):
        list(pool.map(abs, inverses, buffersize=2, ordered=ordered))


@pytest.mark.parametrize("when_full", ["block", "raise"])
def test_a_full_pool_that_is_shut_down_says_so_at_once(full, when_full):
    pool, _, _ = full(when_full)
    pool.shutdown(wait=False)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)
