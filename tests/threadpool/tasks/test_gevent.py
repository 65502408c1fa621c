"""Under gevent's monkey patch, whether it comes before our import or after, and in a forked child."""

import functools
import importlib.util

import pytest

pytestmark = [
    pytest.mark.timeout(60),
    pytest.mark.skipif(not importlib.util.find_spec("gevent"), reason="needs gevent"),
]

IMPORT = "from oarlock.threadpool import *\n"
PATCH = "from gevent import monkey\nmonkey.patch_all()\n"
FORK = """
import os
Async(int).result()
if child := os.fork():
    os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
USE_EXECUTOR = "assert executor.submit(abs, -1).result() == 1\n"
REST = """
import asyncio, concurrent.futures as standard, gevent, os, queue, threading, time
shared = ThreadPool.GetInstance()

def needs_a_greenlet():
    '''A call that ends only once another greenlet has run.'''
    lock = monkey.get_original("_thread", "allocate_lock")()
    lock.acquire()
    gevent.spawn_later(0.01, lock.release)
    return lambda *_: lock.acquire(timeout=10)
"""
SETUPS = {
    "patched first": PATCH + IMPORT,
    "patched later": IMPORT + "Async(int).result()\n" + PATCH,
    "forked": PATCH + IMPORT + "executor = ThreadPoolExecutor()\n" + USE_EXECUTOR + FORK + USE_EXECUTOR,
    "patched in the child": IMPORT + FORK + PATCH,
    "real threads": PATCH.replace("()", "(thread=False)") + IMPORT,
}


@pytest.fixture(params=SETUPS)
def patched(request, script):
    return functools.partial(script, prelude=SETUPS[request.param] + REST)


def test_every_wait_lets_other_greenlets_run(patched):
    code = """
        def in_a_group(fn):
            with TaskGroup() as group:
                future = group.submit(fn)
            return future.result(0)

        def at_shutdown(fn):
            with ThreadPool(1) as pool:
                future = pool.submit(fn)
            return future.result(0)

        async def awaited(fn):
            return (await asyncio.wait([Async(fn)]))[0].pop().result() and await Async(bool, 1)

        waits = [
            lambda fn: Async(fn).result(),
            lambda fn: AsyncIO(fn).result(30),
            lambda fn: (future := Async(fn)).exception() or future.result(),
            lambda fn: when_all([Async(fn).then(bool)]).result()[0],
            lambda fn: next(shared.map(fn, [0])),
            lambda fn: standard.wait([Async(fn)]).done.pop().result(),
            lambda fn: next(standard.as_completed([Async(fn)])).result(),
            lambda fn: asyncio.run(awaited(fn)),
            in_a_group,
            at_shutdown,
        ]
        for number, wait in enumerate(waits):
            assert wait(needs_a_greenlet()) and gevent.spawn(wait, needs_a_greenlet()).get(), number

        assert not Future().wait(0.01)
        with gevent.Timeout(0.01, False):
            Future().result()
        crowd = [gevent.spawn(lambda i: sum(Async(abs, i).result() for _ in range(20)), -i) for i in range(50)]
        print(sum(greenlet.get() for greenlet in crowd))
    """
    assert patched(code) == "24500"


def test_the_drop_in(patched):
    code = """
        def meet(executor):
            barrier = threading.Barrier(3)
            return sum(executor.map(barrier.wait, [20] * 3))

        with ThreadPoolExecutor(3) as executor:
            assert meet(executor) == meet(executor) == 3 and len(executor._threads) == 3
            futures = [executor.submit(time.sleep, 0.001) for _ in range(20)]
            assert len(list(standard.as_completed(futures))) == 20
            assert executor.submit(lambda: Async(abs, -2).result()).result() == 2
            last = executor.submit(time.sleep, 0.02)
        assert last.done()

        with ThreadPoolExecutor(1) as executor:  # its thread is started by a worker, which then goes to sleep
            assert Async(executor.submit, abs, -1).result().result() == executor.submit(abs, -1).result() == 1

        ThreadPoolExecutor().submit(lambda: (time.sleep(0.02), print("finished at exit")))
    """
    assert patched(code) == "finished at exit"


def test_a_callback_can_wake_a_greenlet(patched):
    code = """
        ended = queue.Queue() if monkey.is_module_patched("threading") else monkey.get_original("queue", "Queue")()
        nap = monkey.get_original("time", "sleep")
        for _ in range(5):
            Async(nap, 0.01).add_done_callback(ended.put)
            assert ended.get().done()
        gevent.wait()  # nothing of ours keeps the loop alive
        Async(nap, 0.02).add_done_callback(lambda _: print("called at exit"))
    """
    assert patched(code) == "called at exit"


def test_tasks_may_use_patched_calls_and_leave_no_files_open(patched):
    code = """
        def fib(n):
            time.sleep(0.0001)
            return n if n < 2 else sum(when_all([pool.submit(fib, n - 1), pool.submit(fib, n - 2)]).result())

        counts = []
        for _ in range(4):
            with ThreadPool(2) as pool:
                assert pool.submit(fib, 7).result() == 13
            counts.append(len(os.listdir("/proc/self/fd")))
        print(counts[-1] - counts[0])
    """
    assert patched(code) == "0"
