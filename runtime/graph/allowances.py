"""Holds a whole graph to the limits on what it asks for, before any of that is allocated."""

from collections.abc import Iterator

import numpy as np

from ...ops.base.registry import Op, known_elements
from ...ops.base.weights import identity, owner
from ..limits import PACKED_BYTES, UNFOLDED_BYTES, UNFOLDED_WORK, limit_tensor
from .folding import multiply_adds
from .ir import Graph, Node, Region, Value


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
    """Returns about how many bytes a plan will allocate: weights are packed, and views are copied."""
    total, seen = 0, set[object]()
    for where, value, packer in _constants(graph.main):
        if packer and isinstance(packer.op, Op) and packer.op.packed_bytes and value.const is not None:
            size = packer.op.packed_bytes(value, packer.attrs)
            form = packer.op, identity(value.const), packer.attrs.get("groups"), packer.attrs.get("blocks")
            # Each node has an epilogue of its own: three rows of the weights at most.
            total += (0 if form in seen else size) + 3 * size // max(value.dims[-2], 1)
            seen.add(form)
        elif value.const is not None and value not in seen and not _is_kept_as_it_is(value.const):
            seen.add(value)
            total += value.const.nbytes
        PACKED_BYTES.enforce(total, graph.file_bytes, where)
    return total


def _is_kept_as_it_is(array: np.ndarray) -> bool:
    whole = owner(array)
    return array.flags.c_contiguous and whole.base is None and whole.nbytes == array.nbytes


def _constants(region: Region, where: str = "the outputs") -> Iterator[tuple[str, Value, Node | None]]:
    """Each read of a constant, with its node if that may pack it."""
    for node in region.nodes:
        for index, x in enumerate(node.inputs):
            if x.const is not None:
                yield node.origin, x, node if index == 1 and x.rank > 1 else None
        for inner in node.regions:
            yield from _constants(inner, node.origin)
    yield from ((where, x, None) for x in region.results if x.const is not None)
