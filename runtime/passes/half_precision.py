"""Stores the large weights in half precision. Everything is still computed in float32."""

import numpy as np

from ...ops.image.conv import conv, conv_transpose, is_depthwise
from ...ops.linear.matmul import dense
from ...ops.tensor.elementwise import cast
from ...ops.tensor.movement import gather
from ..graph.ir import Node, Value
from .rewrite import Rewriter, Rule, producer, rule

RULES: list[Rule] = []
AS_FLOATS: list[Rule] = []  # for a GPU, which has no kernel that widens halves
_FEWEST = 1024  # numbers; fewer save nothing, and may be a table of coordinates that must stay exact
_LARGEST = float(np.finfo(np.float16).max)


def _halved(g: Rewriter, weights: Value) -> Value | None:
    array = weights.const
    if array is None or array.dtype != np.float32 or array.size < _FEWEST:
        return None
    # Folding a normalisation can scale weights out of the range in which half precision keeps its digits.
    return g.constant(array, np.float16) if 2.0**-10 < max(array.max(), -array.min()) <= _LARGEST else None


@rule(RULES, conv, conv_transpose, dense)
def _product(g: Rewriter, node: Node) -> Value | None:
    x, w, *residual = node.inputs
    if node.op is conv and is_depthwise(node.inputs, node.attrs):
        return None
    halved = _halved(g, w)
    return halved and g.like(node, x, halved, *residual)


@rule(RULES, gather)
def _embedding(g: Rewriter, node: Node) -> Value | None:
    table, ids = node.inputs
    halved = _halved(g, table) if table.rank == 2 and node.attrs["axis"] == 0 and table.dims[1] >= 8 else None
    return halved and g.add(cast, g.like(node, halved, ids), dtype=table.dtype)


@rule(AS_FLOATS, cast)
def _widened_table(g: Rewriter, node: Node) -> Value | None:
    rows = producer(node.inputs[0], gather)
    if not rows or rows.inputs[0].const is None or (rows.output.dtype, node.output.dtype) != (np.float16, np.float32):
        return None
    return g.like(rows, g.constant(rows.inputs[0].const, np.float32), rows.inputs[1])
