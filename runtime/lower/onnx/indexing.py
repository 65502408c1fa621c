"""ONNX's ops that take or replace parts of a tensor: slices, splits, gathers and scatters."""

from itertools import accumulate, pairwise

import numpy as np

from ...graph.ir import Value
from ..checks import side_by_side
from ..emit import END, Emitter, Size
from ..quantized import Unexpanded
from .late_axes import late_count, sliced
from .op import OnnxOp, at_least, lowers
from .sizes import Tracer, is_length

_LONGEST_AXIS = 2**31 - 1
_REDUCTIONS = {"none": "assign", **{kind: kind for kind in ("add", "mul", "max", "min", "mean")}}


@lowers("Slice", attrs="axes ends starts")
def _slice(e: Tracer, op: OnnxOp) -> Value:
    x, starts, stops = op.input(), op.sizes("starts", 1), op.sizes("ends", 2)
    if late_count(op, 3) or late_count(op, 4):
        return sliced(e, op, op.input(0, at_least(1)), starts, stops)
    axes, steps = op.axes(x.rank, range(len(starts)), 3), op.integers("steps", [1] * len(starts), 4)
    for axis, start, stop, step in side_by_side(e, axes=axes, starts=starts, ends=stops, steps=steps):
        if step < 0 and start != -1 and not is_length(start):  # unlike Python's, it never lies before the first element
            start = e.compute("max", start, e.compute("sub", 0, e.size(x, axis)))
        if step < 0:  # in ONNX Runtime, the largest integers mean "to the end" either way
            stop = e.replaced(e.replaced(stop, 2**31 - 1, -END), 2**63 - 1, -END)
        to_end = isinstance(stop, int) and stop >= (x.dims[axis] if x.dims[axis] >= 0 else _LONGEST_AXIS)
        if (start, step) != (0, 1):
            x = e.slice(x, axis, start, stop, max(min(step, _LONGEST_AXIS), -_LONGEST_AXIS))
        elif not to_end:
            x = e.prefix(x, axis, stop)
    return x


@lowers("Split", attrs="axis num_outputs split", since=2)
def _split(e: Emitter, op: OnnxOp) -> list[Value]:
    x, count = op.input(), op.output_count
    axis, widths = op.axis(x.rank, 0), op.sizes("split", 1, [])
    if op.integer("num_outputs", count) != count or len(widths) not in (0, count):
        raise op.error(f"its parts do not number {count}, as its outputs do")
    if any(isinstance(width, int) and width < 0 for width in widths):
        raise op.error("a part has a negative size")
    if not widths and op.has("num_outputs"):  # the last may be shorter
        width = e.compute("div", e.compute("add", e.size(x, axis), count - 1), count)
        return [e.slice(x, axis, e.compute("mul", width, i), e.compute("mul", width, i + 1)) for i in range(count)]
    widths = widths or [e.compute("div", e.size(x, axis), count)] * count
    offsets: list[Size] = [0, *accumulate(widths, lambda a, b: e.compute("add", a, b))]
    x = e.require_size(x, axis, offsets[-1])
    return [e.slice(x, axis, start, stop) for start, stop in pairwise(offsets)]


def _plain(e: Emitter, indices: Value, x: Value, axis: int) -> Value:
    if indices.const is not None and not (indices.const < 0).any():
        return e.indices(indices)
    return e.from_end(indices, e.size(x, axis))


@lowers("Gather", attrs="axis", own_types=True)
def _gather(e: Tracer, op: OnnxOp) -> Value:
    """A constant table of float16 stays so: only the rows that are picked get widened."""
    x = op.unexpanded(0, Value)
    if x and x.dtype == np.float16 and (x.const is None or ("wide", x) in e.facts):
        return e.narrowed(_picked(e, op.viewed_as("Gather", [e.widened(x), op.input(1)])))
    return _picked(e, op)


def _picked(e: Emitter, op: OnnxOp) -> Value:
    if stored := op.stored(0):
        return stored.rows(e, lambda table: _gathered(e, op, table)) or _gathered(e, op, op.input())
    if compact := op.unexpanded(0, Unexpanded):
        axis = op.axis(compact.rank, 0)
        return compact.gathered(e, _plain(e, op.input(1), compact, axis), axis)
    return _gathered(e, op, op.input())


def _gathered(e: Emitter, op: OnnxOp, x: Value) -> Value:
    axis = op.axis(x.rank, 0)
    indices = _plain(e, op.input(1), x, axis)
    if indices.const is not None and not indices.rank and 0 <= (index := int(indices.const)) < x.dims[axis]:
        return e.squeeze(e.slice(x, axis, index, index + 1), [axis])  # which may be a view
    return e.gather(x, indices, axis)


@lowers("GatherElements", attrs="axis")
def _gather_elements(e: Emitter, op: OnnxOp) -> Value:
    x = op.input()
    axis = op.axis(x.rank, 0)
    return e.gather_along(x, _plain(e, op.input(1), x, axis), axis)


