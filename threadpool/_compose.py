"""Futures made from other futures: then, when_all and when_any. None of them holds a thread while it waits."""

import concurrent.futures
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ._executor import ThreadPool
from ._pool import AsyncIO, Future, _prepare, _promise

T = TypeVar("T")
U = TypeVar("U")
AnyFuture = TypeVar("AnyFuture", bound=concurrent.futures.Future[Any])

MAX_NESTED_CALLBACKS = 16


class _Nesting(threading.local):
    depth = 0


_nesting = _Nesting()


def _relay(end: Callable[..., object], *args: object) -> None:
    """Ends a future from another's callback. A long chain goes on in a task, before it can overflow the stack."""
    depth = _nesting.depth
    if depth >= MAX_NESTED_CALLBACKS:
        AsyncIO(end, *args)  # on the shared pool, shutdown could cancel it and leave the rest of the chain waiting
        return
    try:
        _nesting.depth = depth + 1
        end(*args)
    finally:
        _nesting.depth = depth


def _pass_on_trouble(source: concurrent.futures.Future[Any], target: Future[Any]) -> bool:
    """Ends `target` as `source` ended, unless that was with a result."""
    if source.cancelled():
        _relay(target.cancel)
    elif (error := source.exception()) is not None:
        _relay(target._finish, None, error)
    else:
        return False
    return True


def then(first: Future[T], fn: Callable[[T], U]) -> Future[U]:
    if not callable(fn):
        raise TypeError(f"then() needs a callable, but got {fn!r}")
    value: list[T] = []  # not `first` itself, which would make a cycle through its callback
    second = _prepare(lambda: fn(value.pop()))

    def go_on(ended: concurrent.futures.Future[T]) -> None:
        if second.done() or _pass_on_trouble(ended, second):
            return
        value.append(ended.result())
        try:
            ThreadPool.GetInstance()._start(second)
        except RuntimeError as error:  # the interpreter is exiting
            second._finish(None, error)

    first.add_done_callback(go_on)
    return second


def when_all(futures: Iterable[concurrent.futures.Future[T]]) -> Future[list[T]]:
    """A future of all the results, in order. It fails, or is cancelled, as soon as any of `futures` is."""
    inputs, combined = _listed(futures), _promise()
    tickets = list(range(len(inputs)))  # pop() is atomic, and whoever draws 0 is the last

    def arrive(ended: concurrent.futures.Future[T]) -> None:
        if not (combined.done() or _pass_on_trouble(ended, combined)) and tickets.pop() == 0:
            _relay(combined._finish, [future.result() for future in inputs])

    if not inputs:
        combined._finish([])
    return _watch(inputs, arrive, combined)


def when_any(futures: Iterable[AnyFuture]) -> Future[AnyFuture]:
    """A future whose result is the first of `futures` to end, whether it returned, failed or was cancelled."""
    inputs, combined = _listed(futures), _promise()
    if not inputs:
        raise ValueError("when_any() needs at least one future")
    return _watch(inputs, lambda ended: _relay(combined._finish, ended), combined)


def _listed(futures: Iterable[AnyFuture]) -> list[AnyFuture]:
    listed = list(futures)
    for future in listed:
        if not isinstance(future, concurrent.futures.Future):
            raise TypeError(f"expected a concurrent.futures.Future, but got {future!r}")
    return listed


def _watch(inputs: list[AnyFuture], arrive: Callable[[Any], None], combined: Future[T]) -> Future[T]:
    def stop_watching(_: object) -> None:
        # Or else a long-lived input, such as a stop signal, would keep every combination that it was ever part of.
        for future in inputs:
            if isinstance(future, Future):
                future._remove_done_callback(arrive)

    for future in inputs:
        future.add_done_callback(arrive)
    combined.add_done_callback(stop_watching)
    return combined
