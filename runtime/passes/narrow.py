"""For precision="int16" and "int8": marks the float products that run faster in integers on this CPU."""

from functools import partial

import numpy as np

from ...ops.base._isa import chosen
from ...ops.base.registry import known_elements
from ...ops.base.weights import largest_magnitude
from ...ops.image._winograd import cost_ratio
from ...ops.image.conv import conv
from ...ops.linear.matmul import dense
from ...ops.linear.narrow import MOST_DEPTH
from ..graph.ir import Node, Value
from .rewrite import Rewriter, Rule

# In float32 multiply-adds for each output: to round one input, and to scale and store one sum beyond what floats take.
_ROUNDING_COST, _FINISHING_COST = 12, 4
_WORTHWHILE = 0.85  # of the float32 time: a smaller gain is not worth the error
_FEWEST_INT8_INPUTS = 64  # in one sum. The errors of fewer don't average out


def rules(precision: str) -> list[Rule]:
    """Under "int8", a layer that is too shallow for it may still take int16."""
    isa = chosen()
    speeds = {each: isa.speed(each) for each in ("int16", precision)}
    return [Rule((conv, dense), partial(_narrow, speeds))]


def _narrow(speeds: dict[str, float], g: Rewriter, node: Node) -> Value | None:
    x, w = node.inputs[:2]
    if w.const is None or w.dtype != np.float32 or node.attrs.get("precision") or node.attrs.get("planar"):
        return None
    depth, columns = known_elements(w.dims[:-1]), w.dims[-1] // node.attrs.get("groups", 1)
    if not 0 < depth <= MOST_DEPTH or not columns:
        return None
    costs = {
        precision: 1 / speed + _ROUNDING_COST / columns + _FINISHING_COST / depth
        for precision, speed in speeds.items()
        if precision != "int8" or depth >= _FEWEST_INT8_INPUTS
    }
    best = min(costs, key=costs.__getitem__)
    in_floats = cost_ratio(node.attrs["window"], x, w) if node.op is conv and node.attrs["groups"] == 1 else 1
    if costs[best] > _WORTHWHILE * in_floats or not np.isfinite(largest_magnitude(w.const, g.graph.weights)):
        return None
    return g.like(node, precision=best)
