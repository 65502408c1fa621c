"""Applies small rules to a graph until none fires, computes nothing twice, and removes what is left unused."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from ...ops.elementwise import binary, cast, unary, where
from ...ops.movement import concat, expand, gather, reshape, size, slice_, transpose
from ...ops.pooling import reduce
from ...ops.registry import Attrs, Op
from ...ops.selection import count_up, nonzero
from ..ir import Graph, Node, Region, Value
from .sizes import postpone_sizes

MAX_SWEEPS = 16  # real models settle in three or four; stopping early only leaves a graph less optimised
# The ops that exporters repeat, mostly on shapes and masks.
_SHARED = {binary, cast, concat, count_up, expand, gather, nonzero, reduce, reshape, slice_, transpose, unary, where}


class Rewriter:
    """What a rule sees. Nodes are visited in order, so a node's producers have already been rewritten."""

    def __init__(self, graph: Graph, rules: Iterable["Rule"]) -> None:
        self.graph = graph
        self.constant = graph.rewritten
        self._rules: dict[object, list[Rule]] = {}
        for each in rules:
            for op in each.ops:
                self._rules.setdefault(op, []).append(each)
        self._uses: Counter[Value] = Counter()
        self._replaced: dict[Value, Value] = {}
        self._enclosing: set[Node] = set()
        self._computed: dict[Hashable, Value] = {}  # by _signature, in the open regions

    def add(self, op: Op, *operands: Value | int, **attrs: Any) -> Value:
        """As Graph.add, but what is already computed is used again."""
        inputs = [x if isinstance(x, Value) else self.graph.constant([x], "int64") for x in operands]
        signature = _signature(op, inputs, attrs)
        result = self._earlier(signature) or self.graph.add(op, *inputs, **attrs)
        if signature:
            self._computed[signature] = result
        return result

    def _earlier(self, signature: Hashable) -> Value | None:
        value = self._computed.get(signature)
        return value if value and self._uses[value] > 0 else None

    def sole(self, value: Value, *ops: Op, reads: int = 1) -> Node | None:
        """The value's producer, if it is one of `ops` and nothing but the node being rewritten reads the value.

        `reads` is for a pattern that reads the value several times.
        Never one in an enclosing region: fused into a loop's body, it would run on every trip.
        """
        return producer(value, *ops) if self._uses[value] == reads and value.node not in self._enclosing else None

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
            self.graph.free_unused()
            postpone_sizes(self.graph.main)
            self._uses, self._replaced = Counter(self.graph.main.reads()), {}
            self._sweep(self.graph.main)
            if not self._replaced:
                return
        _prune(self.graph.main, set())

    def _sweep(self, region: Region) -> None:
        nodes, region.nodes = region.nodes, []
        outer, self._computed = self._computed, dict(self._computed)
        for node in nodes:
            before = node.inputs
            node.inputs = [self._replaced.get(value, value) for value in before]
            for inner in node.regions:
                self._enclosing.update(region.nodes)
                with self.graph.inside(inner):
                    self._sweep(inner)
                self._enclosing.difference_update(region.nodes)
            self.graph.origin, emitted = node.origin, len(region.nodes)
            signature = _signature(node.op, node.inputs, node.attrs)
            result = self._earlier(signature) or self._rewrite(node, before)
            if result is None:
                if signature:
                    self._computed[signature] = node.output
                region.nodes.append(node)
                continue
            for new in region.nodes[emitted:]:
                self._uses.update(new.inputs)
            self._uses[result] += self._uses.pop(node.output, 0)
            self._replaced[node.output] = result
            self._release(node)
        region.results = [self._replaced.get(value, value) for value in region.results]
        self._computed = outer

    def _rewrite(self, node: Node, before: list[Value]) -> Value | None:
        for each in self._rules.get(node.op, ()):
            result = each.apply(self, node)
            if result is not None:
                return result
        if before == node.inputs:
            return None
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


def _signature(op: object, inputs: Sequence[Value], attrs: Attrs) -> Hashable:
    """Equal for nodes that are known to give equal results; None for an op that is not shared."""
    if op is size:
        return size, inputs[0].dims[attrs["axis"]]
    if op not in _SHARED:
        return None
    operands = [x if x.const is None or x.const.size > 8 else (x.dtype, x.dims, x.const.tobytes()) for x in inputs]
    return op, *operands, *sorted(attrs.items())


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
