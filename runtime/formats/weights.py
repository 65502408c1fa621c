"""Paddle's weight files: tensor records back to back, with no names, count or checksum."""

from collections.abc import Sequence
from math import prod

import numpy as np
from google.protobuf.message import DecodeError

from ..errors import ModelError
from .program_desc import DENSE_TENSOR, DTYPES, MESSAGES, VarDesc

_MAX_RANK = 9  # Paddle's own limit


def parse_weights(data: bytes, variables: Sequence[VarDesc]) -> dict[str, np.ndarray]:
    """One record for each variable, which must match its declaration; the last must end the file."""
    records = _Records(data)
    weights = {var.name: records.read(var) for var in variables}
    if records.rest:
        raise ModelError(
            f"is overlong, or belongs to another program: {len(records.rest):,} bytes follow the last weight"
        )
    return weights


class _Records:
    def __init__(self, data: bytes) -> None:
        self.rest = memoryview(data)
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
        elements = np.frombuffer(self._take(prod(dims) * dtype.itemsize), dtype)
        try:
            return elements.reshape(dims).copy()  # records are not aligned
        except ValueError:  # no elements, but sizes that overflow
            raise self._damaged() from None

    def _header(self) -> tuple[int, list[int]]:
        if self._unsigned(4):
            raise self._damaged()
        levels = self._unsigned(8)
        if levels > _MAX_RANK:
            raise self._damaged()
        for _ in range(levels):
            self._take(self._unsigned(8))
        if self._unsigned(4):
            raise self._damaged()
        try:
            tensor = MESSAGES["Tensor"].FromString(bytes(self._take(self._unsigned(4))))
        except DecodeError:
            raise self._damaged() from None
        return tensor.dtype, tensor.dims[:]

    def _unsigned(self, width: int) -> int:
        return int.from_bytes(self._take(width), "little")

    def _take(self, count: int) -> memoryview:
        if count > len(self.rest):
            raise ModelError(f"is truncated: weight {self._name!r} lacks at least {count - len(self.rest):,} bytes")
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def _damaged(self) -> ModelError:
        return ModelError(f"is damaged, or is not a Paddle weights file: weight {self._name!r} has no valid header")
