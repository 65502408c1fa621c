"""Folds affine ops into weights, and the elementwise ops that follow a product into its epilogue.

Everything moves backwards, into the product that computed it. A shift is never folded forwards into the next
convolution, whose zero padding would not see it.
"""

import numpy as np

from ...ops.image.conv import conv, conv_transpose
from ...ops.linear.epilogue import Epilogue
from ...ops.linear.matmul import dense, matmul
from ...ops.tensor.elementwise import binary, unary
from ...ops.tensor.movement import reshape, transpose
from ..graph.ir import Node, Value
from . import recognition
from .matching import either_way, is_moderate, per_channel, scaled
from .rewrite import Rewriter, Rule, producer, rule

RULES: list[Rule] = [*recognition.RULES]
_LARGEST_FOLDED = 2.0**40  # of the scales that go into weights, where a larger one could overflow


def _product(g: Rewriter, value: Value) -> Node | None:
    node = g.sole(value, conv, conv_transpose, dense)
    return node if node and node.inputs[1].const is not None else None


@rule(RULES, matmul)
def _fixed_right_side(g: Rewriter, node: Node) -> Value | None:
    x, w = node.inputs
    if w.const is None or w.rank != 2 or not w.const.size:
        return None
    return g.add(dense, x, g.constant(w.const.T if node.attrs.get("transpose_b") else w.const), epilogue=Epilogue())


@rule(RULES, binary, kinds="sub div")
def _as_add_or_mul(g: Rewriter, node: Node) -> Value | None:
    """x - c == x + -c, and x / c == x * (1 / c) to within rounding."""
    x, c = node.inputs
    if c.const is None or c.dtype != np.float32:
        return None
    if node.attrs["kind"] == "sub":
        return g.like(node, x, g.constant(-c.const), kind="add")
    if node.attrs["kind"] == "div" and _product(g, x) and is_moderate(c.const):
        return g.like(node, x, g.constant(1 / c.const, c.dtype), kind="mul")
    return None


@rule(RULES, binary, kinds="mul")
def _scale(g: Rewriter, node: Node) -> Value | None:
    """(x * w + b) * s == x * (w * s) + b * s; after a function or a residual, s joins the final scale and shift."""
    for value, other in either_way(node, "mul"):
        product = _product(g, value)
        if not product or (s := per_channel(other, value)) is None:
            continue
        (x, w, *residual), e = product.inputs, product.attrs["epilogue"]
        if e.is_linear and not residual and np.abs(s).max(initial=0) <= _LARGEST_FOLDED:
            bias = None if e.bias is None else e.bias * s
            if w.dtype.kind in "iu" and value.dtype.kind == "f":
                return g.like(product, epilogue=e._replace(bias=bias, gain=s if e.gain is None else e.gain * s))
            return g.like(product, x, g.constant(w.const * s), epilogue=e._replace(bias=bias))
        scale, shift = s if e.scale is None else e.scale * s, None if e.shift is None else e.shift * s
        return g.like(product, epilogue=e._replace(scale=scale, shift=shift))
    return None


@rule(RULES, binary, kinds="mul div")
def _scale_before_moves(g: Rewriter, node: Node) -> Value | None:
    """A number goes back through the reshapes and transposes that split attention's heads, to reach their product."""
    if not (found := scaled(node)):
        return None
    value, moves = found[0], list[Node]()
    while move := g.sole(value, reshape, transpose):
        value = move.inputs[0]
        moves.append(move)
    if not moves or not _product(g, value):
        return None
    value = g.add(binary, value, g.constant(found[1], value.dtype), kind="mul")
    for move in reversed(moves):
        value = g.like(move, value, *move.inputs[1:])
    return value


@rule(RULES, binary, kinds="add")
def _shift(g: Rewriter, node: Node) -> Value | None:
    for value, other in either_way(node, "add"):
        product = _product(g, value)
        if not product or (t := per_channel(other, value)) is None:
            continue
        e = product.attrs["epilogue"]
        if e.is_linear:
            return g.like(product, epilogue=e._replace(bias=t if e.bias is None else e.bias + t))
        return g.like(product, epilogue=e._replace(shift=t if e.shift is None else e.shift + t))
    return None


@rule(RULES, binary, kinds="add")
def _residual(g: Rewriter, node: Node) -> Value | None:
    """Only where the two shapes are proven equal, since an epilogue doesn't broadcast."""
    for value, other in either_way(node, "add"):
        product = _product(g, value)
        if not product or product.op is conv_transpose or len(product.inputs) > 2:
            continue
        if product.attrs["epilogue"].is_linear and other.dims == value.dims:
            return g.like(product, *product.inputs, other)
    return None


@rule(RULES, unary)
def _function(g: Rewriter, node: Node) -> Value | None:
    product = _product(g, node.inputs[0])
    if not product or not product.attrs["epilogue"].is_linear:
        return None
    return g.like(product, epilogue=product.attrs["epilogue"]._replace(function=node.attrs["function"]))


@rule(RULES, binary, kinds="add")
def _gated_shortcut(g: Rewriter, node: Node) -> Value | None:
    """x + x * gate == x * (gate + 1), where the gate is small and its own epilogue can add the 1."""
    for x, gated in either_way(node, "add"):
        inner = g.sole(gated, binary)
        for same, gate in either_way(inner, "mul"):
            if same is x and producer(gate, conv, dense) and gate.dims.count(1) > x.dims.count(1):
                return g.add(binary, x, g.add(binary, gate, g.constant(1, x.dtype), kind="add"), kind="mul")
    return None
