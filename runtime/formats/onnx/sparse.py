"""ONNX's sparse tensors, which are read as dense ones."""

from math import prod

import numpy as np

from ...errors import ModelError
from ...limits import SPARSE_BYTES
from ...memory.limit import require_memory


class Densifier:
    """Keeps the account of one model, since a few bytes can declare a tensor of any size."""

    def __init__(self, file_bytes: int) -> None:
        self._file_bytes, self._made = file_bytes, 0

    def dense(self, name: str, dims: list[int], values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Each value has one index into the flat tensor, or a row of coordinates."""
        where = f"sparse tensor {name!r}"
        if len(dims) > 32 or min(dims, default=0) < 0:
            raise ModelError(f"{where}: its shape is damaged")
        fits = indices.dtype.kind == "i" and indices.shape in ((values.size,), (values.size, len(dims)))
        if values.ndim != 1 or not fits:
            given = f"{indices.dtype}{list(indices.shape)} for values of shape {list(values.shape)}"
            raise ModelError(f"{where}: needs one integer index or one row of them for each value, got {given}")
        self._made += prod(dim or 1 for dim in dims) * values.itemsize
        SPARSE_BYTES.enforce(self._made, self._file_bytes, where)
        rows, sizes = (indices[:, None], [prod(dims)]) if indices.ndim == 1 else (indices, dims)
        if ((rows < 0) | (rows >= np.array(sizes, np.int64))).any():
            raise ModelError(f"{where}: an index lies outside its shape, {dims}")
        require_memory(prod(dims) * values.itemsize, where)
        flat = np.zeros(prod(dims), values.dtype)
        flat[rows @ np.array([prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64)] = values
        return flat.reshape(dims)
