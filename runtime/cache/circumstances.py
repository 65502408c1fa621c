"""What a compiled model depends on, apart from its files and options: this build, this CPU and the custom ops."""

import os
import sys
import time
from collections.abc import Iterator
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from typing import NamedTuple

import numpy as np

from ...ops.base._kernel import InstructionSet
from ..graph.customs import CUSTOMS
from ..late_imports import FIRST_IMPORTED
from ._contents import checksum, checksum_of_file
from .values import Unstorable

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_NO_PART_IN_COMPILING = {"__pycache__", "capi", "cli", "compat", "cuda", "simd"}  # the last is linked into base


class Build(NamedTuple):
    """oarlock's own code. A version number would not tell apart two checkouts, or one before and after an edit."""

    paths: list[str]
    sizes: bytes  # a checksum of the files' names and sizes, which copies of one build share
    statuses: bytes | None  # and of what any write to them changes, if that proves anything

    def contents(self) -> bytes:
        return _contents(tuple(self.paths), self.statuses)


def status_proves(change_time: int) -> bool:
    """An image's file system may give every file the same whole second, and different files the same inode."""
    return change_time % 10**9 != 0


def read_build() -> Build:
    found = sorted((entry.path, entry.stat()) for top in ("ops", "runtime") for entry in _code(f"{_ROOT}/{top}"))
    now = time.time_ns()
    if any(FIRST_IMPORTED < status.st_ctime_ns <= now for _, status in found):
        raise Unstorable("oarlock's own files have changed since this process imported them")
    sizes = repr([(path[len(_ROOT) :], status.st_size) for path, status in found])
    statuses = [number for _, s in found for number in (s.st_dev, s.st_ino, s.st_mtime_ns, s.st_ctime_ns)]
    proof = checksum(repr(statuses).encode()) if any(map(status_proves, statuses[3::4])) else None
    return Build([path for path, _ in found], checksum(sizes.encode()), proof)


this_build = cache(read_build)


def _code(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name.endswith(".py") or name.endswith(EXTENSION_SUFFIXES[0]):
                yield entry
            elif "." not in name and name not in _NO_PART_IN_COMPILING and entry.is_dir():
                yield from _code(entry.path)


@cache
def _contents(paths: tuple[str, ...], statuses: bytes | None) -> bytes:
    sums = []
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            sums.append(checksum_of_file(file.fileno()))
    return checksum(b"".join(sums))


def circumstances(isa: InstructionSet) -> tuple[object, ...]:
    """numpy and the C library fold constants, and choose their own code by the CPU."""
    core = sys.modules.get("numpy._core._multiarray_umath") or sys.modules["numpy.core._multiarray_umath"]
    features = [name for name, is_present in core.__cpu_features__.items() if is_present]
    libraries = sys.version_info[:2], np.__version__, os.confstr("CS_GNU_LIBC_VERSION")
    customs = sorted((name, custom.terms) for name, custom in CUSTOMS.copy().items())
    return this_build().sizes, libraries, isa.traits, features, customs
