"""What a pass is written with: rules, and the Rewriter that applies them."""

from collections.abc import Callable

from ...ops.base.registry import Op
from ..graph.ir import Node, Value
from ._rewriter import Rewriter, producer

__all__ = ["Rewriter", "Rule", "producer", "rule"]

Apply = Callable[[Rewriter, Node], Value | None]


class Rule:
    """Returns a value equal to the node's output, or None, having emitted nothing, if its condition is unproven."""

    def __init__(self, ops: tuple[Op, ...], apply: Apply, kinds: tuple[str, ...] = ()) -> None:
        self.ops, self.apply, self.kinds = ops, apply, kinds


def rule(rules: list[Rule], *ops: Op, kinds: str = "") -> Callable[[Apply], None]:
    """Add a function to `rules`, for nodes of these ops. With `kinds`, only for those whose kind is among its words."""
    return lambda apply: rules.append(Rule(ops, apply, tuple(kinds.split())))
