"""TaskGroup."""

import threading
import time

import pytest

from oarlock.threadpool import TaskGroup, ThreadPoolExecutor

pytestmark = pytest.mark.timeout(60)


def test_it_waits_for_its_tasks_and_those_that_they_add_and_no_others(pool):
    ran, ended = [], threading.Event()

    def descend(depth):
        time.sleep(0.001)
        ran.append(depth)
        for _ in range(2 * bool(depth)):
            group.submit(descend, depth=depth - 1)

    unrelated = pool.submit(ended.wait, 30)
    with TaskGroup(pool) as group:
        group.submit(descend, 4)
    assert len(ran) == 31
    ended.set()
    assert unrelated.result()


def test_groups_nest(pool):
    def fib(n):
        if n < 2:
            return n
        with TaskGroup(pool) as group:
            halves = [group.submit(fib, n - 1), group.submit(fib, n - 2)]
        return sum(half.result(0) for half in halves)

    assert fib(15) == 610


def test_the_first_failure_cancels_the_rest_and_is_raised(occupied):
    (pool, release), ran = occupied, []
    with pytest.raises(ValueError, match="'x'"), TaskGroup(pool) as group:
        group.submit(int, "x")
        rest = [group.submit(ran.append, i) for i in range(10)]
        release.set()
        rest[0].wait()
        rest.append(group.submit(ran.append, 10))
        rest[0].result()  # its CancelledError must not hide the cause
    assert not ran and all(future.cancelled() for future in rest)


def test_a_failure_waits_for_running_tasks(pool):
    started = threading.Event()
    with pytest.raises(ValueError), TaskGroup(pool) as group:
        running = group.submit(lambda: (started.set(), time.sleep(0.1)))
        started.wait()
        group.submit(int, "x")
    assert running.done() and not running.cancelled()


def test_an_error_in_the_block_cancels_the_tasks(occupied):
    with pytest.raises(KeyError), TaskGroup(occupied[0]) as group:
        queued = group.submit(int)
        raise KeyError
    assert queued.cancelled()


def test_ctrl_c_cancels_unstarted_tasks_and_waits_for_running_ones(script):
    code = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt():
            while not queued:
                pass
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            while not queued[0].cancelled():  # computes, so that it is not replaced
                pass
            time.sleep(0.05)

        queued = []
        try:
            with TaskGroup(ThreadPool(1)) as group:
                running = group.submit(interrupt)
                queued.append(group.submit(print, "ran"))
        except KeyboardInterrupt:
            print(running.done(), queued[0].cancelled())
    """
    assert script(code) == "True True"


def test_a_refused_task_is_not_waited_for(single):
    single.shutdown()
    with TaskGroup(single) as group, pytest.raises(RuntimeError, match="after shutdown"):
        group.submit(int)


def test_misuse_is_a_clear_error():
    group = TaskGroup()
    with pytest.raises(RuntimeError, match="block is open"):
        group.submit(int)
    with group:
        assert group.submit(int, "1").result() == 1
    with pytest.raises(RuntimeError, match="block is open"):
        group.submit(int)
    with pytest.raises(RuntimeError, match="only once"), group:
        pass
    with pytest.raises(TypeError, match="must be a ThreadPool"):
        TaskGroup(ThreadPoolExecutor())
