"""Paddle's ops that summarise or accumulate along whole axes."""

from collections.abc import Sequence
from math import inf

import numpy as np

from ...formats.paddle.program_desc import DTYPES
from ...graph.ir import Value
from ..emit import Emitter
from .op import PaddleOp, lowers


def _axes(op: PaddleOp, x: Value, name: str = "dim") -> Sequence[int]:
    listed = op.integers(name, [0], "AxisTensor", "AxisTensorList")
    return range(x.rank) if op.flag("reduce_all") or not listed or not x.rank else [op.wrap(k, x.rank) for k in listed]


def _dropped(e: Emitter, op: PaddleOp, y: Value, axes: Sequence[int], keep: str = "keep_dim") -> Value:
    return y if op.flag(keep) else op.scalar(e.squeeze(y, axes))


def _zero_if_empty(e: Emitter, y: Value, x: Value, axes: Sequence[int]) -> Value:
    """y summarises those axes of x."""
    if all(x.dims[axis] > 0 for axis in axes):
        return y
    return e.where(e.reshape(e.pack([e.product([e.size(x, axis) for axis in axes])]), []), y, 0)


def _total_dtype(op: PaddleOp, x: Value) -> np.dtype:
    if x.dtype not in (bool, np.int32):
        return x.dtype
    declared = DTYPES.get(result.dtype_code) if (result := op.result()) else None
    if declared is not None and declared in (np.int32, np.int64):
        return declared
    return np.dtype(np.int64) if x.dtype == bool or op.program.written_since(2, 4) else x.dtype


@lowers("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_prod", ignoring=("in_dtype",))
@lowers("reduce_amax", "reduce_amin", ignoring=("in_dtype",))
def _reduce(e: Emitter, op: PaddleOp) -> Value:
    x, kind = op.input(), op.type.removeprefix("reduce_").removeprefix("a")
    x = e.cast(x, op.dtype("out_dtype", _total_dtype(op, x) if kind == "sum" else x.dtype))
    axes = _axes(op, x)
    y = e.reduce(kind, x, axes)
    return _dropped(e, op, _zero_if_empty(e, y, x, axes) if op.type.startswith("reduce_a") else y, axes)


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
    sizes = e.unary("abs", x)
    if order == 1:
        return e.reduce("sum", sizes, axes)
    if abs(order) == inf:
        return _zero_if_empty(e, e.reduce("max" if order > 0 else "min", sizes, axes), x, axes)
    y = e.binary("pow", e.reduce("sum", e.binary("pow", sizes, order), axes), 1 / order)
    return y if order > 0 else _zero_if_empty(e, y, x, axes)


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
    return op.scalar(e.reshape(e.reduce("sum", e.mul(x, x), range(x.rank)), []), bare=False)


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
    index = e.top_k(x, e.compute("min", e.size(x, axis), 1), axis, op.type == "arg_max")
    if index.dims[axis] != 1:  # an empty axis gives 0, the sum of no indices
        index = e.reduce("sum", index, [axis])
    index = e.cast(index, op.dtype("dtype", np.int64))
    if flattened:
        return _dropped(e, op, e.reshape(index, [1] * rank), range(rank), "keepdims")
    if op.flag("keepdims") or op.program.written_since(2):
        return _dropped(e, op, index, [axis], "keepdims")
    return op.scalar(e.squeeze(index, [axis]), bare=True)  # the one scalar in 1.x whose shape is []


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
    positions = e.where(e.binary("equal", x, y), e.along(e.count_up(e.size(x, axis)), axis, x.rank), 0)
    return {"out": y, "indices": e.cast(e.scan(positions, axis, "max"), op.dtype("dtype", np.int64))}


@lowers("maxout")
def _maxout(e: Emitter, op: PaddleOp) -> Value:
    x, groups = op.input(), op.integer("groups")
    axis, sizes = op.axis("axis", x.rank, 1), e.shape(x)
    grouped = e.reshape(x, [*sizes[:axis], e.compute("div", sizes[axis], groups), groups, *sizes[axis + 1 :]])
    return e.squeeze(e.reduce("max", grouped, [axis + 1]), [axis + 1])
