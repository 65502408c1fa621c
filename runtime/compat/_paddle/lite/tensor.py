"""Paddle-Lite's tensors: its ways to read and write the handles that the other shells have."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np

from .. import handles
from ..dtypes import data_type
from .places import PrecisionType, TargetType

_PRECISIONS = {
    "float32": PrecisionType.kFloat,
    "float16": PrecisionType.kFP16,
    "float64": PrecisionType.kFP64,
    "bool": PrecisionType.kBool,
    "uint8": PrecisionType.kUInt8,
    "int8": PrecisionType.kInt8,
    "int32": PrecisionType.kInt32,
    "int64": PrecisionType.kInt64,
}


class DDim(list[int]):
    def size(self) -> int:
        return len(self)

    def production(self) -> int:
        return prod(self)


class Tensor:
    """A live view of one input or output of a predictor. Its state is kept for each thread."""

    def __init__(self, handle: handles.Tensor) -> None:
        self._handle = handle

    def Resize(self, dims: Iterable[int]) -> None:
        sizes = handles.whole_numbers(dims)
        if min(sizes, default=0) < 0:
            raise ValueError(f"cannot resize {self._handle._name!r} to {sizes}: a size is negative")
        self._handle.reshape(sizes)

    def dims(self) -> DDim:
        return DDim(self._handle.shape())

    def shape(self) -> list[int]:
        return self._handle.shape()

    def set_lod(self, lod: Iterable[Iterable[int]]) -> None:
        self._handle.set_lod(lod)

    def lod(self) -> list[list[int]]:
        return self._handle.lod()

    def mutable_lod(self) -> list[list[int]]:
        """The list of levels itself: `tensor.mutable_lod()[:] = [[0, 1]]`."""
        self._handle._change(lod=(lod := [list(level) for level in self._own().lod]))
        return lod

    def mutable_data(self, dtype: Any = np.float32) -> np.ndarray:
        """The elements themselves, flat. They are zeros after a change of dtype or a resize to more of them."""
        data_type(np.dtype(dtype))
        shape, array = tuple(self.shape()), self._own().array
        count = prod(shape)
        if array is None or array.dtype != dtype or array.size < count:
            array = np.zeros(count, dtype)
        self._handle._change(array=array, shape=shape)
        return array[:count]

    def _own(self) -> handles.Contents:
        return self._handle._own(self._handle._exchange.desk())

    def data(self, dtype: Any = None) -> np.ndarray:
        """The elements, flat and read-only. `dtype`, if given, must be theirs."""
        array = self._elements(dtype)
        array.flags.writeable = False
        return array

    def _elements(self, dtype: Any) -> np.ndarray:
        array = self._handle._read().reshape(-1)
        if dtype is not None and array.dtype != dtype:
            raise TypeError(f"{self._handle._name!r} holds {array.dtype}, not {np.dtype(dtype)}")
        return array

    def from_numpy(self, array: np.ndarray, place: TargetType = TargetType.kHost) -> None:
        array = np.asarray(array)
        self.Resize(array.shape)
        self.CopyFromCpu(array)

    def CopyFromCpu(self, data: Any) -> None:
        """Keeps the shape that Resize gave."""
        array = np.asarray(data)
        if array.size != self.dims().production():
            raise ValueError(f"{self._handle._name!r} has shape {self.shape()}; got {array.size} element(s)")
        self.mutable_data(array.dtype)[:] = array.reshape(-1)

    def numpy(self) -> np.ndarray:
        return self._handle.copy_to_cpu()

    def CopyToCpu(self, out: np.ndarray) -> None:
        out[...] = self.data(out.dtype).reshape(out.shape)

    def set_float_data(self, data: Iterable[float], type: TargetType = TargetType.kHost) -> None:
        self.CopyFromCpu(np.asarray(data, np.float32))

    def set_int32_data(self, data: Iterable[int], type: TargetType = TargetType.kHost) -> None:
        self.CopyFromCpu(np.asarray(data, np.int32))

    def float_data(self) -> list[float]:
        return self.data(np.float32).tolist()

    def int32_data(self) -> list[int]:
        return self.data(np.int32).tolist()

    def precision(self) -> PrecisionType:
        return _PRECISIONS[self._handle.type().name.lower()]

    def target(self) -> TargetType:
        return TargetType.kHost

    def raw_tensor(self) -> Tensor:
        return self

    resize, SetLoD = Resize, set_lod


class OutputTensor(Tensor):
    def mutable_lod(self) -> list[list[int]]:
        return self.lod()

    def mutable_data(self, dtype: Any = None) -> np.ndarray:
        """The result itself, flat: programs read it this way too. `dtype`, if given, must be its own."""
        return self._elements(dtype)
