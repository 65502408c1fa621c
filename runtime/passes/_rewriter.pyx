"""Applies small rules to a graph until none fires, computes nothing twice, and removes what is left unused.

It is compiled because it visits every node dozens of times in a load. The rules themselves are plain Python.
"""

cimport cython

from ...ops.base.registry import Op
from ...ops.tensor.elementwise import binary, unary
from ...ops.tensor.movement import size
from ..graph.ir import Value

include "_signatures.pxi"
include "_late_sizes.pxi"

cdef enum:
    MAX_SWEEPS = 16  # real models settle in three or four; stopping early only leaves a graph less optimised


@cython.final
cdef class Rewriter:
    """What a rule sees. Nodes are visited in order, so a node's producers have already been rewritten.

    It remembers what it has found from one `run` to the next, so nothing else may change the graph in between.
    """

    cdef readonly object graph, constant
    cdef dict rules  # by op, the function and the kinds of each
    cdef dict untried  # those of them that have not declined
    cdef set declined  # at every node of the graph as it now is; None if that is untidy
    cdef dict signatures, uses, replaced  # of each node; the count for each value; what takes a value's place
    cdef set local  # the nodes of the region that is being swept, if it is a nested one
    cdef dict computed  # each value by its signature, in the open regions
    cdef list remembered  # the signatures that the innermost has added

    def __init__(self, graph):
        self.graph, self.constant = graph, graph.rewritten
        self.signatures, self.uses, self.replaced, self.computed, self.remembered = {}, {}, {}, {}, []

    def add(self, op, *operands, **attrs):
        """As Graph.add, but what is already computed is used again."""
        return self.emit(op, operands, attrs)

    def like(self, node, *inputs, **changes):
        """Emit a copy of a node, with other inputs or attributes."""
        outer, self.graph.origin = self.graph.origin, node.origin
        result = self.emit(node.op, inputs or node.inputs, {**node.attrs, **changes})
        self.graph.origin = outer
        return result

    def sole(self, value, *ops, reads=1):
        """The value's producer, if it is one of `ops` and nothing but the node being rewritten reads the value.

        `reads` is for a pattern that reads the value several times.
        Never one in an enclosing region: fused into a loop's body, it would run on every trip.
        """
        node = made_by(value, ops)
        if node is None or self.uses.get(value, 0) != reads:
            return None
        return node if self.local is None or node in self.local else None

    def run(self, rules=()):
        """Even with no rules, what is unused or repeated is removed."""
        self.rules = by_op(rules)
        for _ in range(MAX_SWEEPS):
            declined, self.replaced = self.declined, {}
            self.untried = by_op([each for each in rules if each not in declined]) if declined else self.rules
            if declined is None:
                self.tidy()
            if declined is None or holds_any(self.graph.main, self.untried):
                self.sweep(self.graph.main, None)
            self.declined = None if self.replaced else {*(declined or ()), *rules}
            if not self.replaced:
                return
        prune(self.graph.main, {}, {})

    cdef object emit(self, op, operands, dict attrs):
        cdef list inputs = [x if isinstance(x, Value) else self.graph.fixed_size(x) for x in operands]
        signature = signature_of(op, inputs, attrs)
        if (result := self.earlier(signature)) is None:
            result = self.graph.append(op, inputs, attrs)
            self.remember(signature, result)
        return result

    cdef int remember(self, Signature signature, value) except -1:
        if signature is not None:
            self.computed[signature] = value
            self.remembered.append(signature)
        return 0

    cdef object earlier(self, Signature signature):
        value = None if signature is None else self.computed.get(signature)
        return value if value is not None and self.uses.get(value, 0) > 0 else None

    cdef int tidy(self) except -1:
        main, self.uses, measures = self.graph.main, {}, {}
        prune(main, self.uses, measures)
        for node in self.graph.free_unused():
            self.signatures.pop(node, None)  # which would keep its weights
        if measures and postpone_sizes(main, self.uses, measures):
            self.uses = {}
            prune(main, self.uses, {})
        return 0

    cdef int sweep(self, region, set local) except -1:
        outer = self.local, self.remembered
        self.local, self.remembered = local, []
        cdef list nodes = region.nodes, kept = [], before
        cdef Signature signature
        region.nodes = kept
        for node in nodes:
            before = node.inputs
            node.inputs = inputs = self.renewed(before)
            if inputs is not before or node not in self.signatures:
                self.signatures[node] = signature_of(node.op, inputs, node.attrs)
            for inner in <tuple?>node.regions:
                with self.graph.inside(inner):
                    self.sweep(inner, set(inner.nodes))
            signature, emitted = self.signatures[node], len(kept)
            if (result := self.earlier(signature)) is None and (result := self.rewrite(node, before)) is None:
                self.remember(signature, signature and node.output)
                kept.append(node)
                continue
            for new in kept[emitted:]:
                count_reads(self.uses, new.inputs)
                if local is not None:
                    local.add(new)
            count(self.uses, result, self.uses.pop(node.output, 0))
            self.replaced[node.output] = result
            self.release(node)
        region.results = self.renewed(region.results)
        if local is None:
            self.computed.clear()
        else:
            for added in self.remembered:
                self.computed.pop(added, None)
        self.local, self.remembered = outer
        return 0

    cdef list renewed(self, list values):
        """The same list, if none of them has been replaced."""
        for value in values:
            if value in self.replaced:
                return [self.replaced.get(each, each) for each in values]
        return values

    cdef object rewrite(self, node, list before):
        self.graph.origin = node.origin
        cdef tuple kinds
        for apply, kinds in (self.rules if self.replaced else self.untried).get(node.op, ()):
            if (not kinds or node.attrs["kind"] in kinds) and (result := apply(self, node)) is not None:
                return result
        if before is node.inputs or not isinstance(node.op, Op):
            return None
        # What is newly known about an input may sharpen the output's type, or fold it.
        for old, new in zip(before, node.inputs):
            if old.dims != new.dims or old.const is not new.const:
                return self.like(node)
        return None

    cdef int release(self, node) except -1:
        cdef list dead = [node]
        while dead:
            for value in <list?>dead.pop().inputs:
                if count(self.uses, value, -1) == 0 and value.node is not None and not value.node.regions:
                    dead.append(value.node)
        return 0


