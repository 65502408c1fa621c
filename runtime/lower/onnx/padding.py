"""ONNX's padding, whose widths may be negative or computed while the model runs."""

from ...graph.ir import Value
from ..emit import Emitter, Operand, Size
from .late_axes import late_axes, late_count, spread
from .op import OnnxOp, at_least, lowers
from .sizes import is_length


def _cropped(e: Emitter, x: Value, axis: int, before: Size, after: Size) -> Value:
    """x less what negative widths take off it."""
    if is_length(before) and is_length(after):
        return x
    stop = e.compute("max", e.compute("add", e.size(x, axis), e.compute("min", after, 0)), 0)
    return e.slice(x, axis, e.compute("sub", 0, e.compute("min", before, 0)), stop)


def pad(e: Emitter, x: Value, axis: int, before: Size, after: Size, fill: Operand = 0) -> Value:
    def border(width: Size) -> list[Value]:
        sizes = [e.compute("max", width, 0) if index == axis else e.size(x, index) for index in range(x.rank)]
        return [] if sizes[axis] == 0 else [e.full(sizes, fill, x.dtype)]

    return _cropped(e, e.concat([*border(before), x, *border(after)], axis), axis, before, after)


def _pad_with_copies(e: Emitter, x: Value, axis: int, before: Size, after: Size, mode: str) -> Value:
    x, before, after = _cropped(e, x, axis, before, after), e.compute("max", before, 0), e.compute("max", after, 0)
    length = e.size(x, axis)
    last = e.compute("sub", length, 1)

    def border(start: Size, width: Size) -> list[Value]:
        positions = e.add(e.count_up(width), start)
        if mode == "edge":
            positions = e.binary("min", e.binary("max", positions, 0), last)
        elif mode == "wrap":
            positions = e.binary("mod", positions, e.compute("max", length, 1))
        else:
            period = e.compute("max", e.compute("mul", last, 2), 1)
            positions = e.binary("mod", positions, period)
            positions = e.binary("min", positions, e.sub(period, positions))
        return [] if width == 0 else [e.gather(x, positions, axis)]

    return e.concat([*border(e.compute("sub", 0, before), before), x, *border(length, after)], axis)


@lowers("Pad", attrs="mode pads value", since=2)
def _pad(e: Emitter, op: OnnxOp) -> Value:
    x, pads, mode = op.input(), op.sizes("pads", 1), op.word("mode", "constant reflect edge wrap")
    if count := late_count(op, 3):
        listed = late_axes(e, op, 3, op.input(0, at_least(1)).rank)
        pads = [*spread(e, listed, pads[:count], 0), *spread(e, listed, pads[count:], 0)]
    axes, fill = op.axes(x.rank, range(x.rank), None if count else 3), op.optional(2)
    if len(pads) != 2 * len(axes):
        raise op.error(f"needs two pads for each of {len(axes)} axes, got {len(pads)}")
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        if mode == "constant":
            x = pad(e, x, axis, before, after, fill if fill and 0 not in fill.dims else op.real("value", 0))
        else:
            x = _pad_with_copies(e, x, axis, before, after, mode)
    return x
