"""The store that packs a constant once for each form, however many steps read it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def identity(array: np.ndarray) -> Hashable:
    """Equal for the arrays that view the same memory in the same way, while that memory lives."""
    return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype


class WeightStore:
    """Belongs to a graph. Kernels keep what they get, so a compiled model needs neither it nor the constants."""

    def __init__(self) -> None:
        self._made: dict[Hashable, tuple[np.ndarray, Any]] = {}

    def get(self, constant: np.ndarray, form: Hashable, make: Callable[[np.ndarray], T]) -> T:
        """`make(constant)`, which is called only the first time. `form` must tell apart all that it depends on."""
        key = identity(constant), form
        if key not in self._made:
            self._made[key] = constant, make(constant)  # the constant is kept, or its address could be reused
        made: T = self._made[key][1]
        return made


def largest_magnitude(constant: np.ndarray, store: WeightStore) -> float:
    """NaN if any number is."""
    return store.get(
        constant, "magnitude", lambda array: max(float(array.max(initial=0)), -float(array.min(initial=0)))
    )
