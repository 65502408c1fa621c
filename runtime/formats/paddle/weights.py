"""Paddle's weight files: tensor records back to back, with no names, count or checksum."""

from collections.abc import Sequence
from io import SEEK_CUR, BufferedIOBase
from math import prod
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from ...errors import ModelError
from ..files import opened, read_array, size_of
from ..identify import HEAD, foreign_format
from .program_desc import DENSE_TENSOR, DTYPES, MESSAGES, VarDesc

_MAX_RANK = 9  # Paddle's own limit
_LONGEST_HEADER = 4096  # bytes; one of that rank has about a hundred


def parse_weights(source: Path | bytes, variables: Sequence[VarDesc]) -> dict[str, np.ndarray]:
    """One record for each variable, which must match its declaration; the last must end the file."""
    with opened(source) as file:
        records = _Records(file)
        try:
            weights = {var.name: records.read(var) for var in variables}
            if records.rest:
                raise ModelError(
                    f"is overlong, or belongs to another program: {records.rest:,} bytes follow the last weight"
                )
        except ModelError:
            file.seek(0)
            if verdict := foreign_format(file.read(HEAD)):
                raise ModelError(verdict) from None
            raise
    return weights


class _Records:
    def __init__(self, file: BufferedIOBase) -> None:
        self.rest = size_of(file)  # bytes
        self._file = file
        self._name = ""

    def read(self, var: VarDesc) -> np.ndarray:
        self._name = var.name
        if var.kind != DENSE_TENSOR or var.dtype_code not in DTYPES or len(var.dims) > _MAX_RANK:
            raise ModelError(f"weight {var.name!r} is not a dense tensor of a supported type")
        dtype = DTYPES[var.dtype_code]
        code, dims = self._header()
        fits = len(dims) == len(var.dims) and all(0 <= n == m or m < 0 <= n for n, m in zip(dims, var.dims))
        fits |= list(dims) == [1, *var.dims]  # as quantisation tools store a vector of scales
        if dtype.kind == "f" and DTYPES.get(code) in (np.int8, np.int16):
            dtype = DTYPES[code]  # quantisation tools leave the declaration as it was
        if code not in DTYPES or DTYPES[code] != dtype or not fits:
            raise ModelError(
                f"does not match the program: weight {var.name!r} is declared {dtype}{list(var.dims)}, "
                f"but stored as {DTYPES.get(code, 'an unknown type')}{dims[:_MAX_RANK]}"
            )
        self._take(prod(dims) * dtype.itemsize)
        if prod(filter(None, dims)) * dtype.itemsize >= 2**63:  # though it has no elements
            raise self._damaged()
        return read_array(self._file, dtype, dims, var.name)

    def _header(self) -> tuple[int, list[int]]:
        if self._unsigned(4):
            raise self._damaged()
        levels = self._unsigned(8)
        if levels > _MAX_RANK:
            raise self._damaged()
        for _ in range(levels):
            self._file.seek(self._take(self._unsigned(8)), SEEK_CUR)
        if self._unsigned(4) or (length := self._take(self._unsigned(4))) > _LONGEST_HEADER:
            raise self._damaged()
        try:
            tensor = MESSAGES["Tensor"].FromString(self._file.read(length))
        except DecodeError:
            raise self._damaged() from None
        return tensor.dtype, tensor.dims[:]

    def _unsigned(self, width: int) -> int:
        return int.from_bytes(self._file.read(self._take(width)), "little")

    def _take(self, count: int) -> int:
        """Counts bytes that are about to be read."""
        if count > self.rest:
            raise ModelError(f"is truncated: weight {self._name!r} lacks at least {count - self.rest:,} bytes")
        self.rest -= count
        return count

    def _damaged(self) -> ModelError:
        return ModelError(f"is damaged, or is not a Paddle weights file: weight {self._name!r} has no valid header")
