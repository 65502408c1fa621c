"""Recognises the functions that exporters spell out, so that a model has one form whichever file it came from.

These rules run before layout, which would part a layer norm's nodes, and again after it.
"""

from math import isclose, pi, sqrt

import numpy as np

from ...ops.linear.matmul import matmul
from ...ops.tensor.elementwise import Function, binary, unary
from ...ops.tensor.normalize import layer_norm
from ...ops.tensor.reductions import reduce
from ..graph.ir import Node, Value
from ..limits import FOLD_LIMIT
from .matching import either_way, is_moderate, number, per_channel, scaled, shifted
from .rewrite import Rewriter, Rule, producer, rule

RULES: list[Rule] = []
_Cubic = np.ndarray  # four coefficients, from the constant term up
_GELU_ARGUMENTS = {
    "erf": ("gelu", [0, sqrt(0.5), 0, 0]),
    "tanh": ("gelu_tanh", [0, sqrt(2 / pi), 0, 0.044715 * sqrt(2 / pi)]),
}
_ROUNDING = 3e-7  # of a few float32 constants that are multiplied together


def _times(g: Rewriter, x: Value, s: float) -> Value:
    return x if isclose(s, 1, rel_tol=_ROUNDING) else g.add(binary, x, g.constant(s, x.dtype), kind="mul")


def _polynomial(value: Value, x: Value, depth: int = 6) -> _Cubic | None:
    """`value` as a polynomial in x, if it is one of at most the third degree."""
    if value is x:
        return np.array([0.0, 1, 0, 0])
    if constant := number(value, x):
        return np.array([constant, 0, 0, 0])
    node = producer(value, binary)
    if not node or not depth or (a := _polynomial(node.inputs[0], x, depth - 1)) is None:
        return None
    kind, b = node.attrs["kind"], _polynomial(node.inputs[1], x, depth - 1)
    if b is None:
        return None
    if kind in ("add", "sub"):
        return a + b if kind == "add" else a - b
    if kind == "div" and b[0] and not b[1:].any():
        return a / b[0]
    if kind == "pow" and b[0] == 3 and not b[1:].any():
        whole = np.convolve(np.convolve(a, a), a)
    elif kind == "mul":
        whole = np.convolve(a, b)
    else:
        return None
    return None if whole[4:].any() else whole[:4]


def _affine(value: Value) -> tuple[Value, float, float]:
    """(x, s, t), where value is x * s + t."""
    s, t = 1.0, 0.0
    for _ in range(3):
        if step := scaled(value.node):
            value, s = step[0], s * step[1]
        elif step := shifted(value.node):
            value, t = step[0], t + s * step[1]
    return value, s, t


def _self_gated(x: Value, gate: Value) -> tuple[Function, float] | None:
    """(f, s), where x * gate is f(x) * s."""
    core, s, t = _affine(gate)
    node = producer(core, unary)
    if not node or (terms := _polynomial(node.inputs[0], x)) is None:
        return None
    f, (offset, slope, *curve) = node.attrs["function"], terms.tolist()
    if f.kind in _GELU_ARGUMENTS:
        kind, wanted = _GELU_ARGUMENTS[f.kind]
        fits = isclose(s, t, rel_tol=_ROUNDING) and np.allclose(terms, wanted, rtol=2e-6, atol=0)
        return (Function(kind), 2 * s) if fits else None
    if t or any(curve) or not is_moderate(slope):
        return None
    if f.kind == "sigmoid" and not offset:
        return Function("swish", slope), s
    if f.kind == "hard_sigmoid":
        return Function("hard_swish", f.a * slope, f.a * offset + f.b), s
    if f.kind == "clamp" and f.a == 0 < f.b and is_moderate(f.b):
        return Function("hard_swish", slope / f.b, offset / f.b), s * f.b
    return None


@rule(RULES, binary, kinds="mul")
def _gated_by_itself(g: Rewriter, node: Node) -> Value | None:
    """Swish, hard-swish and both GELUs are x times a function of x, with their constant factor anywhere."""
    for value, gate in either_way(node, "mul"):
        for x, factor in filter(None, [(value, 1.0), scaled(value.node)]):
            if (found := _self_gated(x, gate)) and is_moderate(factor * found[1]):
                return _times(g, g.add(unary, x, function=found[0]), factor * found[1])
    return None


