"""ONNX's ops that make a tensor from numbers."""

import numpy as np

from ...graph.ir import Value
from ...late_imports import importing
from ..emit import Emitter
from .op import OnnxOp, at_least, lowers


@lowers("Constant", attrs="sparse_value value value_float value_floats value_int value_ints value_string value_strings")
def _constant(e: Emitter, op: OnnxOp) -> Value:
    if op.has("value_string") or op.has("value_strings"):
        given = op.attribute("value_string", str) if op.has("value_string") else op.listed("value_strings", str)
        with importing():
            from . import strings
        return strings.stored(e, "", np.array(given, object))
    for kind, dtype in ((float, np.float32), (int, np.int64)):
        name = f"value_{kind.__name__}"
        if op.has(name) or op.has(f"{name}s"):
            return e.graph.constant(op.attribute(name, kind) if op.has(name) else op.listed(f"{name}s", kind), dtype)
    return e.graph.constant(op.attribute("sparse_value" if op.has("sparse_value") else "value", np.ndarray))


@lowers("ConstantOfShape", attrs="value")
def _constant_of_shape(e: Emitter, op: OnnxOp) -> Value:
    fill = op.attribute("value", np.ndarray, np.zeros(1, np.float32))
    return e.full(e.unpack(op.input()), fill, fill.dtype)


@lowers("Range", attrs="stash_type")  # which is for float16, and that is computed in float32 anyway
def _range(e: Emitter, op: OnnxOp) -> Value:
    dtype = op.input().dtype
    wide = dtype if dtype.kind == "f" else np.int64
    start, stop, step = (e.reshape(e.cast(op.input(index), wide), [1]) for index in range(3))
    if dtype.kind == "f":
        count = e.cast(e.unary("ceil", e.div(e.sub(stop, start), step)), np.int64)
        return e.cast(e.add(e.mul(e.count_up(e.compute("max", count, 0), wide), step), start), dtype)
    (first,), (last,), (stride,) = map(e.unpack, (start, stop, step))
    span = e.compute("sub", last, first)
    span = span if stride == 1 else e.compute("sub", 0, e.compute("floor_div", span, e.compute("sub", 0, stride)))
    return e.cast(e.add(e.mul(e.count_up(e.compute("max", span, 0)), stride), first), dtype)


def _diagonals(e: Emitter, x: Value) -> Value:
    """For each element of x's last two axes, its column less its row."""
    return e.sub(e.count_up(e.size(x, x.rank - 1)), e.unsqueeze(e.count_up(e.size(x, x.rank - 2)), 1))


@lowers("EyeLike", attrs="dtype k", own_types=True)
def _eye_like(e: Emitter, op: OnnxOp) -> Value:
    x = op.input(rank=2)
    return e.cast(e.binary("equal", _diagonals(e, x), op.integer("k", 0)), op.dtype("dtype", x.dtype))


@lowers("Trilu", attrs="upper")
def _trilu(e: Emitter, op: OnnxOp) -> Value:
    x, k = op.input(rank=at_least(2)), op.optional(1) or 0
    sides = (k, _diagonals(e, x)) if op.flag("upper", True) else (_diagonals(e, x), k)
    return e.where(e.binary("less_equal", *sides), x, 0)


@lowers("OneHot", attrs="axis", since=9, own_types=True)
def _one_hot(e: Emitter, op: OnnxOp) -> Value:
    """Before opset 11, a negative index is out of range, as one beyond the depth is."""
    ids, depth, values = e.cast(op.input(), np.int64), op.size(1), e.reshape(op.input(2), [2])
    axis = op.axis(ids.rank + 1, -1)
    positions = e.from_end(ids, depth) if op.opset >= 11 else ids
    hits = e.binary("equal", e.unsqueeze(positions, axis), e.along(e.count_up(depth), axis, ids.rank + 1))
    return e.where(hits, e.slice(values, 0, 1, 2), e.slice(values, 0, 0, 1))
