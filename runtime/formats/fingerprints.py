"""Tells whether a load read the same bytes as an earlier one.

Hashing would take a good part of a load's time. So a load only notes each file's status, which any write changes: a
program can set the modification time back, but not the change time. The hash is made when it is first needed, as for a
pickle that goes to another machine, and counts only if the status is still the same.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import ModelError
from ..late_imports import importing

CHEAP_BYTES = 1 << 18  # so much of each load is kept, to be hashed later, and so outlasts a `touch`
# A second write within one tick of the file system's clock leaves the status as it was. In nanoseconds:
_FINE_TICK, _COARSE_TICK = 20_000_000, 2_000_000_000

Status = tuple[int, ...]


@dataclass
class Fingerprint:
    path: str
    status: Status | None  # None if it proves nothing
    digest: bytes | None = None
    contents: bytes | None = field(default=None, repr=False)  # of a small file. Importing hashlib takes milliseconds

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "status": self.status, "digest": self.hashed()}

    def matches(self, other: Fingerprint) -> bool:
        if self.status and self.status == other.status:
            return True
        return self.hashed() is not None and self.digest == other.hashed()

    def hashed(self) -> bytes | None:
        """None if the file changed before this was first asked."""
        if self.digest is None and self.contents is not None:
            self.digest = _digest([self.contents])
        elif self.digest is None:
            with suppress(OSError), open(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                if _status(os.fstat(file.fileno())) == self.status:
                    digest = _digest(_blocks(file.fileno()))
                    if _status(os.fstat(file.fileno())) == self.status:
                        self.digest = digest
        return self.digest


@dataclass(eq=False, repr=False)
class _Reads:
    """Of one load."""

    cheap_bytes: int
    files: list[Fingerprint] = field(default_factory=list)
    seen: set[tuple[Path, Status]] = field(default_factory=set)  # external data is opened for each tensor


_reads: ContextVar[_Reads | None] = ContextVar("reads", default=None)


@contextmanager
def noting_reads() -> Iterator[list[Fingerprint]]:
    """Collects those of the files that are read meanwhile, in order."""
    token = _reads.set(reads := _Reads(CHEAP_BYTES))
    try:
        yield reads.files
    finally:
        _reads.reset(token)


def note_read(path: Path, descriptor: int) -> None:
    """Before the file is read, and again after, so that a write in between shows as one more file."""
    if not (reads := _reads.get()):
        return
    found = os.fstat(descriptor)
    if (path, status := _status(found)) in reads.seen:
        return
    reads.seen.add((path, status))
    age, tick = time.time_ns() - found.st_ctime_ns, _FINE_TICK if found.st_ctime_ns % 10**9 else _COARSE_TICK
    is_settled, is_cheap = age >= tick, found.st_size <= reads.cheap_bytes
    reads.cheap_bytes -= found.st_size * is_cheap
    if not (is_settled or is_cheap) and age >= 0 and tick == _FINE_TICK:  # sooner than a large file is hashed
        time.sleep((tick - age) / 1e9)
        is_settled = True
    fingerprint = Fingerprint(os.fspath(path.absolute()), status if is_settled else None)
    if is_cheap:
        fingerprint.contents = b"".join(_blocks(descriptor))
    elif not is_settled:
        fingerprint.digest = _digest(_blocks(descriptor))
    reads.files.append(fingerprint)


def require_same(first: Sequence[Fingerprint], again: Sequence[Fingerprint]) -> None:
    changed = [new for old, new in zip(first, again) if not old.matches(new)]
    if changed or len(first) != len(again):
        path = (changed or again or first)[0].path
        raise ModelError(f"{path}: has changed since the model was loaded, and may hold another model: load it anew")


def _status(found: os.stat_result) -> Status:
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _blocks(descriptor: int) -> Iterator[bytes]:
    offset = 0
    while block := os.pread(descriptor, 1 << 20, offset):
        yield block
        offset += len(block)


def _digest(blocks: Iterable[bytes]) -> bytes:
    with importing():
        import hashlib

    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.digest()
