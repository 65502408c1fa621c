"""Paddle's padding ops, as the concatenation of a tensor with its borders."""

from collections.abc import Sequence
from math import nan

from ...graph.ir import Value
from ..emit import Emitter, Size
from .op import PaddleOp, lowers

_MODES = {"constant": "constant", "reflect": "reflect", "edge": "edge", "replicate": "edge", "circular": "wrap"}


def pad_constant(e: Emitter, x: Value, axis: int, before: Size, after: Size, fill: float) -> Value:
    def border(width: Size) -> list[Value]:
        sizes = [width if index == axis else e.size(x, index) for index in range(x.rank)]
        return [] if width == 0 else [e.full(sizes, fill, x.dtype)]

    return e.concat([*border(before), x, *border(after)], axis)


def pad_if_empty(e: Emitter, x: Value, axis: int, length: Size = 1) -> Value:
    """Gives an axis that is empty `length` elements: NaN, or for integers 0."""
    if x.dims[axis] > 0:
        return x
    missing = e.compute("mul", e.compute("sub", 1, e.compute("min", e.size(x, axis), 1)), length)
    return pad_constant(e, x, axis, 0, missing, nan if x.dtype.kind == "f" else 0)


def _pad_with_copies(e: Emitter, x: Value, axis: int, before: Size, after: Size, mode: str) -> Value:
    """By gathering, which refuses a border that is wider than the image."""
    length, lead, trail = e.size(x, axis), e.count_up(before), e.count_up(after)
    if mode == "reflect":
        lead, trail = e.sub(before, lead), e.sub(e.compute("sub", length, 2), trail)
    elif mode == "edge":
        lead, trail = e.mul(lead, 0), e.add(e.mul(trail, 0), e.compute("sub", length, 1))
    else:
        lead = e.add(lead, e.compute("sub", length, before))
    parts = [e.gather(x, lead, axis)] if before else []
    return e.concat([*parts, x, e.gather(x, trail, axis)] if after else [*parts, x], axis)


def _pad_axes(e: Emitter, op: PaddleOp, axes: Sequence[int], pads: list[Size], mode: str, fill: float) -> Value:
    x = op.input()
    if len(pads) != 2 * len(axes) or any(isinstance(pad, int) and pad < 0 for pad in pads):
        raise op.refuse("paddings")
    for axis, before, after in zip(axes, pads[::2], pads[1::2]):
        axis = op.wrap(axis, x.rank)
        if mode == "constant":
            x = pad_constant(e, x, axis, before, after, fill)
        else:
            x = _pad_with_copies(e, x, axis, before, after, mode)
    return x


@lowers("pad")
def _pad(e: Emitter, op: PaddleOp) -> Value:
    return _pad_axes(e, op, range(op.input().rank), op.sizes("paddings"), "constant", op.real("pad_value", 0))


@lowers("pad2d")
def _pad2d(e: Emitter, op: PaddleOp) -> Value:
    axes, mode = (2, 3) if op.is_planar() else (1, 2), op.choice("mode", _MODES, "constant")
    return _pad_axes(e, op, axes, op.sizes("paddings", None, "Paddings"), mode, op.real("pad_value", 0))


@lowers("pad3d")
def _pad3d(e: Emitter, op: PaddleOp) -> Value:
    """Unlike pad2d, it lists the last spatial axis first."""
    axes, mode = (4, 3, 2) if op.is_planar() else (3, 2, 1), op.choice("mode", _MODES, "constant")
    return _pad_axes(e, op, axes, op.sizes("paddings", None, "Paddings"), mode, op.real("value", 0))


@lowers("pad_constant_like")
def _pad_like(e: Emitter, op: PaddleOp) -> Value:
    y = op.input("Y", rank=op.input().rank)
    for axis, size in enumerate(e.shape(op.input())):
        y = pad_constant(e, y, axis, 0, e.compute("sub", size, e.size(y, axis)), op.real("pad_value", 0))
    return y
