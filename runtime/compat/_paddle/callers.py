"""Tells apart those who share a predictor: threads, greenlets, asyncio's tasks, and the jobs of asyncio.to_thread.

Each of them runs in a context of its own. A thread's id would not do: it is reused, and one thread serves many of them.
"""

import gc
import itertools
import weakref
from contextvars import Context, ContextVar

_numbers = itertools.count()


class Caller:
    def __init__(self, context: Context) -> None:
        self.number, self.context = next(_numbers), weakref.ref(context)

    @property
    def has_ended(self) -> bool:
        return self.context() is None


_caller: ContextVar[Caller | None] = ContextVar("caller", default=None)


def current_caller() -> Caller:
    # A new context starts with its parent's variables, and only a token knows which context is the current one.
    token = _caller.set(caller := _caller.get())
    for context in gc.get_referents(token):
        if type(context) is Context:
            break
    if caller is None or caller.context() is not context:
        _caller.set(caller := Caller(context))
    return caller
