"""Makes one step of attention's products, scale, mask and softmax, and one product of its three projections."""

from typing import NamedTuple

import numpy as np

from ...ops.linear.attention import attention
from ...ops.linear.epilogue import Epilogue
from ...ops.linear.matmul import dense, matmul
from ...ops.tensor.elementwise import binary, where
from ...ops.tensor.movement import expand, gather, reshape, size, slice_, transpose
from ...ops.tensor.normalize import softmax
from ..graph.ir import Node, Value
from . import equal_sizes, layout
from .matching import either_way, scaled
from .rewrite import Rewriter, Rule, producer, rule

RULES: list[Rule] = [*equal_sizes.RULES, *layout.RULES]  # the latter cancel the transpose after the step
_SPLIT_HEADS = (0, 2, 1, 3)
_LOWEST = float(np.finfo(np.float32).min)


class _Stored(NamedTuple):
    """Where an operand of shape [batch, heads, length, depth] comes from."""

    value: Value
    head_major: bool = False
    part: int = 0  # of a value of shape [batch, length, parts, heads, depth]


def _unscaled(value: Value) -> tuple[Value, float]:
    return scaled(value.node) or (value, 1.0)


def _part_of(value: Value) -> tuple[Value, int] | None:
    """(x, i), if the value is x[i]."""
    squeezed = producer(value, reshape)
    node = producer(squeezed.inputs[0], slice_) if squeezed else producer(value, gather)
    if not node or node.attrs["axis"] != 0 or node.attrs.get("step", 1) != 1:
        return None
    whole, index = node.inputs[:2]
    if index.const is None or index.const.size != 1 or whole.dims[1:] != value.dims:
        return None
    return (whole, index.const.item()) if 0 <= index.const.item() < whole.dims[0] else None


def _stored(value: Value) -> _Stored:
    if (node := producer(value, transpose)) and node.attrs["order"] == _SPLIT_HEADS:
        return _Stored(node.inputs[0])
    found = _part_of(value)
    if found and (node := producer(found[0], transpose)) and node.attrs["order"] == (2, 0, 3, 1, 4):
        return _Stored(node.inputs[0], part=found[1])
    return _Stored(value, head_major=True)


def _with_heads(g: Rewriter, x: Value, heads: int, depth: int) -> Value:
    return g.add(reshape, x, g.add(size, x, axis=0), g.add(size, x, axis=1), heads, depth)


def _masks(mask: Value, scores: Value) -> bool:
    """Whether adding it leaves all but the batch of the scores as it is. Of unknown sizes, the step checks that."""
    pairs = list(zip(mask.dims[::-1], scores.dims[:0:-1]))
    return mask.rank <= 4 and all(own != 1 or added == 1 for added, own in pairs)


def _before_clearing_nans(g: Rewriter, value: Value) -> Node | None:
    """The softmax p, if the value is where(p != p, 0, p): PyTorch's guard against a row that is all masked."""
    choice = g.sole(value, where)
    test = choice and g.sole(choice.inputs[0], binary)
    if not choice or not test or test.attrs["kind"] != "not_equal":
        return None
    _, zero, p = choice.inputs
    is_zero = zero.const is not None and zero.const.size == 1 and zero.const.item() == 0
    return g.sole(p, softmax, reads=3) if is_zero and test.inputs == [p, p] and p.dims == value.dims else None


def _filled(choice: Node | None) -> list[tuple[Value, Value]]:
    """[(scores, condition)], if the choice is between scores and a number that no score would change if added to it."""
    if not choice:
        return []
    condition, a, b = choice.inputs
    return [
        (scores, condition)
        for scores, fill in ((a, b), (b, a))
        if fill.const is not None and fill.const.size == 1 and fill.const.item() <= _LOWEST and fill.rank <= 4
    ]


def _fill_as_mask(g: Rewriter, choice: Node) -> Value:
    """0 where the scores are chosen. The step itself broadcasts it over heads and queries."""
    condition, *options = choice.inputs
    spread = producer(condition, expand)
    if spread and (x := spread.inputs[0]).rank == condition.rank == 4:
        scores = next(each for each in options if each.const is None)
        is_repeated = [x.dims[axis] == 1 and condition.dims[axis] == scores.dims[axis] for axis in range(4)]
        condition = g.add(expand, x, *(1 if skip else n for skip, n in zip(is_repeated, spread.inputs[1:])))
    return g.add(where, condition, *(g.constant(0, np.float32) if each.const is None else each for each in options))


@rule(RULES, size)
def _size_of_whole(g: Rewriter, node: Node) -> Value | None:
    """Or else a part that the step reads in place would still be cut out, only to be measured."""
    part, axis = producer(node.inputs[0], slice_), node.attrs["axis"]
    return g.like(node, part.inputs[0]) if part and part.attrs["axis"] != axis else None


@rule(RULES, size)
def _size_of_scores(g: Rewriter, node: Node) -> Value | None:
    """Or else a batch or a length that only the scores have would keep them from being fused."""
    (value,), axis = node.inputs, node.attrs["axis"]
    normaliser = producer(value, softmax)
    logits = normaliser.inputs[0] if normaliser else value
    masked, product = producer(logits, binary, where), producer(_unscaled(logits)[0], matmul)
    if axis not in (0, 2):
        return None
    if product and product.attrs.get("transpose_b") and all(x.rank == 4 for x in product.inputs):
        return _broadcast_size(g, product.inputs[: 1 if axis else 2], axis, value.dims[axis])
    if not masked:
        return None
    operands = masked.inputs if masked.op is binary else [x for pair in _filled(masked)[:1] for x in pair]
    if any(x.rank != 4 for x in operands) or not any(producer(_unscaled(x)[0], matmul) for x in operands):
        return None
    return _broadcast_size(g, operands, axis, value.dims[axis], may_be_scores=True)


