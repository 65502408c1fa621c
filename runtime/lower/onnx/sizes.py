"""Follows the arithmetic that ONNX models do on shapes, one element at a time.

Exporters build each reshape's target from Shape, Gather, Concat and the like. Tracing through those keeps the fixed
sizes constant and the unknown ones named, and leaves the nodes that did the arithmetic unused.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterable, MutableMapping, Sequence
from math import prod
from typing import Any

import numpy as np

from ....ops.base.registry import Op
from ....ops.tensor.elementwise import binary, cast, where
from ....ops.tensor.movement import concat, expand, gather, reshape, slice_, transpose
from ...errors import ModelError
from ...graph.ir import Graph, Node, Value
from ..emit import Size, dim_of
from ..quantized import ByteMover

_MOST_ELEMENTS = 32
_TRACED_DTYPES = frozenset(map(np.dtype, (np.int64, np.int32, bool)))
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}


def nested_in(outer: MutableMapping[Any, Any]) -> MutableMapping[Any, Any]:
    """Reads through to `outer`, and keeps what is written. The outermost is a dict, since a ChainMap is slow."""
    return outer.new_child() if isinstance(outer, ChainMap) else ChainMap({}, outer)


class Tracer(ByteMover):
    """An Emitter that remembers what each short tensor of integers holds, and each float16 came from."""

    def __init__(self, graph: Graph, outer: Tracer | None = None) -> None:
        """A branch or loop needs its own, since what it computes is not visible outside it."""
        super().__init__(graph)
        self.facts: MutableMapping[Hashable, Any] = nested_in(outer.facts) if outer else {}
        self.has_doubts: bool = outer.has_doubts if outer else False  # in ranks.py's sense; few models do
        self.check: Value | None = None  # one that no tensor carries, so the results of the branch or loop must

    def size(self, x: Value, axis: int) -> Size:
        dim = x.dims[axis]
        if dim < 0 and dim not in self.facts:
            self.facts[dim] = super().size(x, axis)
        return self.facts.get(dim, dim)

    def compute(self, kind: str, a: Size, b: Size) -> Size:
        if isinstance(b, int) and isinstance(a, Value) and (b == _NEUTRAL.get(kind) or (kind, b) == ("max", 0)):
            if kind != "max" or is_length(a):
                return a
        elif isinstance(a, int) and isinstance(b, Value) and kind in ("add", "mul"):
            return self.compute(kind, b, a)
        if (kind, a, b) not in self.facts:
            result = self.facts[kind, a, b] = super().compute(kind, a, b)
            if isinstance(result, Value) and not result.symbol and _gives_length(kind, a, b):
                result.symbol = self.graph.symbols.fresh()
            if kind == "mul":
                self._note_factors(result, (a, b))
            elif kind == "add" and _gives_length(kind, a, b) and (self.is_positive(a) or self.is_positive(b)):
                self.note_positive([dim_of(result) or 0])
        return self.facts[kind, a, b]

    def unpack(self, x: Value) -> list[Size]:
        if not _is_short(x) or x.dtype == bool:
            raise ModelError(f"{self.graph.origin}: sizes must be a short, fixed number of integers, got {x}")
        return list(self._elements(x).flat)

    def simplified(self, x: Value) -> Value:
        """x as a constant, or as one size, if it turns out to be that."""
        if x.const is not None or not _is_short(x):
            return x
        elements = list(self._elements(x).flat)
        if all(isinstance(n, int) for n in elements):
            return self.graph.constant(np.array(elements, np.int64).reshape(x.dims).astype(x.dtype))
        if len(elements) == 1 and x.dtype == np.int64 and is_length(elements[0]):
            return self.reshape(elements[0], x.dims)
        return x

    def prefix(self, x: Value, axis: int, length: Size) -> Value:
        """The start of an axis, as a table of positions is cut to the length of the input."""
        part = self.slice(x, axis, 0, length)
        if x.dims[axis] > 1 and part.dims[axis] < 0 and is_length(length):
            self.facts["prefix", part.dims[axis], dim_of(length)] = length
        return part

    def matched(self, x: Value, other: Value) -> Value:
        """A prefix broadcasts with the size that it was cut to only by being as long, so it can take its name."""
        for back in range(1, min(x.rank, other.rank) + 1):
            if length := self.facts.get(("prefix", x.dims[-back], other.dims[-back])):
                x = self.require_size(x, x.rank - back, length)
        return x

    def product(self, sizes: Sequence[Size]) -> Size:
        result = super().product(sizes)
        self._note_factors(result, sizes)
        return result

    def reshape(self, x: Value, sizes: Sequence[Size]) -> Value:
        y = super().reshape(x, sizes)
        for n, dim in zip(sizes, y.dims):
            if isinstance(n, Value) and (factors := self.facts.get(("factors", n))):
                self.facts.setdefault(("factors", dim), factors)
        return y

    def _note_factors(self, result: Size, sizes: Sequence[Size]) -> None:
        dims = [dim for dim in map(dim_of, sizes) if dim]
        if isinstance(result, Value) and len(dims) == len(sizes):
            factors = frozenset[int]().union(*map(self.factors, dims))
            if len(factors) <= _MOST_ELEMENTS:
                self.facts["factors", result.symbol or result] = factors

    def factors(self, dim: int) -> frozenset[int]:
        """The names of unknown sizes such that `dim` is 0 just when one of them is."""
        return self.facts.get(("factors", dim), frozenset([dim] if dim < 0 else []))

    def note_positive(self, dims: Iterable[int]) -> None:
        self.facts.update({("positive", dim): True for dim in dims if dim < 0})

    def is_positive(self, n: Size) -> bool:
        dim = dim_of(n)
        return bool(dim and all(("positive", factor) in self.facts for factor in self.factors(dim)))

    def widened(self, x: Value) -> Value:
        """float16 as float32. Between two ops, a value keeps the precision that it was computed in."""
        return self.facts.get(("wide", x)) or (self.cast(x, np.float32) if x.dtype == np.float16 else x)

    def narrowed(self, x: Value) -> Value:
        """float32 as float16."""
        if x.dtype != np.float32:
            return x
        half = self.cast(x, np.float16)
        self.facts["wide", half] = x
        return half

    def _elements(self, x: Value) -> np.ndarray:
        """An array of x's shape whose elements are Sizes."""
        if x.const is not None:
            return x.const.astype(np.int64).astype(object)
        pending = [x]  # not recursion, since a chain of arithmetic may be of any length
        while x not in self.facts:
            value = pending[-1]
            node = value.node if value.node and _is_traceable(value.node) else None
            if unknown := [v for v in (node.inputs if node else ()) if v.const is None and v not in self.facts]:
                pending += reversed(unknown)
            elif pending.pop() not in self.facts:
                traced, found = self._traced(node) if node else None, np.empty(prod(value.dims), object)
                for index, n in enumerate([None] * found.size if traced is None else np.asarray(traced, object).flat):
                    found[index] = self._element(value, index) if n is None else n
                self.facts[value] = found.reshape(value.dims)
        return self.facts[x]

    def _traced(self, node: Node) -> Any:
        """The output's elements, with None for each that only running the node can tell."""
        first, *rest = map(self._elements, node.inputs)
        if node.op is binary:
            return np.frompyfunc(lambda a, b: self._combined(node, a, b), 2, 1)(first, *rest)
        if node.op is where:
            return np.frompyfunc(lambda c, a, b: (a if c else b) if isinstance(c, int) else None, 3, 1)(first, *rest)
        if node.op is cast:
            return np.frompyfunc(lambda n: _converted(n, node.output.dtype), 1, 1)(first)
        if node.op is concat:
            return concat.reference(first, *rest, **node.attrs)
        if any(isinstance(n, Value) for operand in rest for n in operand.flat):
            return None
        if node.op is gather and not all(0 <= n < first.shape[node.attrs["axis"]] for n in rest[0].flat):
            raise ModelError(f"{node.origin}: an index is outside [0, {first.shape[node.attrs['axis']]})")
        if node.op is reshape:
            return first
        assert isinstance(node.op, Op)
        return node.op.reference(first, *(operand.astype(np.int64) for operand in rest), **node.attrs)

    def _combined(self, node: Node, a: Size, b: Size) -> Size | None:
        kind = node.attrs["kind"]
        if (isinstance(a, int) and isinstance(b, int)) or (node.output.dtype != bool and kind != "pow"):
            return _converted(self.compute(kind, a, b), node.output.dtype)
        # No length is negative, so exporters' tests for -1 are settled at load.
        if any(isinstance(code, int) and code < 0 and is_length(n) for n, code in ((a, b), (b, a))):
            return None if kind == "pow" else int(binary.reference(*(_or_zero(n) for n in (a, b)), kind=kind))
        return None


def is_length(n: Size) -> bool:
    """Whether n is known not to be negative."""
    return dim_of(n) is not None


def _gives_length(kind: str, a: Size, b: Size) -> bool:
    if kind == "max":
        return is_length(a) or is_length(b)
    return kind in ("add", "mul", "div", "min") and is_length(a) and is_length(b)


def _or_zero(n: Size) -> np.ndarray:
    return np.array(n if isinstance(n, int) else 0)


def _converted(n: Size, dtype: np.dtype) -> Size | None:
    if isinstance(n, int):
        return int(np.array(n, np.int64).astype(dtype))
    return None if dtype.kind == "b" else n


def _is_traceable(node: Node) -> bool:
    ops = (binary, cast, where, concat, expand, gather, reshape, slice_, transpose)
    return node.op in ops and all(map(_is_short, node.inputs))


def _is_short(x: Value) -> bool:
    is_fixed = x.dtype in _TRACED_DTYPES and min(x.dims, default=0) >= 0
    return is_fixed and prod(filter(None, x.dims)) <= _MOST_ELEMENTS
