"""Makes a fork wait for the imports that a load makes on another thread.

That thread does not exist in the child, which would wait for ever for the lock of its half-imported module.
"""

import logging  # noqa: F401  (its fork handler takes a lock that imports need, so ours must be registered later)
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import _bootstrap

FIRST_IMPORTED = time.time_ns()  # a file of ours that changes after this may not be the code that runs
_PATIENCE = 10  # seconds. Another library's fork handler may hold a lock that an import needs.
_CALL_PATIENCE = 2  # a call that lasts longer is waiting for the network


def importing() -> AbstractContextManager[bool]:
    """Around an import inside a function.

    Never at a module's top level: the thread that holds this lock may be waiting for that module, and so deadlock.
    """
    return _lock


@contextmanager
def calling_library() -> Iterator[None]:
    """Around a library's long calls, which import as they go. A fork waits briefly for them; other loads don't."""
    with _lock:
        _calls.append(thread := threading.get_ident())
    try:
        yield
    finally:
        _calls.remove(thread)


def _before_fork() -> None:
    _lock.acquire(timeout=_PATIENCE)
    deadline = time.monotonic() + _CALL_PATIENCE
    while set(_calls) - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.002)


def _release() -> None:
    with suppress(RuntimeError):  # the fork gave up waiting
        _lock.release()


def _renew() -> None:
    global _lock
    if _calls or not _lock.acquire(blocking=False):
        _abandon_imports()
    _lock = threading.RLock()
    _calls[:] = [thread for thread in _calls if thread == threading.get_ident()]


def _abandon_imports() -> None:
    """The fork gave up waiting. What the vanished threads were importing is imported afresh when it is next needed."""
    locks = _bootstrap._module_locks  # type: ignore[attr-defined]
    for name, reference in list(locks.items()):
        if (lock := reference()) and lock.owner not in (None, _bootstrap._thread.get_ident()):  # type: ignore[attr-defined]
            del locks[name]
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


_lock = threading.RLock()
_calls: list[int] = []  # the id of each thread that is inside calling_library
os.register_at_fork(before=_before_fork, after_in_parent=_release, after_in_child=_renew)
