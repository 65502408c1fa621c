"""ThreadPool and Async: submitting, shutting down, and what a task sees."""

import concurrent.futures
import contextvars
import gc
import os
import pickle
import sys
import threading
import weakref

import pytest

from oarlock import threadpool
from oarlock.threadpool import Async, ThreadPool

pytestmark = pytest.mark.timeout(60)


@pytest.mark.parametrize("name", threadpool.__all__)
def test_a_public_name_is_pickled_under_a_module_that_will_not_move(name):
    public = getattr(threadpool, name)
    assert public.__module__ in ("oarlock.threadpool", "oarlock.threadpool._pool")
    assert pickle.loads(pickle.dumps(public)) is public


def test_fifty_threads_submit_1275_tasks():
    ran, futures = [], []

    def submit(count):
        futures.extend([Async(ran.append, 1) for _ in range(count)])

    threads = [threading.Thread(target=submit, args=(i,)) for i in range(1, 51)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for future in futures:
        future.wait()
    assert sum(ran) == 1275


def test_a_dropped_future_neither_blocks_nor_loses_its_task():
    dropped, finished = threading.Event(), threading.Event()
    Async(lambda: dropped.wait() and finished.set())
    gc.collect()
    dropped.set()
    assert finished.wait(30)


def test_a_dropped_pool_finishes_its_tasks_and_ends_its_threads(eventually):
    go, pool = threading.Event(), ThreadPool(2)
    futures = [pool.submit(lambda: go.wait() and threading.get_native_id()) for _ in range(4)]
    reference = weakref.ref(pool)
    del pool
    go.set()
    threads = {future.result() for future in futures}
    eventually(lambda: reference() is None and not any(os.path.exists(f"/proc/self/task/{tid}") for tid in threads))


def test_arguments_reach_the_function(single):
    assert isinstance(single, concurrent.futures.Executor)
    for submit in (Async, single.Run, single.submit):
        assert submit(dict, [("a", 1)], fn=2, self=3).get() == {"a": 1, "fn": 2, "self": 3}
        assert [submit(repr, lone).get() for lone in (None, (1, 2))] == ["None", "(1, 2)"]
        assert isinstance(submit(None).exception(), TypeError)
        with pytest.raises(TypeError, match="first positional"):
            submit(fn=int)
    assert list(single.map(pow, range(100), [2] * 100)) == [i * i for i in range(100)]


def test_run_and_get_exception(single):
    assert single.RunAndGetException(int, "11", base=2).get() is None
    assert isinstance(single.RunAndGetException(int, "x").get(), ValueError)


@pytest.mark.parametrize(("size", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError), ("2", TypeError)])
def test_a_bad_size_is_refused(size, error):
    with pytest.raises(error):
        ThreadPool(size)


def test_a_subclass_that_skips_init_gets_an_error():
    class Careless(ThreadPool):
        def __init__(self):
            pass

    with pytest.raises(RuntimeError, match="__init__"):
        Careless().submit(int)


def test_tasks_from_outside_start_in_order(occupied):
    (pool, release), order = occupied, []
    for i in range(1000):
        pool.submit(order.append, i)
    release.set()
    pool.shutdown()
    assert order == list(range(1000))


def test_a_task_that_keeps_resubmitting_starves_nobody(single):
    inner, outer = threading.Event(), threading.Event()

    def again():
        if not (inner.is_set() and outer.is_set()):
            single.submit(again)

    single.submit(lambda: (single.submit(inner.set), single.submit(again))).wait()
    single.submit(outer.set)
    assert inner.wait(30) and outer.wait(30)


def test_a_stream_of_builtin_calls_shares_the_gil(script):
    code = """
        import functools
        pool, again = ThreadPool(1), functools.partial(int)
        again.__setstate__((pool.submit, (again,), None, None))  # it submits itself for ever, and runs no bytecode
        again()
        while sum(row["tasks"] for row in pool.stats()["workers"]) < 1000:
            time.sleep(0.001)
        print("shared", flush=True)
        os._exit(0)
    """
    assert script(code) == "shared"


def test_a_task_sees_a_copy_of_its_submitters_context(pool):
    variable = contextvars.ContextVar("variable", default="unset")

    def swap(value):
        seen = variable.get()
        variable.set(value)
        return seen

    def parent():
        variable.set("parent")
        return pool.submit(swap, "child").result(), variable.get()

    assert pool.submit(swap, "first").result() == "unset"
    assert pool.submit(swap, "second").result() == "unset"
    assert pool.submit(parent).result() == ("parent", "parent")


