"""Moves out of a loop the work that is the same on every trip."""

from ...ops.base.registry import Op
from ..graph.ir import LOOP, Node, Region


def hoist_invariants(region: Region) -> None:
    nodes: list[Node] = []
    for node in region.nodes:
        for inner in node.regions:
            hoist_invariants(inner)
        if node.op is LOOP:
            nodes += _take_invariants(*node.regions)
        nodes.append(node)
    region.nodes = nodes


def _take_invariants(body: Region) -> list[Node]:
    varying, taken, kept = set(body.params), [], []
    for node in body.nodes:
        # A loop's condition may be what keeps a reshape or an index from failing.
        if isinstance(node.op, Op) and node.op.infallible and varying.isdisjoint(node.inputs):
            taken.append(node)
        else:
            kept.append(node)
            varying.update(node.outputs)
    body.nodes = kept
    return taken
