"""What the scheduler's tests share: fresh processes, a pool of one, and waiting for a condition."""

import ctypes
import functools
import os
import subprocess
import sys
import textwrap
import threading
import time

import pytest

from oarlock.threadpool import ThreadPool

PRELUDE = "import os, sys, threading, time\nfrom oarlock.threadpool import *\n"


@pytest.fixture
def script(tmp_path):
    """Runs code in a new interpreter, which must end cleanly, and returns what it printed."""

    def run(code, prelude=PRELUDE, **environment):
        inherited = {name: value for name, value in os.environ.items() if name != "OARLOCK_NUM_THREADS"}
        done = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", "-c", prelude + textwrap.dedent(code)],
            cwd=tmp_path,
            env=inherited | environment,
            capture_output=True,
            text=True,
            timeout=50,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


@pytest.fixture(params=["1", ""], ids=["one core", "all cores"])
def sized_script(request, script):
    """The same, once with one worker in the shared pool and once with its usual size."""
    return functools.partial(script, OARLOCK_NUM_THREADS=request.param)


@pytest.fixture
def preloaded(request, tmp_path):
    """Compiles a C file that lies beside the test, and returns the path for LD_PRELOAD."""

    def build(name):
        source, library = request.path.with_name(f"{name}.c"), tmp_path / f"{name}.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-pthread", source, "-ldl", "-o", library], check=True)
        return str(library)

    return build


@pytest.fixture
def effort():
    """How many times longer than usual a stress test runs: `make check-all` raises it."""
    return int(os.environ.get("OARLOCK_TEST_EFFORT", "1"))


@pytest.fixture(params=[1, 4], ids="{} workers".format)
def pool(request):
    with ThreadPool(request.param) as pool:
        yield pool


@pytest.fixture
def single():
    with ThreadPool(1) as pool:
        yield pool


class Hog:
    """A task that keeps its seat until `set` is called.

    It spins in C. In Python, the GIL or a collection could hold it up for so long that it would be taken for blocked.
    """

    libc = ctypes.CDLL(None)

    def __init__(self, pool):
        self.lock, started = ctypes.byref(ctypes.c_int()), threading.Event()
        self.libc.pthread_spin_init(self.lock, 0)
        self.libc.pthread_spin_lock(self.lock)
        pool.submit(lambda: (started.set(), self.libc.pthread_spin_lock(self.lock)))
        assert started.wait(30)

    def set(self):
        self.libc.pthread_spin_unlock(self.lock)


@pytest.fixture
def occupy(single):
    """Starts a Hog on a pool. Each is let go before `single` shuts down."""
    hogs = []
    yield lambda pool: hogs.append(Hog(pool)) or hogs[-1]
    for hog in hogs:
        hog.set()


@pytest.fixture
def occupied(single, occupy):
    """A pool of one that starts nothing until its Hog is let go."""
    return single, occupy(single)


@pytest.fixture
def eventually():
    def wait(condition):
        end = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < end, "the condition never held"
            time.sleep(0.002)

    return wait
