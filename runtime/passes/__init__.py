"""Rewrites a graph into one that gives the same answers faster. Constants fold as nodes are added, in ir.py."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...ops.base.registry import Op
from ...ops.image.conv import conv, conv_transpose
from ...ops.linear.matmul import dense, matmul
from ..graph.check import check
from ..graph.ir import Graph, Node, Value
from . import attention, combine, directions, epilogues, half_precision, layout, merge, recognition
from .defer import defer_large_images
from .hoist import hoist_invariants
from .rewrite import Rewriter, Rule, producer


def _sparing(rules: list[Rule], *products: Op) -> list[Rule]:
    """The same rules, except that they fuse nothing into these ops."""

    def apply(rule: Rule, g: Rewriter, node: Node) -> Value | None:
        fuses = node.op is not matmul and any(producer(x, *products) for x in node.inputs)
        return None if fuses else rule.apply(g, node)

    return [Rule(rule.ops, partial(apply, rule)) for rule in rules]


PASSES = {
    "recognition": recognition.RULES,
    "layout": layout.RULES,
    "epilogues": epilogues.RULES,
    "merge": merge.RULES,
    "attention": attention.RULES,
    "combine": combine.RULES + directions.RULES,
    "half_precision": half_precision.RULES,
    # Parts of "epilogues", for the interfaces that choose passes one by one.
    "dense_weights": [rule for rule in epilogues.RULES if matmul in rule.ops],
    "dense_epilogues": _sparing(epilogues.RULES, conv, conv_transpose),
    "conv_epilogues": _sparing(epilogues.RULES, dense),
}
DEFAULT_PASSES = ("recognition", "layout", "epilogues", "merge", "attention", "combine")
CPU_PASSES = ("attention", "half_precision")  # no GPU kernel takes what they make


def optimize(graph: Graph, passes: Sequence[str] = DEFAULT_PASSES) -> None:
    check(graph)
    with np.errstate(all="ignore"):  # weights may hold anything
        for rules in [PASSES[name] for name in passes] or [[]]:  # even with no rules, what is unused is removed
            Rewriter(graph, rules).run()
    if passes:
        hoist_invariants(graph.main)
        defer_large_images(graph.main)
    check(graph)
