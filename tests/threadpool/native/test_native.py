"""The table in oarlock.h, called through ctypes, which releases the GIL as a native caller would."""

import contextlib
import ctypes
import os
import threading
import time
from ctypes import CFUNCTYPE, c_int, c_size_t, c_void_p

import pytest

from oarlock.threadpool import Async, ThreadPool, _pool

pytestmark = pytest.mark.timeout(60)

Body = CFUNCTYPE(None, c_void_p, c_int, c_size_t, c_size_t)


class Table(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32),
        ("num_lanes", CFUNCTYPE(c_int)),
        *((name, CFUNCTYPE(None)) for name in ("enter", "leave", "checkpoint", "block_begin", "block_end")),
        ("parallel_for", CFUNCTYPE(None, c_size_t, c_size_t, Body, c_void_p)),
    )


get_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
api = Table.from_address(get_pointer(_pool._C_API, b"oarlock.threadpool._pool._C_API"))
LANES = api.num_lanes()
needs_two_cores = pytest.mark.skipif(LANES < 2, reason="needs two cores")


@contextlib.contextmanager
def entered():
    api.enter()
    try:
        yield
    finally:
        api.leave()


@contextlib.contextmanager
def permits_held(count, step=lambda: None):
    """Other threads hold this many permits, calling `step` all the while, until the event is set."""
    holding, stop = threading.Barrier(count + 1), threading.Event()

    def hold():
        with entered():
            holding.wait()
            while not stop.wait(0.001):
                step()

    threads = [threading.Thread(target=hold) for _ in range(count)]
    for thread in threads:
        thread.start()
    holding.wait()
    try:
        yield stop
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def parallel_for(n, grain, body):
    with entered():
        api.parallel_for(n, grain, Body(lambda _, *chunk: body(*chunk)), None)


def chunks_on_every_lane(n):
    """Each lane's first chunk waits for the other lanes, so this passes only if they all run at once."""
    barrier, chunks = threading.Barrier(LANES), {}

    def body(lane, start, stop):
        chunks.setdefault(lane, []).append((start, stop, threading.get_ident()))
        if len(chunks[lane]) == 1:
            barrier.wait(20)

    parallel_for(n, 1, body)
    assert not barrier.broken and len(chunks) == LANES
    return chunks


def test_the_table_matches_its_header():
    assert api.version == 3
    assert ThreadPool.GetInstance().stats()["cores"] == LANES == ThreadPool.GetInstance().num_threads


@pytest.mark.parametrize(("n", "grain"), [(0, 1), (1, 1), (5, 0), (7, 100), (1000, 7), (10**7, 1), (2**40, 3)])
def test_chunks_are_aligned_few_and_cover_every_item_once(n, grain):
    chunks = []
    parallel_for(n, grain, lambda lane, start, stop: chunks.append((start, stop)))
    chunks.sort()
    assert [0, *(stop for _, stop in chunks)] == [*(start for start, _ in chunks), n]
    assert all(start < stop and start % max(grain, 1) == 0 for start, stop in chunks)
    assert len(chunks) <= 20 * LANES


@needs_two_cores
def test_the_caller_is_lane_zero_and_a_helper_keeps_its_lane():
    owners = [
        {(lane, thread) for lane, chunks in chunks_on_every_lane(100 * LANES).items() for *_, thread in chunks}
        for _ in range(3)
    ]
    assert owners[0] == owners[1] == owners[2]
    assert len(owners[0]) == LANES and (0, threading.get_ident()) in owners[0]


def test_loops_nest():
    cells = []

    def rows(lane, start, stop):
        for row in range(start, stop):
            parallel_for(30, 2, lambda lane, a, b, row=row: cells.extend(range(row * 30 + a, row * 30 + b)))

    parallel_for(20, 1, rows)
    assert sorted(cells) == list(range(600))


