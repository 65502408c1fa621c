"""The tensors of Paddle's 1.x predictor: bytes, with a shape and a dtype that say how to read them."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from .dtypes import DataType, data_type, numpy_type
from .engine import shaped
from .handles import whole_numbers


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class PaddleBuf:
    """Made from a number of bytes, a list of floats or an array, which is copied."""

    def __init__(self, data: int | Iterable[float] | np.ndarray = 0) -> None:
        self._bytes, self._is_lent = np.zeros(0, np.uint8), False
        if isinstance(data, int | np.integer):
            self.Resize(int(data))
        else:
            self.reset(data)

    def __copy__(self) -> PaddleBuf:
        """Duplicates memory that it owns, and shares memory that is lent to it."""
        return PaddleBuf._over(self._bytes if self._is_lent else self._bytes.copy(), self._is_lent)

    @staticmethod
    def _over(array: np.ndarray, is_lent: bool) -> PaddleBuf:
        buffer = PaddleBuf.__new__(PaddleBuf)
        buffer._bytes, buffer._is_lent = _bytes_of(array), is_lent
        return buffer

    def Resize(self, length: int) -> None:
        """Never shrinks, and discards the contents when it grows."""
        if operator.index(length) < 0:
            raise ValueError(f"length is {length}; expected a number of bytes")
        if length > self._bytes.size:
            if self._is_lent:
                raise ValueError(f"cannot grow to {length} bytes: the buffer's {self._bytes.size} are lent to it")
            self._bytes = np.zeros(length, np.uint8)

    resize = Resize

    def Reset(self, data: Any, length: int | None = None) -> None:
        """Borrow the memory of an array or another buffer, or its first `length` bytes."""
        self._bytes, self._is_lent = np.frombuffer(data, np.uint8, -1 if length is None else length), True

    def reset(self, data: Iterable[float] | np.ndarray) -> None:
        array = np.array(data, None if isinstance(data, np.ndarray) else np.float32, order="C")
        data_type(array.dtype)
        self._bytes, self._is_lent = _bytes_of(array), False

    def data(self) -> np.ndarray:
        """The bytes themselves: `buffer.data().view(np.float32)[:] = 1` fills the buffer."""
        return self._bytes

    def length(self) -> int:
        return self._bytes.size

    def empty(self) -> bool:
        return not self._bytes.size

    def tolist(self, dtype: str) -> list[Any]:
        return self._elements(np.dtype(dtype)).tolist()

    def float_data(self) -> list[float]:
        return self.tolist("float32")

    def int32_data(self) -> list[int]:
        return self.tolist("int32")

    def int64_data(self) -> list[int]:
        return self.tolist("int64")

    def _elements(self, dtype: np.dtype) -> np.ndarray:
        return np.frombuffer(self._bytes, dtype, self._bytes.size // dtype.itemsize)


class PaddleTensor:
    """Its fields may be assigned in any order: they need to agree only when it is run or read."""

    def __init__(self, data: Any = None, name: str = "", lod: Iterable[Iterable[int]] = (), copy: bool = True) -> None:
        self.name, self.lod = name, [whole_numbers(level) for level in lod]
        self._data, self.dtype = PaddleBuf(), DataType.FLOAT32
        self.shape: list[int] = []
        if data is not None:
            array = np.array(data, order="C") if copy else np.asarray(data)
            self.shape, self.dtype = list(array.shape), data_type(array.dtype)
            self._data = PaddleBuf._over(array, not copy)

    @property
    def data(self) -> PaddleBuf:
        return self._data

    @data.setter
    def data(self, buffer: PaddleBuf) -> None:
        """As in Paddle, `buffer` may then be reset or resized for the next tensor."""
        if not isinstance(buffer, PaddleBuf):
            raise TypeError(f"expected a PaddleBuf, got {type(buffer).__name__}")
        self._data = PaddleBuf._over(buffer._bytes, buffer._is_lent)

    def as_ndarray(self) -> np.ndarray:
        return self._view(self.name).copy()

    def _view(self, name: str) -> np.ndarray:
        return shaped(name, self.data._elements(numpy_type(self.dtype)), whole_numbers(self.shape))
