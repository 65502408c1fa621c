"""Adds a step that calls a Python function."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ops.tensor.calls import Checked, Random
from ...ops.tensor.foreign import foreign, unwrap
from ..graph.ir import Value
from .emit import Emitter, Size

Declared = tuple[Any, Sequence[int]]  # a dtype, and dims in which a negative one is unknown


def call(e: Emitter, function: Callable[..., Any], inputs: Sequence[Value], results: Sequence[Declared]) -> list[Value]:
    """function(*arrays) gives an array, or a tuple of them. It is never folded, so it may draw random numbers."""
    declared = [(np.dtype(dtype), tuple(max(dim, -1) for dim in dims)) for dtype, dims in results]
    checked = Checked(function, len(inputs), [dtype for dtype, _ in declared])
    parcel = e.graph.add(foreign, *inputs or [e.pack([])], function=checked)
    return [e.graph.add(unwrap, parcel, index=i, dtype=dtype, dims=dims) for i, (dtype, dims) in enumerate(declared)]


def keywords_of(function: Callable[..., Any]) -> list[str] | None:
    """The names of the attributes that a user's function takes, or None if it takes all."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # a builtin
        return []
    return None if any(each.kind is each.VAR_KEYWORD for each in parameters.values()) else list(parameters)


def wanted(function: Callable[..., Any], attributes: dict[str, Any]) -> dict[str, Any]:
    names = keywords_of(function)
    return {name: value for name, value in attributes.items() if names is None or name in names}


def noise(e: Emitter, random: Random, sizes: Sequence[Size]) -> Value:
    """An array that is drawn anew in each run."""
    (array,) = call(e, random, [e.pack(sizes)], [(random.dtype, (-1,) * len(sizes))])
    return e.reshape(array, sizes)