def _checked(e: Emitter, indices: Value, x: Value, axis: int) -> Value:
    """A run fails on an index that would otherwise spill into the next row."""
    return e.gather(e.count_up(e.size(x, axis)), _plain(e, indices, x, axis), 0)


def _addressed_rows(e: Emitter, op: OnnxOp, x: Value, batch: int) -> tuple[Value, Value]:
    """x with the axes that the tuples of indices address as one, and the position there of each tuple."""
    indices = op.input(1, rank=at_least(1))
    last, depth = indices.rank - 1, indices.dims[-1]
    if not 0 <= batch <= last or not 0 < depth <= x.rank - batch:
        raise op.error(f"indices of shape {indices} do not address {x}")
    sizes, position = e.shape(x), None
    if batch:
        position = e.reshape(e.count_up(e.product(sizes[:batch])), [*sizes[:batch], *[1] * (indices.rank - batch)])
    for column, axis in enumerate(range(batch, batch + depth)):
        index = _checked(e, e.slice(indices, last, column, column + 1), x, axis)
        position = e.add(e.mul(position, sizes[axis]), index) if position else index
    assert position
    return e.flatten(x, 0, batch + depth), e.squeeze(position, [last])


@lowers("GatherND", attrs="batch_dims")
def _gather_nd(e: Emitter, op: OnnxOp) -> Value:
    return e.gather(*_addressed_rows(e, op, op.input(), op.integer("batch_dims", 0)), 0)


def _scattered(e: Emitter, op: OnnxOp, rows: Value, positions: Value, updates: Value) -> Value:
    kind = op.choice("reduction", _REDUCTIONS, "none")
    positions = e.flatten(positions, 0, positions.rank)
    updates = e.reshape(updates, [e.size(positions, 0), *e.shape(rows)[1:]])
    if kind != "mean":
        return e.scatter(rows, positions, updates, kind)
    wide = np.float64 if rows.dtype.kind == "f" else np.int64
    total = e.scatter(e.cast(rows, wide), positions, e.cast(updates, wide), "add")
    counts = e.scatter(e.full([e.size(rows, 0)], 1, wide), positions, e.full(e.shape(positions), 1, wide), "add")
    mean = e.binary("div" if rows.dtype.kind == "f" else "floor_div", total, e.along(counts, 0, rows.rank))
    return e.cast(mean, rows.dtype)


@lowers("ScatterND", attrs="reduction")
def _scatter_nd(e: Emitter, op: OnnxOp) -> Value:
    x = op.input()
    return e.reshape(_scattered(e, op, *_addressed_rows(e, op, x, 0), op.input(2)), e.shape(x))


@lowers("Scatter", "ScatterElements", attrs="axis reduction")
def _scatter_elements(e: Emitter, op: OnnxOp) -> Value:
    x = op.input()
    axis, sizes = op.axis(x.rank, 0), e.shape(x)
    positions = e.gather_along(e.reshape(e.count_up(e.product(sizes)), sizes), _plain(e, op.input(1), x, axis), axis)
    return e.reshape(_scattered(e, op, e.flatten(x, 0, x.rank), positions, op.input(2)), sizes)


@lowers("ReverseSequence", attrs="batch_axis time_axis")
def _reverse_sequence(e: Emitter, op: OnnxOp) -> Value:
    x, batch, time = op.input(rank=at_least(2)), op.integer("batch_axis", 1), op.integer("time_axis", 0)
    if {batch, time} != {0, 1}:
        raise op.refuse("time_axis")
    length = e.size(x, time)
    lengths = e.checked(e.require_size(op.input(1, rank=1), 0, e.size(x, batch)), e.compute("add", length, 1))
    lengths, steps = e.along(lengths, batch, 2), e.along(e.count_up(length), time, 2)
    sources = e.where(e.binary("less", steps, lengths), e.sub(e.sub(lengths, 1), steps), steps)
    rows, cols = (sources, e.count_up(e.size(x, 1))) if batch else (e.along(e.count_up(e.size(x, 0)), 0, 2), sources)
    return e.gather(e.flatten(x, 0, 2), e.add(e.mul(rows, e.size(x, 1)), cols), 0)


@lowers("NonZero")
def _nonzero(e: Emitter, op: OnnxOp) -> Value:
    x = op.input()
    positions = e.unsqueeze(e.nonzero(x), 0)
    if x.rank <= 1:
        return e.slice(positions, 0, 0, 0) if x.rank == 0 else positions
    sizes = [e.compute("max", n, 1) for n in e.shape(x)]
    strides = e.pack([e.product(sizes[axis + 1 :]) for axis in range(x.rank)])
    return e.binary("mod", e.div(positions, e.unsqueeze(strides, 1)), e.unsqueeze(e.pack(sizes), 1))


@lowers("Compress", attrs="axis")
def _compress(e: Emitter, op: OnnxOp) -> Value:
    x = op.input()
    x, axis = (x, op.axis(x.rank)) if op.has("axis") else (e.flatten(x, 0, x.rank), 0)
    mask = op.input(1)
    return e.gather(x, e.nonzero(e.slice(e.flatten(mask, 0, mask.rank), 0, 0, e.size(x, axis))), axis)
