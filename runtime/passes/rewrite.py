"""What a pass is written with: rules, and the Rewriter that applies them."""

from collections.abc import Callable

from ...ops.base.registry import Op
from ..graph.ir import Node, Value
from ._rewriter import Rewriter, producer

__all__ = ["Rewriter", "Rule", "producer", "rule"]


class Rule:
    """Returns a value equal to the node's output, or None, having emitted nothing, if its condition is unproven."""

    def __init__(self, ops: tuple[Op, ...], apply: Callable[[Rewriter, Node], Value | None]) -> None:
        self.ops, self.apply = ops, apply


def rule(rules: list[Rule], *ops: Op) -> Callable[[Callable[[Rewriter, Node], Value | None]], None]:
    """Add a function to `rules`, for nodes of these ops."""
    return lambda apply: rules.append(Rule(ops, apply))
