"""Paddle's ops that summarise or accumulate along whole axes."""

from collections.abc import Sequence
from functools import reduce
from math import inf

import numpy as np

from ...ir import Value
from ..emit import END, Emitter
from .op import PaddleOp, lowers
from .padding import pad_constant

_LONGEST_PRODUCT = 256  # each factor costs two nodes


def _axes(op: PaddleOp, x: Value) -> Sequence[int]:
    listed = op.integers("dim", [0])
    return range(x.rank) if op.flag("reduce_all") or not listed or not x.rank else op.axes("dim", x.rank, [0])


def _dropped(e: Emitter, op: PaddleOp, y: Value, axes: Sequence[int], keep: str = "keep_dim") -> Value:
    return y if op.flag(keep) else op.scalar(e.squeeze(y, axes))


@lowers("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", ignoring=("in_dtype",))
def _reduce(e: Emitter, op: PaddleOp) -> Value:
    x, kind = op.input(), op.type.removeprefix("reduce_")
    widens = kind == "sum" and (x.dtype == bool or (x.dtype == np.int32 and op.program.written_since(2, 4)))
    x = e.cast(x, op.dtype("out_dtype", np.int64 if widens else x.dtype))
    axes = _axes(op, x)
    return _dropped(e, op, e.reduce(kind, x, axes), axes)


@lowers("reduce_all", "reduce_any", ignoring=("in_dtype", "out_dtype"))
def _reduce_truth(e: Emitter, op: PaddleOp) -> Value:
    """Counts the elements that decide the answer, so that an empty axis needs no special case."""
    x, is_any = e.cast(e.cast(op.input(), bool), np.float32), op.type == "reduce_any"
    axes = _axes(op, x)
    deciders = e.reduce("sum", x if is_any else e.sub(1, x), axes)
    return _dropped(e, op, e.binary("not_equal" if is_any else "equal", deciders, 0), axes)


@lowers("reduce_prod", ignoring=("in_dtype",))
def _reduce_prod(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    x, axes = e.cast(x, op.dtype("out_dtype", x.dtype)), _axes(op, x)
    for axis in axes:
        if not 0 < x.dims[axis] <= _LONGEST_PRODUCT:
            raise op.error(f"is supported only on axes of a fixed size up to {_LONGEST_PRODUCT}, got {x}")
        x = reduce(e.mul, [e.slice(x, axis, index, index + 1) for index in range(x.dims[axis])])
    return _dropped(e, op, x, axes)


@lowers("mean")
def _mean(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return op.scalar(e.reshape(e.reduce("mean", x, range(x.rank)), []))


@lowers("p_norm", ignoring=("epsilon",))
def _p_norm(e: Emitter, op: PaddleOp) -> Value:
    x, order, axis = op.input(), op.real("porder", 2), op.integer("axis", -1)
    axes = range(x.rank) if op.flag("asvector") else [op.wrap(axis, x.rank)]
    if order == 0:
        y = e.reduce("sum", e.cast(e.binary("not_equal", x, 0), x.dtype), axes)
    elif order == 2:
        y = e.unary("sqrt", e.reduce("sum", e.mul(x, x), axes))
    elif abs(order) == inf:
        y = e.reduce("max" if order > 0 else "min", e.unary("abs", x), axes)
    else:
        y = e.binary("pow", e.reduce("sum", e.binary("pow", e.unary("abs", x), order), axes), 1 / order)
    return _dropped(e, op, y, axes, "keepdim")


@lowers("arg_max", "arg_min")
def _arg_extreme(e: Emitter, op: PaddleOp) -> Value:
    """Weights the places that hold the extreme by their distance from the end, so that the first wins."""
    x, axis = op.input(), op.integer("axis", -1)
    rank, flattened = x.rank, op.flag("flatten")
    x, axis = (e.flatten(x, 0, rank), 0) if flattened else (x, op.wrap(axis, rank))
    last = e.cast(e.pack([e.compute("sub", e.size(x, axis), 1)]), np.float32)
    distances = e.along(e.sub(last, e.count_up(e.size(x, axis), np.float32)), axis, x.rank)
    hits = e.cast(e.binary("equal", x, e.reduce(op.type.removeprefix("arg_"), x, [axis])), np.float32)
    index = e.cast(e.sub(last, e.reduce("max", e.mul(hits, distances), [axis])), op.dtype("dtype", np.int64))
    if flattened:
        return _dropped(e, op, e.reshape(index, [1] * rank), range(rank), "keepdims")
    return _dropped(e, op, index, [axis], "keepdims")


@lowers("cumsum")
def _cumsum(e: Emitter, op: PaddleOp) -> Value:
    x, backwards = op.input(), op.flag("reverse")
    x = e.flatten(x, 0, x.rank) if op.flag("flatten") else x
    axis, sizes = op.axis("axis", x.rank, -1), e.shape(x)
    x = e.running_sum(e.slice(x, axis, -1, -END, -1) if backwards else x, axis)
    if op.flag("exclusive"):
        x = e.slice(pad_constant(e, x, axis, 1, 0, 0), axis, 0, -1)
    return e.reshape(e.slice(x, axis, -1, -END, -1) if backwards else x, sizes)


@lowers("maxout")
def _maxout(e: Emitter, op: PaddleOp) -> Value:
    x, groups = op.input(), op.integer("groups")
    axis, sizes = op.axis("axis", x.rank, 1), e.shape(x)
    grouped = e.reshape(x, [*sizes[:axis], e.compute("div", sizes[axis], groups), groups, *sizes[axis + 1 :]])
    return e.squeeze(e.reduce("max", grouped, [axis + 1]), [axis + 1])
