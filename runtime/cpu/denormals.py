"""Finds the products that may flush denormals to zero. Every other step keeps them, as IEEE 754 says.

Trained weights hold denormals, and many CPUs take a hundred cycles over each. Flushing changes a product's result by
less than about 1e-27, which matters only if something magnifies that, as a logarithm or a division does, before a
number of ordinary size is added to it.
"""

from enum import IntEnum
from typing import Any

import numpy as np

from ...ops.base.registry import LARGEST_GAIN, Op
from ...ops.base.weights import WeightStore, largest_magnitude
from ..graph.ir import Graph, Node, Region, Value


class _Stake(IntEnum):
    """What hangs on the tiny numbers of a value."""

    NOTHING = 0
    SHOWN = 1  # they reach an output, and are still tiny there
    DECISIVE = 2  # they may be magnified or compared


_LEAST_ORDINARY = 2.0**-60
_LEAST_NORMAL = np.finfo(np.float32).smallest_normal


def flushing_nodes(graph: Graph) -> set[Node]:
    flushing: set[Node] = set()
    _visit(graph.main, dict.fromkeys(graph.main.results, _Stake.SHOWN), flushing, graph.weights)
    return flushing


def _visit(region: Region, stakes: dict[Value, _Stake], flushing: set[Node], store: WeightStore) -> None:
    gains: dict[Value, float] = {}  # by which the layers after a value may multiply it, before it is drowned
    for node in reversed(region.nodes):
        for inner in node.regions:
            stakes.update(dict.fromkeys(inner.results, _Stake.DECISIVE))
            _visit(inner, stakes, flushing, store)
        gain = _gain(node, store) * (1 if _drowns(node) else max([1, *(gains.get(y, 1) for y in node.outputs)]))
        gains.update({x: gain for x in node.inputs if gain > gains.get(x, 1)})
        if gain > LARGEST_GAIN or _may_magnify(node, store):
            stakes.update(dict.fromkeys(node.inputs, _Stake.DECISIVE))
        elif stake := stakes.get(node.output):
            if _is_product(node) and stake is _Stake.SHOWN and any(_holds_denormals(x, store) for x in node.inputs):
                flushing.add(node)
            for x in () if _drowns(node) else node.inputs:
                stakes[x] = max(stake, stakes.get(x, stake))
        elif _is_product(node):
            flushing.add(node)


def _is_product(node: Node) -> bool:
    return isinstance(node.op, Op) and node.op.product and node.op.keeps_scale


def _gain(node: Node, store: WeightStore) -> float:
    """The largest constant factor, if that is over 1."""
    op = node.op
    if not isinstance(op, Op) or not (op.product or op.multiplies(node.inputs, node.attrs)):
        return 1
    factors = [x.const for x in node.inputs[:2] if x.const is not None and x.dtype == np.float32]
    return max([1, *(largest_magnitude(factor, store) for factor in factors)])


def _may_magnify(node: Node, store: WeightStore) -> bool:
    """Whether a tiny change in an input can be more than a tiny change in the output."""
    op = node.op
    if not isinstance(op, Op) or not op.keeps_scale or op.magnifies(node.inputs, node.attrs):
        return True
    epilogue = node.attrs.get("epilogue")
    if epilogue and epilogue.function.magnifies:
        return True
    if epilogue and epilogue.scale is not None and not _is_small_gain(epilogue.scale, store):
        return True
    if (blocks := node.attrs.get("blocks")) and not _is_small_gain(blocks.scales, store):
        return True
    if op.multiplies(node.inputs, node.attrs):
        return not all(_is_ordinary_factor(x, store) for x in node.inputs[:2])
    return bool(op.product and op.weights) and not _is_small_constant(node.inputs[1], store)


def _is_small_gain(array: np.ndarray, store: WeightStore) -> bool:
    return array.dtype != np.float32 or largest_magnitude(array, store) <= LARGEST_GAIN


def _is_small_constant(x: Value, store: WeightStore) -> bool:
    return x.const is not None and x.dtype != np.float64 and _is_small_gain(x.const, store)


def _is_ordinary_factor(x: Value, store: WeightStore) -> bool:
    """A layer's result is taken to be; an input, a reciprocal or a power may be huge."""
    if x.node is None:
        return _is_small_constant(x, store)
    return _is_product(x.node) or (isinstance(x.node.op, Op) and x.node.op.moderate(x.node.inputs, x.node.attrs))


def _drowns(node: Node) -> bool:
    """Whether the inputs' tiny numbers are lost in a sum with ordinary ones."""
    if epilogue := node.attrs.get("epilogue"):
        return epilogue.bias is not None and bool(np.abs(epilogue.bias).min(initial=1) >= _LEAST_ORDINARY)
    return isinstance(node.op, Op) and node.op.drowns


def _holds_denormals(x: Value, store: WeightStore) -> bool:
    if x.const is None or x.dtype != np.float32:
        return False
    return store.get(x.const, "denormals", _has_denormal)


def _has_denormal(array: np.ndarray) -> bool:
    """In pieces, which stay in the cache."""
    pieces: Any = np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], buffersize=1 << 14)
    return any(((np.abs(piece) < _LEAST_NORMAL) & (piece != 0)).any() for piece in pieces)
