"""ONNX's stored tensors: their dtypes, and their data, in the model's file or in others beside it."""

import os
from collections.abc import Hashable
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ModelError
from ...limits import EXTERNAL_BYTES
from ..files import external_file, opened, read_array, with_plain_bools
from ..read_ahead import ReadAhead
from .hollow import TOKEN_BYTES
from .schema import text, texts

DTYPES = {
    code: np.dtype(name)
    for code, name in {1: "f4", 2: "u1", 3: "i1", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8"}.items()
}
PLAIN_DTYPES = frozenset(DTYPES.values())  # those that a graph has
NIBBLE_DTYPES = {21: "uint4", 22: "int4"}  # which only a graph's weights may have
STRING, BFLOAT16 = 8, 16
BFLOAT16_BITS = np.dtype([("bfloat16", np.uint16)])  # numpy has no such dtype, and a model's weights need none
UNSIGNED_DTYPES = {code: np.dtype(name) for code, name in {4: "u2", 12: "u4", 13: "u8"}.items()}  # for only some ops
TENSOR_DTYPES = DTYPES | UNSIGNED_DTYPES | {STRING: np.dtype(object), BFLOAT16: BFLOAT16_BITS}
_OTHER_DTYPES = {
    **{0: "undefined", 4: "uint16", 8: "string", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128"},
    **{16: "bfloat16", 17: "float8e4m3fn", 18: "float8e4m3fnuz", 19: "float8e5m2", 20: "float8e5m2fnuz"},
    **NIBBLE_DTYPES,
    **{23: "float4e2m1", 24: "float8e8m0", 25: "uint2", 26: "int2"},
    **{27: "float6e2m3", 28: "float6e3m2"},
}
_LISTS = {1: "floats", 7: "int64s", 11: "doubles", 12: "uint64s", 13: "uint64s"}  # the others are widened into int32s
_EXTERNAL = 1


def dtype_name(code: int) -> str:
    return str(DTYPES[code]) if code in DTYPES else _OTHER_DTYPES.get(code, f"dtype number {code}")


class Nibbles:
    """A tensor of 4-bit integers."""

    def __init__(self, data: np.ndarray, shape: tuple[int, ...], dtype_name: str) -> None:
        """`data` is a vector of uint8, with the first of each two numbers in the low bits."""
        self.data, self.shape, self.dtype_name = data, shape, dtype_name

    @property
    def is_signed(self) -> bool:
        return self.dtype_name == "int4"

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes


class TensorReader:
    """Reads the tensors of one model. `path` is its file, or None if it came as bytes."""

    def __init__(self, large: ReadAhead, path: Path | None, data_folder: Path | None = None) -> None:
        self._large, self._path, self._folder = large, path, data_folder or (path and path.parent)
        self._located: dict[str, Path] = {}
        self._files: set[tuple[int, int]] = set()  # the device and inode of each
        self._arrays: dict[Hashable, np.ndarray] = {}  # tied weights name the same bytes
        self._bytes_stored = self._bytes_read = 0

    @property
    def external_bytes(self) -> int:
        return min(self._bytes_stored, self._bytes_read)

    def fill_large(self) -> None:
        """Before their numbers are used; and before more memory is asked for, since theirs looks free until then."""
        self._large.wait()

    def read(self, tensor: Any) -> np.ndarray:
        """The tensor's dtype is one of TENSOR_DTYPES."""
        if tensor.dtype == STRING:
            return _strings(tensor)
        if tensor.dtype == BFLOAT16:
            return self._read(tensor, np.dtype(np.uint16), _shape(tensor)).view(BFLOAT16_BITS)
        return self._read(tensor, TENSOR_DTYPES[tensor.dtype], _shape(tensor))

    def nibbles(self, tensor: Any) -> Nibbles:
        """The tensor's dtype is one of NIBBLE_DTYPES."""
        shape = _shape(tensor)
        data = self._read(tensor, np.dtype(np.uint8), ((prod(shape) + 1) // 2,))
        return Nibbles(data, shape, NIBBLE_DTYPES[tensor.dtype])

    def _read(self, tensor: Any, dtype: np.dtype, dims: tuple[int, ...]) -> np.ndarray:
        try:
            return (self._external if tensor.location == _EXTERNAL else self._internal)(tensor, dtype, dims)
        except ValueError as error:
            raise ModelError(f"tensor {text(tensor.name)!r}: {error}") from None

    def _internal(self, tensor: Any, dtype: np.dtype, dims: tuple[int, ...]) -> np.ndarray:
        if not tensor.HasField("raw"):
            listed = np.array(getattr(tensor, _LISTS.get(tensor.dtype, "int32s")))
            data = listed.astype(np.uint16 if dtype == np.float16 else dtype).tobytes()
        elif len(data := tensor.raw) == TOKEN_BYTES and (array := self._large.arrays.get(data)) is not None:
            _require_size(dtype, dims, len(array))
            if dtype.kind == "b":
                self.fill_large()
            return with_plain_bools(array.view(dtype).reshape(dims))
        _require_size(dtype, dims, len(data))
        # Kernels take a bool's byte to be 0 or 1.
        return (np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)).reshape(dims)

    def _external(self, tensor: Any, dtype: np.dtype, dims: tuple[int, ...]) -> np.ndarray:
        self.fill_large()
        entries = {text(entry.key): text(entry.value) for entry in tensor.external}
        name, size = entries.get("location", ""), prod(dims) * dtype.itemsize
        start, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or size
        if name not in self._located:
            self._located[name] = self._locate(name)
        try:
            with opened(self._located[name]) as file:
                status = os.fstat(file.fileno())
                identity, stored = (status.st_dev, status.st_ino), status.st_size
                if min(start, length) < 0 or start + length > stored:
                    raise ModelError(
                        f"is cut short: expected {length} bytes from byte {start} on, but it has {stored} in all"
                    )
                key = identity, start, dtype, dims
                if length == size and key not in self._arrays:
                    self._count(identity, stored, size)
                    file.seek(start)
                    self._arrays[key] = read_array(file, dtype, dims, text(tensor.name))
        except ModelError as error:
            raise ModelError(f"its external data, {name!r}, {error}") from None
        _require_size(dtype, dims, length)
        return self._arrays[key]

    def _count(self, identity: tuple[int, int], stored: int, size: int) -> None:
        self._bytes_stored += 0 if identity in self._files else stored
        self._files.add(identity)
        self._bytes_read += size
        EXTERNAL_BYTES.enforce(self._bytes_read, self._bytes_stored, "is read too often")

    def _locate(self, name: str) -> Path:
        if self._folder is None:
            raise ModelError(f"its data is in the file {name!r}, so the model must be loaded by its path")
        return external_file(self._folder, name, self._path)


def _strings(tensor: Any) -> np.ndarray:
    """As an array of objects."""
    dims, count = _shape(tensor), len(tensor.strings)
    if prod(dims) != count:
        raise ModelError(f"tensor {text(tensor.name)!r}: its shape is {list(dims)}, but {count} string(s) are stored")
    return np.array(texts(tensor.strings), object).reshape(dims)


def _shape(tensor: Any) -> tuple[int, ...]:
    dims = tuple(tensor.dims[:])
    if len(dims) > 32 or min(dims, default=0) < 0:
        raise ModelError(f"tensor {text(tensor.name)!r}: its shape is damaged")
    return dims


def _require_size(dtype: np.dtype, dims: tuple[int, ...], stored: int) -> None:
    if (size := prod(dims) * dtype.itemsize) != stored:
        raise ModelError(f"{dtype}{list(dims)} takes {size} bytes, but {stored} are stored")