def test_queued_tasks_see_the_context_of_their_own_moment_and_then_free_it(occupied, eventually):
    (pool, release), variable = occupied, contextvars.ContextVar("variable")

    def look(then_set):
        seen = len(variable.get())
        if then_set:
            variable.set(set())
        return seen

    def submit_all():
        futures = []
        for size in range(1, 20):
            variable.set(set(range(size)))
            futures += [pool.submit(look, then_set) for then_set in (False, True, False)]
        return futures, weakref.ref(variable.get())

    futures, value = contextvars.Context().run(submit_all)
    release.set()
    assert [future.result() for future in futures] == sorted([*range(1, 20)] * 3)
    eventually(lambda: (gc.collect(), value())[1] is None)


def test_an_empty_context_stays_empty(pool):
    variable = contextvars.ContextVar("variable")

    def look_then_set(inner):
        in_place = inner and pool.submit(look_then_set, False).result()
        seen = len(contextvars.copy_context())
        variable.set(1)
        return seen + in_place

    futures = contextvars.Context().run(lambda: [pool.submit(look_then_set, True) for _ in range(100)])
    assert {future.result() for future in futures} == {0}


def test_a_worker_keeps_its_thread_state(single):
    local = threading.local()
    single.submit(setattr, local, "value", 7).result()
    threading.Event().wait(0.02)  # long enough for it to fall asleep
    assert single.submit(getattr, local, "value").result() == 7


def test_system_exit_kills_no_worker(occupied, caplog):
    pool, release = occupied
    future = pool.submit(sys.exit, 3)
    future.add_done_callback(sys.exit)
    release.set()
    assert future.exception().code == 3
    assert pool.submit(int, "4").result() == 4
    pool.shutdown()
    assert "exception calling callback" in caplog.text


def test_shutdown_waits_for_tasks_and_their_children_then_refuses():
    ran = []

    def descend(depth):
        threading.Event().wait(0.002)
        ran.append(depth)
        if depth:
            pool.submit(descend, depth - 1)

    with ThreadPool(2) as pool:
        pool.submit(descend, 9)
    assert len(ran) == 10
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)


def test_shutdown_can_cancel_what_has_not_started(occupied):
    pool, _ = occupied
    futures = [pool.submit(int) for _ in range(10)]
    pool.shutdown(wait=False, cancel_futures=True)
    assert all(future.cancelled() for future in futures)


def test_a_task_cannot_wait_for_its_own_pool(single):
    with pytest.raises(RuntimeError, match="its own pool"):
        single.submit(single.shutdown).result()


def test_shutting_down_the_shared_pool_waits_only_for_earlier_tasks_and_leaves_it_usable():
    stop = threading.Event()

    def keep_busy():
        previous = threading.Event()
        while not stop.wait(0.001):  # each task ends only after the next is submitted, so the pool is never empty
            following = threading.Event()
            Async(following.wait)
            previous.set()
            previous = following
        previous.set()

    other = threading.Thread(target=keep_busy)
    other.start()
    try:
        with ThreadPool.GetInstance() as pool:
            future = pool.submit(threading.Event().wait, 0.05)
        assert future.done()
        assert Async(int, "5").result() == 5
    finally:
        stop.set()
        other.join()


def test_stats_count_tasks_and_steals():
    def parent():
        child_ran = threading.Event()
        pool.submit(child_ran.set)
        child_ran.wait()

    with ThreadPool(2) as pool:
        pool.submit(parent).result()
    stats = pool.stats()
    assert stats.keys() == {"cores", "workers", "callers", "priorities"}
    assert stats["callers"].keys() == {"chunks", "busy_seconds"}
    assert all(row.keys() == {"name", "tasks", "steals", "chunks", "busy_seconds"} for row in stats["workers"])
    assert sorted((row["tasks"], row["steals"]) for row in stats["workers"] if row["tasks"]) == [(1, 0), (1, 1)]
    assert 0 < sum(row["busy_seconds"] for row in stats["workers"]) < 60


def test_dask_runs_as_many_tasks_at_once_as_the_pool_does():
    dask = pytest.importorskip("dask")
    barrier = threading.Barrier(3)
    tasks = [dask.delayed(lambda: barrier.wait(30), pure=False)() for _ in range(3)]
    with ThreadPool(3) as pool:
        assert sum(dask.compute(*tasks, scheduler=pool)) == 3
        with dask.config.set(pool=pool):
            assert sum(dask.compute(*tasks, scheduler="threads")) == 3
    assert sum(row["tasks"] for row in pool.stats()["workers"]) == 6
