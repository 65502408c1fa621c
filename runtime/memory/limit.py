"""Raises MemoryError for what would not fit in memory, where Linux would grant it and then kill the process."""

import mmap
import os
import resource
from pathlib import Path

from ...threadpool.system.cores import cgroup_folders
from ._memory import has_free_memory, release_idle_memory, watch_memory

NEGLIGIBLE_BYTES = 1 << 16  # the interpreter takes as much unasked
_SPARE_ADDRESSES = 16 << 20  # numpy can crash if it is refused the last few for a buffer of its own


def watch(proc: Path) -> None:
    """Holds loads and runs to the machine and the cgroups that a folder like /proc describes."""
    watch_memory([os.fsencode(path) for path in (proc / "meminfo", *cgroup_folders(proc / "self", "memory"))])


def require_memory(size: int, purpose: str) -> None:
    if size <= NEGLIGIBLE_BYTES or _fits(size):
        return
    release_idle_memory()
    if not _fits(size):
        raise MemoryError(f"{purpose}: no memory for {size:,} bytes")


def _fits(size: int) -> bool:
    return has_free_memory(min(size, 1 << 62)) and _has_addresses(size + _SPARE_ADDRESSES)


def _has_addresses(size: int) -> bool:
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        return True
    try:
        mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0).close()
    except OSError:
        return False
    return True


watch(Path("/proc"))
