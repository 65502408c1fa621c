"""Rearranges linear steps in a row, where that is less work."""

import numpy as np

from ...ops.image.conv import conv
from ...ops.image.window import Window
from ...ops.linear.matmul import dense
from ...ops.tensor.reductions import reduce
from ..graph.ir import Node, Value
from .rewrite import Rewriter, Rule, producer, rule

RULES: list[Rule] = []
_MOST_WORK = 1 << 27  # multiply-adds at load


def _is_plain(node: Node) -> bool:
    w = node.inputs[1].const
    return w is not None and w.dtype == np.float32 and node.attrs.get("groups", 1) == 1


@rule(RULES, conv, dense)
def _two_products(g: Rewriter, node: Node) -> Value | None:
    """(x a + c) b == x (a b) + c b, where b takes one pixel at a time."""
    first = g.sole(node.inputs[0], conv if node.op is conv else dense)
    if not first or len(first.inputs) > 2 or not first.attrs["epilogue"].is_linear or node.attrs.get("planar"):
        return None
    if not (_is_plain(first) and _is_plain(node)) or node.attrs.get("window", Window((1, 1))) != Window((1, 1)):
        return None
    a, b = first.inputs[1].const, node.inputs[1].const
    assert a is not None and b is not None
    middle, outputs = node.inputs[1].dims[-2:]
    b = b.reshape(middle, outputs)
    if a.size * outputs >= (a.size + b.size) * middle or a.size * outputs > _MOST_WORK:
        return None
    inner, epilogue = first.attrs["epilogue"].bias, node.attrs["epilogue"]
    if inner is not None:
        outer = 0 if epilogue.bias is None else epilogue.bias
        epilogue = epilogue._replace(bias=(np.einsum("i,io->o", inner, b, dtype=float) + outer).astype(np.float32))
    joined = np.einsum("...i,io->...o", a, b)  # einsum, since BLAS would wake its own threads
    return g.like(first, first.inputs[0], g.constant(joined), *node.inputs[2:], epilogue=epilogue)


@rule(RULES, reduce)
def _mean_of_a_product(g: Rewriter, node: Node) -> Value | None:
    """mean(x a + c) == mean(x) a + c, over pixels. Squeeze-excite then need not wait for a widened image."""
    product = producer(node.inputs[0], conv)
    if not product or (node.attrs["kind"], node.attrs["axes"]) != ("mean", (1, 3)) or not _is_plain(product):
        return None
    x, w, *residual = product.inputs
    if residual or product.attrs["window"] != Window((1, 1)) or product.attrs.get("planar") or w.dims[2] > w.dims[3]:
        return None
    return g.like(product, g.like(node, x), w) if product.attrs["epilogue"].is_linear else None
