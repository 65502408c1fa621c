"""Finds the steps that write a run's results, and among those results the caches: inputs that have been made longer."""

from collections import defaultdict
from typing import NamedTuple

from ...ops.base.registry import Op
from ..graph.ir import IF, Node, Region, Value


class Writer(NamedTuple):
    result: int
    grows: bool = False  # the result is likely to be fed back, and to come out longer
    overwritable: int = -1  # the input whose own memory the result may be given


def result_writers(main: Region) -> dict[Node, Writer]:
    positions = {value: index for index, value in reversed(list(enumerate(main.results)))}  # repeats are copied
    _follow_branches(main, positions)
    writers = {x.node: Writer(index) for x, index in positions.items() if x.node and isinstance(x.node.op, Op)}
    inputs = {param: index for index, param in enumerate(main.params)}
    caches = {
        node: inputs[source]
        for node in writers
        if isinstance(node.op, Op) and node.op.lengthens and (source := _viewed(node.inputs[0])) in inputs
    }
    reads = _reads_of_elements(main) if caches else {}
    for node, index in caches.items():
        assert isinstance(node.op, Op)
        is_alone = node.op.overwrites and node.output in main.results and reads[main.params[index]] == 1
        writers[node] = Writer(writers[node].result, True, index if is_alone else -1)
    return writers


def _follow_branches(region: Region, positions: dict[Value, int]) -> None:
    """What a branch computes for a result is that result, as in Optimum's merged decoders."""
    for node in region.nodes:
        if node.op is IF and any(value in positions for value in node.outputs):
            for branch in node.regions:
                own = set(branch.nodes)
                for outer, inner in zip(node.outputs, branch.results):
                    if outer in positions and inner.node in own:
                        positions.setdefault(inner, positions[outer])
                _follow_branches(branch, positions)


def _viewed(x: Value) -> Value:
    while x.node and isinstance(x.node.op, Op) and x.node.op.regroups:
        x = x.node.inputs[0]
    return x


def _reads_of_elements(main: Region) -> dict[Value, int]:
    """How often the elements of each value are read, through any of its views."""
    reads: dict[Value, int] = defaultdict(int)
    sources: dict[Value, Value] = {}
    results = list(main.results)
    for node in main.walk():
        op = node.op if isinstance(node.op, Op) else None
        if op and op.regroups:
            sources[node.output] = sources.get(node.inputs[0], node.inputs[0])
        for x in node.inputs[1:] if op and (op.regroups or op.measures) else node.inputs:
            reads[sources.get(x, x)] += 1
        results += [x for inner in node.regions for x in inner.results]
    for x in results:
        reads[sources.get(x, x)] += 1
    return reads
