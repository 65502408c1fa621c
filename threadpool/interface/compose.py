"""Futures made from other futures: then, when_all and when_any. None of them holds a thread while it waits."""

import concurrent.futures
import threading
from collections.abc import Callable, Iterable
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

from .._pool import AsyncIO, Future, _Needs, _prepare, _promise, _set_then
from .thread_pool import ThreadPool

T = TypeVar("T")
U = TypeVar("U")
AnyFuture = TypeVar("AnyFuture", bound=concurrent.futures.Future[Any])

MAX_NESTED_CALLBACKS = 16


class _Nesting(threading.local):
    def __init__(self) -> None:
        self.depth = 0
        self.postponed: list[Callable[[], object]] = []


_nesting = _Nesting()


def _end_from_callback(end: Callable[..., object], *args: object) -> None:
    """Ends a future from another's callback. A long chain goes on in a task, before it can overflow the stack."""
    if _nesting.depth >= MAX_NESTED_CALLBACKS:
        try:
            # A scope, or the shared pool's shutdown, could cancel it and leave the rest of the chain waiting.
            Context().run(AsyncIO, end, *args)
        except RuntimeError:  # there is no thread for it, so it goes on here once the stack has unwound
            _nesting.postponed.append(partial(end, *args))
        return
    try:
        _nesting.depth += 1
        end(*args)
        while _nesting.depth == 1 and _nesting.postponed:
            _nesting.postponed.pop()()
    finally:
        _nesting.depth -= 1


def _pass_on_failure(source: concurrent.futures.Future[Any], target: Future[Any]) -> bool:
    """Ends `target` as `source` ended, unless that was with a result."""
    if source.cancelled():
        _end_from_callback(target.cancel)
    elif (error := source.exception()) is not None:
        _end_from_callback(target._finish, None, error)
    else:
        return False
    return True


def then(first: Future[T], fn: Callable[[T], U]) -> Future[U]:
    if not callable(fn):
        raise TypeError(f"then() needs a callable, but got {fn!r}")
    value: list[T] = []
    second = _prepare(lambda: fn(value.pop()))

    def go_on(ended: concurrent.futures.Future[T]) -> None:
        if second.done() or _pass_on_failure(ended, second):
            return
        value.append(ended.result())
        try:
            ThreadPool.GetInstance()._start(second)
        except RuntimeError as error:  # the interpreter is exiting, or there is no thread
            second._finish(None, error)

    second._depend_on([first], _Needs.EVERY)
    first._when_done(go_on)
    return second


_set_then(then)


def when_all(futures: Iterable[concurrent.futures.Future[T]]) -> Future[list[T]]:
    """A future of all the results, in order. It fails, or is cancelled, as soon as any of `futures` is.

    They may be any `concurrent.futures.Future`s. It holds no thread, and cancelling it leaves them to run.
    """
    inputs, combined = _listed(futures), _promise()
    countdown = list(range(len(inputs)))  # pop() is atomic, and whoever draws 0 is the last

    def arrive(ended: concurrent.futures.Future[T]) -> None:
        if not (combined.done() or _pass_on_failure(ended, combined)) and countdown.pop() == 0:
            _end_from_callback(combined._finish, [future.result() for future in inputs])

    if not inputs:
        combined._finish([])
    return _watch(inputs, _Needs.EVERY_UNLESS_ONE_FAILS, arrive, combined)


def when_any(futures: Iterable[AnyFuture]) -> Future[AnyFuture]:
    """A future whose result is the first of `futures` to end, whether it returned, failed or was cancelled.

    It is otherwise like `when_all`, but no futures at all are a ValueError.
    """
    inputs, combined = _listed(futures), _promise()
    if not inputs:
        raise ValueError("when_any() needs at least one future")
    return _watch(inputs, _Needs.ANY, lambda ended: _end_from_callback(combined._finish, ended), combined)


def _listed(futures: Iterable[AnyFuture]) -> list[AnyFuture]:
    listed = list(futures)
    for future in listed:
        if not isinstance(future, concurrent.futures.Future):
            raise TypeError(f"expected a concurrent.futures.Future, but got {future!r}")
    return listed


def _watch(inputs: list[AnyFuture], needs: _Needs, arrive: Callable[[Any], None], combined: Future[T]) -> Future[T]:
    def stop_watching(_: object) -> None:
        # Or else a long-lived input, such as a stop signal, would keep every combination that it was ever part of.
        for future in inputs:
            if isinstance(future, Future):
                future._remove_done_callback(arrive)

    combined._depend_on(inputs, needs if len(inputs) > 1 else _Needs.EVERY)
    for future in inputs:
        (future._when_done if isinstance(future, Future) else future.add_done_callback)(arrive)
    combined._when_done(stop_watching)
    return combined
