"""The files that `run` writes. Each is whole or absent, and its zip comment says what it was made from."""

import argparse
import hashlib
import json
import os
import threading
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...predictor import Predictor
from .._model import model_files
from ..inputs.files import lod_key
from ..inputs.images import image_options

_partials: set[Path] = set()
_starting = threading.Lock()  # held while one is created


class Job(NamedTuple):
    stamp: bytes
    digest: str  # of the model's bytes


class Origin(NamedTuple):
    """What an output was made from. Its file may hold only the stamp."""

    stamp: bytes
    model: str | None = None
    changed: int | None = None  # the input's change time, which unlike its modification time cannot be set back
    header: str = ""  # the digest of its columns' names, where their order matters

    def comment(self) -> bytes:
        return self.stamp + b"\n" + json.dumps(self[1:]).encode()

    def fits(self, now: "Origin") -> bool:
        return self.stamp == now.stamp and self[1:3] in (now[1:3], (None, None))


def _stamp(files: Iterable[Path], settings: object) -> bytes:
    """With whole paths, since files that were unpacked from one archive often share a name, a size and a time."""
    states = [(os.path.realpath(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    return hashlib.sha256(repr((states, settings)).encode()).hexdigest().encode()


def job_of(arguments: argparse.Namespace, predictor: Predictor) -> Job:
    digest = hashlib.sha256(b"".join(file.hashed() or os.urandom(8) for file in predictor._recipe.files or ()))
    settings = arguments.precision, tuple(image_options(arguments))
    return Job(_stamp(model_files(arguments), settings), digest.hexdigest())


def origin_now(file: Path, job: Job) -> Origin:
    return (
        Origin(_stamp([file], job.stamp), job.digest, file.stat().st_ctime_ns) if file.exists() else Origin(b"missing")
    )


def origin_of(target: Path) -> Origin:
    try:
        with zipfile.ZipFile(target) as archive:
            stamp, _, rest = archive.comment.partition(b"\n")
        return Origin(stamp, *json.loads(rest or b"[]"))
    except (OSError, zipfile.BadZipFile, ValueError, TypeError):
        return Origin(b"")


def abandon_writes() -> None:
    """For a process that is about to end without waiting for its threads. No more files are begun."""
    _starting.acquire()
    for partial in list(_partials):
        with suppress(OSError):
            partial.unlink()


def write_outputs(target: Path, outputs: dict[str, Any], origin: Origin) -> None:
    arrays = dict(outputs)
    for name, output in outputs.items():
        arrays |= {lod_key(name, level): offsets for level, offsets in enumerate(getattr(output, "lod", ()))}
    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _starting:
            _partials.add(partial)
            file = partial.open("xb")
        with file:
            with zipfile.ZipFile(file, "w") as archive:  # numpy.savez takes no comment, and no array called "file"
                archive.comment = origin.comment()
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, np.asarray(array), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(f"cannot write {target}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()
        _partials.discard(partial)
