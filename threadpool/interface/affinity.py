"""Keeps the scheduler's threads on chosen CPUs, where Linux allows it. They are not pinned unless someone asks."""

import os
import threading
from array import array
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from .._pool import _confine_new_threads

CPU_FOLDER = Path("/sys/devices/system/cpu")
ALLOWED = frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ())
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


def capacities() -> dict[int, int]:
    """How fast each allowed CPU is, against the others. Empty unless Linux says so for them all."""
    try:
        return {cpu: int((CPU_FOLDER / f"cpu{cpu}" / "cpu_capacity").read_text()) for cpu in sorted(ALLOWED)}
    except (OSError, ValueError):
        return {}


def confine_threads(cpus: Collection[int]) -> None:
    """Keeps the scheduler's threads to `cpus`: those that are running, and those that start later."""
    with _lock:
        _confine_new_threads(array("i", cpus))
        for task in Path("/proc/self/task").glob("*"):
            with suppress(OSError):  # the thread has ended, or the CPUs have gone offline
                if (task / "comm").read_bytes().startswith(b"oarlock-"):
                    os.sched_setaffinity(int(task.name), cpus)
