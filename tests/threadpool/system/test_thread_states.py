"""A fork that comes while another thread is making its Python thread state."""

import functools
import importlib.util
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(60)

PRELUDE = """
import ctypes, logging, os, signal, threading, time, tracemalloc
from oarlock.threadpool import *

def fork():
    if not (child := os.fork()):
        os._exit(Async(int, "7").result())
    watchdog = threading.Timer(20, os.kill, [child, signal.SIGKILL])
    watchdog.start()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    watchdog.cancel()
"""


@pytest.fixture
def slowed(script, preloaded):
    if sys.version_info >= (3, 13):
        pytest.skip("from 3.13, Python's fork takes the lock itself, and it is no semaphore")
    library = preloaded("slow_newcomer")
    return functools.partial(script, prelude=PRELUDE + "slow = ctypes.CDLL(None)\n", LD_PRELOAD=library)


def test_a_new_worker(slowed):
    code = """
        slow.arm()
        Async(int)
        assert slow.await_newcomer()
        fork()
    """
    assert slowed(code) == "7"


def test_a_ctypes_callback_on_a_native_thread(slowed):
    code = """
        callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(id)
        slow.arm()
        slow.call_on_a_new_thread(callback, None)
        assert slow.await_newcomer()
        fork()
        os._exit(0)
    """
    assert slowed(code) == "7"


def test_the_thread_that_reports_a_stall(slowed):
    code = """
        logging.disable()
        started, go = threading.Semaphore(0), threading.Event()
        for _ in range(257):
            AsyncIO(lambda: (started.release(), go.wait()))
            started.acquire()
        slow.arm()
        AsyncIO(int)
        assert slow.await_newcomer()
        fork()
        go.set()
    """
    assert slowed(code) == "7"


@pytest.mark.skipif(not importlib.util.find_spec("oarlock.runtime"), reason="needs the runtime")
@pytest.mark.parametrize("call", ["PD_NewPredictor", "PD_DeleteAnalysisConfig"])
def test_a_c_thread_in_the_c_api(slowed, call):
    code = f"""
        from oarlock.runtime.capi import get_library
        api = ctypes.CDLL(get_library())
        api.PD_NewAnalysisConfig.restype = api.PD_NewPredictor.restype = ctypes.c_void_p
        config = ctypes.c_void_p(api.PD_NewAnalysisConfig())
        api.PD_SetModel(config, {bytes(Path(__file__).parents[2] / "models/paddle3/while_if")}, None)
        assert api.PD_NewPredictor(config)
        slow.arm()
        slow.call_on_a_new_thread(api.{call}, config)
        assert slow.await_newcomer()
        fork()
        os._exit(0)
    """
    assert slowed(code) == "7"


def test_a_fork_does_not_wait_for_a_worker_that_waits_for_the_gil(script):
    """Under tracemalloc, allocating a thread state takes the GIL."""
    code = """
        tracemalloc.start()
        Async(int)
        ctypes.PyDLL(None).usleep(1000)
        fork()
    """
    assert script(code, prelude=PRELUDE) == "7"
