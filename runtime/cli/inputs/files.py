"""Reads one run's inputs from a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...graph.lod import LoDTensor
from ...graph.ports import TensorSpec
from .columns import table_inputs
from .images import SUFFIXES as IMAGE_SUFFIXES
from .images import ImageOptions, read_image
from .text import Columns

SUFFIXES = frozenset({".npy", ".npz", ".txt", ".csv", ".tsv", *IMAGE_SUFFIXES})  # those that a folder is searched for
_ZIP, _NPY = b"PK\x03\x04", b"\x93NUMPY"


def lod_key(name: str, level: int) -> str:
    """Where an .npz keeps a tensor's offsets."""
    return f"{name}.lod{level}"


def is_text(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() in (".npy", ".npz", *IMAGE_SUFFIXES):
        return False
    return not _magic(path).startswith((_ZIP, _NPY))


def read_inputs(path: Path, specs: Sequence[TensorSpec], images: ImageOptions) -> tuple[dict[str, Any], Columns]:
    """Also gives the names of a table's columns, where only their order says what they feed."""
    if not path.is_file():
        raise InputError("is not a regular file" if path.exists() else "is missing")
    magic = _magic(path)
    if magic.startswith(_ZIP):
        return _read_archive(path, specs), ()
    for spec in specs:
        if spec._reads_lod:
            raise InputError(f"the model needs LoD, so give an .npz with {spec.name!r} and {lod_key(spec.name, 0)!r}")
    if specs and is_text(path):
        return table_inputs(path, specs)
    if len(specs) != 1:
        names = ", ".join(repr(spec.name) for spec in specs)
        raise InputError(f"the model takes {len(specs)} inputs, so give an .npz with the arrays {names}")
    (spec,) = specs
    if magic == _NPY:
        return {spec.name: np.load(path, allow_pickle=False)}, ()
    if path.suffix.lower() in (".npy", ".npz"):
        raise InputError("was not written by numpy.save or numpy.savez, or is damaged")
    return {spec.name: read_image(path, spec, images)}, ()


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(_NPY))


def _read_archive(path: Path, specs: Sequence[TensorSpec]) -> dict[str, Any]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        arrays = dict(archive)
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError("is a zip file, but not one from numpy.savez (if it is a spreadsheet, save it as CSV)")
    names = [spec.name for spec in specs]
    unnamed = [f"arr_{index}" for index in range(len(names))]  # as numpy.savez calls its positional arguments
    if len(arrays) == len(names) == 1 or (list(arrays) == unnamed and set(names) != set(unnamed)):
        return dict(zip(names, arrays.values()))
    for name in names:
        lod: list[np.ndarray] = []
        while name in arrays and lod_key(name, len(lod)) in arrays:
            lod.append(arrays.pop(lod_key(name, len(lod))))
        if lod:
            arrays[name] = LoDTensor(arrays[name], lod)
    return arrays
