"""The store that packs a constant once for each form, however many steps read it."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, TypeVar
from weakref import ref

import numpy as np

from ._isa import chosen

T = TypeVar("T")
_any_isa = cache(chosen)  # for what all of them compute alike


def identity(array: np.ndarray) -> Hashable:
    """Equal for the arrays that view the same memory in the same way, while that memory lives."""
    return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype


def owner(array: np.ndarray) -> np.ndarray:
    """The array that this one is a view of, or else itself."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class WeightStore:
    """Belongs to a graph. Kernels keep what they get, so a compiled model needs neither it nor the constants."""

    def __init__(self) -> None:
        self._made: dict[Hashable, tuple[ref[np.ndarray], Any]] = {}

    def get(self, constant: np.ndarray, form: Hashable, make: Callable[[np.ndarray], T]) -> T:
        """`make(constant)`, which is called only the first time. `form` must tell apart all that it depends on."""
        known = self._made.get(key := (identity(constant), form))
        if not known or known[0]() is None:  # a later array may have the address of one that was freed
            known = self._made[key] = ref(owner(constant)), make(constant)
        made: T = known[1]
        return made


def largest_magnitude(constant: np.ndarray, store: WeightStore) -> float:
    """NaN if any number is."""
    return store.get(constant, "magnitude", _largest_magnitude)


def _largest_magnitude(array: np.ndarray) -> float:
    if array.dtype == np.float32 and array.flags.aligned and 0 not in array.strides:
        return float(_any_isa().largest_magnitude(array.ravel("K")))  # in one pass, as it lies in memory
    return max(float(array.max(initial=0)), -float(array.min(initial=0)))
