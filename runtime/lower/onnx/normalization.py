"""ONNX's normalisations, softmax among them."""

from collections.abc import Sequence

import numpy as np

from ....ops.tensor.normalize import layer_norm, softmax
from ...graph.ir import Value
from ..emit import Emitter
from ..norms import WIDEST_LRN, moments, standardised, window_sums
from .op import COUNTS, OnnxOp, at_least, lowers
from .padding import pad
from .sizes import Tracer


def _deviation(e: Emitter, op: OnnxOp, variance: Value) -> Value:
    return e.unary("sqrt", e.add(variance, op.real("epsilon", 1e-5)))


def _standardised(e: Emitter, op: OnnxOp, x: Value, axes: Sequence[int]) -> Value:
    return standardised(e, x, axes, op.real("epsilon", 1e-5))


def _by_channel(e: Emitter, x: Value, scale: Value, shift: Value) -> Value:
    scale, shift = (e.along(e.cast(vector, x.dtype), min(x.rank - 1, 1), x.rank) for vector in (scale, shift))
    return e.add(e.mul(x, scale), shift)


@lowers("BatchNormalization", attrs="epsilon momentum spatial training_mode", since=7)
def _batch_norm(e: Emitter, op: OnnxOp) -> list[Value]:
    x, (scale, shift, mean, variance) = op.input(rank=at_least(1)), map(op.input, range(1, 5))
    if not op.flag("spatial", True):
        raise op.refuse("spatial")
    running = []
    if op.flag("training_mode"):
        kept, others = op.real("momentum", 0.9), [axis for axis in range(x.rank) if axis != 1]
        mean, variance = (e.along(moment, 0, 1) for moment in moments(e, x, others)[1:])
        for old, new in zip((op.input(3), op.input(4)), (mean, variance)):
            running.append(e.add(e.mul(old, kept), e.cast(e.mul(new, 1 - kept), old.dtype)))
    factor = e.div(scale, _deviation(e, op, e.cast(variance, scale.dtype)))
    return [_by_channel(e, x, factor, e.sub(shift, e.mul(e.cast(mean, scale.dtype), factor))), *running]


@lowers("InstanceNormalization", attrs="epsilon")
def _instance_norm(e: Emitter, op: OnnxOp) -> Value:
    x = op.input(rank=at_least(2))
    return _by_channel(e, _standardised(e, op, x, range(2, x.rank)), op.input(1), op.input(2))


@lowers("GroupNormalization", attrs="epsilon num_groups stash_type")
def _group_norm(e: Emitter, op: OnnxOp) -> Value:
    x, groups, affine = op.input(rank=at_least(2)), op.within("num_groups", COUNTS), (op.input(1), op.input(2))
    sizes = e.shape(x)
    grouped = e.reshape(x, [sizes[0], groups, e.compute("div", sizes[1], groups), *sizes[2:]])
    y = _standardised(e, op, grouped, range(2, grouped.rank))
    if op.opset < 21:  # a scale and a shift for each group
        return e.reshape(_by_channel(e, y, *affine), sizes)
    return _by_channel(e, e.reshape(y, sizes), *affine)


@lowers("LayerNormalization", attrs="axis epsilon stash_type", own_types=True)
def _layer_norm(e: Tracer, op: OnnxOp) -> list[Value]:
    x, scale, shift = e.widened(op.input()), e.widened(op.input(1)), op.optional(2)
    axis = op.axis(x.rank, -1)
    rows = e.flatten(x, axis, x.rank)
    plain = [e.full([e.size(rows, axis)], fill, rows.dtype) for fill in (1, 0)]
    y = e.graph.add(layer_norm, rows, *plain, epsilon=op.real("epsilon", 1e-5))
    y = e.mul(e.reshape(y, e.shape(x)), scale)
    y = e.add(y, e.widened(shift)) if shift else y
    _, mean, variance = moments(e, x, range(axis, x.rank))
    statistics = (
        e.cast(each, op.dtype("stash_type", np.float32)) for each in (mean, e.div(1, _deviation(e, op, variance)))
    )
    return [e.narrowed(y) if op.input().dtype == np.float16 else y, *statistics]


@lowers("RMSNormalization", attrs="axis epsilon stash_type")
def _rms_norm(e: Emitter, op: OnnxOp) -> Value:
    x, scale = op.input(), op.input(1)
    square = e.reduce("mean", e.mul(x, x), range(op.axis(x.rank, -1), x.rank))
    return e.mul(e.cast(e.div(x, _deviation(e, op, square)), scale.dtype), scale)


@lowers("LpNormalization", attrs="axis p")
def _lp_norm(e: Emitter, op: OnnxOp) -> Value:
    x, order = op.input(), op.integer("p", 2)
    if order not in (1, 2):
        raise op.refuse("p")
    norm = e.reduce("sum", e.unary("abs", x) if order == 1 else e.mul(x, x), [op.axis(x.rank, -1)])
    return e.div(x, e.where(e.binary("equal", norm, 0), 1, norm if order == 1 else e.unary("sqrt", norm)))


@lowers("LRN", attrs="alpha beta bias size")
def _local_response_norm(e: Emitter, op: OnnxOp) -> Value:
    x, width = op.input(rank=at_least(2)), op.within("size", range(1, WIDEST_LRN + 1))
    squares, channels = pad(e, e.mul(x, x), 1, (width - 1) // 2, width // 2), e.size(x, 1)
    total = window_sums(e, squares, 1, width, channels)
    base = e.add(e.mul(total, op.real("alpha", 1e-4) / width), op.real("bias", 1))
    return e.mul(x, e.binary("pow", base, -op.real("beta", 0.75)))


@lowers("Softmax", "LogSoftmax", "Hardmax", attrs="axis")
def _softmax(e: Emitter, op: OnnxOp) -> Value:
    """Before opset 13, over all the axes from `axis` on."""
    x = op.input()
    axis = op.axis(x.rank, -1 if op.opset >= 13 else 1)
    rows = x if op.opset >= 13 else e.flatten(x, axis, x.rank)
    if op.type == "Hardmax":
        length = e.size(rows, axis)
        best = e.top_k(rows, e.compute("min", length, 1), axis)
        y = e.binary("equal", best, e.along(e.count_up(length), axis, rows.rank))
    elif op.type == "Softmax":
        y = e.graph.add(softmax, rows, axis=axis)
    else:
        shifted = e.sub(rows, e.reduce("max", rows, [axis]))
        # The ones are summed apart, so that a probability near 1 keeps its small logarithm.
        powers = e.unary("exp", shifted)
        ones = e.unary("floor", powers)
        excess = e.add(e.sub(e.reduce("sum", ones, [axis]), 1), e.reduce("sum", e.sub(powers, ones), [axis]))
        y = e.sub(shifted, e.unary("log1p", excess))
    return e.reshape(e.cast(y, x.dtype), e.shape(x))
