"""Which values can be stored beside the plain ones, and how each is made again.

Ops' attributes and a model's ports need no code here if they are made of these. An entry holds no code, and can
name only oarlock's own kernels, ops and records. A record's fields are filled in, with no call to its class.
"""

import sys
from collections.abc import Callable, Hashable
from enum import Enum
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from ...ops.base._kernel import InstructionSet, Kernel, PackedMatrices
from ...ops.base.registry import OPS
from ...ops.base.weights import identity
from ..forms.numbers import Bfloat16Form
from ..graph.customs import CUSTOMS, Custom
from ..late_imports import importing

ALIGNMENT = 64  # bytes, as kernels need of packed weights
_ROOT = __name__.removesuffix("runtime.cache.values")
_HOMES = tuple(_ROOT + home for home in ("ops.", "runtime.forms.", "runtime.graph.", "runtime.passes.pick"))
_HEAP_TYPE = 1 << 9  # in a class's __flags__


class Unstorable(ValueError):
    """Says why a model is not cached."""


class Dismantler:
    """Takes values apart for a Writer, and lays their arrays out end to end."""

    def __init__(self, isa: InstructionSet) -> None:
        self.arrays: list[np.ndarray] = []  # each starts at the next multiple of ALIGNMENT
        self.size = 0
        self._isa = isa
        self._offsets: dict[Hashable, int] = {}

    def __call__(self, value: Any) -> tuple[Any, ...]:
        kind: Any = type(value)
        if kind is np.ndarray and value.dtype == object:
            return "objects", value.shape, value.ravel().tolist()
        if kind is np.ndarray:
            return "array", value.shape, value.dtype, self._offset(value)
        if isinstance(value, np.generic):
            return "scalar", value.dtype, value.tobytes()
        if isinstance(value, np.dtype) and value == np.dtype(value.str):
            return "dtype", value.str
        if isinstance(value, np.dtype) and value.name == "bfloat16":
            return ("bfloat16",)
        if kind is type and issubclass(value, np.generic):
            return "scalar type", np.dtype(value)
        if kind is frozenset:
            return "frozenset", list(value)
        if kind is partial and not value.args:
            return "partial", value.func, value.keywords
        if kind is PackedMatrices:
            return "packed", value.memory, *value.layout(self._isa)
        if kind is Custom and value in CUSTOMS.copy().values():
            return "custom", value.name
        if _is_ours(value):
            return "class", value.__module__, value.__name__
        if _is_ours(kind) and isinstance(value, Enum):
            return "member", kind, value.name
        if _is_ours(kind) and _is_record(kind):
            return "record", kind, tuple(value) if isinstance(value, tuple) else None, getattr(value, "__dict__", {})
        for op in OPS.values():
            if value is op.rule or value is op.reference:
                return "rule" if value is op.rule else "reference", op.reference.__module__, op.name
        raise Unstorable(f"it holds a {kind.__name__}, which cannot be stored")

    def _offset(self, array: np.ndarray) -> int:
        if (key := identity(array)) not in self._offsets:
            self._offsets[key] = self.size
            self.arrays.append(array)
            self.size += array.nbytes + -array.nbytes % ALIGNMENT
        return self._offsets[key]


def makers(memory: Any, isa: InstructionSet) -> dict[str, Callable[..., Any]]:
    """For a Reader. Arrays are views of `memory`."""
    return {
        "objects": lambda shape, items: np.fromiter(items, object, len(items)).reshape(shape),
        "array": lambda shape, dtype, offset: np.ndarray(shape, dtype, memory, offset),
        "scalar": lambda dtype, data: np.frombuffer(data, dtype)[0],
        "dtype": np.dtype,
        "bfloat16": lambda: Bfloat16Form("a port").dtype,
        "scalar type": lambda dtype: dtype.type,
        "frozenset": frozenset,
        "partial": lambda function, keywords: partial(function, **keywords),
        "packed": partial(PackedMatrices.over, isa),
        "custom": CUSTOMS.__getitem__,
        "class": _class,
        "member": lambda kind, name: kind[name],
        "record": _record,
        "rule": lambda home, name: _op(home, name).rule,
        "reference": lambda home, name: _op(home, name).reference,
    }


def _is_ours(kind: Any) -> bool:
    if not isinstance(kind, type) or not kind.__module__.startswith(_HOMES):
        return False
    return getattr(sys.modules[kind.__module__], kind.__name__, None) is kind


@cache
def _is_record(kind: type) -> bool:
    """Whether all of an instance's state is in its items and its __dict__, as for a named tuple or a dataclass."""
    bases = [base for base in kind.__mro__ if base not in (tuple, object)]
    is_python = all(base.__flags__ & _HEAP_TYPE and not vars(base).get("__slots__") for base in bases)
    return is_python and not issubclass(kind, Kernel) and (issubclass(kind, tuple) or kind.__dictoffset__ != 0)


def _module(name: str) -> Any:
    if not name.startswith(_HOMES):
        raise ValueError(f"{name} is not a module that an entry may name")
    with importing():
        return import_module(name)


def _class(home: str, name: str) -> Any:
    if not _is_ours(kind := getattr(_module(home), name)):
        raise ValueError(f"{name} is not a class that an entry may name")
    return kind


def _op(home: str, name: str) -> Any:
    _module(home)
    return OPS[name]


def _record(kind: Any, items: tuple[Any, ...] | None, fields: dict[str, Any]) -> Any:
    record = object.__new__(kind) if items is None else tuple.__new__(kind, items)
    if fields:
        vars(record).update(fields)
    return record
