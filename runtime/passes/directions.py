"""Joins the two directions of a recurrent layer, which then share one input product and can run on two cores."""

import numpy as np

from ...ops.base.registry import OPS
from ...ops.linear.epilogue import Epilogue
from ...ops.linear.matmul import dense
from ...ops.tensor.movement import concat
from ..graph.ir import Node, Value
from .rewrite import Rewriter, Rule, rule

RULES: list[Rule] = []


def _direction(g: Rewriter, value: Value) -> tuple[Node, Node] | None:
    """A layer of one direction that starts from zeros, and the product that feeds only it."""
    # By name, so that only a model with such a layer imports its kernels.
    layer = g.sole(value, OPS["recur_packed"]) if "recur_packed" in OPS else None
    if not layer or len(layer.inputs) > 4 or value.rank != 2:
        return None
    cell, *others = layer.attrs["cells"]
    product = g.sole(layer.inputs[0], dense)
    if others or cell.projection or not product or len(product.inputs) > 2 or not product.attrs["epilogue"].is_linear:
        return None
    return (layer, product) if product.inputs[1].dtype.kind == "f" else None


def _bias(product: Node) -> np.ndarray:
    bias = product.attrs["epilogue"].bias
    return np.zeros(product.output.dims[-1], product.output.dtype) if bias is None else bias


@rule(RULES, concat)
def _both_directions(g: Rewriter, node: Node) -> Value | None:
    found = [direction for value in node.inputs if (direction := _direction(g, value))]
    if node.attrs["axis"] != 1 or len(node.inputs) != 2 or len(found) != 2:
        return None
    (a, to_a), (b, to_b) = found
    if to_a.inputs[0] is not to_b.inputs[0] or a.inputs[3] is not b.inputs[3] or a.inputs[1].dims != b.inputs[1].dims:
        return None
    if a.attrs["cells"][0].peepholes != b.attrs["cells"][0].peepholes:
        return None
    weights = g.add(concat, to_a.inputs[1], to_b.inputs[1], axis=1)
    x = g.like(to_a, to_a.inputs[0], weights, epilogue=Epilogue(np.concatenate([_bias(to_a), _bias(to_b)])))
    w, bias = (g.add(concat, a.inputs[index], b.inputs[index], axis=0) for index in (1, 2))
    return g.like(a, x, w, bias, a.inputs[3], cells=(*a.attrs["cells"], *b.attrs["cells"]))
