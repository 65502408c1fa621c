"""Shows that a model's files still hold what an entry was compiled from.

A file whose status is the same has not been written to (formats/fingerprints.py). One whose status differs, as in each
container that is made of an image, is read and checksummed.
"""

from collections.abc import Sequence
from pathlib import Path

from ..formats.files import opened
from ..formats.fingerprints import Fingerprint, Status, noting_reads, require_same
from ._contents import checksum_of_file
from .circumstances import status_proves

Proof = tuple[str, Status | None, bytes]  # a file's path, status and checksum


def prove(files: Sequence[Fingerprint], seed: int) -> list[Proof]:
    """Raises ModelError if they have changed since the load read them."""
    sums = []
    with noting_reads() as again:
        for fingerprint in files:
            with opened(Path(fingerprint.path)) as file:
                sums.append(checksum_of_file(file.fileno(), seed))
    require_same(files, again)
    statuses = [file.status if file.status and status_proves(file.status[-1]) else None for file in again]
    return list(zip([file.path for file in again], statuses, sums))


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
