"""Raises MemoryError for what would not fit in memory, where Linux would grant it and then kill the process."""

import os
from pathlib import Path

from ..threadpool._cores import cgroup_folders
from ._executor import has_headroom, watch_memory

_SMALL = 1 << 16  # bytes; the interpreter takes as much unasked


def watch(proc: Path) -> None:
    """Holds loads and runs to the machine and the cgroups that a folder like /proc describes."""
    watch_memory([os.fsencode(path) for path in (proc / "meminfo", *cgroup_folders(proc / "self", "memory"))])


def require_memory(size: int, purpose: str) -> None:
    if size > _SMALL and not has_headroom(min(size, 1 << 62)):
        raise MemoryError(f"{purpose}: no memory for {size:,} bytes")


watch(Path("/proc"))
