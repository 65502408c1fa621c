"""Joins the elementwise ops that no epilogue could take, so that they pass over memory once."""

from ...ops.image.conv import conv
from ...ops.image.window import Window
from ...ops.linear.epilogue import Epilogue
from ...ops.tensor.elementwise import binary, multiply_add, unary
from ..graph.ir import Node, Value
from .matching import either_way, per_channel
from .rewrite import Rewriter, Rule, rule

RULES: list[Rule] = []


@rule(RULES, binary, kinds="add")
def _multiply_add(g: Rewriter, node: Node) -> Value | None:
    for value, addend in either_way(node, "add"):
        inner = g.sole(value, binary)
        if inner and inner.attrs["kind"] == "mul":
            return g.add(multiply_add, *inner.inputs, addend)
    return None


@rule(RULES, conv)
def _activation_before(g: Rewriter, node: Node) -> Value | None:
    """f(x * s + t), as in a network that normalises before each convolution, is a depthwise one of a single pixel."""
    function = g.sole(node.inputs[0], unary)
    affine = function and g.sole(function.inputs[0], multiply_add)
    if not function or not affine or node.attrs.get("planar") or (x := affine.inputs[0]).dims != affine.output.dims:
        return None
    if g.sole(x, conv):  # its epilogue would have taken these, so that fusion has been switched off
        return None
    s, t = (per_channel(constant, x) if x.dims[3] >= 8 else None for constant in affine.inputs[1:])
    if s is None or t is None:
        return None
    epilogue = Epilogue(t, function.attrs["function"])
    x = g.add(conv, x, g.constant(s.reshape(1, 1, 1, -1)), window=Window((1, 1)), groups=len(s), epilogue=epilogue)
    return g.like(node, x, *node.inputs[1:])
