"""ONNX's ops that summarise, accumulate or rank along whole axes."""

from collections.abc import Callable, Sequence

import numpy as np

from ...graph.ir import Value
from ..emit import END, Emitter
from .activations import magnitude
from .late_axes import LateReducer, along_each, late_axes, late_count, squeezed
from .op import OnnxOp, at_least, lowers
from .sizes import Tracer


def _real(e: Emitter, x: Value) -> Value:
    return x if x.dtype.kind == "f" else e.cast(x, np.float64)


def _length(e: Emitter, x: Value, axes: Sequence[int]) -> Value:
    return e.unary("sqrt", e.reduce("sum", e.mul(x, x), axes))


def _log_sum_exp(e: Emitter, x: Value, axes: Sequence[int]) -> Value:
    largest = float(np.finfo(x.dtype).max)
    peak = e.binary("min", e.binary("max", e.reduce("max", x, axes), -largest), largest)
    return e.add(e.unary("log", e.reduce("sum", e.unary("exp", e.sub(x, peak)), axes)), peak)


_REDUCERS: dict[str, Callable[[Emitter, Value, Sequence[int]], Value]] = {
    "ReduceSum": lambda e, x, axes: e.reduce("sum", x, axes),
    "ReduceMean": lambda e, x, axes: e.reduce("mean", x, axes, zero_if_empty=True),
    "ReduceProd": lambda e, x, axes: e.reduce("prod", x, axes),
    "ReduceMax": lambda e, x, axes: e.reduce("max", x, axes),
    "ReduceMin": lambda e, x, axes: e.reduce("min", x, axes),
    "ReduceSumSquare": lambda e, x, axes: e.reduce("sum", e.mul(x, x), axes),
    "ReduceL1": lambda e, x, axes: e.reduce("sum", magnitude(e, x), axes),
    "ReduceL2": lambda e, x, axes: _length(e, _real(e, x), axes),
    "ReduceLogSum": lambda e, x, axes: e.unary("log", _real(e, e.reduce("sum", x, axes))),
    "ReduceLogSumExp": lambda e, x, axes: _log_sum_exp(e, _real(e, x), axes),
}


@lowers(*_REDUCERS, attrs="axes keepdims noop_with_empty_axes")
def _reduce(e: Tracer, op: OnnxOp) -> Value:
    x = op.input()
    if late_count(op, 1):
        listed = late_axes(e, op, 1, op.input(0, at_least(1)).rank)
        y = e.cast(_REDUCERS[op.type](LateReducer(e, listed), x, ()), x.dtype)
        return y if op.flag("keepdims", True) else squeezed(e, op, y, listed)
    axes = op.axis_set(x.rank, 1) or range(0 if op.flag("noop_with_empty_axes") else x.rank)
    y = e.cast(_REDUCERS[op.type](e, x, axes), x.dtype)
    return y if op.flag("keepdims", True) else e.squeeze(y, axes)


@lowers("ArgMax", "ArgMin", attrs="axis keepdims select_last_index")
def _arg_extreme(e: Emitter, op: OnnxOp) -> Value:
    x, backwards = op.input(), op.flag("select_last_index")
    axis = op.axis(x.rank, 0)
    index = e.top_k(e.slice(x, axis, -1, -END, -1) if backwards else x, 1, axis, op.type == "ArgMax")
    index = e.sub(e.compute("sub", e.size(x, axis), 1), index) if backwards else index
    return index if op.flag("keepdims", True) else e.squeeze(index, [axis])


@lowers("TopK", attrs="axis k largest sorted")  # a sorted result is a valid unsorted one
def _top_k(e: Emitter, op: OnnxOp) -> list[Value]:
    x, k = op.input(), op.integer("k") if op.has("k") else op.size(1)
    axis = op.axis(x.rank, -1)
    indices = e.top_k(x, k, axis, op.flag("largest", True))
    return [e.gather_along(x, indices, axis), indices]


@lowers("CumSum", "CumProd", attrs="exclusive reverse")
def _running(e: Tracer, op: OnnxOp) -> Value:
    x, kind = op.input(), op.type.removeprefix("Cum").lower()
    if late_count(op, 1) == 1:
        listed, ways = late_axes(e, op, 1, op.input(0, at_least(1)).rank), (op.flag("reverse"), op.flag("exclusive"))
        return e.reshape(along_each(e, x, listed, lambda e, y, axis: e.scan(y, axis, kind, *ways)), e.shape(x))
    axis = op.number(1)
    if not isinstance(axis, int):
        raise op.error(f"its axis must be an integer, got {op.input(1)}")
    return e.scan(x, op.wrap(axis, x.rank), kind, op.flag("reverse"), op.flag("exclusive"))
