"""One work-stealing scheduler for the whole process: tasks, futures and native parallel loops."""

from . import _threadpoolctl
from ._executor import ThreadPool
from ._headers import get_include
from ._pool import Async, Future, blocking
from ._trace import trace

__all__ = ["Async", "Future", "ThreadPool", "blocking", "get_include", "trace"]

_threadpoolctl.install()
