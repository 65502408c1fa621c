"""One work-stealing scheduler for the whole process: tasks, futures and native parallel loops."""

from ._executor import ThreadPool
from ._pool import Async, Future, blocking

__all__ = ["Async", "Future", "ThreadPool", "blocking"]
