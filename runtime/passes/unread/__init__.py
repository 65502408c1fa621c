"""Computes only the rows that are read. A row is one position of one sequence, in a tensor [batch, length, ...]."""

from ....ops.tensor.elementwise import binary
from ....ops.tensor.movement import gather, slice_
from ...graph.ir import Graph, Node
from ..rewrite import Rewriter
from .bounds import Bounds
from .pads import skip_pads_before_pick, skip_pads_before_product, zeroed_rows
from .picks import move_back, picks_few
from .stretch import Editor, is_layer


def skip_unread_rows(graph: Graph) -> None:
    ends = [node for node in graph.main.nodes if _may_end_stretch(node)]
    if not ends:
        return
    editor, bounds = Editor(graph), Bounds(graph)
    for end in reversed(ends):
        if end in editor.searched:
            continue
        graph.origin = end.origin
        if end.op is binary:
            skip_pads_before_product(editor, bounds, end)
        elif tail := editor.stretch_before(end):
            move_back(editor, end, tail, skip_pads_before_pick(editor, bounds, end, tail))
    if editor.finish():
        Rewriter(graph).run()


def _may_end_stretch(node: Node) -> bool:
    if node.op is binary:
        return zeroed_rows(node) is not None
    return node.op in (gather, slice_) and is_layer(node.inputs[0].node) and picks_few(node)
