"""Makes one step of an RMS norm and one of rotary positions, and lets attention read a cache where it lies."""

import numpy as np

from ...ops.linear.attention import attention
from ...ops.sequence.tokens import rotate_halves
from ...ops.tensor.elementwise import binary, where
from ...ops.tensor.movement import concat, expand, reshape, size, slice_
from ...ops.tensor.normalize import rms_norm
from ..graph.ir import Node, Value
from .equal_sizes import unless_equal
from .matching import either_way, per_channel, scaled
from .recognition import over_root_mean_square
from .rewrite import Rewriter, Rule, producer, rule

RULES: list[Rule] = []


@rule(RULES, binary, kinds="mul div")
def _rms_norm(g: Rewriter, node: Node) -> Value | None:
    if not (found := over_root_mean_square(node)):
        return None
    x, epsilon = found
    return g.add(rms_norm, x, g.constant(np.ones(x.dims[-1], np.float32)), epsilon=epsilon)


@rule(RULES, binary, kinds="mul")
def _rms_scale(g: Rewriter, node: Node) -> Value | None:
    for value, other in either_way(node, "mul"):
        norm = g.sole(value, rms_norm)
        if norm and (scale := norm.inputs[1].const) is not None and (by := per_channel(other, value)) is not None:
            return g.like(norm, norm.inputs[0], g.constant(scale * by))
    return None


def _halved(first: Value, second: Value) -> Value | None:
    """The tensor of rank 4 whose rows these are the two halves of."""
    a, b = producer(first, slice_), producer(second, slice_)
    if not a or not b or (x := a.inputs[0]) is not b.inputs[0] or x.rank != 4 or x.dims[3] < 2 or x.dims[3] % 2:
        return None
    half = x.dims[3] // 2
    for part, begins in ((a, 0), (b, half)):
        start = part.inputs[1].const
        if part.attrs["axis"] != 3 or part.attrs.get("step", 1) != 1 or part.output.dims[3] != half:
            return None
        if start is None or start.item() not in (begins, begins - 2 * half):
            return None
    return x


def _rotated(g: Rewriter, x: Value, cos: Value, sin: Value, width: int) -> Value | None:
    fits = x.dtype == np.float32 and all(table.rank == 4 and table.dims[3] == width for table in (cos, sin))
    return g.add(rotate_halves, x, cos, sin) if fits else None


def _factors(g: Rewriter, value: Value) -> tuple[tuple[Value, Value], ...]:
    return either_way(g.sole(value, binary), "mul")


@rule(RULES, concat)
def _halves_rotated_apart(g: Rewriter, node: Node) -> Value | None:
    """[a cos - b sin, a sin + b cos], where x is [a, b]."""
    if node.attrs["axis"] != 3 or len(node.inputs) != 2:
        return None
    first, second = (g.sole(part, binary) for part in node.inputs)
    if not first or first.attrs["kind"] != "sub":
        return None
    for a, cos in _factors(g, first.inputs[0]):
        for b, sin in _factors(g, first.inputs[1]):
            x, terms = _halved(a, b), either_way(second, "add")
            if x and any((a, sin) in _factors(g, p) and (b, cos) in _factors(g, q) for p, q in terms):
                return _rotated(g, x, cos, sin, a.dims[3])
    return None


@rule(RULES, binary, kinds="add")
def _halves_swapped(g: Rewriter, node: Node) -> Value | None:
    """x cos + [-b, a] sin, where x is [a, b]."""
    for straight, crossed in either_way(node, "add"):
        for swapped, sin in _factors(g, crossed):
            joined = g.sole(swapped, concat)
            if not joined or joined.attrs["axis"] != 3 or len(joined.inputs) != 2:
                continue
            negated = scaled(joined.inputs[0].node)
            x = _halved(joined.inputs[1], negated[0]) if negated and negated[1] == -1 else None
            for value, cos in _factors(g, straight):
                if value is x:
                    return _rotated(g, value, cos, sin, value.dims[3])
    return None


def _repeated(value: Value) -> tuple[Value, list[Value]] | None:
    """The x of [batch, heads, 1, length, depth] and the value's sizes, if it repeats each head of x.

    The value's length may have another name: with the other sizes equal, its reshape checks that it is the same.
    """
    merged = producer(value, reshape)
    spread = merged and producer(merged.inputs[0], expand)
    if not merged or not spread or (x := spread.inputs[0]).rank != 5 or spread.output.rank != 5:
        return None
    batch, heads, copies, length, depth = spread.output.dims
    if x.dims != (batch, heads, 1, length, depth) or min(heads, copies) < 1:
        return None
    return (x, merged.inputs[1:]) if value.dims == (batch, heads * copies, value.dims[2], depth) else None


@rule(RULES, size)
def _size_of_repeated(g: Rewriter, node: Node) -> Value | None:
    """Or else heads that attention reads in place would still be repeated, only to be measured."""
    merged = producer(node.inputs[0], reshape)
    if not merged or not _repeated(merged.output):
        return None
    given = merged.inputs[1 + node.attrs["axis"]]
    found = unless_equal(producer(given, where))  # ONNX reads a size of 0 specially
    if not found or found[2].const is None or found[2].const.item() < 0 or given.symbol not in (0, node.output.symbol):
        return None
    given.symbol = node.output.symbol
    return given


def _whole_cache(value: Value, length: int) -> Value | None:
    """The x of which this is checked to be the first `length` tokens."""
    checked = producer(value, reshape)
    part = checked and producer(checked.inputs[0], slice_)
    if not checked or not part or part.attrs["axis"] != 2 or part.attrs.get("step", 1) != 1:
        return None
    x, start, stop = part.inputs
    if start.const is None or start.const.item() != 0 or value.dims[:2] + value.dims[3:] != x.dims[:2] + x.dims[3:]:
        return None
    return x if x.rank == 4 and length < 0 and stop.symbol == checked.inputs[3].symbol == length else None


@rule(RULES, attention)
def _spare_keys(g: Rewriter, node: Node) -> Value | None:
    q, k, v, *masks = node.inputs
    by_head = node.attrs.get("head_major", (False,) * 3)
    if "spare_keys" in node.attrs or len(masks) != 1 or not masks[0].rank or not all(by_head):
        return None
    keys, values = (_whole_cache(x, masks[0].dims[-1]) for x in (k, v))
    if not keys or not values or keys.dims[2] != values.dims[2]:
        return None
    return g.like(node, q, keys, values, *masks, spare_keys=True)


@rule(RULES, attention)
def _shared_heads(g: Rewriter, node: Node) -> Value | None:
    heads, (q, k, v, *masks) = node.attrs["heads"], node.inputs
    by_head = node.attrs.get("head_major", (False,) * 3)
    if "group" in node.attrs or not all(by_head[1:]) or k.dims[1] != heads or v.dims[1] != heads:
        return None
    keys, values = _repeated(k), _repeated(v)
    if not keys or not values or (count := keys[0].dims[1]) != values[0].dims[1]:
        return None
    shared = [g.add(reshape, x, batch, count, length, depth) for x, (batch, _, length, depth) in (keys, values)]
    return g.like(node, q, *shared, *masks, group=heads // count)
