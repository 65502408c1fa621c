"""Our threads have the process's settings, whichever thread first needs them. Other threads keep their own."""

import os

import pytest

pytestmark = pytest.mark.timeout(60)
needs_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")

PRELUDE = """
import contextlib, ctypes, os, pathlib, signal, threading, time
from oarlock.threadpool import *
everywhere = os.sched_getaffinity(0)
Body = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)

def on_a_thread(fn):
    (thread := threading.Thread(target=fn)).start()
    thread.join()

def start_every_kind():
    parallel_for(2, Body(max))
    barrier = threading.Barrier(4)
    when_all([Async(barrier.wait, 30) for _ in range(4)]).result()

def which_run_everywhere():
    while True:  # each names itself once it has moved
        tasks = [task for task in pathlib.Path("/proc/self/task").iterdir() if int(task.name) != os.getpid()]
        with contextlib.suppress(OSError):  # one has just ended
            if all((task / "comm").read_text().startswith("oarlock-") for task in tasks):
                return {os.sched_getaffinity(int(task.name)) == everywhere for task in tasks}
        time.sleep(0.01)
"""


@needs_two_cpus
@pytest.mark.parametrize("caller", ["on_a_thread(first)", "first()"])
def test_cpus(script, caller):
    code = f"""
        def first():
            os.sched_setaffinity(0, [min(everywhere)])
            start_every_kind()
        {caller}
        print(which_run_everywhere())
    """
    assert script(code, prelude=PRELUDE) == "{True}"


@needs_two_cpus
def test_a_forked_child_that_pins_itself_pins_its_pool(script):
    code = """
        if not os.fork():
            os.sched_setaffinity(0, [max(everywhere)])
            os._exit(Async(os.sched_getaffinity, 0).result() == {max(everywhere)})
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert script(code, prelude=PRELUDE) == "1"


def test_signals_policy_and_rounding(script):
    code = """
        libm = ctypes.CDLL("libm.so.6")
        def settings():
            return signal.pthread_sigmask(signal.SIG_BLOCK, []), os.sched_getscheduler(0), libm.fegetround()

        def first():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            assert 0 in (libm.fesetround(0x800), libm.fesetround(0x400000))  # upwards, on x86-64 or on AArch64
            seen.append(Async(settings).result())

        seen = []
        on_a_thread(first)
        print(seen == [settings()])
    """
    assert script(code, prelude=PRELUDE) == "True"


@needs_two_cpus
def test_a_caller_that_waits_for_a_core_keeps_its_cpus(script, preloaded):
    """Linux can be asked for a thread's mask only now and then, so the calls that would change it are counted."""
    code = """
        def call():
            for _ in range(20):
                parallel_for(1, Body(lambda *_: time.sleep(0.002)))
        callers = [threading.Thread(target=call) for _ in range(3 * len(everywhere))]
        for caller in callers:
            caller.start()
        for caller in callers:
            caller.join()
        print(ctypes.c_int.in_dll(ctypes.CDLL(None), "moves").value)
    """
    assert script(code, prelude=PRELUDE, LD_PRELOAD=preloaded("count_moves")) == "0"
