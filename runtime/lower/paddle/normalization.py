"""Paddle's normalisations, softmax among them."""

from collections.abc import Sequence
from math import inf

from ....ops.tensor.normalize import layer_norm, softmax
from ...graph.ir import Value
from ..emit import Emitter
from ..norms import WIDEST_LRN, standardised, window_sums
from .op import PaddleOp, lowers
from .padding import pad_constant

_MOST_POWER_ROUNDS = 100


def _channel_axis(op: PaddleOp, x: Value, layout: str = "data_layout") -> int:
    if x.rank < 2:
        raise op.error(f"needs rank 2 or more, got {x}")
    return 1 if op.is_planar(layout) else x.rank - 1


def _scaled_and_shifted(e: Emitter, op: PaddleOp, x: Value, axis: int) -> Value:
    scale, bias = op.optional("Scale"), op.optional("Bias")
    x = e.mul(x, e.along(scale, axis, x.rank)) if scale else x
    return e.add(x, e.along(bias, axis, x.rank)) if bias else x


def _standardised(e: Emitter, op: PaddleOp, x: Value, axes: Sequence[int]) -> Value:
    return standardised(e, x, axes, op.real("epsilon", 1e-5))


@lowers("batch_norm", "sync_batch_norm", output="Y", ignoring=("momentum",))
def _batch_norm(e: Emitter, op: PaddleOp) -> Value:
    x, mean, variance = op.input(), op.input("Mean"), op.input("Variance")
    axis = _channel_axis(op, x)
    op.optional("MomentumTensor")
    frozen, learning = op.flag("use_global_stats"), op.flag("trainable_statistics") or not op.flag("is_test", True)
    if learning and not frozen:
        others = [index for index in range(x.rank) if index != axis]
        return _scaled_and_shifted(e, op, _standardised(e, op, x, others), axis)
    factor = e.div(op.optional("Scale") or 1, e.unary("sqrt", e.add(variance, op.real("epsilon", 1e-5))))
    shift = e.sub(op.optional("Bias") or 0, e.mul(mean, factor))
    return e.add(e.mul(x, e.along(factor, axis, x.rank)), e.along(shift, axis, x.rank))


@lowers("affine_channel")
def _affine_channel(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return _scaled_and_shifted(e, op, x, _channel_axis(op, x))


@lowers("layer_norm", output="Y")
def _layer_norm(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    rows = e.flatten(x, op.axis("begin_norm_axis", x.rank, 1), x.rank)
    length = [e.size(rows, rows.rank - 1)]
    scale = e.along(op.optional("Scale") or e.full(length, 1, x.dtype), 0, 1)
    shift = e.along(op.optional("Bias") or e.full(length, 0, x.dtype), 0, 1)
    y = e.graph.add(layer_norm, rows, scale, shift, epsilon=op.real("epsilon", 1e-5))
    return y if rows is x else e.reshape(y, e.shape(x))


@lowers("instance_norm", output="Y")
def _instance_norm(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return _scaled_and_shifted(e, op, _standardised(e, op, x, range(2, x.rank)), 1)


@lowers("group_norm", output="Y")
def _group_norm(e: Emitter, op: PaddleOp) -> Value:
    x, groups = op.input(), op.integer("groups")
    axis, sizes = _channel_axis(op, x), e.shape(x)
    grouped = e.reshape(x, [*sizes[:axis], groups, e.compute("div", sizes[axis], groups), *sizes[axis + 1 :]])
    y = _standardised(e, op, grouped, [index for index in range(1, grouped.rank) if index != axis])
    return _scaled_and_shifted(e, op, e.reshape(y, sizes), axis)


@lowers("norm")
def _l2_normalize(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    squares = e.reduce("sum", e.mul(x, x), [op.axis("axis", x.rank, 1)])
    return e.div(x, e.unary("sqrt", e.add(squares, op.real("epsilon", 1e-10))))


@lowers("lrn")
def _local_response_norm(e: Emitter, op: PaddleOp) -> Value:
    x, width = op.input(), op.integer("n", 5)
    if not 0 < width <= WIDEST_LRN or width % 2 == 0:
        raise op.refuse("n")
    axis = _channel_axis(op, x, "data_format")
    squares, channels = pad_constant(e, e.mul(x, x), axis, width // 2, width // 2, 0), e.size(x, axis)
    total = window_sums(e, squares, axis, width, channels)
    base = e.add(e.mul(total, op.real("alpha", 1e-4)), op.real("k", 2))
    return e.mul(x, e.binary("pow", base, -op.real("beta", 0.75)))


@lowers("softmax", ignoring=("data_format",))
def _softmax(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return e.graph.add(softmax, x, axis=op.axis("axis", x.rank, -1))


@lowers("log_softmax")
def _log_softmax(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return log_softmax(e, x, op.axis("axis", x.rank, -1))


def log_softmax(e: Emitter, x: Value, axis: int) -> Value:
    """Paddle's CPU kernels let no logit lie more than 64 below the largest."""
    shifted = e.unary("clamp", e.sub(x, e.reduce("max", x, [axis])), -64.0, inf)
    return e.sub(shifted, e.unary("log", e.reduce("sum", e.unary("exp", shifted), [axis])))


@lowers("inplace_abn", output="Y", ignoring=("momentum", "use_sync_bn"))
def _activated_batch_norm(e: Emitter, op: PaddleOp) -> Value:
    kind = op.choice("activation", {"": "identity", **{name: name for name in ("identity", "leaky_relu", "elu")}}, "")
    return e.unary(kind, _batch_norm(e, op), op.real("alpha", 0.1))


@lowers("data_norm", output="Y", ignoring=("epsilon", "summary_decay_rate", "sync_stats", "data_layout"))
def _data_norm(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    count, scale, shift = op.input("BatchSize"), op.optional("scale_w"), op.optional("bias")
    if op.integer("slot_dim", -1) > 0:
        raise op.refuse("slot_dim")
    means, scales = e.div(op.input("BatchSum"), count), e.unary("sqrt", e.div(count, op.input("BatchSquareSum")))
    y = e.mul(e.sub(op.input(), means), scales)
    if op.flag("enable_scale_and_shift"):
        y = e.add(e.mul(y, scale or 1), shift or 0)
    return {"Y": y, "Means": means, "Scales": scales}


@lowers("spectral_norm")
def _spectral_norm(e: Emitter, op: PaddleOp) -> Value:
    w, rounds, epsilon = op.input("Weight"), op.integer("power_iters", 1), op.real("eps", 1e-12)
    if not 0 <= rounds <= _MOST_POWER_ROUNDS:
        raise op.refuse("power_iters")
    matrix = e.flatten(e.move_axis(w, op.axis("dim", w.rank, 0), 0), 1, w.rank)
    u, v = e.along(op.input("U"), 1, 2), e.along(op.input("V"), 1, 2)

    def unit(x: Value) -> Value:
        return e.div(x, e.add(e.unary("sqrt", e.matmul(x, x, True)), epsilon))

    for _ in range(rounds):
        v = unit(e.matmul(u, matrix))
        u = unit(e.matmul(v, matrix, True))
    return e.div(w, e.reshape(e.matmul(e.matmul(u, matrix), v, True), []))
