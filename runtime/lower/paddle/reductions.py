"""Paddle's ops that summarise or accumulate along whole axes."""

from collections.abc import Sequence
from math import inf

import numpy as np

from ...ir import Value
from ..emit import Emitter
from .op import PaddleOp, lowers


def _axes(op: PaddleOp, x: Value) -> Sequence[int]:
    listed = op.integers("dim", [0])
    return range(x.rank) if op.flag("reduce_all") or not listed or not x.rank else op.axes("dim", x.rank, [0])


def _dropped(e: Emitter, op: PaddleOp, y: Value, axes: Sequence[int], keep: str = "keep_dim") -> Value:
    return y if op.flag(keep) else op.scalar(e.squeeze(y, axes))


@lowers("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_prod", ignoring=("in_dtype",))
def _reduce(e: Emitter, op: PaddleOp) -> Value:
    x, kind = op.input(), op.type.removeprefix("reduce_")
    widens = kind == "sum" and (x.dtype == bool or (x.dtype == np.int32 and op.program.written_since(2, 4)))
    x = e.cast(x, op.dtype("out_dtype", np.int64 if widens else x.dtype))
    axes = _axes(op, x)
    return _dropped(e, op, e.reduce(kind, x, axes), axes)


@lowers("reduce_all", "reduce_any", ignoring=("in_dtype", "out_dtype"))
def _reduce_truth(e: Emitter, op: PaddleOp) -> Value:
    x = e.cast(op.input(), bool)
    axes = _axes(op, x)
    return _dropped(e, op, e.reduce("sum" if op.type == "reduce_any" else "prod", x, axes), axes)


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
    x, axis = op.input(), op.integer("axis", -1)
    rank, flattened = x.rank, op.flag("flatten")
    x, axis = (e.flatten(x, 0, rank), 0) if flattened else (x, op.wrap(axis, rank))
    index = e.cast(e.top_k(x, 1, axis, op.type == "arg_max"), op.dtype("dtype", np.int64))
    if flattened:
        return _dropped(e, op, e.reshape(index, [1] * rank), range(rank), "keepdims")
    return _dropped(e, op, index, [axis], "keepdims")


@lowers("cumsum")
def _cumsum(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    x = e.flatten(x, 0, x.rank) if op.flag("flatten") else x
    return e.scan(x, op.axis("axis", x.rank, -1), "sum", op.flag("reverse"), op.flag("exclusive"))


@lowers("maxout")
def _maxout(e: Emitter, op: PaddleOp) -> Value:
    x, groups = op.input(), op.integer("groups")
    axis, sizes = op.axis("axis", x.rank, 1), e.shape(x)
    grouped = e.reshape(x, [*sizes[:axis], e.compute("div", sizes[axis], groups), groups, *sizes[axis + 1 :]])
    return e.squeeze(e.reduce("max", grouped, [axis + 1]), [axis + 1])
