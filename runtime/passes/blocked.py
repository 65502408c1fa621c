"""Chooses how a dense layer multiplies by weights that are codes. They stay packed, except on a GPU."""

import numpy as np

from ...ops.linear.blocks import Blocks, gains_by_bytes
from ...ops.linear.matmul import dense
from ..graph.ir import Node, Value
from .rewrite import Rewriter, Rule, rule

AS_CODES: list[Rule] = []  # for the integer weights that no integer product has taken
IN_BYTES: list[Rule] = []  # for precision="int8"
AS_FLOATS: list[Rule] = []


@rule(AS_CODES, dense)
def _one_block(g: Rewriter, node: Node) -> Value | None:
    """A column of 8-bit levels is a block of bytes, whose scale is left to the epilogue's gain."""
    x, w, *residual = node.inputs
    if w.const is None or not w.const.size or w.dtype.kind != "i" or x.dtype != np.float32:
        return None

    def coded(levels: np.ndarray) -> tuple[Value, Blocks] | None:
        zeros = -levels.min(0, keepdims=True, initial=0).astype(np.int64)
        if (levels.max(0, initial=0) + zeros).max() > 255:
            return None
        points = zeros.astype(np.uint8)
        codes = g.constant(np.add(levels, points, dtype=np.uint8, casting="unsafe", order="F"))  # it wraps to the sum
        return codes, Blocks(len(levels), 8, len(levels), np.ones(zeros.shape, np.float16), points)

    found = g.graph.weights.get(w.const, "one block", coded)
    return found and g.like(node, x, found[0], *residual, blocks=found[1])


@rule(IN_BYTES, dense)
def _rounded_input(g: Rewriter, node: Node) -> Value | None:
    blocks = node.attrs.get("blocks")
    return (
        g.like(node, precision="int8")
        if blocks and not node.attrs.get("precision") and gains_by_bytes(blocks)
        else None
    )


@rule(AS_FLOATS, dense)
def _widened(g: Rewriter, node: Node) -> Value | None:
    (x, w, *residual), epilogue, blocks = node.inputs, node.attrs["epilogue"], node.attrs.get("blocks")
    if not blocks or w.const is None:
        return None
    weights = g.constant(blocks.widened(w.const) * (1 if epilogue.gain is None else epilogue.gain))
    return g.add(dense, x, weights, *residual, epilogue=epilogue._replace(gain=None))
