"""ThreadPoolExecutor: the standard class's rules and threads, over our futures and queue."""

import itertools
import logging
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures.thread import BrokenThreadPool
from concurrent.futures.thread import ThreadPoolExecutor as StandardExecutor
from functools import partial
from typing import Any, TypeVar

from .._pool import Future, _drain_all, _Fifo, _FifoExecutor, _leave_scopes
from ..tasks import greenlets
from .map_options import check_map_options

T = TypeVar("T")

BROKEN = "A thread initializer failed, the thread pool is not usable anymore"
AFTER_SHUTDOWN = partial(RuntimeError, "cannot schedule new futures after shutdown")
AFTER_EXIT = partial(RuntimeError, "cannot schedule new futures after interpreter shutdown")


class ThreadPoolExecutor(_FifoExecutor, StandardExecutor):
    """A faster concurrent.futures.ThreadPoolExecutor, with the same arguments and guarantees.

    Tasks start in order, on its own `threading` threads and in their contexts, never on a waiter's stack. `max_workers`
    is a hard limit, whatever the cores, so tasks that wait for tasks can deadlock it: ThreadPool is for those. An
    exception that nobody reads is not logged. A task is in its submitter's scope, whose priority changes no order here.
    It can be asyncio's default executor.
    """

    __module__ = "oarlock.threadpool"

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
    ) -> None:
        # For its checks and defaults, and the attributes that other libraries read.
        super().__init__(max_workers, thread_name_prefix, initializer, initargs)
        self._fifo = _Crew(self, initializer, initargs)
        self._work_queue, self._threads = self._fifo, self._fifo.threads

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Submits a task for each item, and yields their results in order. `chunksize` has no effect.

        The input is read at once, unless `buffersize` limits how far to run ahead of the results that have been read.
        """
        end = check_map_options(timeout, buffersize)
        calls = zip(*iterables)
        futures = deque(self.submit(fn, *args) for args in itertools.islice(calls, buffersize))
        executor = weakref.ref(self)  # an iterator must not keep the threads alive

        def results() -> Iterator[T]:
            try:
                while futures:
                    futures[0].exception(None if end is None else end - time.monotonic())
                    if buffersize and (alive := executor()) is not None:
                        futures.extend([alive.submit(fn, *args) for args in itertools.islice(calls, 1)])
                    alive = None
                    yield futures.popleft().result()
            finally:
                while futures:
                    futures.pop().cancel()

        return results()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuses further tasks, and waits for the threads to finish those that it has."""
        self._shutdown = True
        self._fifo._close(AFTER_SHUTDOWN)
        while cancel_futures and (future := self._fifo._withdraw()) is not None:
            future.cancel()
        if wait:
            self._fifo.join()


class _Crew(_Fifo):
    """An executor's queue and threads. These outlive it, if it is dropped, for as long as there are tasks."""

    def __init__(
        self, executor: ThreadPoolExecutor, initializer: Callable[..., object] | None, initargs: tuple[Any, ...]
    ) -> None:
        super().__init__(executor._max_workers)
        self.initializer, self.initargs = initializer, initargs
        self.prefix, self.numbers = executor._thread_name_prefix, itertools.count()
        self.endings: weakref.WeakKeyDictionary[threading.Thread, Future[None]] = weakref.WeakKeyDictionary()
        self.executor = weakref.ref(executor, partial(_close_dropped, weakref.ref(self)))
        _crews.add(weakref.ref(self, _crews.discard))
        if _exiting:
            self._close(AFTER_EXIT)

    def _add_thread(self) -> None:
        ended: Future[None] = Future()
        thread = threading.Thread(target=self.live, args=[ended], name=f"{self.prefix}_{next(self.numbers)}")
        self.endings[thread] = ended
        if greenlets.is_patched("threading"):
            greenlets.call_where_greenlets_run(thread.start, ended.wait)
        else:
            thread.start()
        self._enrol(thread)

    def live(self, ended: Future[None]) -> None:
        try:
            # Both sides enrol it: the submitter so that the count is prompt, the thread in case that was interrupted.
            if self._enrol(threading.current_thread()):
                self.work()
        finally:
            ended.set_result(None)

    def work(self) -> None:
        _leave_scopes()
        try:
            if self.initializer is not None:
                self.initializer(*self.initargs)
        except BaseException:
            logging.getLogger("concurrent.futures").critical("Exception in initializer:", exc_info=True)
            self.break_down()
        else:
            self._serve()

    def break_down(self) -> None:
        self._close(partial(BrokenThreadPool, BROKEN), overrides=True)
        if (executor := self.executor()) is not None:
            executor._broken = BROKEN  # type: ignore[assignment]
        while (future := self._withdraw()) is not None:
            future._finish(None, BrokenThreadPool(BROKEN))

    def join(self) -> None:
        if not (self.empty() or self.threads):  # a submitter has yet to start the first thread
            self._add_thread()
        joined: set[threading.Thread] = set()
        while others := self.threads.copy() - joined:
            for thread in others:
                if thread is threading.current_thread():
                    raise RuntimeError("cannot join current thread")
                self.endings[thread].wait()  # under gevent, a join works only between greenlets of one thread
                if not greenlets.is_patched("threading"):
                    thread.join()
            joined |= others


_crews: set[weakref.ref[_Crew]] = set()  # unlike a WeakSet, safe to copy while other threads add to it
_exiting = False


def _live_crews() -> list[_Crew]:
    return [crew for reference in _crews.copy() if (crew := reference()) is not None]


def _close_dropped(reference: weakref.ref[_Crew], _: object) -> None:
    if (crew := reference()) is not None:
        crew._close(AFTER_SHUTDOWN)


def _at_exit() -> None:
    global _exiting
    _drain_all()  # first, since a ThreadPool's tasks may submit to an executor
    _exiting = True
    crews = _live_crews()
    for crew in crews:
        crew._close(AFTER_EXIT)
    for crew in crews:
        crew.join()


def _after_fork() -> None:
    for crew in _live_crews():
        crew._forget_parent()


os.register_at_fork(after_in_child=_after_fork)
threading._register_atexit(_at_exit)  # type: ignore[attr-defined]