def _broadcast_size(g: Rewriter, operands: list[Value], axis: int, dim: int, may_be_scores: bool = False) -> Value:
    """`dim`, to which the operands broadcast. The step makes no scores and no scaled queries, so none is measured."""
    sizes = []
    for x in [_unscaled(each)[0] for each in [each for each in operands if each.dims[axis] == dim][:1] or operands]:
        product = producer(x, matmul) if may_be_scores and x.dims[axis] < 0 else None
        if product and all(factor.rank == 4 for factor in product.inputs):
            sizes.append(_broadcast_size(g, product.inputs[: 1 if axis else 2], axis, x.dims[axis]))
        else:
            sizes.append(g.add(size, x, axis=axis))
    if len(sizes) == 1:
        return sizes[0]
    m, n = sizes
    either = g.add(where, g.add(binary, m, 1, kind="equal"), n, m)
    either.symbol = min(dim, 0)
    return either


@rule(RULES, matmul)
def _fuse(g: Rewriter, node: Node) -> Value | None:
    weights, v = node.inputs
    cleared = _before_clearing_nans(g, weights)
    normaliser = cleared or g.sole(weights, softmax)
    if not normaliser or normaliser.attrs["axis"] != 3 or node.attrs.get("transpose_b") or v.dtype != np.float32:
        return None
    (logits,) = normaliser.inputs
    choice = g.sole(logits, where)
    for scores, mask in [(logits, None), *either_way(g.sole(logits, binary), "add"), *_filled(choice)]:
        scores, scale = scaled(g.sole(scores, binary)) or (scores, 1.0)
        product = g.sole(scores, matmul)
        if not product or not product.attrs.get("transpose_b") or (mask and not _masks(mask, scores)):
            continue
        (q, q_scale), (k, k_scale) = map(_unscaled, product.inputs)
        if any(x.rank != 4 or x.dims[1] != v.dims[1] or min(x.dims[1], x.dims[3]) < 1 for x in (q, k, v)):
            continue
        heads, stored = v.dims[1], [_stored(x) for x in (q, k, v)]
        operands = [x if x.rank == 4 else _with_heads(g, x, x.dims[2] * heads, x.dims[4]) for x, _, _ in stored]
        result = g.add(
            attention,
            *operands,
            *([_fill_as_mask(g, choice) if choice else mask] if mask else []),
            scale=scale * q_scale * k_scale,
            heads=heads,
            firsts=tuple(x.part * heads for x in stored),
            head_major=tuple(x.head_major for x in stored),
            clears_nans=bool(cleared),
            fills=bool(choice),
        )
        return g.add(transpose, result, order=_SPLIT_HEADS)
    return None


def _projection(g: Rewriter, value: Value) -> Node | None:
    """The dense layer whose outputs were only split into heads."""
    split = g.sole(value, reshape)
    node = split and g.sole(split.inputs[0], dense)
    if not node or len(node.inputs) > 2 or not node.attrs["epilogue"].is_linear:
        return None
    return node if node.output.rank == 3 and node.output.dims[:2] == value.dims[:2] else None


@rule(RULES, attention)
def _project_once(g: Rewriter, node: Node) -> Value | None:
    """x q, x k and x v are the column blocks of x [q k v]."""
    heads, depth = node.attrs["heads"], node.inputs[0].dims[3]
    layers = [layer for x in node.inputs[:3] if x.dims[2:] == (heads, depth) and (layer := _projection(g, x))]
    if len(layers) < 3 or len({layer.inputs[0] for layer in layers}) > 1 or any(node.attrs["head_major"]):
        return None
    weights = [layer.inputs[1].const for layer in layers]
    if any(w is None or w.shape[1] != heads * depth for w in weights):
        return None
    if (
        len({(layer.inputs[1].dtype.kind, layer.inputs[1].dims[0], layer.attrs.get("precision")) for layer in layers})
        > 1
    ):
        return None
    coding = {}
    if first := layers[0].attrs.get("blocks"):
        if not (blocks := first.beside([layer.attrs["blocks"] for layer in layers[1:]])):
            return None
        coding["blocks"] = blocks
    gains = [layer.attrs["epilogue"].gain for layer in layers]
    gain = np.concatenate([np.ones(heads * depth, np.float32) if each is None else each for each in gains])
    biases = [layer.attrs["epilogue"].bias for layer in layers]
    bias = np.concatenate([np.zeros(heads * depth, np.float32) if b is None else b for b in biases])
    epilogue = Epilogue(bias, gain=gain if layers[0].inputs[1].dtype.kind in "iu" else None)
    joined = g.like(layers[0], layers[0].inputs[0], g.constant(np.hstack(weights)), epilogue=epilogue, **coding)  # type: ignore[arg-type]
    return g.like(node, *[_with_heads(g, joined, 3 * heads, depth)] * 3, *node.inputs[3:], firsts=(0, heads, 2 * heads))
