"""Joins the elementwise ops that no epilogue could take, so that they pass over memory once."""

from ...ops.elementwise import binary, multiply_add
from ..ir import Node, Value
from .matching import either_way
from .rewrite import Rewriter, Rule, rule

RULES: list[Rule] = []


@rule(RULES, binary)
def _multiply_add(g: Rewriter, node: Node) -> Value | None:
    for value, addend in either_way(node, "add"):
        inner = g.sole(value, binary)
        if inner and inner.attrs["kind"] == "mul":
            return g.add(multiply_add, *inner.inputs, addend)
    return None
