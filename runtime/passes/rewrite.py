"""Applies small rules to a graph until none fires, and removes what they leave unused."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from ...ops.registry import Op
from ..ir import Graph, Node, Region, Value

MAX_SWEEPS = 16  # real models settle in three or four; stopping early only leaves a graph less optimised


class Rewriter:
    """What a rule sees. Nodes are visited in order, so a node's producers have already been rewritten."""

    def __init__(self, graph: Graph, rules: Iterable["Rule"]) -> None:
        self.graph = graph
        self.add, self.constant = graph.add, graph.constant
        self._rules: dict[object, list[Rule]] = {}
        for each in rules:
            for op in each.ops:
                self._rules.setdefault(op, []).append(each)
        self._uses: Counter[Value] = Counter()
        self._replaced: dict[Value, Value] = {}
        self._enclosing: set[Node] = set()

    def sole(self, value: Value, *ops: Op) -> Node | None:
        """The value's producer, if it is one of `ops` and nothing but the node being rewritten reads the value.

        Never one in an enclosing region: fused into a loop's body, it would run on every trip.
        """
        return producer(value, *ops) if self._uses[value] == 1 and value.node not in self._enclosing else None

    def like(self, node: Node, *inputs: Value, **changes: Any) -> Value:
        """Emit a copy of a node, with other inputs or attributes."""
        assert isinstance(node.op, Op)
        outer, self.graph.origin = self.graph.origin, node.origin
        result = self.add(node.op, *(inputs or node.inputs), **{**node.attrs, **changes})
        self.graph.origin = outer
        return result

    def run(self) -> None:
        for _ in range(MAX_SWEEPS):
            _prune(self.graph.main, set())
            self._uses, self._replaced = Counter(self.graph.main.reads()), {}
            self._sweep(self.graph.main)
            if not self._replaced:
                return
        _prune(self.graph.main, set())

    def _sweep(self, region: Region) -> None:
        nodes, region.nodes = region.nodes, []
        for node in nodes:
            before = node.inputs
            node.inputs = [self._replaced.get(value, value) for value in before]
            for inner in node.regions:
                self._enclosing.update(region.nodes)
                self._sweep(inner)
                self._enclosing.difference_update(region.nodes)
            self.graph.origin, emitted = node.origin, len(region.nodes)
            with self.graph.inside(region):
                result = self._rewrite(node, before)
            if result is None:
                region.nodes.append(node)
                continue
            for new in region.nodes[emitted:]:
                self._uses.update(new.inputs)
            self._uses[result] += self._uses.pop(node.output, 0)
            self._replaced[node.output] = result
            self._release(node)
        region.results = [self._replaced.get(value, value) for value in region.results]

    def _rewrite(self, node: Node, before: list[Value]) -> Value | None:
        for each in self._rules.get(node.op, ()):
            result = each.apply(self, node)
            if result is not None:
                return result
        # What is newly known about an input may sharpen the output's type, or fold it.
        sharper = any(a.dims != b.dims or a.const is not b.const for a, b in zip(before, node.inputs))
        return self.like(node) if sharper and isinstance(node.op, Op) else None

    def _release(self, node: Node) -> None:
        dead = [node]
        while dead:
            for value in dead.pop().inputs:
                self._uses[value] -= 1
                if self._uses[value] == 0 and value.node and not value.node.regions:
                    dead.append(value.node)


class Rule:
    """Returns a value equal to the node's output, or None, having emitted nothing, if its condition is unproven."""

    def __init__(self, ops: tuple[Op, ...], apply: Callable[[Rewriter, Node], Value | None]) -> None:
        self.ops, self.apply = ops, apply


def rule(rules: list[Rule], *ops: Op) -> Callable[[Callable[[Rewriter, Node], Value | None]], None]:
    """Add a function to `rules`, for nodes of these ops."""
    return lambda apply: rules.append(Rule(ops, apply))


def producer(value: Value, *ops: Op) -> Node | None:
    return value.node if value.node and value.node.op in ops else None


def _prune(region: Region, live: set[Value]) -> None:
    live.update(region.results)
    kept = []
    for node in reversed(region.nodes):
        if not live.isdisjoint(node.outputs):
            kept.append(node)
            live.update(node.inputs)
            for inner in node.regions:
                _prune(inner, live)
    region.nodes = kept[::-1]
