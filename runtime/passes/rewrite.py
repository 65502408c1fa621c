"""Applies small rules to a graph until none fires, computes nothing twice, and removes what is left unused."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from ...ops.base.registry import Attrs, Op
from ...ops.tensor.movement import size
from ..graph.ir import Graph, Node, Region, Value
from .sizes import postpone_sizes

MAX_SWEEPS = 16  # real models settle in three or four; stopping early only leaves a graph less optimised
_Uses = defaultdict[Value, int]
_Signature = frozenset[Hashable]  # which, unlike a tuple, keeps its hash


class Rewriter:
    """What a rule sees. Nodes are visited in order, so a node's producers have already been rewritten.

    It remembers what it has found from one `run` to the next, so nothing else may change the graph in between.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.constant = graph.rewritten
        self._rules: dict[object, list[Rule]] = {}  # by op
        self._untried: dict[object, list[Rule]] = {}  # those of them that have not declined
        self._declined: set[Rule] | None = None  # at every node of the graph as it now is; None if that is untidy
        self._signature_of: dict[Node, _Signature | None] = {}
        self._uses: _Uses = defaultdict(int)
        self._replaced: dict[Value, Value] = {}
        self._local: set[Node] | None = None  # the nodes of the region that is being swept, if it is a nested one
        self._computed: dict[Hashable, Value] = {}  # by _signature, in the open regions
        self._signatures: list[Hashable] = []  # those that the innermost has added

    def add(self, op: Op, *operands: Value | int, **attrs: Any) -> Value:
        """As Graph.add, but what is already computed is used again."""
        inputs = [x if isinstance(x, Value) else self.graph.fixed_size(x) for x in operands]
        signature = _signature(op, inputs, attrs)
        if result := signature and self._earlier(signature):
            return result
        result = self.graph.add(op, *inputs, **attrs)
        if signature:
            self._remember(signature, result)
        return result

    def _remember(self, signature: Hashable, value: Value) -> None:
        self._computed[signature] = value
        self._signatures.append(signature)

    def _earlier(self, signature: Hashable) -> Value | None:
        value = self._computed.get(signature)
        return value if value and self._uses[value] > 0 else None

    def sole(self, value: Value, *ops: Op, reads: int = 1) -> Node | None:
        """The value's producer, if it is one of `ops` and nothing but the node being rewritten reads the value.

        `reads` is for a pattern that reads the value several times.
        Never one in an enclosing region: fused into a loop's body, it would run on every trip.
        """
        node = value.node
        if node is None or node.op not in ops or self._uses[value] != reads:
            return None
        return node if self._local is None or node in self._local else None

    def like(self, node: Node, *inputs: Value, **changes: Any) -> Value:
        """Emit a copy of a node, with other inputs or attributes."""
        assert isinstance(node.op, Op)
        outer, self.graph.origin = self.graph.origin, node.origin
        result = self.add(node.op, *(inputs or node.inputs), **{**node.attrs, **changes})
        self.graph.origin = outer
        return result

    def run(self, rules: Sequence["Rule"] = ()) -> None:
        """Even with no rules, what is unused or repeated is removed."""
        self._rules = _by_op(rules)
        for _ in range(MAX_SWEEPS):
            declined, self._replaced = self._declined, {}
            self._untried = _by_op(each for each in rules if each not in (declined or ()))
            if declined is None:
                self._tidy()
            if declined is None or any(node.op in self._untried for node in self.graph.main.walk()):
                self._sweep(self.graph.main, None)
            self._declined = None if self._replaced else {*(declined or ()), *rules}
            if not self._replaced:
                return
        _prune(self.graph.main, defaultdict(int))

    def _tidy(self) -> None:
        main, self._uses = self.graph.main, defaultdict(int)
        reads_sizes = _prune(main, self._uses)
        for node in self.graph.free_unused():
            self._signature_of.pop(node, None)  # which would keep its weights
        if reads_sizes and postpone_sizes(main, self._uses):
            self._uses = defaultdict(int)
            _prune(main, self._uses)

    def _sweep(self, region: Region, local: set[Node] | None) -> None:
        outer = self._local, self._signatures
        self._local, self._signatures = local, []
        nodes, region.nodes = region.nodes, []
        kept, replaced, uses, signatures = region.nodes, self._replaced, self._uses, self._signature_of
        for node in nodes:
            before = node.inputs
            if not replaced.keys().isdisjoint(before):
                node.inputs = [replaced.get(value, value) for value in before]
            if before is not node.inputs or node not in signatures:
                signatures[node] = _signature(node.op, node.inputs, node.attrs)
            for inner in node.regions:
                with self.graph.inside(inner):
                    self._sweep(inner, set(inner.nodes))
            self.graph.origin, emitted, signature = node.origin, len(kept), signatures[node]
            result = (signature and self._earlier(signature)) or self._rewrite(node, before)
            if result is None:
                if signature:
                    self._remember(signature, node.output)
                kept.append(node)
                continue
            for new in kept[emitted:]:
                for value in new.inputs:
                    uses[value] += 1
                if local is not None:
                    local.add(new)
            uses[result] += uses.pop(node.output, 0)
            replaced[node.output] = result
            self._release(node)
        region.results = [replaced.get(value, value) for value in region.results]
        if local is None:
            self._computed.clear()
        else:
            for added in self._signatures:
                self._computed.pop(added, None)
        self._local, self._signatures = outer

    def _rewrite(self, node: Node, before: list[Value]) -> Value | None:
        for each in (self._rules if self._replaced else self._untried).get(node.op, ()):
            result = each.apply(self, node)
            if result is not None:
                return result
        if before is node.inputs:
            return None
        # What is newly known about an input may sharpen the output's type, or fold it.
        for old, new in zip(before, node.inputs):
            if (old.dims != new.dims or old.const is not new.const) and isinstance(node.op, Op):
                return self.like(node)
        return None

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


def _by_op(rules: Iterable[Rule]) -> dict[object, list[Rule]]:
    table: dict[object, list[Rule]] = {}
    for each in rules:
        for op in each.ops:
            table.setdefault(op, []).append(each)
    return table


def producer(value: Value, *ops: Op) -> Node | None:
    node = value.node
    return node if node and node.op in ops else None


def _signature(op: object, inputs: Sequence[Value], attrs: Attrs) -> _Signature | None:
    """Equal for nodes that are known to give equal results; None for an op that is not pure."""
    if op is size:
        return frozenset([size, inputs[0].dims[attrs["axis"]]])
    if not isinstance(op, Op) or not op.pure:
        return None
    operands = [x if x.const is None or x.const.size > 8 else (x.dtype, x.dims, x.const.tobytes()) for x in inputs]
    return frozenset([(op, *operands), *attrs.items()])


def _prune(region: Region, uses: _Uses) -> bool:
    """Removes what nothing reads, and counts the reads of the rest. Tells whether any of those reads a size."""
    for value in region.results:
        uses[value] += 1
    kept, reads_sizes, live = [], False, uses.keys()
    for node in reversed(region.nodes):
        if not live.isdisjoint(node.outputs):
            kept.append(node)
            reads_sizes |= node.op is size
            for value in node.inputs:
                uses[value] += 1
            for inner in node.regions:
                reads_sizes |= _prune(inner, uses)
    region.nodes = kept[::-1]
    return reads_sizes
