"""ONNX's Det."""

from typing import Any

import numpy as np

from ...graph.ir import Value
from ..control import loop
from ..emit import Emitter
from .activations import magnitude
from .op import OnnxOp, at_least, lowers


@lowers("Det", since=11)
def _det(e: Emitter, op: OnnxOp) -> Value:
    """Gaussian elimination in float64, of all the matrices at once, with each column's largest element as its pivot."""
    x = op.input(rank=at_least(2))
    *batch, side, _ = e.shape(x)
    shape = [e.product(batch), side, side]
    matrices = e.reshape(e.cast(e.require_size(x, x.rank - 1, side), np.float64), shape)
    graph = e.graph

    def eliminate(state: list[Any]) -> tuple[Value, list[Value]]:
        e, (step, a, product) = Emitter(graph), state
        rows = e.along(e.count_up(side), 1, 3)
        best = e.top_k(e.where(e.binary("less", rows, step), -1, magnitude(e, e.gather(a, step, 2))), 1, 1)
        swapped = e.where(e.binary("equal", rows, step), best, e.where(e.binary("equal", rows, best), step, rows))
        a = e.gather_along(a, e.expand(swapped, shape), 1)
        row = e.gather(a, step, 1)
        pivot = e.gather(row, step, 2)
        product = e.mul(product, e.where(e.binary("equal", best, step), pivot, e.mul(pivot, -1)))
        changes = e.binary("and", e.binary("less", step, rows), e.binary("not_equal", pivot, 0))
        a = e.where(changes, e.sub(a, e.mul(e.div(e.gather(a, step, 2), pivot), row)), a)
        step = e.add(step, 1)
        return e.binary("less", step, side), [step, a, product]

    first = [e.pack([0]), matrices, e.full([shape[0], 1, 1], 1, np.float64)]
    product = loop(e, e.binary("less", 0, e.product(shape)), first, eliminate)[2]
    return e.cast(e.reshape(product, batch), x.dtype)
