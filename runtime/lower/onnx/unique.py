"""ONNX's Unique, of elements or of whole slices."""

from typing import Any

import numpy as np

from ...graph.ir import Value
from ..control import loop
from ..emit import END, Emitter
from .op import OnnxOp, lowers


def _ascending(e: Emitter, keys: Value) -> Value:
    return e.top_k(keys, e.size(keys, 0), 0, largest=False)


def _row_order(e: Emitter, rows: Value) -> Value:
    """A stable sort by each column, from the last to the first."""
    if rows.dims[1] == 1:
        return _ascending(e, e.flatten(rows, 0, 2))

    def by_column(state: list[Any]) -> tuple[Value, list[Value]]:
        inner = Emitter(e.graph)
        column, order = inner.sub(state[0], 1), state[1]
        keys = inner.gather(inner.gather(rows, inner.reshape(column, []), 1), order, 0)
        return inner.binary("less", 0, column), [column, inner.gather(order, _ascending(inner, keys), 0)]

    width = e.pack([e.size(rows, 1)])
    # With no rows, the width is bounded by no memory.
    any_to_sort = e.binary("less", 0, e.product(e.shape(rows)))
    return loop(e, any_to_sort, [width, e.count_up(e.size(rows, 0))], by_column)[1]


def _differs_from_last(e: Emitter, rows: Value) -> Value:
    """For each row. The first does, and NaN is like NaN."""
    a, b = e.slice(rows, 0, 1, END), e.slice(rows, 0, 0, -1)
    differs = e.binary("not_equal", a, b)
    if rows.dtype.kind == "f":
        differs = e.binary("and", differs, e.binary("or", e.binary("equal", a, a), e.binary("equal", b, b)))
    changes = e.cast(e.flatten(e.reduce("sum", e.cast(differs, np.int64), [1]), 0, 2), bool)
    return e.slice(e.concat([e.full([1], True, bool), changes], 0), 0, 0, e.size(rows, 0))


def _inverse(e: Emitter, order: Value) -> Value:
    return e.scatter(order, order, e.count_up(e.size(order, 0)))


@lowers("Unique", attrs="axis sorted", since=11)
def _unique(e: Emitter, op: OnnxOp) -> list[Value]:
    x = op.input()
    x, axis = (x, op.axis(x.rank)) if op.has("axis") else (e.flatten(x, 0, x.rank), 0)
    rows = e.flatten(e.move_axis(x, axis, 0), 1, x.rank)
    order = _row_order(e, rows)
    is_new = _differs_from_last(e, e.gather(rows, order, 0))
    starts = e.nonzero(is_new)
    counts = e.sub(e.slice(e.concat([starts, e.pack([e.size(x, axis)])], 0), 0, 1, END), starts)
    firsts = e.gather(order, starts, 0)
    places = e.gather(e.sub(e.scan(e.cast(is_new, np.int64), 0), 1), _inverse(e, order), 0)
    if not op.flag("sorted", True):
        appearance = _ascending(e, firsts)
        firsts, counts = e.gather(firsts, appearance, 0), e.gather(counts, appearance, 0)
        places = e.gather(_inverse(e, appearance), places, 0)
    return [e.gather(x, firsts, axis), firsts, places, counts]
