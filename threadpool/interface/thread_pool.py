"""ThreadPool, the process's one instance of it, and what becomes of pools at exit."""

import atexit
import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from itertools import islice
from typing import Any, Literal, TypeVar

from .. import _pool
from ..native import _pointers
from ..native.signatures import describe
from .map_options import check_map_options

T = TypeVar("T")


class ThreadPool(_pool._Pool, Executor):
    """A work-stealing pool that runs `num_threads` tasks at once: by default, one for each core.

    It is a `concurrent.futures.Executor`. Its size is not a lock: a blocked task is replaced, so two tasks of a
    `ThreadPool(1)` can overlap. If it is dropped, it finishes its tasks and ends its threads.

    Tasks from outside start in the order of submission, and those that a task submits usually newest first. Each runs
    in a copy of its submitter's `contextvars`. To `threading` a worker is a daemon, and so by default is a thread that
    a task starts.

    With `max_queued`, a submit that finds that many tasks waiting to start waits for room, or with
    `when_full="raise"` raises Overloaded.
    """

    __module__ = "oarlock.threadpool"

    def __init__(
        self,
        num_threads: int | None = None,
        *,
        max_queued: int | None = None,
        when_full: Literal["block", "raise"] = "block",
    ) -> None:
        size = _pool._CORES if num_threads is None else operator.index(num_threads)
        if size < 1:
            raise ValueError(f"num_threads must be 1 or more, but it is {size}")
        if max_queued is None and when_full != "block":
            raise ValueError(f"when_full is {when_full!r}, but a pool with no max_queued is never full")
        self._open(size, None if max_queued is None else _pool._Bound(max_queued, when_full))

    @staticmethod
    def GetInstance() -> "ThreadPool":
        """The pool that Async and every Predictor share."""
        return _instance

    def RunAndGetException(
        self, fn: Callable[..., object], /, *args: Any, **kwargs: Any
    ) -> "_pool.Future[BaseException | None]":
        """Like Run, but the future's result is the exception that `fn` raised, or None."""
        return self.submit(_exception_from, fn, args, kwargs)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        ordered: bool = True,
    ) -> Iterator[T]:
        """Starts at once, and yields fn's results in order. An exception is raised when its item's turn comes.
        With `ordered=False`, the turns come in the order in which the items finish.

        An exception, a timeout, or closing an iterator that has been started, cancels the other items and discards
        their errors. Workers take one item at a time, with no future, so `chunksize` has no effect and a slow item
        holds up no other. Each has its own copy of the caller's context. A map takes turns with later tasks about every
        millisecond.

        The input is read whole, unless `buffersize` is given. Then the consumer's thread reads it, at most that far
        ahead of the results, so it may be endless; read the results before the pool is shut down.
        """
        end = check_map_options(timeout, buffersize)
        unpacks = len(iterables) != 1
        source = zip(*iterables) if unpacks else iter(iterables[0])
        items = list(source if buffersize is None else islice(source, buffersize))
        has_more = len(items) == buffersize
        call = fn if describe(fn) is None else functools.partial(_call, fn)
        return _pool._Map(self, call, items, unpacks, ordered).results(source if has_more else None, end)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuses tasks from outside the pool, waits for those it has, and ends its threads, as leaving `with` does.

        Its own tasks may go on submitting, so that a recursion can finish. One that waits for it gets RuntimeError.

        The shared pool stays usable. There this waits for everyone's tasks so far and those that they submit, and
        `cancel_futures` cancels everyone's queued tasks.
        """
        if self is not _instance:
            self._close()
        if cancel_futures:
            self._cancel_queued()
        if wait:
            self._drain()
            if self is not _instance:
                self._join()

    def stats(self) -> dict[str, Any]:
        """Running totals of what each thread has done.

        - `cores`: their number.
        - `workers`: for each thread, its `name`, `tasks`, `steals`, `chunks` and `busy_seconds`. A `worker-N` is busy
          while it waits for the GIL or a core, but not in declared blocking. The shared pool also lists each
          `helper-N`.
        - `callers`: `chunks` and `busy_seconds`, summed over the process's other threads, as of their last run's end.
        - `priorities`: for each of "low", "normal" and "high", [this pool's queue, times and dropped
          tasks](scopes.md#metrics).

        A chunk is one range of a native loop, and a steal is a task or a chunk taken from another thread.
        """
        helpers = _pool._helper_stats() if self is _instance else []
        return {
            "cores": _pool._CORES,
            "workers": self._worker_stats() + helpers,
            "callers": _pool._caller_stats(),
            "priorities": self._priority_stats(),
        }


def _call(fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Calls `fn` as a task would: a C function pointer runs under a core permit."""
    task = None if kwargs else _pointers.as_task(fn, args)
    return fn(*args, **kwargs) if task is None else task()


def _exception_from(fn: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> BaseException | None:
    try:
        _call(fn, *args, **kwargs)
    except BaseException as error:
        return error
    return None


# A pool has no threads until it has tasks, so it can be made under the import lock and never be raced for.
_instance = ThreadPool()
# An AsyncIO task gives up its seat as it starts, so one seat serves them all.
_pool._set_process_pools(_instance, ThreadPool(1))
_pool._set_native(_pointers.as_task)

# A multiprocessing child runs threading's hooks but not atexit's. Other threads may still submit between the two.
with contextlib.suppress(RuntimeError):  # imported when the interpreter is already shutting down
    threading._register_atexit(_pool._drain_all)  # type: ignore[attr-defined]
atexit.register(_pool._stop_all)
