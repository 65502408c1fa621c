"""Proves, from the weights alone, that a stretch of layers stays finite, and limits its attention's scores."""

from math import inf, sqrt

import numpy as np

from ....ops.base.weights import WeightStore, largest_magnitude
from ....ops.linear.attention import attention
from ....ops.linear.matmul import dense
from ....ops.tensor.elementwise import Function, binary, multiply_add, unary, where
from ....ops.tensor.movement import reshape
from ....ops.tensor.normalize import layer_norm
from ...graph.ir import Node, Value
from ..rewrite import producer
from .stretch import ELEMENTWISE, row_inputs

LARGEST_INPUT = 2.0**16
_LARGEST = 1e28  # of any number: a sum of 2^31 such is still finite
_ROUNDING = 1.01
# None of these is larger than (1 + |x|) * max(1, |a|), nor is a clamp but for its ends.
_TAME = {"identity", "clamp", "hard_swish", "hard_sigmoid", "leaky_relu", "sigmoid", "swish", "tanh", "gelu"}
_TAME |= {"gelu_tanh", "erf", "abs", "elu", "softplus"}


def is_bounded(layer: Node) -> bool:
    """Whether largest_score knows this kind of layer."""
    if layer.output.dtype != np.float32:
        return False
    if layer.op in (reshape, attention):
        return True
    rows = row_inputs(layer)
    others = [x for i, x in enumerate(layer.inputs) if i not in rows]
    if any(x.const is None or x.dtype != np.float32 for x in others):
        return False
    if layer.op in ELEMENTWISE and any(x.rank == layer.output.rank and x.dims[0] != 1 for x in others):
        return False  # it differs from one sequence to the next
    if layer.op is dense:
        return layer.attrs["epilogue"].function.kind in _TAME
    if layer.op is unary:
        return layer.attrs["function"].kind in _TAME
    if layer.op is layer_norm:
        return bool(1e-30 < layer.attrs["epsilon"] < _LARGEST) and layer.output.dims[-1] > 0
    return layer.op is multiply_add or layer.attrs.get("kind") in ("add", "sub", "mul")


def largest_score(layers: list[Node], mask: Value, store: WeightStore) -> float | None:
    """For inputs up to LARGEST_INPUT in size. None if some number might not be finite."""
    bounds: dict[Value, float] = {}

    def bound(x: Value) -> float:
        return bounds.get(x, LARGEST_INPUT) if x.const is None else largest_magnitude(x.const, store)

    score, needs_close_bound = 0.0, not _has_huge_penalty(mask)
    for layer in layers:
        bounds[layer.output] = _ROUNDING * _largest_result(layer, [bound(x) for x in layer.inputs], store)
        if not bounds[layer.output] < _LARGEST:
            return None
        if layer.op is attention:
            q, k = (sqrt(x.dims[3]) * bound(x) if x.dims[3] > 0 else inf for x in layer.inputs[:2])
            scale = abs(layer.attrs["scale"])
            if not q * k * max(scale, 1) < _LARGEST:
                return None
            close = (_head_norms(layer, 0, q) * _head_norms(layer, 1, k)).max() if needs_close_bound else q * k
            score = max(score, _ROUNDING * scale * float(close))
    return score


def _has_huge_penalty(mask: Value) -> bool:
    """Then a loose bound will do, which saves a product of each layer's weights."""
    node = producer(mask, binary, where)
    return bool(node) and any(x.const is not None and x.const.size == 1 and x.const.item() < -1e30 for x in node.inputs)  # type: ignore[union-attr]


def _largest_result(layer: Node, inputs: list[float], store: WeightStore) -> float:
    if layer.op is dense:
        e = layer.attrs["epilogue"]
        gain, bias, scale, shift = (
            absent if array is None else largest_magnitude(array, store)
            for array, absent in [(e.gain, 1), (e.bias, 0), (e.scale, 1), (e.shift, 0)]
        )
        total = inputs[0] * inputs[1] * layer.inputs[1].dims[0] * max(gain, 1) + bias + sum(inputs[2:])
        return _after(e.function, total) * max(scale, 1) + shift
    if layer.op is layer_norm:  # the squares of a normalised row add up to its length at most
        return sqrt(layer.output.dims[-1]) * inputs[1] + inputs[2]
    if layer.op is unary:
        return _after(layer.attrs["function"], inputs[0])
    if layer.op is multiply_add or layer.attrs.get("kind") == "mul":
        return inputs[0] * inputs[1] + sum(inputs[2:])
    return sum(inputs) if layer.op is binary else inputs[2 if layer.op is attention else 0]


def _after(function: Function, x: float) -> float:
    if function.kind == "clamp":
        return x + max(function.a, 0) - min(function.b, 0)
    return (1 + x) * max(abs(function.a), 1) + abs(function.b)


def _before_regrouping(x: Value) -> Value:
    node = producer(x, reshape)
    return node.inputs[0] if node and node.inputs[0].dims[-1:] == x.dims[-1:] else x


def _head_norms(layer: Node, operand: int, loose: float) -> np.ndarray:
    """For each head, a bound on the length of a query or a key, which is close for a dense layer of normalised rows.

    That is (n * scale + shift) w + bias, where n is no longer than the root of its count, and a matrix stretches it by
    no more than the fourth root of the sum of the squares of its Gram matrix.
    """
    x, heads = layer.inputs[operand], layer.attrs["heads"]
    split = producer(x, reshape)
    product = split and producer(split.inputs[0], dense)
    norm = product and producer(_before_regrouping(product.inputs[0]), layer_norm)
    if not product or not norm or product.output.rank != 3 or product.output.dims[:2] != x.dims[:2]:
        return np.array(loose)
    e, w, scale, shift = product.attrs["epilogue"], product.inputs[1].const, norm.inputs[1].const, norm.inputs[2].const
    if w is None or scale is None or shift is None or not (is_bounded(product) and is_bounded(norm)):
        return np.array(loose)
    if len(product.inputs) > 2 or not e.is_linear or x.dims[3] > len(w):
        return np.array(loose)
    first = layer.attrs["firsts"][operand] * x.dims[3]
    columns = slice(first, first + heads * x.dims[3])
    offset = shift @ w[:, columns] + (0 if e.bias is None else e.bias[columns])
    matrices = (w[:, columns] * scale[:, None]).reshape(len(w), heads, -1).swapaxes(0, 1)
    stretch = ((matrices.swapaxes(1, 2) @ matrices).astype(np.float64) ** 2).sum((1, 2)) ** 0.25
    return np.fmin(sqrt(len(w)) * stretch + np.linalg.norm(offset.reshape(heads, -1), axis=1), loose)
