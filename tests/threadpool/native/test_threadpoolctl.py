"""threadpoolctl sees the pool, and its limit bounds the threads that compute."""

import ctypes
import os
import threading
import time

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from oarlock.threadpool import ThreadPool, parallel_for

pytestmark = pytest.mark.timeout(60)

CORES = ThreadPool.GetInstance().num_threads
Body = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)


def reported():
    [ours] = [library for library in threadpool_info() if library["user_api"] == "oarlock"]
    return ours["num_threads"]


def most_at_once(callers, kind=Body):
    inside, crowds = set(), []

    def body(start, stop):
        inside.add(threading.get_ident())
        time.sleep(0.002)
        crowds.append(len(inside))
        inside.remove(threading.get_ident())

    threads = [threading.Thread(target=parallel_for, args=(50, kind(body), 1)) for _ in range(callers)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return max(crowds)


@pytest.mark.parametrize("order", ["threadpoolctl, oarlock.threadpool", "oarlock.threadpool, threadpoolctl"])
def test_either_may_be_imported_first(script, order):
    code = f"""
        import {order}
        print([(it["user_api"], it["num_threads"], bool(it["version"])) for it in threadpoolctl.threadpool_info()])
        print(type(threadpoolctl.__loader__).__name__, type(threadpoolctl.__spec__.loader).__name__)
    """
    expected = "[('oarlock', 1, True)]\nSourceFileLoader SourceFileLoader"
    assert script(code, prelude="", OARLOCK_NUM_THREADS="1") == expected


def test_it_is_not_imported_for_us_and_may_be_missing(script):
    code = """
        import importlib.util
        sys.path.clear()
        print("threadpoolctl" in sys.modules, importlib.util.find_spec("threadpoolctl"))
    """
    assert script(code) == "False None"


@pytest.mark.parametrize("callers", [1, 6])
def test_the_limit_is_real_and_is_lifted(callers, eventually):
    with threadpool_limits(1):
        assert reported() == most_at_once(callers) == 1
    assert reported() == CORES
    eventually(lambda: most_at_once(callers) >= min(CORES, 2))


def test_a_python_loop_keeps_to_the_limit():
    with threadpool_limits(1):
        assert most_at_once(1, kind=lambda body: body) == 1


@pytest.mark.parametrize(("asked", "given"), [(0, 1), (-3, 1), (CORES + 1, CORES), (2**32 + 1, CORES)])
def test_the_limit_stays_between_one_and_the_cores(asked, given):
    with threadpool_limits(asked, user_api="oarlock"):
        assert reported() == given


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_keeps_the_limit():
    with threadpool_limits(1, user_api="oarlock"):
        if not (child := os.fork()):
            try:
                os._exit(most_at_once(3))
            finally:
                os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
