"""Finds the products that may flush denormals to zero. Every other step keeps them, as IEEE 754 says.

Trained weights hold denormals, and many CPUs take a hundred cycles over each. Flushing changes a product's result by
less than about 1e-27, which matters only if something magnifies that, as a logarithm or a division does, before a
number of ordinary size is added to it.
"""

from enum import IntEnum

import numpy as np

from ...ops.attention import attention
from ...ops.conv import conv, conv_transpose
from ...ops.elementwise import Function, binary, multiply_add, unary
from ...ops.matmul import dense
from ...ops.movement import concat, expand, gather, reshape, size, slice_, transpose
from ...ops.normalize import layer_norm, softmax
from ...ops.pooling import adaptive_pool, pool, reduce
from ...ops.recurrent import recur_packed, recur_padded
from ...ops.resize import resize
from ..ir import Graph, Node, Region, Value


class _Stake(IntEnum):
    """What hangs on the tiny numbers of a value."""

    NOTHING = 0
    SHOWN = 1  # they reach an output, and are still tiny there
    DECISIVE = 2  # they may be magnified or compared


_WITH_EPILOGUE = {conv, conv_transpose, dense}
_PRODUCTS = {*_WITH_EPILOGUE, attention, recur_packed, recur_padded}
_KEEPING_SCALE = {concat, expand, gather, reshape, slice_, transpose, pool, adaptive_pool, resize, attention}
_MAGNIFYING_FUNCTIONS = {"log", "sqrt", "floor", "ceil"}
_LARGEST_GAIN = 2.0**24
_LEAST_ORDINARY = 2.0**-60
_LEAST_NORMAL = np.finfo(np.float32).smallest_normal


def flushing_nodes(graph: Graph) -> set[Node]:
    flushing: set[Node] = set()
    _visit(graph.main, dict.fromkeys(graph.main.results, _Stake.SHOWN), flushing)
    return flushing


def _visit(region: Region, stakes: dict[Value, _Stake], flushing: set[Node]) -> None:
    for node in reversed(region.nodes):
        for inner in node.regions:
            stakes.update(dict.fromkeys(inner.results, _Stake.DECISIVE))
            _visit(inner, stakes, flushing)
        if node.regions or _may_magnify(node):
            stakes.update(dict.fromkeys(node.inputs, _Stake.DECISIVE))
        elif stake := stakes.get(node.output):
            if node.op in _PRODUCTS and stake is _Stake.SHOWN and any(map(_holds_denormals, node.inputs)):
                flushing.add(node)
            for x in () if _drowns(node) else node.inputs:
                stakes[x] = max(stake, stakes.get(x, stake))
        elif node.op in _PRODUCTS:
            flushing.add(node)


def _may_magnify(node: Node) -> bool:
    """Whether a tiny change in an input can be more than a tiny change in the output."""
    op, kind = node.op, node.attrs.get("kind")
    if op in _KEEPING_SCALE or op is softmax or op is size:
        return False
    if op is unary:
        return _magnifies(node.attrs["function"])
    if op in _WITH_EPILOGUE:
        epilogue = node.attrs["epilogue"]
        gains = [node.inputs[1].const] + ([] if epilogue.scale is None else [epilogue.scale])
        return _magnifies(epilogue.function) or not all(map(_is_small_gain, gains))
    if op in _PRODUCTS:
        return not _is_small_gain(node.inputs[1].const)
    if op is layer_norm:
        return node.attrs["epsilon"] < _LARGEST_GAIN**-2
    if op is multiply_add or (op is binary and kind == "mul"):
        return not all(map(_is_ordinary_factor, node.inputs[:2]))
    return not (op in (binary, reduce) and kind in ("add", "sub", "sum", "mean", "max", "min"))


def _magnifies(function: Function) -> bool:
    is_steep = function.kind != "clamp" and abs(function.a) > _LARGEST_GAIN
    return is_steep or function.kind in _MAGNIFYING_FUNCTIONS


def _is_small_gain(array: np.ndarray | None) -> bool:
    if array is None:
        return False
    return array.dtype == np.float16 or bool(max(array.max(initial=0), -array.min(initial=0)) <= _LARGEST_GAIN)


def _is_ordinary_factor(x: Value) -> bool:
    """A layer's result is taken to be; an input, a reciprocal or a power may be huge."""
    if x.node is None:
        return _is_small_gain(x.const)
    if x.node.op is unary:
        return bool(x.node.attrs["function"].kind != "exp")
    return x.node.op in _PRODUCTS or x.node.op is layer_norm


def _drowns(node: Node) -> bool:
    """Whether the inputs' tiny numbers are lost in a sum with ordinary ones."""
    if node.op in _WITH_EPILOGUE:
        bias = node.attrs["epilogue"].bias
        return bias is not None and bool(np.abs(bias).min(initial=1) >= _LEAST_ORDINARY)
    return node.op is softmax or node.op is size


def _holds_denormals(x: Value) -> bool:
    if x.const is None or x.dtype != np.float32:
        return False
    return bool(((np.abs(x.const) < _LEAST_NORMAL) & (x.const != 0)).any())
