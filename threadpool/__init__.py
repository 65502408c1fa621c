"""One work-stealing scheduler for the whole process: tasks, futures and native parallel loops."""

import contextlib as _contextlib

from ._pool import Async, AsyncIO, Future, Overloaded, TaskGroup, blocking, scope
from .adoption.entry import adopt
from .adoption.report import Library
from .interface.compose import when_all, when_any
from .interface.loops import parallel_for
from .interface.thread_pool import ThreadPool
from .native import threadpoolctl_plugin as _threadpoolctl
from .native.headers import get_include
from .tracing.timeline import trace

# Like its base class, it cannot be imported once the main thread has ended. The rest still works then.
with _contextlib.suppress(RuntimeError):
    from .interface.dropin import ThreadPoolExecutor

__all__ = [
    "Async",
    "AsyncIO",
    "Future",
    "Library",
    "Overloaded",
    "TaskGroup",
    "ThreadPool",
    "ThreadPoolExecutor",
    "adopt",
    "blocking",
    "get_include",
    "parallel_for",
    "scope",
    "trace",
    "when_all",
    "when_any",
]

# A pickle names a function by its module, and must not depend on which file defines it.
for _function in (Library, adopt, get_include, parallel_for, trace, when_all, when_any):
    _function.__module__ = __name__

_threadpoolctl.install()
