"""Proves, from the weights alone, that a stretch of layers stays finite, and limits its attention's scores."""

from math import inf, sqrt
from typing import Any

import numpy as np

from ....ops.base.weights import WeightStore, largest_magnitude
from ....ops.linear.attention import attention
from ....ops.linear.matmul import dense
from ....ops.tensor.elementwise import Function, binary, multiply_add, unary, where
from ....ops.tensor.movement import reshape
from ....ops.tensor.normalize import layer_norm
from ...graph.ir import Graph, Node, Value
from ..rewrite import producer
from .stretch import ELEMENTWISE, row_inputs

LARGEST_INPUT = 2.0**16
_LARGEST = 1e28  # of any number: a sum of 2^31 such is still finite
_ROUNDING = 1.01
_MULTIPLY_ADDS_PER_BYTE = 256  # of the file, in which any number of layers may share one large matrix
# The functions that _after bounds.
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


class Bounds:
    def __init__(self, graph: Graph) -> None:
        self._store = graph.weights
        self._multiply_adds = _MULTIPLY_ADDS_PER_BYTE * (graph.file_bytes + 2**20)  # left for close bounds

    def largest_score(self, layers: list[Node], mask: Value) -> float | None:
        """For inputs up to LARGEST_INPUT in size. None if some number might not be finite."""
        bounds: dict[Value, float] = {}

        def bound(x: Value) -> float:
            return bounds.get(x, LARGEST_INPUT) if x.const is None else largest_magnitude(x.const, self._store)

        score, needs_close_bound = 0.0, not _has_huge_penalty(mask)
        for layer in layers:
            inputs = [bound(x) for x in layer.inputs[:3]]
            bounds[layer.output] = _ROUNDING * _largest_result(layer, inputs, self._store)
            if not bounds[layer.output] < _LARGEST:
                return None
            if layer.op is not attention:
                continue
            depth, scale = layer.inputs[0].dims[3], abs(layer.attrs["scale"])
            q, k = (sqrt(depth) * each if depth > 0 else inf for each in inputs[:2])
            if not q * k * (1 + scale) < _LARGEST:
                return None
            product = np.max(self._norms(layer, 0, q) * self._norms(layer, 1, k)) if needs_close_bound else q * k
            score = max(score, _ROUNDING * scale * float(product))
        return score

    def _norms(self, layer: Node, operand: int, loose: float) -> np.ndarray | float:
        """For each head, a bound on the length of a query or a key. It is close for a dense layer of normalised rows.

        That is (n * scale + shift) w + bias, where n is no longer than the root of its count. A matrix stretches it by
        no more than the fourth root of the sum of the squares of its Gram matrix.
        """
        x, heads = layer.inputs[operand], layer.attrs["heads"]
        if not (found := _projection_of_normalised(x)):
            return loose
        scale, shift, w, bias = found
        depth, first = x.dims[3], layer.attrs["firsts"][operand] * x.dims[3]
        self._multiply_adds -= len(w) * heads * depth * max(depth, 64)
        if self._multiply_adds < 0 or not 0 < depth <= len(w):
            return loose
        w, bias = (array[..., first : first + heads * depth] for array in (w, bias))
        matrices = (w * scale[:, None]).reshape(len(w), heads, depth).swapaxes(0, 1)
        stretch = ((matrices.swapaxes(1, 2) @ matrices).astype(float) ** 2).sum((1, 2)) ** 0.25
        offset = np.linalg.norm((shift @ w + bias).reshape(heads, depth).astype(float), axis=1)
        rounding = loose * 2**-16 + 1e-12  # where terms cancel, and where squares underflow
        return np.fmin(sqrt(len(w)) * stretch + offset + rounding, loose)


def _projection_of_normalised(x: Value) -> tuple[Any, ...] | None:
    """The scale and shift of a layer norm, then the weights and bias of a dense layer, if x is those split in heads."""
    split = producer(x, reshape)
    product = split and producer(split.inputs[0], dense)
    if not product or product.output.rank != 3 or product.output.dims[:2] != x.dims[:2] or len(product.inputs) > 2:
        return None
    rows, w = product.inputs
    if (view := producer(rows, reshape)) and view.inputs[0].dims[-1:] == rows.dims[-1:]:
        rows = view.inputs[0]
    norm, epilogue = producer(rows, layer_norm), product.attrs["epilogue"]
    if not norm or not is_bounded(norm) or not is_bounded(product) or not epilogue.is_linear:
        return None
    bias = np.zeros(w.dims[1]) if epilogue.bias is None else epilogue.bias
    return norm.inputs[1].const, norm.inputs[2].const, w.const, bias


def _has_huge_penalty(mask: Value) -> bool:
    """Then a loose bound will do, which saves a product of each layer's weights."""
    node = producer(mask, binary, where)
    constants = [x.const for x in node.inputs if x.const is not None] if node else []
    return any(each.size == 1 and each.item() < -1e30 for each in constants)


def _largest_result(layer: Node, inputs: list[float], store: WeightStore) -> float:
    if layer.op is dense:
        e = layer.attrs["epilogue"]
        bias, scale, shift = (
            0 if each is None else largest_magnitude(each, store) for each in (e.bias, e.scale, e.shift)
        )
        total = inputs[0] * inputs[1] * layer.inputs[1].dims[0] + bias + sum(inputs[2:])
        return _after(e.function, total) * (1 if e.scale is None else scale) + shift
    if layer.op is layer_norm:  # the squares of a normalised row add up to its length at most
        return sqrt(layer.output.dims[-1]) * inputs[1] + inputs[2]
    if layer.op is unary:
        return _after(layer.attrs["function"], inputs[0])
    if layer.op is multiply_add or layer.attrs.get("kind") == "mul":
        return inputs[0] * inputs[1] + sum(inputs[2:])
    return sum(inputs) if layer.op is binary else inputs[2 if layer.op is attention else 0]


def _after(function: Function, x: float) -> float:
    if function.kind == "identity":
        return x
    if function.kind == "clamp":
        return x + max(function.a, 0) - min(function.b, 0)
    return (1 + x) * (1 + abs(function.a)) + abs(function.b)