def test_permits_bound_the_callers_that_compute_and_add_no_threads():
    computing, peaks = set(), []

    def body(lane, start, stop):
        computing.add(threading.get_ident())
        time.sleep(0.0001)
        peaks.append(len(computing))
        computing.remove(threading.get_ident())

    def call():
        with entered():
            for _ in range(5):
                parallel_for(4, 1, body)
                api.checkpoint()

    call()
    before = set(os.listdir("/proc/self/task"))
    threads = [threading.Thread(target=call) for _ in range(50)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert min(LANES, 2) <= max(peaks) <= LANES
    assert set(os.listdir("/proc/self/task")) - before <= {str(thread.native_id) for thread in threads}


def test_enter_waits_for_a_permit():
    with permits_held(LANES) as stop:
        future = Async(parallel_for, 1, 1, lambda *_: None)
        assert not future.wait(0.05)
        stop.set()
        assert future.wait(30)


def test_a_short_run_does_not_wait_for_long_ones_that_checkpoint():
    with permits_held(LANES, step=api.checkpoint):
        assert Async(parallel_for, 1, 1, lambda *_: None).wait(30)


@needs_two_cores
def test_a_helper_hands_its_permit_to_a_caller_in_the_middle_of_a_loop():
    helping, served, late = threading.Event(), threading.Event(), []

    def body(lane, start, stop):
        late.append(served.is_set())
        if lane:
            helping.set()
        served.wait(0.05 if lane else 30)  # a helper that never yields runs all that is left before we are served

    with permits_held(LANES - 2):
        loop = Async(parallel_for, 10_000, 1, body)
        helping.wait()
        with entered():
            served.set()
        loop.result()
    assert any(late)


def test_a_block_gives_up_the_permit_and_takes_it_back_without_waiting():
    ran = threading.Event()
    with entered(), entered():
        api.block_begin()
        with permits_held(LANES):
            api.block_end()
        with permits_held(LANES - 1):
            Async(parallel_for, 1, 1, lambda *_: ran.set())
            assert not ran.wait(0.05)  # the last permit is this thread's again
    assert ran.wait(30)


def test_waiting_for_a_future_gives_up_the_permit():
    with permits_held(LANES - 1), entered():
        assert Async(parallel_for, 1, 1, lambda *_: None).wait(30)


@needs_two_cores
def test_a_loop_runs_inline_until_a_core_comes_free():
    lanes, joined = [], threading.Event()

    def body(lane, start, stop):
        lanes.append(lane)
        if lane:
            joined.set()
        elif len(lanes) == 2:
            holders.close()
        elif len(lanes) > 2:
            joined.wait(20)

    with contextlib.ExitStack() as holders:
        holders.enter_context(permits_held(LANES - 1))
        parallel_for(1000, 1, body)
    assert lanes[:2] == [0, 0] and joined.is_set()


@needs_two_cores
def test_a_task_on_a_worker_gets_helpers():
    assert len(Async(chunks_on_every_lane, 100 * LANES).result()) == LANES


def test_tasks_compute_natively_in_parallel():
    barrier = threading.Barrier(LANES)

    def run():
        with entered():
            return barrier.wait(20)

    assert sorted(future.result() for future in [Async(run) for _ in range(LANES)]) == list(range(LANES))


@needs_two_cores
def test_helpers_come_while_every_worker_waits_for_the_gil(eventually):
    def helper_chunks():
        rows = ThreadPool.GetInstance().stats()["workers"]
        return sum(row["chunks"] for row in rows if row["name"].startswith("helper"))

    address = ctypes.cast(api.parallel_for, c_void_p).value
    keeping_the_gil = ctypes.PYFUNCTYPE(None, c_size_t, c_size_t, c_void_p, c_void_p)(address)
    usleep = ctypes.cast(ctypes.CDLL(None).usleep, c_void_p)  # a native body: sleeps for `arg` microseconds
    before = helper_chunks()
    futures = [Async(int) for _ in range(100)]
    eventually(lambda: (keeping_the_gil(64, 1, usleep, 20_000), helper_chunks() > before)[1])
    assert all(future.wait() for future in futures)


def test_stats_count_each_chunk_once():
    def totals():
        stats = ThreadPool.GetInstance().stats()
        return stats["callers"]["chunks"], sum(row["chunks"] for row in stats["workers"])

    before, lanes = totals(), []
    parallel_for(1000, 1, lambda lane, start, stop: (lanes.append(lane), time.sleep(0.001)))
    assert totals() == (before[0] + lanes.count(0), before[1] + len(lanes) - lanes.count(0))


@needs_two_cores
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_all_its_permits_and_helpers():
    chunks_on_every_lane(100 * LANES)
    with permits_held(LANES):
        child = os.fork()
        if not child:
            try:
                chunks_on_every_lane(100 * LANES)
                os._exit(0)
            finally:
                os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_daemon_threads_that_hold_permits_do_not_harm_the_exit(script):
    code = f"""
        import runpy
        native = runpy.run_path({__file__!r})
        api = native["api"]

        def compute():
            api.enter()
            holding.release()
            while True:
                api.checkpoint()

        class Finalizer:
            def __del__(self, enter=api.enter, leave=api.leave, write=os.write):
                enter()
                leave()
                write(1, b"computed")

        holding, sys.finalizer = threading.Semaphore(0), Finalizer()
        for _ in range(api.num_lanes() + 2):
            threading.Thread(target=compute, daemon=True).start()
            holding.acquire()
    """
    assert script(code) == "computed"
