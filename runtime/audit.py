"""Holds a whole graph to the limits on what it asks for, before any of that is allocated."""

from ..ops.registry import Op
from .folding import known_elements, multiply_adds
from .ir import Graph, Node, Value
from .limits import PACKED_BYTES, UNFOLDED_BYTES, UNFOLDED_WORK, limit_tensor

_PACKING = {"conv", "conv_transpose", "dense", "matmul", "recur_packed", "recur_padded"}  # of their second input
_LANES = 16  # a packed matrix's columns are padded to the widest vector


def _bytes(value: Value) -> int:
    return known_elements(value.dims) * value.dtype.itemsize


def limit_tensors(graph: Graph) -> None:
    """Each tensor's size, and the totals of the constants that were too costly to fold."""
    for name, param in zip(graph.input_names, graph.main.params):
        limit_tensor(_bytes(param), f"input {name!r}")
    unfolded: set[Value] = set()
    total = work = 0
    for node in graph.main.walk():
        for output in node.outputs:
            limit_tensor(_bytes(output), node.origin)
        if isinstance(node.op, Op) and unfolded.issuperset([x for x in node.inputs if x.const is None]):
            unfolded.add(node.output)
            total += _bytes(node.output)
            work += multiply_adds(node.op, node.inputs, node.attrs, known_elements(node.output.dims))
            UNFOLDED_BYTES.enforce(total, graph.file_bytes, node.origin)
            UNFOLDED_WORK.enforce(work, graph.file_bytes, node.origin)


def limit_packing(graph: Graph) -> int:
    """Returns about how many bytes a plan will allocate: each node packs its own weights, and views are copied."""
    total, seen = 0, set()
    for node in graph.main.walk():
        before = total
        for index, x in enumerate(node.inputs):
            if x.const is None:
                continue
            if index == 1 and node.op.name in _PACKING and x.rank > 1:
                total += _packed_bytes(node, x)
            elif x.const.base is not None and x not in seen:
                seen.add(x)
                total += x.const.nbytes
        if total > before:
            PACKED_BYTES.enforce(total, graph.file_bytes, node.origin)
    return total


def _packed_bytes(node: Node, weights: Value) -> int:
    groups, outputs = node.attrs.get("groups", 1), weights.dims[-2 if node.attrs.get("transpose_b") else -1]
    is_depthwise = node.op.name == "conv" and weights.dims[2:] == (1, groups)
    columns = max(outputs if is_depthwise else outputs // groups, 1)
    return _bytes(weights) * max(columns, _LANES) // columns
