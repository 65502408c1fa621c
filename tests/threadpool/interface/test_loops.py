"""parallel_for over Python bodies."""

import contextvars
import threading
import time

import pytest

from oarlock.threadpool import ThreadPool, parallel_for

pytestmark = pytest.mark.timeout(60)

CORES = ThreadPool.GetInstance().num_threads


@pytest.mark.parametrize("n", [0, 1, 7, 1000])
@pytest.mark.parametrize("grain", [None, 1, 3, 5000])
def test_the_ranges_cover_the_loop_once(n, grain):
    ranges = []
    parallel_for(n, lambda start, stop: ranges.append(range(start, stop)), grain)
    ranges.sort(key=min)
    assert [i for part in ranges for i in part] == list(range(n))
    assert grain is None or all(len(part) == min(grain, n - part.start) for part in ranges)


def test_every_core_takes_part_with_a_copy_of_the_context():
    barrier, variable, seen = threading.Barrier(CORES), contextvars.ContextVar("variable"), set()

    def body(start, stop):
        barrier.wait(30)
        seen.add((threading.get_ident(), variable.get()))
        variable.set("body")

    variable.set("caller")
    parallel_for(2 * CORES, body, 1)
    assert (threading.get_ident(), "caller") in seen and len(seen) == CORES and variable.get() == "caller"


@pytest.mark.parametrize("on_caller", [True, False])
def test_an_exception_stops_the_loop_and_is_raised_after_running_ranges(on_caller):
    caller, running, started = threading.get_ident(), set(), []

    def body(start, stop):
        started.append(start)
        if CORES == 1 or (threading.get_ident() == caller) == on_caller:
            raise KeyError(start)
        running.add(start)
        time.sleep(0.01)
        running.remove(start)

    with pytest.raises(KeyError):
        parallel_for(10_000, body, 1)
    assert not running and len(started) < 10_000


def test_loops_nest_under_a_lock_that_queued_tasks_want(sized_script):
    code = """
        lock, cells = threading.Lock(), []
        def contender():
            with lock:
                pass
        def holder():
            with lock:
                others = [Async(contender) for _ in range(4)]
                parallel_for(10, lambda i, _: parallel_for(10, lambda j, _: cells.append(10 * i + j), 1), 1)
            when_all(others).result()
        holder()
        Async(holder).result()
        print(sorted(cells) == sorted([*range(100)] * 2))
    """
    assert sized_script(code) == "True"


def test_a_loop_does_not_wait_for_a_busy_pool(sized_script):
    code = """
        done = threading.Event()
        def compute():
            while not done.is_set():
                pass
        for _ in range(ThreadPool.GetInstance().num_threads):
            Async(compute)
        parallel_for(4, lambda start, _: os.write(1, b"%d " % start), 2)
        done.set()
    """
    assert sorted(sized_script(code).split()) == ["0", "2"]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [((-1, max), ValueError), ((1.0, max), TypeError), ((1, max, 0), ValueError), ((0, None), TypeError)],
)
def test_bad_arguments_are_refused(arguments, error):
    with pytest.raises(error):
        parallel_for(*arguments)
