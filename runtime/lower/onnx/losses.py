"""ONNX's losses for classifiers, which a model exported with its labels computes."""

from ...graph.ir import Value
from ..emit import Emitter
from .op import OnnxOp, at_least, lowers

_ATTRS = "ignore_index reduction"


def _loss(e: Emitter, op: OnnxOp, logs: Value) -> Value:
    """`logs` holds the logarithm of each class's probability, along axis 1."""
    batch, classes, *sides = e.shape(logs)
    labels, reduction = e.indices(op.shaped(1, batch, *sides)), op.word("reduction", "mean sum none")
    counts = e.full(e.shape(labels), True, bool)
    if op.has("ignore_index"):
        counts = e.binary("not_equal", labels, op.integer("ignore_index"))
        labels = e.where(counts, labels, 0)
    weights = e.cast(counts, logs.dtype)
    if op.optional(2):
        weights = e.where(counts, e.gather(op.shaped(2, classes), labels, 0), 0)
    picked = e.squeeze(e.gather_along(logs, e.unsqueeze(labels, 1), 1), [1])
    losses = e.where(counts, e.mul(e.mul(picked, -1), weights), 0)
    if reduction == "none":
        return losses
    total, weight = (e.reshape(e.reduce("sum", x, range(x.rank)), []) for x in (losses, weights))
    return total if reduction == "sum" else e.div(total, weight)


@lowers("NegativeLogLikelihoodLoss", attrs=_ATTRS, since=12)
def _negative_log_likelihood(e: Emitter, op: OnnxOp) -> Value:
    return _loss(e, op, op.input(rank=at_least(2)))


@lowers("SoftmaxCrossEntropyLoss", attrs=_ATTRS, since=12)
def _softmax_cross_entropy(e: Emitter, op: OnnxOp) -> list[Value]:
    along_one_axis = op.viewed_as(op.type, [], opset=13)
    logs = along_one_axis.part("LogSoftmax", op.input(rank=at_least(2)), axis=1)
    return [_loss(e, op, logs), logs]
