"""Moves out of a loop the work that is the same on every trip."""

from ...ops.elementwise import cast, unary
from ...ops.matmul import dense
from ...ops.movement import size, transpose
from ..ir import LOOP, Node, Region

# A loop's condition may be what keeps a reshape or an index from failing. It is not what keeps these from it.
_SAFE = (cast, dense, size, transpose, unary)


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
        if node.op in _SAFE and varying.isdisjoint(node.inputs):
            taken.append(node)
        else:
            kept.append(node)
            varying.update(node.outputs)
    body.nodes = kept
    return taken
