"""ThreadPool, the process's one instance of it, and what becomes of pools at exit."""

import atexit
import contextlib
import operator
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

from . import _pool


class ThreadPool(_pool._Pool, Executor):
    """A work-stealing pool that runs `num_threads` tasks at once: by default, one for each core."""

    __module__ = "oarlock.threadpool"

    def __init__(self, num_threads: int | None = None) -> None:
        size = _pool._CORES if num_threads is None else operator.index(num_threads)
        if size < 1:
            raise ValueError(f"num_threads must be 1 or more, but it is {size}")
        self._open(size)

    @staticmethod
    def GetInstance() -> "ThreadPool":
        """The pool that Async and every Predictor share."""
        return _instance

    def RunAndGetException(self, fn: Callable[..., object], /, *args: Any, **kwargs: Any) -> _pool.Future:
        """Like Run, but the future's result is the exception that `fn` raised, or None."""
        return self.submit(_exception_from, fn, args, kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuses tasks from outside the pool, and waits for those it has. The shared pool stays usable."""
        if self is not _instance:
            self._close()
        if cancel_futures:
            self._cancel_queued()
        if wait:
            self._drain()
            if self is not _instance:
                self._join()

    def stats(self) -> dict[str, Any]:
        """What each thread has done so far. The shared pool's workers include the helpers of native loops."""
        helpers = _pool._helper_stats() if self is _instance else []
        return {"cores": _pool._CORES, "workers": self._worker_stats() + helpers, "callers": _pool._caller_stats()}


def _exception_from(fn: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> BaseException | None:
    try:
        fn(*args, **kwargs)
    except BaseException as error:
        return error
    return None


# A pool has no threads until it has tasks, so it can be made under the import lock and never be raced for.
_instance = ThreadPool()
_pool._set_singleton(_instance)

# A multiprocessing child runs threading's hooks but not atexit's. Threads that outlive the first may still submit.
with contextlib.suppress(RuntimeError):  # imported when the interpreter is already shutting down
    threading._register_atexit(_pool._drain_all)  # type: ignore[attr-defined]
atexit.register(_pool._stop_all)
