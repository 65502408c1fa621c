"""Raises MemoryError for what would not fit in memory, where Linux would grant it and then kill the process."""

import os
from pathlib import Path

from ..threadpool._cores import cgroup_folders
from . import _executor

_SMALL = 1 << 16  # bytes; the interpreter takes as much unasked


def watch(proc: Path) -> None:
    """Holds loads and runs to the machine and the cgroups that a folder like /proc describes."""
    paths = [os.fsencode(path) for path in (proc / "meminfo", *cgroup_folders(proc / "self", "memory"))]
    getattr(_executor, "watch_memory", list)(paths)


def require_memory(size: int, purpose: str) -> None:
    if size > _SMALL and not getattr(_executor, "has_headroom", bool)(min(size, 1 << 62)):
        raise MemoryError(f"{purpose}: no memory for {size:,} bytes")


watch(Path("/proc"))
