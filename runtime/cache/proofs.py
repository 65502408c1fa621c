"""Shows that a model's files still hold what an entry was compiled from.

A file whose status is the same has not been written to (formats/fingerprints.py). One whose status differs, as in each
container that is made of an image, is read and checksummed.
"""

import fcntl
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..formats.files import opened
from ..formats.fingerprints import Fingerprint, Status, noting_reads, require_same
from ._contents import checksum_of_file
from .circumstances import status_proves

Proof = tuple[str, Status | None, bytes]  # a file's path, status and checksum
_GET_SEALS = 1034  # F_GET_SEALS, which a Python that was built for an old Linux lacks


def prove(files: Sequence[Fingerprint], seed: int) -> list[Proof]:
    """Raises ModelError if they have changed since the load read them."""
    proofs = []
    with noting_reads() as again:
        for fingerprint in files:
            with opened(Path(fingerprint.path)) as file:
                status = again[-1].status
                is_telling = status and status_proves(status[-1]) and _watch_mappings(file.fileno())
                proofs.append((fingerprint.path, status if is_telling else None, checksum_of_file(file.fileno(), seed)))
    require_same(files, again)
    return proofs


def _watch_mappings(descriptor: int) -> bool:
    """Whether even a write through a mapping, such as a `numpy.memmap`, will from now on change the file's status.

    That takes a page that is clean. Those of a file in memory, which alone has seals, never are.
    """
    with suppress(OSError):
        fcntl.fcntl(descriptor, _GET_SEALS)
        return False
    with suppress(OSError):
        os.fdatasync(descriptor)
        return True
    return False


def verify(proofs: Sequence[Proof], seed: int) -> list[Fingerprint]:
    """Gives what a fresh load would have noted. Raises ValueError if a file differs."""
    with noting_reads() as files:
        for path, status, checksum in proofs:
            with opened(Path(path)) as file:
                if not (status and status == files[-1].status) and checksum != checksum_of_file(file.fileno(), seed):
                    raise ValueError(f"{path} has changed")
    if len(files) != len(proofs):
        raise ValueError("a file changed while it was read")
    return files
