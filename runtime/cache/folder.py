"""The cache's folder, which any number of processes may fill, read and clear at once, with no lock.

An entry gets its name only once it is whole, and is never written again. So a process that has mapped one keeps it,
whatever happens to the name.
"""

import errno
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from io import BufferedRandom

from .values import Unstorable

_DEFAULT_MB = 10_000
_SUFFIX, _UNFINISHED = ".oarlock", ".oarlock-part"
_OURS = rf"[0-9a-f]{{32}}(\{_SUFFIX}|\{_UNFINISHED})"  # the folder's other files are never touched
_ABANDONED_SECONDS = 600  # since an unfinished entry was last written to
_READ_ONLY = 0o444

Write = Callable[[BufferedRandom], None]


class Folder:
    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        text = os.environ.get("OARLOCK_CACHE_MB", "").strip() or str(_DEFAULT_MB)
        if not (text.isascii() and text.isdigit()):
            raise ValueError(f"OARLOCK_CACHE_MB is {text!r}; expected a whole number of megabytes")
        self._limit = int(text) * 10**6

    def entry(self, name: str) -> str:
        return os.path.join(self.path, name + _SUFFIX)

    def require_writable(self) -> None:
        os.makedirs(self.path, exist_ok=True)
        if not os.access(self.path, os.W_OK, effective_ids=True):
            raise Unstorable(f"{self.path} is read-only")

    def add(self, entry: str, size: int, write: Write) -> None:
        """If another process gets there first its entry stays, so that both map the same one."""
        if size > self._limit:
            raise Unstorable(f"it takes {size:,} bytes, but OARLOCK_CACHE_MB allows {self._limit:,}")
        if os.path.exists(entry):
            return
        self._trim(self._limit - size)
        disk = os.statvfs(self.path)
        if disk.f_blocks and size > disk.f_bavail * disk.f_frsize:  # or each load would fill the disk for a moment
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.path)
        with suppress(FileExistsError):
            if not self._add_nameless(entry, write):
                self._add_renaming(entry, write)
        self._trim(self._limit)  # others may have added theirs meanwhile

    def _add_nameless(self, entry: str, write: Write) -> bool:
        """A file with no name goes with its process. False where the file system has none, or /proc is missing."""
        try:
            descriptor = os.open(self.path, os.O_TMPFILE | os.O_RDWR, _READ_ONLY)
        except OSError:
            return False
        with open(descriptor, "rb+") as file:
            write(file)
            try:
                # Only with a folder's descriptor, which these paths ignore, does Python follow the link.
                os.link(f"/proc/self/fd/{descriptor}", entry, src_dir_fd=descriptor)
            except OSError:
                return os.path.exists(entry)
        return True

    def _add_renaming(self, entry: str, write: Write) -> None:
        unfinished = os.path.join(self.path, os.urandom(16).hex() + _UNFINISHED)
        try:
            with open(os.open(unfinished, os.O_CREAT | os.O_EXCL | os.O_RDWR, _READ_ONLY), "rb+") as file:
                write(file)
            if not os.path.exists(entry):
                os.rename(unfinished, entry)
        finally:
            remove(unfinished)

    def _trim(self, most: int) -> None:
        """Removes the entries that were read longest ago.

        A hit leaves the access time to the system: in a container, setting it would copy the whole file.
        """
        entries = []
        for name in os.listdir(self.path):
            if re.fullmatch(_OURS, name):
                with suppress(FileNotFoundError):
                    found = os.lstat(path := os.path.join(self.path, name))
                    if name.endswith(_SUFFIX):
                        entries.append((max(found.st_atime_ns, found.st_mtime_ns), found.st_size, path))
                    elif time.time() - found.st_mtime > _ABANDONED_SECONDS:
                        remove(path)
        total = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if total > most and remove(path):
                total -= size
        if total > most:
            raise Unstorable("the cache is full of entries that cannot be removed")


def remove(path: str) -> bool:
    """Whether it is gone."""
    with suppress(OSError):
        os.unlink(path)
    return not os.path.lexists(path)
