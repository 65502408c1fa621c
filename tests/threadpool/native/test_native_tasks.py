"""Native code through the Python interface: pointers as tasks and bodies, time slices, and tasks in a trace."""

import ctypes
import functools
import json
import os
import shlex
import subprocess
import threading
import time

import pytest

from oarlock.threadpool import Async, ThreadPool, ThreadPoolExecutor, _pool, get_include, parallel_for, trace

pytestmark = pytest.mark.timeout(60)

CORES = _pool._CORES
SOURCE = """
#include <oarlock.h>
#include <stdatomic.h>
#include <unistd.h>
atomic_int started, stop;
atomic_long total;
void add_up(size_t from, size_t to) { while (from < to) total += from++; }
void slow(size_t from, size_t to) { for (; from < to; from++) usleep(1000); }
int crowd(int unused) { static atomic_int inside; inside++; usleep(3000); return inside--; }
void pausing_model(const oarlock_api *pool) { for (started++; !stop; pool->block_end()) pool->block_begin(); }
void long_model(const oarlock_api *pool) { for (started++; !stop;) pool->checkpoint(); }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    target = tmp_path_factory.mktemp("native_tasks") / "library.so"
    command = [*shlex.split(os.environ.get("CC", "cc")), "-shared", "-fPIC", "-I", get_include(), "-x", "c", "-"]
    subprocess.run([*command, "-o", target], input=SOURCE.encode(), check=True)
    library = ctypes.CDLL(str(target))
    library.add_up.argtypes, library.add_up.restype = [ctypes.c_size_t] * 2, None
    library.long_model.argtypes = library.pausing_model.argtypes = [ctypes.c_void_p]
    return library


@pytest.fixture
def long_models(library):
    """Starts tasks that compute natively until the test ends, and returns a count of those that have started."""
    started, stop = ctypes.c_int.in_dll(library, "started"), ctypes.c_int.in_dll(library, "stop")
    started.value = stop.value = 0
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(_pool._C_API, b"oarlock.threadpool._pool._C_API")
    futures = []

    def start(pool, count, model="long_model"):
        futures.extend(pool.submit(getattr(library, model), table) for _ in range(count))
        return started

    yield start
    stop.value = 1
    for future in futures:
        future.result()


def test_a_native_body_covers_its_loop(library):
    parallel_for(10_000, library.add_up)
    assert ctypes.c_long.in_dll(library, "total").value == sum(range(10_000))


@pytest.mark.parametrize("hogs", [0, CORES], ids=["running", "waiting for a core"])
def test_a_signal_stops_a_native_loop(script, library, hogs):
    code = f"""
        import ctypes, signal
        slow = ctypes.CDLL({library._name!r}).slow
        slow.argtypes, slow.restype = [ctypes.c_size_t] * 2, None
        for _ in range({hogs}):
            Async(slow, 0, 10**9)
        time.sleep(0.05)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            parallel_for(10**9, slow)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        os._exit(0)
    """
    assert script(code) == "interrupted"


def test_native_tasks_and_items_hold_permits(library):
    with ThreadPool(CORES + 8) as pool:
        futures = [pool.submit(library.crowd, 0) for _ in range(40)]
        assert max(future.result() for future in futures) <= CORES
        assert max(pool.map(library.crowd, range(40))) <= CORES


def test_a_short_task_passes_long_native_ones(long_models, library):
    long_models(ThreadPool.GetInstance(), 3 * CORES)
    assert Async(library.crowd, 0).result(30) == 1


def test_the_threads_for_overruns_are_bounded(long_models, eventually):
    started = long_models(ThreadPool.GetInstance(), 20 * CORES)
    eventually(lambda: started.value >= 4 * CORES)
    time.sleep(0.2)
    assert started.value <= 4 * CORES + 2  # a loaded machine can make the monitor err once or twice


@pytest.mark.parametrize("model", ["long_model", "pausing_model"])  # the second has steps in Python, as it were
def test_a_private_pool_keeps_its_size_through_overruns(long_models, eventually, model):
    started = long_models(ThreadPool(1), 8, model)
    eventually(lambda: started.value)
    time.sleep(0.1)
    assert started.value <= 3  # likewise


def test_a_trace_names_python_tasks_and_shows_their_steals(tmp_path):
    def parent():
        child_ran = threading.Event()
        pool.submit(child_ran.set)
        child_ran.wait()

    with trace(tmp_path / "trace.json"), ThreadPool(2) as pool, ThreadPoolExecutor(1) as executor:
        pool.submit(parent).result()
        executor.submit(functools.partial(divmod, 1), 2).result()
        list(pool.map(abs, [1]))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tasks = {event["name"].rpartition(".")[2] for event in events if event.get("cat") == "task"}
    assert tasks == {"parent", "set", "divmod", "abs"}
    assert any(event.get("cat") == "steal" for event in events)
