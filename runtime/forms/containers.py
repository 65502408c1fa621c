"""Inputs and outputs that are lists of arrays, or may be None."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .form import Form, Shape
from .vocabulary import Coder


class ContainerForm(Form):
    """A list is its arrays' elements end to end, and a table with each one's start, count and shape.

    An optional has one more array, last, which says whether it is None.
    """

    holds = "a sequence or an optional"

    def __init__(self, item_dtype: np.dtype, item_shape: Shape, is_list: bool, is_optional: bool) -> None:
        self.item_dtype, self.item_shape, self.is_list, self.is_optional = item_dtype, item_shape, is_list, is_optional
        self.array_count = 1 + is_list + is_optional

    def shape(self, planned: Shape) -> Shape:
        return ()

    def packed(self, value: Any, coder: Coder) -> list[np.ndarray]:
        flag = [np.array(value is None)] * self.is_optional
        if not self.is_list:
            blank = [size or 0 for size in self.item_shape]
            return [np.zeros(blank, self.item_dtype) if value is None else value, *flag]
        tensors, start = value or [], 0
        table = np.empty((len(tensors), 2 + len(self.item_shape)), np.int64)
        for row, x in zip(table, tensors):
            row[:] = start, x.size, *x.shape
            start += x.size
        return [np.concatenate([np.zeros(0, self.item_dtype), *(x.ravel() for x in tensors)]), table, *flag]

    def unpacked(self, arrays: Sequence[np.ndarray], coder: Coder) -> Any:
        if self.is_optional and arrays[-1]:
            return None
        if not self.is_list:
            return arrays[0]
        return [arrays[0][start : start + count].reshape(shape).copy() for start, count, *shape in arrays[1].tolist()]
