"""The files that `run` writes. Each is whole or absent, and its zip comment stamps what it was made from."""

import argparse
import hashlib
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ._images import image_options
from ._inputs import SUFFIXES, lod_key
from ._model import program_file


def stamp(files: Iterable[Path], settings: object) -> bytes:
    states = [(file.name, (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    return hashlib.sha256(repr((states, settings)).encode()).hexdigest().encode()


def stamp_of_job(arguments: argparse.Namespace) -> bytes:
    """Weights lie beside the program: under its name if that has a suffix, and otherwise under any."""
    program = program_file(arguments)
    prefixes = (program.stem, "__params__", "params") if program.suffix else ""
    files = [file for file in program.parent.iterdir() if file.name.startswith(prefixes)]
    files = [program, *(file for file in files if file.suffix.lower() not in SUFFIXES)]
    if arguments.params:
        files += [Path(arguments.params), *Path(arguments.params).rglob("*")]
    settings = (arguments.precision, tuple(image_options(arguments)))
    return stamp(sorted(filter(Path.is_file, files)), settings)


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
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:  # numpy.savez takes no comment, and no array called "file"
                archive.comment = made_from
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, np.asarray(array), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
