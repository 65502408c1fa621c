"""Makes the garbage collector rare during a load, which builds many objects and next to no garbage in cycles."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_RARELY = 200_000  # new objects between collections, where Python's default is 700 or 2,000
_usual = 0  # the program's own threshold, while ours is in force


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Of several threads, the first to enter restores the setting, unless the program has changed it meanwhile."""
    global _usual
    found = gc.get_threshold()[0]
    raised = 0 < found < _RARELY
    if raised:
        _usual = found
        gc.set_threshold(_RARELY)
    try:
        yield
    finally:
        if raised:
            _restore(found)


def _restore(threshold: int) -> None:
    global _usual
    _usual = 0
    if threshold and gc.get_threshold()[0] == _RARELY:
        gc.set_threshold(threshold)


os.register_at_fork(after_in_child=lambda: _restore(_usual))  # the loading thread is gone
