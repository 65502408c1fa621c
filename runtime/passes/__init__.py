"""Rewrites a graph into one that gives the same answers faster. Constants fold as nodes are added, in ir.py."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from ...ops.base.registry import Op
from ...ops.image.conv import conv, conv_transpose
from ...ops.linear.attention import attention as attend
from ...ops.linear.matmul import dense, matmul
from ..choices import DEFAULT_PASSES
from ..graph.check import check
from ..graph.ir import Graph, Node, Value
from ..late_imports import importing
from . import attention, combine, decoders, directions, epilogues, layout, merge, recognition
from .defer import defer_large_images
from .equal_sizes import settle_sizes
from .hoist import hoist_invariants
from .rewrite import Rewriter, Rule, producer


def _sparing(rules: list[Rule], *products: Op) -> list[Rule]:
    """The same rules, except that they fuse nothing into these ops."""

    def apply(rule: Rule, g: Rewriter, node: Node) -> Value | None:
        fuses = node.op is not matmul and any(producer(x, *products) for x in node.inputs)
        return None if fuses else rule.apply(g, node)

    return [Rule(rule.ops, partial(apply, rule), rule.kinds) for rule in rules]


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
            from . import blocked, quantized
        stages = [rules + quantized.RULES for rules in stages]
        stages.append((quantized.PRODUCTS + blocked.AS_CODES) * on_cpu + quantized.AS_FLOATS)
    if on_cpu:
        return stages
    with importing():
        from . import blocked, half_precision
    stages.append(half_precision.AS_FLOATS)
    if any(node.attrs.get("blocks") for node in graph.main.walk()):
        stages.append(blocked.AS_FLOATS)
    return stages


def _precision_rules(precision: str, is_quantized: bool) -> list[Rule]:
    """The author of a quantised file has chosen what stays float."""
    with importing():
        from . import blocked, half_precision, narrow
    if precision == "float16":
        return half_precision.RULES
    return ([] if is_quantized else narrow.rules(precision)) + blocked.IN_BYTES * (precision == "int8")


def _has_rows_to_skip(graph: Graph) -> bool:
    """Only the rows of sequences are, and only to spare a product."""
    return any(node.op in (dense, attend) and node.output.rank > 2 for node in graph.main.nodes)


def _run_stages(graph: Graph, stages: Iterable[list[Rule]]) -> None:
    rewriter = Rewriter(graph)
    for rules in stages:
        rewriter.run(rules)


def optimize(
    graph: Graph, passes: Sequence[str] = DEFAULT_PASSES, precision: str = "float32", on_cpu: bool = True
) -> None:
    check(graph, is_fresh=True)
    is_quantized = any(map(_is_quantized, graph.main.walk()))
    with np.errstate(all="ignore"):  # weights may hold anything
        # Even with no rules, what is unused is removed.
        _run_stages(graph, _stages(graph, passes, on_cpu, is_quantized) or [[]])
        if on_cpu and "attention" in passes:
            if settle_sizes(graph):
                _run_stages(graph, [PASSES[name] for name in passes])
            if _has_rows_to_skip(graph):
                with importing():
                    from .unread import skip_unread_rows
                skip_unread_rows(graph)
        if on_cpu and precision != "float32":
            Rewriter(graph).run(_precision_rules(precision, is_quantized))
    if passes:
        hoist_invariants(graph.main)
        defer_large_images(graph.main)
    check(graph)
