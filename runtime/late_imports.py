"""Keeps a fork apart from the imports of a first load. The child would wait for ever for a half-imported module."""

import os
import threading
from contextlib import AbstractContextManager, suppress

_PATIENCE = 10  # seconds. Another library's fork handler may hold a lock that an import needs.


def importing() -> AbstractContextManager[bool]:
    """Not for our modules' top level: a thread that is inside may be waiting for that module's own lock."""
    return _lock


def _release() -> None:
    with suppress(RuntimeError):  # the fork gave up waiting
        _lock.release()


def _renew() -> None:
    global _lock
    _lock = threading.RLock()


_lock = threading.RLock()
os.register_at_fork(before=lambda: _lock.acquire(timeout=_PATIENCE), after_in_parent=_release, after_in_child=_renew)
