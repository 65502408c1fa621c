"""ONNX's stored tensors: their dtypes, and their data, in the model's file or in others beside it."""

import os
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import ModelError
from .files import read_file, weight_file
from .onnx_schema import text

DTYPES = {
    code: np.dtype(name)
    for code, name in {1: "f4", 2: "u1", 3: "i1", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8"}.items()
}
_OTHER_DTYPES = {
    **{0: "undefined", 4: "uint16", 8: "string", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128"},
    **{16: "bfloat16", 17: "float8e4m3fn", 18: "float8e4m3fnuz", 19: "float8e5m2", 20: "float8e5m2fnuz"},
    **{21: "uint4", 22: "int4", 23: "float4e2m1", 24: "float8e8m0", 25: "uint2", 26: "int2"},
    **{27: "float6e2m3", 28: "float6e3m2"},
}
_LISTS = {1: "floats", 7: "int64s", 11: "doubles"}  # the others are widened into int32s
_EXTERNAL = 1


def dtype_name(code: int) -> str:
    return str(DTYPES[code]) if code in DTYPES else _OTHER_DTYPES.get(code, f"dtype number {code}")


class TensorReader:
    """Reads the tensors of one model. `path` is its file, or None if it came as bytes."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._files: dict[str, memoryview] = {}

    def read(self, tensor: Any) -> np.ndarray:
        """The tensor's dtype is one of DTYPES."""
        try:
            return self._elements(tensor).reshape(tuple(tensor.dims))
        except ValueError as error:
            raise ModelError(f"tensor {text(tensor.name)!r}: {error}") from None

    def _elements(self, tensor: Any) -> np.ndarray:
        dtype = DTYPES[tensor.dtype]
        if len(tensor.dims) > 32 or min(tensor.dims, default=0) < 0:
            raise ModelError("its shape is damaged")
        size = prod(tensor.dims) * dtype.itemsize
        if tensor.location == _EXTERNAL:
            data = self._external({text(entry.key): text(entry.value) for entry in tensor.external}, size)
        elif tensor.HasField("raw"):
            data = tensor.raw
        else:
            listed = np.array(getattr(tensor, _LISTS.get(tensor.dtype, "int32s")))
            data = listed.astype(np.uint16 if dtype == np.float16 else dtype).tobytes()
        if len(data) != size:
            raise ModelError(f"{dtype}{list(tensor.dims)} takes {size} bytes, but {len(data)} are stored")
        if dtype.kind == "b":  # kernels take a bool's byte to be 0 or 1
            return np.frombuffer(data, np.uint8) != 0
        return np.frombuffer(data, dtype)

    def _external(self, entries: dict[str, str], size: int) -> bytes:
        """A copy, so that one small weight does not keep a whole file in memory."""
        name = entries.get("location", "")
        if name not in self._files:
            path = self._locate(name)
            try:
                self._files[name] = memoryview(read_file(path))
            except ModelError as error:
                raise ModelError(f"its external data, {name!r}, {error}") from None
        start, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or size
        if min(start, length) < 0 or start + length > len(self._files[name]):
            raise ModelError(
                f"its external data, {name!r}, is cut short: "
                f"expected {length} bytes from byte {start} on, but it has {len(self._files[name])} in all"
            )
        return bytes(self._files[name][start : start + length])

    def _locate(self, name: str) -> Path:
        """A link may lead where the model's own link does: a Hugging Face cache keeps both in a folder of blobs."""
        if self._path is None:
            raise ModelError(f"its data is in the file {name!r}, so the model must be loaded by its path")
        path = weight_file(self._path.parent, name)
        target = Path(os.path.realpath(path))
        inside = target.is_relative_to(os.path.realpath(self._path.parent))
        if not inside and target.parent != Path(os.path.realpath(self._path)).parent:
            raise ModelError(f"its external data, {name!r}, is a link that leads out of the model's folder")
        return path
