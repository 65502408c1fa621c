"""Paddle's ops that write into parts of a tensor. Each gives a new tensor, even where Paddle writes in place."""

import numpy as np

from ...graph.ir import Value
from ..checks import side_by_side
from ..emit import END, Emitter, Size
from .indexing import addressed_rows, plain_indices
from .op import PaddleOp, lowers

_REDUCTIONS = {"assign": "assign", "add": "add", "mul": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _broadcast_to(e: Emitter, value: Value, sizes: list[Size]) -> Value:
    return e.expand(e.squeeze(value, range(value.rank - len(sizes))), sizes)


def _put_rows(e: Emitter, x: Value, rows: Value, updates: Value, kind: str) -> Value:
    """The row numbers may have any shape, and the updates broadcast."""
    updates = _broadcast_to(e, e.cast(updates, x.dtype), [*e.shape(rows), *e.shape(x)[1:]])
    return e.scatter(x, e.flatten(rows, 0, rows.rank), e.flatten(updates, 0, rows.rank), kind)


@lowers("scatter")
def _scatter(e: Emitter, op: PaddleOp) -> Value:
    """Without `overwrite`, a row becomes the sum of its updates alone."""
    x, ids, updates = op.input(least_rank=1), op.input("Ids"), op.input("Updates")
    rows = plain_indices(e, op, e.flatten(ids, 0, ids.rank), x, 0)
    if ids.rank and updates.rank == x.rank:
        updates = e.slice(updates, 0, 0, e.size(rows, 0))  # it may have rows to spare
    if op.flag("overwrite", True):
        return _put_rows(e, x, rows, updates, "assign")
    return _put_rows(e, _put_rows(e, x, rows, e.tensor(0, x.dtype), "assign"), rows, updates, "add")


@lowers("scatter_nd_add")
def _scatter_nd_add(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return e.reshape(_put_rows(e, *addressed_rows(e, op, x, op.input("Index")), op.input("Updates"), "add"), e.shape(x))


@lowers("index_add")
def _index_add(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    axis = op.axis("axis", x.rank, 0)
    rows, updates = plain_indices(e, op, op.input("Index"), x, axis), e.move_axis(op.input("AddValue"), axis, 0)
    return e.move_axis(e.scatter(e.move_axis(x, axis, 0), rows, updates, "add"), 0, axis)


@lowers("index_put", output="out")
def _index_put(e: Emitter, op: PaddleOp) -> Value:
    """An index tensor addresses one axis, and a mask as many as it has."""
    y = x = op.input("x")
    indices: list[Value] = []
    for index in op.several("indices"):
        axis = len(indices)
        if axis + (index.rank if index.dtype == bool else 1) > y.rank:
            raise op.error(f"its indices address more axes than {x} has")
        if index.dtype == bool:
            for offset, size in enumerate(e.shape(index)):
                y = e.require_size(y, axis + offset, size)
            y = e.flatten(y, axis, axis + index.rank)
        indices.append(e.nonzero(index) if index.dtype == bool else e.from_end(index, e.size(y, axis)))
    rows, kind = e.flat_indices(y, indices), "add" if op.flag("accumulate") else "assign"
    return e.reshape(_put_rows(e, e.flatten(y, 0, len(indices)), rows, op.input("value"), kind), e.shape(x))


@lowers("put_along_axis", output="Result")
def _put_along_axis(e: Emitter, op: PaddleOp) -> Value:
    x, values = op.input("Input"), op.input("Value")
    indices = op.input("Index", rank=x.rank)
    axis, kind = op.axis("Axis", x.rank), op.choice("Reduce", _REDUCTIONS, "assign")
    positions = [e.along(e.count_up(size), other, x.rank) for other, size in enumerate(e.shape(indices))]
    positions[axis] = plain_indices(e, op, indices, x, axis)
    rows, y = e.flat_indices(x, positions), e.flatten(x, 0, x.rank)
    if not op.flag("Include_self", True) and kind != "assign":
        start = values if kind in ("max", "min") else e.tensor(kind == "mul", x.dtype)
        y = _put_rows(e, y, rows, start, "assign")
    return e.reshape(_put_rows(e, y, rows, values, kind), e.shape(x))


def _assigned_value(e: Emitter, op: PaddleOp, dtype: np.dtype) -> Value:
    lists = [op.numbers(f"{kind}values") for kind in ("", "bool_", "int32_", "int64_", "fp16_", "fp32_", "fp64_")]
    sizes, given = op.integers("shape", []), op.optional("ValueTensor")
    return e.cast(given, dtype) if given else e.reshape(e.tensor(np.array(max(lists, key=len)), dtype), sizes)


@lowers("set_value", "set_value_with_tensor", ignoring=("dtype",))
def _set_value(e: Emitter, op: PaddleOp) -> Value:
    x = op.input("Input")
    value, dropped = _assigned_value(e, op, x.dtype), op.axes("decrease_axes", x.rank, [])
    axes, added = op.axes("axes", x.rank), op.integers("none_axes", [])
    starts, stops = op.sizes("starts", [], "StartsTensorList"), op.sizes("ends", [], "EndsTensorList")
    steps = op.integers("steps", [], "StepsTensorList") or [1] * len(axes)
    if 0 in steps or len(set(axes)) < len(axes):
        raise op.refuse("steps" if 0 in steps else "axes")

    def filling(part: Value) -> Value:
        """The value lines up with the part as Python's indexing would shape it."""
        sizes: list[Size] = []
        for axis, size in enumerate(e.shape(part)):
            sizes += [1] * added.count(axis) + [size] * (axis not in dropped)
        return e.reshape(_broadcast_to(e, value, sizes + [1] * added.count(x.rank)), e.shape(part))

    def replaced(whole: Value, cuts: list[tuple[int, Size, Size, int]]) -> Value:
        if not cuts:
            return filling(whole)
        (axis, start, stop, step), *rest = cuts
        if axis in dropped and step > 0:
            stop = e.replaced(stop, 0, END)  # x[-1] is exported as -1:0
        elif step < 0 and not op.program.written_since(3):
            stop = e.replaced(stop, -1, -END)
        part = replaced(e.slice(whole, axis, start, stop, step), rest)
        if step != 1:
            rows = e.slice(e.count_up(e.size(whole, axis)), 0, start, stop, step)
            return e.move_axis(e.scatter(e.move_axis(whole, axis, 0), rows, e.move_axis(part, axis, 0)), 0, axis)
        head = e.slice(whole, axis, 0, start)
        tail = e.slice(whole, axis, e.compute("add", e.size(head, axis), e.size(part, axis)), END)
        return e.reshape(e.concat([head, part, tail], axis), e.shape(whole))

    return replaced(x, side_by_side(e, axes=axes, starts=starts, ends=stops, steps=steps))