def producer(value, *ops):
    return made_by(value, ops)


cdef inline object made_by(value, tuple ops):
    if (node := value.node) is not None:
        own = node.op
        for op in ops:
            if op is own:
                return node
    return None


cdef dict by_op(rules):
    cdef dict table = {}
    for each in rules:
        for op in each.ops:
            table.setdefault(op, []).append((each.apply, each.kinds))
    return table


cdef bint holds_any(region, dict ops) except -1:
    for node in <list?>region.nodes:
        if node.op in ops:
            return True
        for inner in <tuple?>node.regions:
            if holds_any(inner, ops):
                return True
    return False


cdef inline object count(dict counts, value, Py_ssize_t more):
    counts[value] = total = <Py_ssize_t>counts.get(value, 0) + more
    return total


cdef inline int count_reads(dict uses, list values) except -1:
    for value in values:
        count(uses, value, 1)
    return 0


cdef int prune(region, dict uses, dict measures) except -1:
    """Removes what nothing reads. Counts the reads of the rest, and among those the reads of a size."""
    cdef list kept = []
    count_reads(uses, region.results)
    for node in reversed(<list?>region.nodes):
        for output in <list?>node.outputs:
            if output in uses:
                kept.append(node)
                count_reads(uses, node.inputs)
                if node.op is size:
                    count(measures, node.inputs[0], 1)
                for inner in <tuple?>node.regions:
                    prune(inner, uses, measures)
                break
    region.nodes = kept[::-1]
    return 0
