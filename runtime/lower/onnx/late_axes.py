"""Axes and steps that arrive in a run. How many there are is known at load, and so are the ranks."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from ....ops.base._kernel import RANK_LIMIT
from ...errors import ModelError
from ...graph.ir import Value
from ...late_imports import importing
from ..checks import required, side_by_side
from ..emit import END, Emitter, Size
from .op import OnnxOp
from .sizes import Tracer

_LONGEST_STEP = 2**31 - 1


def late_count(op: OnnxOp, index: int) -> int:
    """How many integers that input lists, if only a run knows them; or else 0."""
    given = op.optional(index)
    if not given or given.const is not None or given.dtype.kind != "i" or given.rank > 1:
        return 0
    return max(given.dims[0], 0) if given.rank else 1


def late_axes(e: Emitter, op: OnnxOp, index: int, rank: int) -> Value:
    """int64[rank, count]: 1 where an axis is the one that the input lists there."""
    axes = e.from_end(e.reshape(op.input(index), [1, late_count(op, index)]), rank)
    is_inside = e.binary("and", e.binary("less_equal", 0, axes), e.binary("less", axes, rank))
    axes = required(e, axes, is_inside, f"an axis is outside a tensor of rank {rank}")
    return e.cast(e.binary("equal", np.arange(rank).reshape(rank, 1), axes), np.int64)


def _marks(e: Emitter, axes: Value) -> Value:
    """1 for each axis that is listed, and 0 for the others."""
    counts = e.reshape(e.reduce("sum", axes, [1]), [axes.dims[0]])
    return required(e, counts, e.binary("less", counts, 2), "an axis is listed twice")


def spread(e: Emitter, axes: Value, listed: list[Size], default: int) -> list[Size]:
    """A number for every axis, from one for each that is listed."""
    if len(listed) != axes.dims[1]:
        raise ModelError(f"{e.graph.origin}: needs a number for each of {axes.dims[1]} axes, got {len(listed)}")
    placed = e.reshape(e.reduce("sum", e.mul(axes, e.pack(listed)), [1]), [axes.dims[0]])
    return e.unpack(e.where(_marks(e, axes), placed, default))


def along_each(e: Tracer, x: Value, axes: Value, apply: Callable[[Tracer, Value, int], Value]) -> Value:
    """A branch for every axis, which applies the function if the axis is listed."""
    with importing():
        from ..control import branch

    def side(x: Value, axis: int | None) -> list[Value]:
        return [x if axis is None else apply(Tracer(e.graph, e), x, axis)]

    for axis, count in enumerate(e.unpack(e.reduce("sum", axes, [1]))):
        (x,) = branch(e, e.pack([count]), partial(side, x, axis), partial(side, x, None))
    return x


class LateReducer(Tracer):
    """Its reductions take the axes that a run lists, in place of those that they are given."""

    def __init__(self, outer: Tracer, axes: Value) -> None:
        super().__init__(outer.graph, outer)
        self._outer, self._axes = outer, axes

    def reduce(self, kind: str, x: Value, axes: Iterable[int], zero_if_empty: bool = False) -> Value:
        if kind == "mean" and x.dtype.kind != "f":  # or each axis's mean would be rounded
            x = self.cast(x, np.float64)
        return along_each(self._outer, x, self._axes, lambda e, y, axis: e.reduce(kind, y, [axis], zero_if_empty))


def squeezed(e: Emitter, op: OnnxOp, x: Value, axes: Value) -> Value:
    if axes.dims[1] > x.rank:
        raise op.error(f"lists {axes.dims[1]} axes of {x}")
    sizes, is_kept = e.pack(e.shape(x)), e.logical_not(_marks(e, axes))
    x = required(e, x, e.binary("or", is_kept, e.binary("equal", sizes, 1)), "a listed axis does not have size 1")
    return e.reshape(x, e.unpack(e.reshape(e.gather(sizes, e.nonzero(is_kept), 0), [x.rank - axes.dims[1]])))


def unsqueezed(e: Emitter, op: OnnxOp, x: Value) -> Value:
    if (rank := x.rank + late_count(op, 1)) > RANK_LIMIT:
        raise op.error(f"a tensor is limited to rank {RANK_LIMIT}")
    is_old = e.sub(1, _marks(e, late_axes(e, op, 1, rank)))
    return e.reshape(x, e.unpack(e.gather(e.pack([1, *e.shape(x)]), e.mul(e.scan(is_old, 0), is_old), 0)))


def sliced(e: Tracer, op: OnnxOp, x: Value, starts: list[Size], stops: list[Size]) -> Value:
    steps, axes = op.sizes("steps", 4, [1] * len(starts)), list(range(x.rank))
    if late_count(op, 3):
        listed, has_steps = late_axes(e, op, 3, x.rank), any(step != 1 for step in steps)
        starts, stops = spread(e, listed, starts, 0), spread(e, listed, stops, END)
        steps = spread(e, listed, steps, 1) if has_steps else [1] * x.rank
    else:
        axes = op.axes(x.rank, range(len(starts)), 3)
    for axis, start, stop, step in side_by_side(e, axes=axes, starts=starts, ends=stops, steps=steps):
        if step == 1:
            x = e.slice(x, axis, start, stop)
        else:
            x = e.gather(x, _positions(e, *(e.pack([n]) for n in (start, stop, step, e.size(x, axis)))), axis)
    return x


def _positions(e: Emitter, start: Value, stop: Value, step: Value, length: Value) -> Value:
    def clamped(n: Value, least: Value | int, most: Value | int) -> Value:
        return e.binary("min", e.binary("max", n, least), most)

    step = clamped(required(e, step, e.binary("not_equal", step, 0), "a step is 0"), -_LONGEST_STEP, _LONGEST_STEP)
    backwards, sign = e.less(step, 0, np.int64), e.sign(step)
    # In ONNX Runtime, the largest integers mean "to the end" either way.
    stop = e.where(backwards, e.replaced(e.replaced(stop, 2**31 - 1, -END), 2**63 - 1, -END), stop)
    last, stride = e.sub(length, backwards), e.mul(step, sign)
    start = clamped(e.from_end(start, length), 0, last)
    stop = clamped(e.from_end(stop, length), e.sub(0, backwards), last)
    distance = e.binary("max", e.mul(e.sub(stop, start), sign), 0)
    return e.add(e.mul(e.count_up(e.div(e.add(distance, e.sub(stride, 1)), stride)), step), start)