@rule(RULES, binary, kinds="mul div")
def _hard_sigmoid(g: Rewriter, node: Node) -> Value | None:
    """clamp(x + t, 0, top) / top"""
    outer = scaled(node)
    clamp = outer and g.sole(outer[0], unary)
    if not outer or not clamp or not (inner := shifted(g.sole(clamp.inputs[0], binary))):
        return None
    f = clamp.attrs["function"]
    if f.kind != "clamp" or f.a != 0 or not f.b > 0 or not isclose(f.b * outer[1], 1, rel_tol=_ROUNDING):
        return None
    return g.add(unary, inner[0], function=Function("hard_sigmoid", 1 / f.b, inner[1] / f.b))


@rule(RULES, binary, kinds="mul div")
def _two_factors(g: Rewriter, node: Node) -> Value | None:
    """Only a product's, since a quotient may be about to be rounded to a whole number."""
    outer = scaled(node)
    inner = outer and g.sole(outer[0], binary)
    if not outer or not inner or inner.attrs["kind"] != "mul" or not (first := scaled(inner)):
        return None
    foldable = node.attrs["kind"] == "mul" or isclose(first[1] * outer[1], 1, rel_tol=_ROUNDING)
    return _times(g, first[0], first[1] * outer[1]) if foldable and is_moderate(first[1] * outer[1]) else None


def _row_mean_of(value: Value) -> Value | None:
    node = producer(value, reduce)
    is_row_mean = node and node.attrs["kind"] == "mean" and node.attrs["axes"] == (value.rank - 1, value.rank)
    return node.inputs[0] if node and is_row_mean else None


def _operands(value: Value | None, kind: str) -> list[Value]:
    node = value and producer(value, binary)
    return node.inputs if node and node.attrs["kind"] == kind else []


def _quotient(node: Node) -> list[Value]:
    """[a, b], if the node is a / b or a * (1 / b)."""
    for a, reciprocal in either_way(node, "mul"):
        if (parts := _operands(reciprocal, "div")) and number(*parts) == 1:
            return [a, parts[1]]
    return _operands(node.output, "div")


def over_root_mean_square(node: Node) -> tuple[Value, float] | None:
    """(x, epsilon), if the node is x / sqrt(mean(x * x) + epsilon), over rows of a known length."""
    if node.output.dtype != np.float32 or not (parts := _quotient(node)):
        return None
    x, root = parts[0], producer(parts[1], unary)
    if not root or root.attrs["function"].kind != "sqrt" or not (mean := shifted(root.inputs[0].node)):
        return None
    squares = _row_mean_of(mean[0])
    power = _operands(squares, "pow")
    if _operands(squares, "mul") != [x, x] and not (power[:1] == [x] and number(*power[::-1]) == 2):
        return None
    return (x, mean[1]) if 1 <= x.dims[-1] <= FOLD_LIMIT else None


@rule(RULES, binary, kinds="mul div")
def _layer_norm(g: Rewriter, node: Node) -> Value | None:
    """c / sqrt(mean(c * c) + epsilon), where c is x - mean(x)."""
    found = over_root_mean_square(node)
    if not found or not (difference := _operands(found[0], "sub")) or _row_mean_of(difference[1]) is not difference[0]:
        return None
    x = difference[0]
    ones = np.ones(x.dims[-1], np.float32)
    return g.add(layer_norm, x, g.constant(ones), g.constant(ones * 0), epsilon=found[1])


@rule(RULES, binary, kinds="mul add")
def _norm_affine(g: Rewriter, node: Node) -> Value | None:
    """A layer norm takes in the scale and shift that follow it."""
    kind = node.attrs["kind"]
    for value, other in either_way(node, kind):
        norm = g.sole(value, layer_norm)
        if not norm or value.dims[-1] < 1 or (by := per_channel(other, value)) is None:
            continue
        x, scale, shift = norm.inputs[0], norm.inputs[1].const, norm.inputs[2].const
        if scale is not None and shift is not None:
            return g.like(norm, x, *map(g.constant, (scale * by, shift * by) if kind == "mul" else (scale, shift + by)))
    return None


# Attention's scale belongs to the queries, where it is a smaller job than on the scores and may fold into weights.


@rule(RULES, binary, kinds="mul div")
def _scaled_scores(g: Rewriter, node: Node) -> Value | None:
    outer = scaled(node)
    product = outer and g.sole(outer[0], matmul)
    if not outer or not product or any(x.const is not None for x in product.inputs):
        return None
    return g.like(product, _times(g, product.inputs[0], outer[1]), product.inputs[1])


@rule(RULES, matmul)
def _scaled_keys(g: Rewriter, node: Node) -> Value | None:
    queries, keys = node.inputs[0], scaled(g.sole(node.inputs[1], binary))
    return g.like(node, _times(g, queries, keys[1]), keys[0]) if keys and queries.const is None else None
