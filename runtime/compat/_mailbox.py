"""A variable that many threads write and read, where each gets its own value back."""

import threading
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")


class _Identity(threading.local):
    def __init__(self) -> None:
        self.token = object()  # a thread's id is reused once it has ended


_me = _Identity()


@dataclass(slots=True)
class _Letter(Generic[T]):
    value: T
    writer: object
    readers: set[object] = field(default_factory=set)


class Mailbox(Generic[T]):
    """`take` gives what this thread put and has not taken yet, or else the latest value from any thread.

    A thread's value also lapses once it has been handed over: when another thread has taken it, and put one in return
    that it has not taken itself.
    """

    def __init__(self) -> None:
        self._latest: _Letter[T] | None = None
        self._own = threading.local()

    def put(self, value: T) -> None:
        self._own.letter = self._latest = _Letter(value, _me.token)

    def take(self) -> T | None:
        letter = self._current()
        if letter and (_me.token in letter.readers or letter.writer is not _me.token):
            self._own.letter, letter = None, self._latest
        if letter is None:
            return None
        letter.readers.add(_me.token)
        return letter.value

    def peek(self) -> T | None:
        """Gives this thread's value even after it took it, so that an array's LoD can be read after its data."""
        letter = self._current()
        return letter.value if letter else None

    def forget_if_taken(self) -> None:
        """For a thread that has moved on to its next request."""
        own = getattr(self._own, "letter", None)
        if own and own.readers:
            self._own.letter = None

    def _current(self) -> _Letter[T] | None:
        own, latest = getattr(self._own, "letter", None), self._latest
        if not (own and latest):
            return latest
        return latest if latest.writer in own.readers and latest.writer not in latest.readers else own
