"""Paddle's ops that summarise or accumulate along whole axes."""

from collections.abc import Sequence
from math import inf

import numpy as np

from ...ir import Value
from ..emit import Emitter
from .op import PaddleOp, lowers


def _axes(op: PaddleOp, x: Value, name: str = "dim") -> Sequence[int]:
    listed = op.integers(name, [0], "AxisTensor", "AxisTensorList")
    return range(x.rank) if op.flag("reduce_all") or not listed or not x.rank else [op.wrap(k, x.rank) for k in listed]


def _dropped(e: Emitter, op: PaddleOp, y: Value, axes: Sequence[int], keep: str = "keep_dim") -> Value:
    return y if op.flag(keep) else op.scalar(e.squeeze(y, axes))


@lowers("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_prod", ignoring=("in_dtype",))
@lowers("reduce_amax", "reduce_amin", ignoring=("in_dtype",))
def _reduce(e: Emitter, op: PaddleOp) -> Value:
    x, kind = op.input(), op.type.removeprefix("reduce_").removeprefix("a")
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


def _norm(e: Emitter, x: Value, order: float, axes: Sequence[int]) -> Value:
    if order == 0:
        return e.reduce("sum", e.cast(e.binary("not_equal", x, 0), x.dtype), axes)
    if order == 2:
        return e.unary("sqrt", e.reduce("sum", e.mul(x, x), axes))
    if abs(order) == inf or order == 1:
        return e.reduce("sum" if order == 1 else "max" if order > 0 else "min", e.unary("abs", x), axes)
    return e.binary("pow", e.reduce("sum", e.binary("pow", e.unary("abs", x), order), axes), 1 / order)


@lowers("p_norm", ignoring=("epsilon",))
def _p_norm(e: Emitter, op: PaddleOp) -> Value:
    x, axis = op.input(), op.integer("axis", -1)
    axes = range(x.rank) if op.flag("asvector") else [op.wrap(axis, x.rank)]
    return _dropped(e, op, _norm(e, x, op.real("porder", 2), axes), axes, "keepdim")


@lowers("frobenius_norm", ignoring=("in_dtype", "out_dtype"))
def _frobenius_norm(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    axes = _axes(op, x)
    return _dropped(e, op, _norm(e, x, 2, axes), axes)


@lowers("dist")
def _dist(e: Emitter, op: PaddleOp) -> Value:
    x = e.sub(op.input(), op.input("Y"))
    return op.scalar(e.reshape(_norm(e, x, op.real("p", 2), range(x.rank)), []))


@lowers("l1_norm", "squared_l2_norm")
def _whole_norm(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    if op.type == "l1_norm":
        return op.scalar(e.reshape(_norm(e, x, 1, range(x.rank)), []))
    return e.reshape(e.reduce("sum", e.mul(x, x), range(x.rank)), [1])


@lowers("clip_by_norm")
def _clip_by_norm(e: Emitter, op: PaddleOp) -> Value:
    x, most = op.input(), op.real("max_norm")
    return e.mul(x, e.div(most, e.binary("max", _norm(e, x, 2, range(x.rank)), most)))


@lowers("logsumexp")
def _logsumexp(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    axes = _axes(op, x, "axis")
    top = e.reduce("max", x, axes)
    total = e.reduce("sum", e.unary("exp", e.sub(x, top)), axes)
    return _dropped(e, op, e.add(e.unary("log", total), top), axes, "keepdim")


@lowers("arg_max", "arg_min")
def _arg_extreme(e: Emitter, op: PaddleOp) -> Value:
    x, axis = op.input(), op.integer("axis", -1)
    rank, flattened = x.rank, op.flag("flatten") or not x.rank
    x, axis = (e.flatten(x, 0, rank), 0) if flattened else (x, op.wrap(axis, rank))
    index = e.cast(e.top_k(x, 1, axis, op.type == "arg_max"), op.dtype("dtype", np.int64))
    if flattened:
        return _dropped(e, op, e.reshape(index, [1] * rank), range(rank), "keepdims")
    if op.flag("keepdims") or op.program.written_since(2):
        return _dropped(e, op, index, [axis], "keepdims")
    return e.squeeze(index, [axis])  # of a vector, this is the one scalar in 1.x whose shape is []


@lowers("cumsum")
def _cumsum(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    x = e.flatten(x, 0, x.rank) if op.flag("flatten") else x
    return e.scan(x, op.axis("axis", x.rank, -1), "sum", op.flag("reverse"), op.flag("exclusive"))


@lowers("cumprod")
def _cumprod(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return e.scan(x, op.axis("dim", x.rank), "prod", op.flag("reverse"), op.flag("exclusive"))


@lowers("cummax", "cummin", output="out")
def _running_extreme(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    """Of equal extremes, the latest gives the index."""
    x = op.input("x")
    axis = op.axis("axis", x.rank, -1)
    y = e.scan(x, axis, op.type.removeprefix("cum"))
    places = e.where(e.binary("equal", x, y), e.along(e.count_up(e.size(x, axis)), axis, x.rank), 0)
    return {"out": y, "indices": e.cast(e.scan(places, axis, "max"), op.dtype("dtype", np.int64))}


@lowers("maxout")
def _maxout(e: Emitter, op: PaddleOp) -> Value:
    x, groups = op.input(), op.integer("groups")
    axis, sizes = op.axis("axis", x.rank, 1), e.shape(x)
    grouped = e.reshape(x, [*sizes[:axis], e.compute("div", sizes[axis], groups), groups, *sizes[axis + 1 :]])
    return e.squeeze(e.reduce("max", grouped, [axis + 1]), [axis + 1])
