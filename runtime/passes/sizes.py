"""Reads each size as late as it can be, so that reading it keeps no product from taking the work that follows."""

from collections import Counter
from collections.abc import Callable, Mapping

from ...ops.tensor.elementwise import binary, unary
from ...ops.tensor.movement import size
from ..graph.ir import Node, Region, Value

_MOST_MOVED = 16  # at one op, or a chain would take quadratic time. The rest are repeats, which the next sweep merges.


def postpone_sizes(main: Region, uses: Mapping[Value, int]) -> bool:
    """`uses` counts the reads of each value. Tells whether any size has moved."""
    measures = Counter(node.inputs[0] for node in main.walk() if node.op is size)
    return _postpone(main, lambda x: uses[x] - measures[x])


def _postpone(region: Region, reads: Callable[[Value], int]) -> bool:
    """A size follows its tensor through the elementwise ops that come before its own first reader."""
    nodes, region.nodes, has_moved = region.nodes, [], False
    sizes: dict[Value, list[Node]] = {}  # by the tensor that each reads
    unread: set[Value] = set()
    for node in nodes:
        region.nodes.append(node)
        unread.difference_update(unread.copy() if node.regions else node.inputs)
        for inner in node.regions:
            has_moved |= _postpone(inner, reads)
        if node.op is size:
            sizes.setdefault(node.inputs[0], []).append(node)
            unread.add(node.output)
        for x in node.inputs if unread and (node.op in (binary, unary) or node.op.name == "quantize") else ():
            if x in sizes and x.dims == node.output.dims and reads(x) == node.inputs.count(x):
                for moved in [each for each in sizes.pop(x) if each.output in unread][:_MOST_MOVED]:
                    moved.inputs, has_moved = [node.output], True
                    sizes.setdefault(node.output, []).append(moved)
                    region.nodes.append(moved)
    if has_moved:
        region.nodes = list(dict.fromkeys(reversed(region.nodes)))[::-1]  # a node that moved keeps its last position
    return has_moved
