"""One work-stealing scheduler for the whole process: tasks, futures and native parallel loops."""

import contextlib as _contextlib

from . import _threadpoolctl
from ._compose import when_all, when_any
from ._executor import ThreadPool
from ._headers import get_include
from ._loops import parallel_for
from ._pool import Async, AsyncIO, Future, TaskGroup, blocking
from ._trace import trace

# Like its base class, it cannot be imported once the main thread has ended. The rest still works then.
with _contextlib.suppress(RuntimeError):
    from ._dropin import ThreadPoolExecutor

__all__ = [
    "Async",
    "AsyncIO",
    "Future",
    "TaskGroup",
    "ThreadPool",
    "ThreadPoolExecutor",
    "blocking",
    "get_include",
    "parallel_for",
    "trace",
    "when_all",
    "when_any",
]

_threadpoolctl.install()
