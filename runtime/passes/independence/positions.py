"""Follows indices that are made from a range over the batch, as in `mask[arange(batch), ...]`.

They differ between the joined run and a call alone. But a gather by them gives each call its own elements, if each
call's indices have moved on by just as much as its part of the table.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from ....ops.base.registry import Op
from ....ops.base.stacking import Count, Entangled, Joined, Stacked, Step, each_element
from ....ops.tensor.elementwise import binary, where
from ....ops.tensor.movement import concat, expand, gather, reshape, size, slice_
from ....ops.tensor.selection import count_up
from ...graph.ir import Graph, Node, Value


@dataclass(frozen=True)
class Positional:
    """Laid out as `rows`, with contents that may depend on a call's place among the others."""

    rows: Stacked


@dataclass(frozen=True)
class Indices(Positional):
    """Alone, all calls have the same, and none is negative. Joined, each call's exceed the last's by a stride."""

    stride: object  # names a length
    factor: Value | None = None  # by which that is multiplied


class AllFalse(Positional):
    pass


@dataclass(frozen=True)
class Columns(Positional):
    """One entry of `axis` from each part."""

    axis: int
    parts: tuple[Stacked | Positional, ...]


def fixed_by_shapes(graph: Graph) -> set[Value]:
    """The computed values that calls of equal shape would all find equal, each alone."""
    found: set[Value] = set()
    for node in graph.main.walk():
        if node.op is size or (not node.regions and all(x.const is not None or x in found for x in node.inputs)):
            found.update(node.outputs)
    return found


def is_positional(node: Node, joined: list[Any]) -> bool:
    return isinstance(joined[0], Count) if node.op is count_up else any(isinstance(x, Positional) for x in joined)


def follow_positions(node: Node, known: Mapping[Value, Any], fixed: set[Value]) -> Joined:
    """How the result is joined, for a node that `is_positional`."""
    assert isinstance(node.op, Op)
    result: Any
    joined: list[Any] = [known.get(x) for x in node.inputs]
    first, result = joined[0], None
    step = Step(node.inputs, [x.rows if isinstance(x, Positional) else x for x in joined], node.attrs, node.output)
    if node.op is count_up:
        result = Indices(Stacked(0, first.length), first.length)
    elif node.op is binary:
        result = _computed(step, joined, fixed)
    elif node.op is gather:
        result = _gathered(node, known)
    elif node.op is where and isinstance(first, AllFalse) and isinstance(joined[2], Indices):
        result = replace(joined[2], rows=_rows(each_element(step)))
    elif node.op.stacks and not any(isinstance(x, Positional) for x in joined[1:] if node.op is not concat):
        result = _moved(node, joined, node.op.stacks(step))
    if not result and node.op is not size:
        raise Entangled("treats a row by its position")
    return cast(Joined, result)


def _rows(joined: Any) -> Stacked:
    if not isinstance(joined, Stacked) or joined.packed_by is not None:
        raise Entangled("treats a row by its position")
    return joined


def _moved(node: Node, joined: list[Any], rows: Any) -> Any:
    first, axis = joined[0], node.attrs.get("axis")
    if node.op is size:
        return rows
    if node.op in (reshape, expand) and isinstance(first, Indices):
        return replace(first, rows=_rows(rows))
    if node.op is concat and all(x.dims[node.attrs["axis"]] == 1 for x in node.inputs):
        return Columns(_rows(rows), node.attrs["axis"], tuple(joined))
    if node.op is slice_ and isinstance(first, Columns) and (axis, node.attrs.get("step", 1)) == (first.axis, 1):
        start, stop = map(_number, node.inputs[1:])
        if start is not None and stop is not None and len(parts := first.parts[start:stop]) == 1:
            return parts[0]
    return None


def _computed(step: Step, joined: list[Any], fixed: set[Value]) -> Positional | None:
    kind, at = step.attrs["kind"], 0 if isinstance(joined[0], Indices) else 1
    indices, other, operand = joined[at], joined[1 - at], step.operands[1 - at]
    if not isinstance(indices, Indices) or isinstance(other, Positional):
        return None
    if kind == "add" and isinstance(other, Count) and not operand.dims:  # what a negative index would wrap round to
        return Positional(indices.rows)
    rows = _rows(each_element(step))
    if kind == "less" and at == 0 and _number(operand) == 0:
        return AllFalse(rows)
    if (operand.const is not None or operand in fixed) and _is_natural(operand):
        if kind == "add":
            return replace(indices, rows=rows)
        if kind == "mul" and indices.factor is None and set(operand.dims) <= {1}:
            return Indices(rows, indices.stride, operand)
    return None


def _gathered(node: Node, known: Mapping[Value, Any]) -> Stacked | Indices | None:
    """An index past a call's own part would, in the last call, be past the end, and fail the joined run."""
    table, indices = map(known.get, node.inputs)
    if not isinstance(indices, Indices) or node.attrs["axis"] != 0:
        return None
    source = node.inputs[0].node
    if isinstance(table, Indices) and source and source.op is count_up:
        return indices if _is_stride(table.stride, indices, known) else None
    if isinstance(table, Stacked) and (table.axis, table.packed_by) == (0, None):
        return indices.rows if _is_stride(table.length, indices, known) else None
    return None


def _is_stride(length: object, indices: Indices, known: Mapping[Value, Any]) -> bool:
    if indices.factor is None:
        return length is indices.stride
    product = length.node if isinstance(length, Value) else None
    if not product or product.op is not binary or product.attrs["kind"] != "mul":
        return False
    return any(
        known.get(count) == Count(indices.stride) and _are_equal(factor, indices.factor)
        for count, factor in (product.inputs, product.inputs[::-1])
    )


def _number(x: Value) -> Any:
    return x.const.item() if x.const is not None and x.const.size == 1 else None


def _are_equal(a: Value, b: Value) -> bool:
    return a is b or (_number(a) is not None and _number(a) == _number(b))


def _is_natural(x: Value) -> bool:
    """Whether its elements are neither negative, nor large enough for indices to overflow."""
    while x.node and x.node.op in (reshape, expand, gather):
        x = x.node.inputs[0]
    if x.const is not None:
        return bool(((x.const >= 0) & (x.const < 2**31)).all())
    return x.node is not None and x.node.op in (size, count_up)
