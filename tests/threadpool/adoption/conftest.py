"""An adoption cannot be undone, so each test has a process of its own."""

import functools
import os

import pytest

PRELUDE = """
import os, sys, threading, time
from pathlib import Path
from oarlock.threadpool import *

def found(name):
    return [library for library in adopt() if library.name == name]

def read(file):
    try:
        return file.read_text()
    except OSError:  # its thread has just ended
        return ""

def threads_named(prefix):
    tasks = Path("/proc/self/task").iterdir()
    return [task for task in tasks if (name := read(task / "comm")) and name.startswith(prefix)]

def on_threads(count, work):
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(work, range(count)))
"""


@pytest.fixture(autouse=True)
def libraries_have_threads(monkeypatch):
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "OARLOCK_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("on one CPU, no library uses threads")


@pytest.fixture
def adopting(script):
    return functools.partial(script, prelude=PRELUDE)
