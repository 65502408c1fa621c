"""Inputs and outputs that are strings or dicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .form import Form, Shape
from .vocabulary import Coder


class StringsForm(Form):
    """An array of Python's strings. A plan has their codes."""

    holds = "strings"

    def packed(self, value: np.ndarray, coder: Coder) -> list[np.ndarray]:
        return [coder.encode(value.ravel().tolist()).reshape(value.shape)]

    def unpacked(self, arrays: Sequence[np.ndarray], coder: Coder) -> np.ndarray:
        return coder.decode(arrays[0])


class ScoresForm(Form):
    """An output that is a list of dicts with the same keys. A plan has a row for each."""

    holds = "dicts (from a ZipMap)"

    def __init__(self, keys: Sequence[str | int]) -> None:
        self.keys = keys

    def shape(self, planned: Shape) -> Shape:
        return planned[:1]

    def unpacked(self, arrays: Sequence[np.ndarray], coder: Coder) -> list[dict[Any, float]]:
        return [dict(zip(self.keys, row)) for row in arrays[0].tolist()]


class DictForm(Form):
    """An input that is one dict of numbers. It is checked into two vectors, its keys and its values."""

    holds = "a dict"
    array_count = 2

    def __init__(self, key_dtype: np.dtype, value_dtype: np.dtype) -> None:
        self.key_dtype, self.value_dtype = key_dtype, value_dtype

    def shape(self, planned: Shape) -> Shape:
        return ()

    def packed(self, value: tuple[np.ndarray, np.ndarray], coder: Coder) -> list[np.ndarray]:
        keys, values = value
        return [coder.encode(keys.tolist()) if keys.dtype == object else keys, values]
