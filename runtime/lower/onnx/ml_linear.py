"""The linear models and support vector machines of ai.onnx.ml."""

from itertools import accumulate, pairwise

import numpy as np

from ...graph.ir import Value
from ...late_imports import importing
from ..emit import Emitter
from .ml_scores import best_label, class_labels, floats, lowers_ml, matrix, rows_of, transformed
from .op import COUNTS, OnnxOp

_LABELS = "classlabels_ints classlabels_strings"
_MACHINE = "coefficients kernel_params kernel_type post_transform rho support_vectors"
_LARGEST_CANCELLED = 64  # in an exponent, where float32's rounding of it then stays near 1e-5


def _products(e: Emitter, x: Value, rows: np.ndarray) -> Value:
    return e.matmul(e.require_size(x, 1, rows.shape[1]), e.graph.constant(rows), transpose_b=True)


def _plus(e: Emitter, op: OnnxOp, scores: Value, name: str) -> Value:
    addends = floats(op, name, [])
    if addends.size not in (0, scores.dims[1]):
        raise op.error(f"attribute {name} must list {scores.dims[1]} number(s), but has {addends.size}")
    return e.add(scores, addends) if addends.size else scores


def _linear(e: Emitter, op: OnnxOp, count: int) -> Value:
    return _plus(e, op, _products(e, rows_of(e, op), matrix(op, "coefficients", count)), "intercepts")


@lowers_ml("LinearRegressor", attrs="coefficients intercepts post_transform targets")
def _linear_regressor(e: Emitter, op: OnnxOp) -> Value:
    return transformed(e, op, _linear(e, op, op.within("targets", COUNTS, 1)))


# multi_class only records how the model was trained.
@lowers_ml("LinearClassifier", attrs=f"{_LABELS} coefficients intercepts multi_class post_transform")
def _linear_classifier(e: Emitter, op: OnnxOp) -> list[Value]:
    labels = class_labels(op, "classlabels_ints")
    if len(floats(op, "intercepts")) != len(labels):
        raise op.error("a number of intercepts other than that of the classes is not supported")
    scores = _linear(e, op, len(labels))
    return [best_label(e, labels, scores), transformed(e, op, scores)]


def _squared_distances(e: Emitter, x: Value, vectors: np.ndarray, gamma: float) -> Value:
    """By a matrix product, unless its terms are so large that their difference would be lost in rounding."""
    x, centre = e.require_size(x, 1, vectors.shape[1]), vectors.mean(0)
    lengths = np.square(vectors - centre).sum(1)
    if abs(gamma) * lengths.max() > _LARGEST_CANCELLED:
        gaps = e.sub(e.unsqueeze(x, 1), vectors)
        return e.squeeze(e.reduce("sum", e.mul(gaps, gaps), [2]), [2])
    x = e.sub(x, centre)
    return e.add(e.add(_products(e, x, -2 * (vectors - centre)), lengths), e.reduce("sum", e.mul(x, x), [1]))


def _similarities(e: Emitter, op: OnnxOp, count: int) -> Value:
    """The machine's kernel function, of each row and each support vector."""
    x, vectors = rows_of(e, op), matrix(op, "support_vectors", count)
    kind, parameters = op.word("kernel_type", "LINEAR POLY RBF SIGMOID"), op.listed("kernel_params", float, [0.0] * 3)
    if len(parameters) != 3:
        raise op.refuse("kernel_params")
    gamma, addend, degree = parameters
    if kind == "RBF":
        return e.unary("exp", e.mul(_squared_distances(e, x, vectors, gamma), -gamma))
    y = _products(e, x, vectors)
    if kind == "LINEAR":
        return y
    y = e.add(e.mul(y, gamma), addend)
    return e.unary("tanh", y) if kind == "SIGMOID" else e.binary("pow", y, degree)


@lowers_ml("SVMRegressor", attrs=f"{_MACHINE} n_supports one_class")
def _svm_regressor(e: Emitter, op: OnnxOp) -> Value:
    op.word("post_transform", "NONE")
    count = op.integer("n_supports", 0)
    x = _similarities(e, op, count) if count else rows_of(e, op)
    y = _plus(e, op, _products(e, x, matrix(op, "coefficients", 1)), "rho")
    return e.sub(e.mul(e.less(0, y, np.float32), 2), 1) if op.flag("one_class") else y


@lowers_ml("SVMClassifier", attrs=f"{_MACHINE} {_LABELS} prob_a prob_b vectors_per_class")
def _svm_classifier(e: Emitter, op: OnnxOp) -> list[Value]:
    """Each pair of classes has a score, which is a vote for the first if it is positive, and else for the second."""
    op.word("post_transform", "NONE")
    labels, counts = class_labels(op, "classlabels_ints"), op.listed("vectors_per_class", int)
    classes, pairs = len(labels), len(labels) * (len(labels) - 1) // 2
    if len(counts) != classes or min(counts) < 0:
        raise op.refuse("vectors_per_class")
    similarities, weights = _similarities(e, op, sum(counts)), matrix(op, "coefficients", classes - 1)
    if len(floats(op, "rho")) != pairs or weights.shape[1] != sum(counts):
        raise op.error("needs a rho for each pair of classes, and a coefficient for each vector and each other class")
    spans = pairwise([0, *accumulate(counts)])
    shares = e.concat([_products(e, e.slice(similarities, 1, a, b), weights[:, a:b].copy()) for a, b in spans], 1)
    # The shares have a column for each class and each of its rivals.
    first, second = np.triu_indices(classes, 1)
    columns = first * (classes - 1) + second - 1, second * (classes - 1) + first
    scores = _plus(e, op, e.add(*(e.gather(shares, e.graph.constant(side), 1) for side in columns)), "rho")
    wins, by_class = e.less(0, scores, np.float32), np.argsort(np.concatenate(columns)).reshape(classes, -1)
    votes = e.reduce("sum", e.gather(e.concat([wins, e.sub(1, wins)], 1), e.graph.constant(by_class), 1), [2])
    label = best_label(e, labels, e.squeeze(votes, [2]))
    slopes, offsets = floats(op, "prob_a", []), floats(op, "prob_b", [])
    if slopes.size or offsets.size:
        if not slopes.size == offsets.size == pairs:
            raise op.error("needs a prob_a and a prob_b for each pair of classes")
        with importing():
            from .ml_coupling import coupled
        return [label, coupled(e, e.unary("sigmoid", e.sub(e.mul(scores, -slopes), offsets)), classes)]
    return [label, e.concat([e.sub(0, scores), scores], 1) if classes == 2 else scores]
