"""ONNX's matrix products, and Einsum as a series of them."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ....ops.matmul import matmul
from ...ir import Value
from ..emit import Emitter
from .op import OnnxOp, lowers
from .reshaping import broadcast_size


def product(e: Emitter, x: Value, y: Value, transpose_y: bool = False) -> Value:
    """With numpy's rule for vectors: a row on the left, a column on the right, and no axis in the result."""
    a = e.unsqueeze(x, 0) if x.rank == 1 else x
    b = e.unsqueeze(y, 1) if y.rank == 1 else y
    result = e.graph.add(matmul, a, b, transpose_b=transpose_y and y.rank > 1)
    return e.squeeze(result, [axis for axis, side in ((result.rank - 2, x), (result.rank - 1, y)) if side.rank == 1])


@lowers("MatMul")
def _matmul(e: Emitter, op: OnnxOp) -> Value:
    return product(e, op.input(), op.input(1))


@lowers("Gemm", attrs="alpha beta transA transB")
def _gemm(e: Emitter, op: OnnxOp) -> Value:
    a, addend, alpha, beta = op.input(), op.optional(2), op.real("alpha", 1), op.real("beta", 1)
    if op.flag("transA") and a.rank > 1:
        a = e.transpose(a, *range(a.rank - 2), a.rank - 1, a.rank - 2)
    y = product(e, a, op.input(1), op.flag("transB"))
    wide = a.dtype if a.dtype.kind == "f" or not (alpha % 1 or beta % 1) else np.float64
    y = e.mul(e.cast(y, wide), alpha)
    return e.cast(e.add(y, e.mul(e.cast(addend, wide), beta)) if addend and beta else y, a.dtype)


_Term = tuple[Value, list[str]]  # a tensor, and a label for each axis


def _spelled_out(term: str, rank: int) -> list[str]:
    """The axes under an ellipsis are labelled by their distance from its end, as broadcasting aligns them."""
    head, dots, tail = term.partition("...")
    return [*head, *(f".{n}" for n in range(rank - len(head + tail) if dots else 0, 0, -1)), *tail]


def _arranged(e: Emitter, term: _Term, labels: Sequence[str]) -> Value:
    x, own = term
    return e.transpose(x, *map(own.index, labels))


def _without_repeats(e: Emitter, term: _Term) -> _Term:
    """Takes the diagonal of each pair of axes that share a label."""
    x, labels = term
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            pair = [axis for axis, each in enumerate(labels) if each == label][:2]
            rest = [axis for axis in range(x.rank) if axis not in pair]
            length, labels = e.size(x, pair[0]), [*(labels[axis] for axis in rest), label]
            x = e.flatten(e.transpose(e.require_size(x, pair[1], length), *rest, *pair), len(rest), x.rank)
            x = e.gather(x, e.mul(e.count_up(length), e.compute("add", length, 1)), len(rest))
    return x, labels


def _summed(e: Emitter, term: _Term, needed: set[str]) -> _Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return e.squeeze(e.reduce("sum", x, axes), axes), [label for label in labels if label in needed]


def _contracted(e: Emitter, left: _Term, right: _Term, needed: set[str]) -> _Term:
    left, right = _summed(e, left, needed | {*right[1]}), _summed(e, right, needed | {*left[1]})
    shared = [label for label in left[1] if label in right[1]]
    batch, inner = [each for each in shared if each in needed], [each for each in shared if each not in needed]
    rows, cols = ([label for label in labels if label not in shared] for _, labels in (left, right))
    a, b = _arranged(e, left, batch + rows + inner), _arranged(e, right, batch + cols + inner)
    kept = [e.shape(x)[: x.rank - len(inner)] for x in (a, b)]
    depths = [broadcast_size(e, m, n) for m, n in zip(e.shape(a)[len(kept[0]) :], e.shape(b)[len(kept[1]) :])]
    matrices = []
    for x, sizes in zip((a, b), kept):
        if any(dim == 1 and depth != 1 for dim, depth in zip(x.dims[len(sizes) :], depths)):
            x = e.expand(x, sizes + depths)
        matrices.append(e.reshape(x, [*sizes[: len(batch)], e.product(sizes[len(batch) :]), e.product(depths)]))
    y = product(e, matrices[0], matrices[1], True)
    sizes = [*e.shape(y)[:-2], *kept[0][len(batch) :], *kept[1][len(batch) :]]
    return e.reshape(y, sizes), batch + rows + cols


@lowers("Einsum", attrs="equation")
def _einsum(e: Emitter, op: OnnxOp) -> Value:
    sources, arrow, target = op.attribute("equation", str).replace(" ", "").partition("->")
    if not all(re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", term) for term in (*sources.split(","), target)):
        raise op.refuse("equation")
    terms = [(x, _spelled_out(term, x.rank)) for x, term in zip(op.inputs(), sources.split(","), strict=True)]
    if any(x.rank != len(labels) for x, labels in terms):
        raise op.error("the equation does not fit the ranks of its inputs")
    counts = Counter(label for _, labels in terms for label in labels)
    if not arrow:
        target = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    wanted = _spelled_out(target, len(target.replace(".", "")) + sum(not label.isalpha() for label in counts))
    result, *rest = (_without_repeats(e, term) for term in terms)
    for index, term in enumerate(rest, 1):
        result = _contracted(e, result, term, {*wanted, *(label for _, labels in rest[index:] for label in labels)})
    return _arranged(e, _summed(e, result, {*wanted}), wanted)
