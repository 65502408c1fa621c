"""parallel_for: the caller and the shared pool's workers take ranges of one loop from a common counter."""

import itertools
import operator
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context

from .._pool import _CORES, TaskGroup, _core_limit, scope
from ..native._pointers import as_loop

RANGES_PER_CORE = 4  # by default: enough to even out the load, and few enough for numpy's cost per call


def parallel_for(n: int, body: Callable[[int, int], object], grain: int | None = None) -> None:
    """Calls body(start, stop) on disjoint ranges that cover range(n), and returns once all have finished.

    The caller takes ranges too, so a loop never waits for a busy pool, and loops may nest.

    A Python body gets `grain` items at a time, by default a quarter of one core's share, on at most one thread for each
    core. Its first exception stops further ranges from starting, and is raised once the running ones have finished. A C
    function pointer from ctypes, cffi or numba runs without the GIL, on whole multiples of `grain`. A scope that
    stops ends either kind between ranges, and its error is raised.
    """
    n = operator.index(n)
    if n < 0:
        raise ValueError(f"n must be 0 or more, but it is {n}")
    if grain is not None and (grain := operator.index(grain)) < 1:
        raise ValueError(f"grain must be 1 or more, but it is {grain}")
    if (native_loop := as_loop(body)) is not None:
        native_loop(n, grain or 1)
    elif not callable(body):
        raise TypeError(f"body must be callable, but it is {body!r}")
    elif n:
        _Loop(n, body, grain or -(-n // (RANGES_PER_CORE * _CORES))).run()


class _Loop:
    def __init__(self, n: int, body: Callable[[int, int], object], grain: int) -> None:
        self.n, self.body, self.grain = n, body, grain
        self.context, self.scope = copy_context(), scope.current()
        self.counter = itertools.count()  # next() is atomic, and unlike a lock it cannot be left held by an interrupt
        self.stopped = False

    def run(self) -> None:
        threads = min(_core_limit(), -(-self.n // self.grain))
        with TaskGroup() as group:
            runners = []
            try:
                with suppress(RuntimeError):  # there is no thread to be had, and the caller can do without
                    runners = [group.submit(self.take_ranges) for _ in range(threads - 1)]
                self.take_ranges()
            finally:
                self.stopped = True
            for runner in runners:  # one that has not started may be queued behind long tasks, and has nothing to do
                runner.cancel()

    def take_ranges(self) -> None:
        try:
            while not self.stopped and (start := next(self.counter) * self.grain) < self.n:
                if self.scope is not None:
                    self.scope.check()
                self.context.copy().run(self.body, start, min(start + self.grain, self.n))
        finally:
            self.stopped = True
