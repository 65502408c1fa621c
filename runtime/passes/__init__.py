"""Rewrites a graph into one that gives the same answers faster. Constants fold as nodes are added, in ir.py."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...ops.base.registry import Op
from ...ops.image.conv import conv, conv_transpose
from ...ops.linear.matmul import dense, matmul
from ..choices import DEFAULT_PASSES
from ..graph.check import check
from ..graph.ir import Graph, Node, Value
from ..late_imports import importing
from . import (
    attention,
    blocked,
    combine,
    decoders,
    directions,
    epilogues,
    half_precision,
    layout,
    merge,
    narrow,
    recognition,
)
from .defer import defer_large_images
from .equal_sizes import settle_sizes
from .hoist import hoist_invariants
from .rewrite import Rewriter, Rule, producer
from .unread import skip_unread_rows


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
    "attention": attention.RULES + decoders.RULES,
    "combine": combine.RULES + directions.RULES,
    # Parts of "epilogues", for the interfaces that choose passes one by one.
    "dense_weights": [rule for rule in epilogues.RULES if matmul in rule.ops],
    "dense_epilogues": _sparing(epilogues.RULES, conv, conv_transpose),
    "conv_epilogues": _sparing(epilogues.RULES, dense),
}


def _is_quantized(node: Node) -> bool:
    has_integer_weights = node.op in (conv, dense) and node.inputs[1].dtype.kind == "i"
    return has_integer_weights or (isinstance(node.op, Op) and node.op.quantized)


def _stages(graph: Graph, passes: Sequence[str], on_cpu: bool, is_quantized: bool) -> list[list[Rule]]:
    """No GPU kernel takes attention, the steps of decoders or integer products."""
    stages = [PASSES[name] for name in passes if on_cpu or name != "attention"]
    if is_quantized:
        with importing():
            from . import quantized
        stages = [rules + quantized.RULES for rules in stages]
        stages.append((quantized.PRODUCTS + blocked.AS_CODES) * on_cpu + quantized.AS_FLOATS)
    if not on_cpu:
        stages.append(half_precision.AS_FLOATS)
    if not on_cpu and any(node.attrs.get("blocks") for node in graph.main.walk()):
        stages.append(blocked.AS_FLOATS)
    return stages


def _precision_rules(precision: str, is_quantized: bool) -> list[Rule]:
    """The author of a quantised file has chosen what stays float."""
    if precision == "float16":
        return half_precision.RULES
    return ([] if is_quantized else narrow.rules(precision)) + blocked.IN_BYTES * (precision == "int8")


def optimize(
    graph: Graph, passes: Sequence[str] = DEFAULT_PASSES, precision: str = "float32", on_cpu: bool = True
) -> None:
    check(graph)
    is_quantized = any(map(_is_quantized, graph.main.walk()))
    with np.errstate(all="ignore"):  # weights may hold anything
        # Even with no rules, what is unused is removed.
        for rules in _stages(graph, passes, on_cpu, is_quantized) or [[]]:
            Rewriter(graph, rules).run()
        if on_cpu and "attention" in passes:
            for name in passes if settle_sizes(graph) else ():
                Rewriter(graph, PASSES[name]).run()
            skip_unread_rows(graph)
        if on_cpu and precision != "float32":
            Rewriter(graph, _precision_rules(precision, is_quantized)).run()
    if passes:
        hoist_invariants(graph.main)
        defer_large_images(graph.main)
    check(graph)
