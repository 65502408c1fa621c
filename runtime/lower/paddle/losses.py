"""Paddle's losses and metrics, which models that were exported with their labels still hold."""

import numpy as np

from ....ops.tensor.normalize import softmax
from ...graph.ir import Value
from ..emit import Emitter, Size
from .normalization import log_softmax
from .op import PaddleOp, lowers

_HUGE = 1e20  # what Paddle makes of an infinite logarithm


def _log(e: Emitter, x: Value, least: float = -_HUGE) -> Value:
    return e.unary("clamp", e.unary("log", x), least, _HUGE)


def _surprise(e: Emitter, op: PaddleOp, logs: Value, axis: int) -> Value:
    """The cross entropy with the labels, given the logarithms of the probabilities. The axis stays, with size 1."""
    labels, ignored = op.input("Label"), op.integer("ignore_index", -100)
    if op.flag("soft_label"):
        return e.mul(e.reduce("sum", e.mul(logs, labels), [axis]), -1)
    labels = e.reshape(labels, [1 if other == axis else size for other, size in enumerate(e.shape(logs))])
    skipped = e.binary("equal", labels, ignored)
    return e.where(skipped, 0, e.mul(e.gather_along(logs, e.where(skipped, 0, labels), axis), -1))


@lowers("cross_entropy", "cross_entropy2", output="Y")
def _cross_entropy(e: Emitter, op: PaddleOp) -> Value:
    x = op.input(least_rank=1)
    y = _surprise(e, op, _log(e, x), x.rank - 1)
    return e.squeeze(y, range(op.input("Label").rank, y.rank))


@lowers("softmax_with_cross_entropy", output="Loss", ignoring=("numeric_stable_mode",))
def _softmax_with_cross_entropy(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    x = op.input("Logits")
    axis = op.axis("axis", x.rank, -1)
    if not op.flag("use_softmax", True):
        return {"Softmax": x, "Loss": _surprise(e, op, _log(e, x), axis)}
    return {"Softmax": e.graph.add(softmax, x, axis=axis), "Loss": _surprise(e, op, log_softmax(e, x, axis), axis)}


@lowers("sigmoid_cross_entropy_with_logits")
def _sigmoid_cross_entropy(e: Emitter, op: PaddleOp) -> Value:
    x, labels = op.input(), op.input("Label")
    counted = e.binary("not_equal", labels, op.integer("ignore_index", -100))
    y = e.where(counted, e.sub(e.unary("softplus", x), e.mul(x, labels)), 0)
    if not op.flag("normalize"):
        return y
    return e.div(y, e.binary("max", e.reduce("sum", e.cast(counted, x.dtype), range(x.rank)), 1e-5))


def _two_sided(e: Emitter, labels: Value, log_yes: Value, log_no: Value) -> Value:
    return e.sub(e.mul(e.sub(labels, 1), log_no), e.mul(labels, log_yes))


@lowers("bce_loss")
def _binary_cross_entropy(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return _two_sided(e, op.input("Label"), _log(e, x, -100.0), _log(e, e.sub(1, x), -100.0))


@lowers("log_loss", output="Loss")
def _log_loss(e: Emitter, op: PaddleOp) -> Value:
    x, epsilon = op.input("Predicted"), op.real("epsilon")
    return _two_sided(e, op.input("Labels"), _log(e, e.add(x, epsilon)), _log(e, e.add(e.sub(1, x), epsilon)))


def _huber(e: Emitter, residual: Value, delta: float) -> Value:
    size = e.unary("abs", residual)
    near = e.binary("min", size, delta)
    return e.mul(near, e.sub(size, e.mul(near, 0.5)))


@lowers("huber_loss")
def _huber_loss(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    residual = e.sub(op.input("Y"), op.input())
    return {"Out": _huber(e, residual, op.real("delta")), "Residual": residual}


@lowers("smooth_l1_loss")
def _smooth_l1_loss(e: Emitter, op: PaddleOp) -> Value:
    sharpness = op.real("sigma", 1) * op.real("sigma", 1)
    if not sharpness:
        raise op.refuse("sigma")
    residual = e.mul(e.sub(op.input(), op.input("Y")), op.optional("InsideWeight") or 1)
    y = e.mul(e.mul(_huber(e, residual, 1 / sharpness), sharpness), op.optional("OutsideWeight") or 1)
    return e.reduce("sum", e.flatten(y, 1, y.rank), [1])


@lowers("squared_l2_distance")
def _squared_distance(e: Emitter, op: PaddleOp) -> Value:
    residual = e.sub(op.input(), op.input("Y"))
    return e.reduce("sum", e.flatten(e.mul(residual, residual), 1, residual.rank), [1])


def _summary(e: Emitter, op: PaddleOp, y: Value, counts: dict[str, Size]) -> Value:
    """The losses, or their sum over the count that the attribute `reduction` picks."""
    count = op.choice("reduction", {"none": None, "sum": 1, **counts}, "mean")
    if count is None:
        return y
    total = e.reshape(e.reduce("sum", y, range(y.rank)), [1])
    return op.scalar(e.reshape(e.div(total, e.cast(e.pack([count]), y.dtype)), []))


@lowers("kldiv_loss", output="Loss")
def _divergence(e: Emitter, op: PaddleOp) -> Value:
    x, target = op.input(), op.input("Target")
    if op.flag("log_target"):
        y = e.mul(e.unary("exp", target), e.sub(target, x))
    else:
        y = e.where(e.binary("less", 0, target), e.mul(target, e.sub(e.unary("log", target), x)), 0)
    return _summary(e, op, y, {"mean": e.product(e.shape(x)), "batchmean": e.product(e.shape(x)[:1])})


@lowers("nll_loss")
def _negative_log_likelihood(e: Emitter, op: PaddleOp) -> Value:
    x, labels, table = op.input(least_rank=2), op.input("Label"), op.optional("Weight")
    counted = e.binary("not_equal", labels, op.integer("ignore_index", -100))
    weights = e.where(counted, e.gather(table, e.where(counted, labels, 0), 0) if table else e.tensor(1, x.dtype), 0)
    total = e.reshape(e.reduce("sum", weights, range(labels.rank)), [1])
    y = e.mul(e.squeeze(_surprise(e, op, x, 1), [1]), weights)
    return _summary(e, op, y, {"mean": e.where(e.binary("equal", total, 0), 1, total)})


@lowers("label_smooth")
def _label_smooth(e: Emitter, op: PaddleOp) -> Value:
    x, epsilon = op.input(), op.real("epsilon", 0)
    prior = op.optional("PriorDist") or e.div(1, e.cast(e.pack(e.shape(x)[-1:]), x.dtype))
    return e.add(e.mul(x, 1 - epsilon), e.mul(e.along(prior, 0, 1), epsilon))


@lowers("accuracy", output="Accuracy")
def _accuracy(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    op.skip("Out")
    guesses = op.input("Indices", rank=2)
    hits = e.reduce("sum", e.binary("equal", guesses, e.reshape(op.input("Label"), [e.size(guesses, 0), 1])), [1])
    correct = e.reshape(e.reduce("sum", e.cast(hits, np.int32), [0]), [])
    total = e.reshape(e.cast(e.pack([e.size(guesses, 0)]), np.int32), [])
    share = e.div(e.cast(correct, np.float32), e.cast(e.binary("max", total, 1), np.float32))
    return {"Accuracy": op.scalar(share), "Correct": op.scalar(correct), "Total": op.scalar(total)}
