"""The files that `run` writes. Each is whole or absent, and its zip comment stamps what it was made from."""

import argparse
import hashlib
import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ._images import image_options
from ._inputs import lod_key
from ._model import model_files


def stamp(files: Iterable[Path], settings: object) -> bytes:
    """With whole paths, since files that were unpacked from one archive often share a name, a size and a time."""
    states = [(os.path.realpath(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    return hashlib.sha256(repr((states, settings)).encode()).hexdigest().encode()


def stamp_of_job(arguments: argparse.Namespace) -> bytes:
    return stamp(model_files(arguments), (arguments.precision, tuple(image_options(arguments))))


def is_done(target: Path, expected: bytes) -> bool:
    try:
        with zipfile.ZipFile(target) as archive:
            return archive.comment == expected
    except (OSError, zipfile.BadZipFile):
        return False


def write_outputs(target: Path, outputs: dict[str, Any], made_from: bytes) -> None:
    arrays = dict(outputs)
    for name, output in outputs.items():
        arrays |= {lod_key(name, level): offsets for level, offsets in enumerate(getattr(output, "lod", ()))}
    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:  # numpy.savez takes no comment, and no array called "file"
                archive.comment = made_from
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
