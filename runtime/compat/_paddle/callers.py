"""Tells apart those who share a predictor: threads, greenlets, asyncio's tasks, and the jobs of asyncio.to_thread.

Each of them runs in a context of its own. A thread's id would not do: it is reused, and one thread serves many of them.
"""

import itertools
import sys
import threading
import weakref
from contextvars import Context, ContextVar

from ._context import current_context

_numbers = itertools.count()


class Caller:
    def __init__(self, context: Context) -> None:
        self.number, self.context = next(_numbers), weakref.ref(context)
        # From 3.14 a Thread keeps its context after it has ended, for as long as the program keeps the Thread.
        thread = threading.current_thread() if sys.version_info >= (3, 14) else None
        self._thread = weakref.ref(thread) if getattr(thread, "_context", None) is context else None

    @property
    def has_ended(self) -> bool:
        thread = self._thread and self._thread()
        return self.context() is None or bool(thread and not thread.is_alive())


_caller: ContextVar[Caller | None] = ContextVar("caller", default=None)


def current_caller() -> Caller:
    caller, context = _caller.get(), current_context()  # a new context starts with its parent's variables
    if caller is None or caller.context() is not context or caller.has_ended:
        _caller.set(caller := Caller(context))
    return caller
