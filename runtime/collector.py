"""Makes the garbage collector rare during a load, which builds many objects and next to no garbage in cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_RARELY = 200_000  # new objects between collections, where Python's default is 700 or 2,000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Of several threads, the first to enter restores the setting, unless the program has changed it meanwhile."""
    usual = gc.get_threshold()[0]
    raised = 0 < usual < _RARELY
    if raised:
        gc.set_threshold(_RARELY)
    try:
        yield
    finally:
        if raised and gc.get_threshold()[0] == _RARELY:
            gc.set_threshold(usual)
