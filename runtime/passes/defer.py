"""Moves the steps that enlarge an image to just before their one reader, so that the two can run in bands."""

from collections import Counter

from ...ops.image.conv import conv
from ...ops.image.resize import resize
from ...ops.tensor.elementwise import binary, multiply_add, unary
from ...ops.tensor.movement import concat
from ..graph.ir import Node, Region, Value

_MOST_KEPT = 4  # images, for one that waits; or a sum of many terms would keep them all until its end


def defer_large_images(main: Region) -> None:
    reads = Counter(main.reads())
    read_here = {x for node in main.nodes for x in node.inputs}
    waiting: dict[Value, Node] = {}
    kept: dict[Value, int] = {}
    nodes: list[Node] = []
    for node in main.nodes:
        if not node.regions and reads[node.output] == 1 and node.output in read_here and _can_wait(node, waiting):
            counts = [kept[x] if x in waiting else _is_image(x) for x in node.inputs]
            kept[node.output] = max(counts) if node.op is concat else sum(counts)
            if kept[node.output] <= _MOST_KEPT:
                waiting[node.output] = node
                continue
        last_first, pending = [], [node]
        while pending:
            last_first.append(pending.pop())
            pending += [waiting.pop(x) for x in last_first[-1].inputs if x in waiting]
        nodes += reversed(last_first)
    main.nodes = nodes


def _is_image(x: Value) -> bool:
    return x.const is None and x.rank > 1 and x.dims[1] != 1


def _can_wait(node: Node, waiting: dict[Value, Node]) -> bool:
    """Whether its inputs, which must then be kept, are likely to be no larger than its output."""
    if node.output.rank != 4 or node.output.dims[1] == 1:
        return False
    if node.op is resize:
        return min(node.attrs.get("factor") or [1]) >= 1
    if node.op is conv:
        keeps_size = node.attrs["window"].stride == (1, 1) and len(node.inputs) == 2
        return keeps_size and node.output.dims[3] >= node.inputs[1].dims[2] * node.attrs["groups"]
    kept = [x for x in node.inputs if x not in waiting and _is_image(x)]
    return node.op is concat or (node.op in (binary, multiply_add, unary) and len(kept) <= 1)
