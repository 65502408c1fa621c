"""Adds a step that calls a Python function."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ops.base._kernel import RANK_LIMIT
from ...ops.tensor.foreign import foreign, unwrap
from ..graph.ir import Value
from .emit import Emitter, Size

Declared = tuple[Any, Sequence[int]]  # a dtype, and dims in which a negative one is unknown


class _Call:
    """Gives a function's results the number and dtypes that were declared."""

    def __init__(self, function: Callable[..., Any], inputs: int, dtypes: list[np.dtype]) -> None:
        self._function, self._inputs, self._dtypes = function, inputs, dtypes

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        # Copies, since the function may keep or change what it is given, and the run's memory is reused.
        results = self._function(*(array.copy() for array in arrays[: self._inputs]))
        results = results if isinstance(results, tuple | list) else [results]
        if len(results) != len(self._dtypes):
            raise ValueError(f"the function gave {len(results)} result(s), but the op has {len(self._dtypes)}")
        results = [np.asarray(x).astype(dtype, casting="same_kind") for x, dtype in zip(results, self._dtypes)]
        if any(x.ndim > RANK_LIMIT for x in results):
            raise ValueError(f"a tensor is limited to rank {RANK_LIMIT}")
        return results

    def __str__(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)


def call(e: Emitter, function: Callable[..., Any], inputs: Sequence[Value], results: Sequence[Declared]) -> list[Value]:
    """function(*arrays) gives an array, or a tuple of them. It is never folded, so it may draw random numbers."""
    declared = [(np.dtype(dtype), tuple(max(dim, -1) for dim in dims)) for dtype, dims in results]
    checked = _Call(function, len(inputs), [dtype for dtype, _ in declared])
    parcel = e.graph.add(foreign, *inputs or [e.pack([])], function=checked)
    return [e.graph.add(unwrap, parcel, index=i, dtype=dtype, dims=dims) for i, (dtype, dims) in enumerate(declared)]


def wanted(function: Callable[..., Any], attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes that a user's function takes as keywords."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # a builtin
        return {}
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return attributes
    return {name: value for name, value in attributes.items() if name in parameters}


def noise(e: Emitter, draw: Callable[[list[int]], Any], sizes: Sequence[Size], dtype: Any) -> Value:
    """draw(shape) gives an array of that shape, anew in each run."""

    def random(shape: np.ndarray) -> np.ndarray:
        return np.asarray(draw(shape.tolist()), dtype)

    (array,) = call(e, random, [e.pack(sizes)], [(dtype, (-1,) * len(sizes))])
    return e.reshape(array, sizes)
