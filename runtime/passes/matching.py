"""What rules ask about nodes and constants."""

import numpy as np

from ...ops.tensor.elementwise import binary
from ..graph.ir import Node, Value
from ..limits import FOLD_LIMIT

_FLOAT32 = np.dtype(np.float32)  # compares several times faster than the scalar type


def either_way(node: Node | None, kind: str) -> tuple[tuple[Value, Value], ...]:
    """The operands of a commutative float32 op of this kind, in both orders."""
    if node and node.op is binary and node.attrs["kind"] == kind and node.output.dtype == _FLOAT32:
        a, b = node.inputs
        return (a, b), (b, a)
    return ()


def per_channel(value: Value, of: Value) -> np.ndarray | None:
    """A finite constant that varies along nothing but the last axis of `of`, as one float for each channel."""
    array = value.const
    if array is None or value.rank > of.rank or value.dims[:-1].count(1) < value.rank - 1:
        return None
    if array.size not in (1, of.dims[-1]) or not np.isfinite(array).all():
        return None
    if of.dims[-1] > max(array.size, FOLD_LIMIT):  # a file may declare any number of channels
        return None
    return np.full(of.dims[-1], array.ravel())


def is_moderate(array: np.ndarray | float) -> bool:
    """Whether its reciprocal is far from both overflowing and being flushed to zero."""
    if isinstance(array, float):
        return 1e-30 < abs(array) < 1e30
    magnitude = np.abs(array)
    return bool(((magnitude > 1e-30) & (magnitude < 1e30)).all())


def number(value: Value, beside: Value) -> float | None:
    """The one moderate float32 that `value` holds, if broadcasting it leaves the shape of `beside` alone."""
    array = value.const
    if array is None or array.size != 1 or array.dtype != _FLOAT32 or value.rank > beside.rank:
        return None
    return held if is_moderate(held := array.item()) else None


def scaled(node: Node | None) -> tuple[Value, float] | None:
    """(x, s), if the node is x * s or x / (1 / s) for a number s."""
    if not node or node.op is not binary:
        return None
    for x, other in either_way(node, "mul"):
        if s := number(other, x):
            return x, s
    if node.attrs["kind"] == "div" and (s := number(*node.inputs[::-1])):
        return node.inputs[0], 1 / s
    return None


def shifted(node: Node | None) -> tuple[Value, float] | None:
    """(x, t), if the node is x + t for a number t."""
    for x, other in either_way(node, "add"):
        if t := number(other, x):
            return x, t
    return None
