"""Inputs and outputs that are lists of arrays, or may be None. A plan takes and gives each as a few plain arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Form(NamedTuple):
    """A list is its arrays' elements end to end, and a table with each one's start, count and shape.

    An optional has one more array, last, which says whether it is None.
    """

    dtype: np.dtype
    shape: tuple[int | None, ...]  # of the tensor, or of each in the list
    is_list: bool
    is_optional: bool

    @property
    def array_count(self) -> int:
        return 1 + self.is_list + self.is_optional

    def packed(self, tensors: list[np.ndarray] | None) -> list[np.ndarray]:
        """What is no list is given as a list of one."""
        flag = [np.array(tensors is None)] * self.is_optional
        if not self.is_list:
            return (tensors or [np.zeros([size or 0 for size in self.shape], self.dtype)]) + flag
        tensors, start = tensors or [], 0
        table = np.empty((len(tensors), 2 + len(self.shape)), np.int64)
        for row, x in zip(table, tensors):
            row[:] = start, x.size, *x.shape
            start += x.size
        return [np.concatenate([np.zeros(0, self.dtype), *(x.ravel() for x in tensors)]), table, *flag]

    def unpacked(self, arrays: Sequence[np.ndarray]) -> Any:
        if self.is_optional and arrays[-1]:
            return None
        if not self.is_list:
            return arrays[0]
        return [arrays[0][start : start + count].reshape(shape).copy() for start, count, *shape in arrays[1].tolist()]
