"""Paddle's convolutions, and the padding attributes that pooling shares with them.

A volume is a stack of images, so an op on volumes has two windows: one over its depth, and one over each image.
"""

from collections.abc import Sequence
from functools import reduce

from ....ops.image.conv import conv, conv_transpose
from ....ops.image.window import Pair, Window
from ....ops.linear.epilogue import Epilogue
from ...graph.ir import Value
from ..emit import Emitter, Size
from .op import PaddleOp, lowers
from .padding import pad_constant
from .quantization import integer_weights, stored_weight

_NO_PADS = ((0, 0), (0, 0))
_DEEPEST_FILTER = 256  # each layer of a filter is a convolution of its own


def per_axis(op: PaddleOp, name: str, count: int, default: int | None = None, least: int = 1) -> list[int]:
    values = op.integers(name, None if default is None else [default] * count)
    if len(values) != count or min(values) < least:
        raise op.refuse(name)
    return values


def read_windows(op: PaddleOp, size: Sequence[int], dilation: Sequence[int] = ()) -> tuple[Window, Window]:
    """The windows over the depth (as rows) and over the image. For two axes, the first does nothing."""
    axes = len(size)
    stride, dilation = per_axis(op, "strides", axes, 1), dilation or per_axis(op, "dilations", axes, 1)
    pads = op.integers("paddings", [0] * axes)
    if len(pads) not in (axes, 2 * axes) or min(pads) < 0:
        raise op.refuse("paddings")
    margins = list(zip(pads, pads) if len(pads) == axes else zip(pads[::2], pads[1::2]))
    explicit, same = op.choice("padding_algorithm", {"EXPLICIT": (1, 0), "VALID": (0, 0), "SAME": (0, 1)}, "EXPLICIT")
    dilation = [1] * axes if same else dilation  # Paddle drops it here
    slides = list(zip(size, stride, margins if explicit else [(0, 0)] * axes, dilation))
    still = (1, 1, (0, 0), 1)

    def window(rows: tuple[int, int, Pair, int], cols: tuple[int, int, Pair, int]) -> Window:
        return Window((rows[0], cols[0]), (rows[1], cols[1]), (rows[2], cols[2]), (rows[3], cols[3]), bool(same))

    return window(slides[0] if axes == 3 else still, still), window(*slides[-2:])


def read_window(op: PaddleOp, size: Sequence[int], dilation: Sequence[int] = ()) -> Window:
    return read_windows(op, size, dilation)[1]


def channels_last(e: Emitter, op: PaddleOp, slot: str, axes: int) -> Value:
    x = op.input(slot)
    if x.rank != axes + 2:
        raise op.error(f"needs {'an image' if axes == 2 else 'a volume'} of rank {axes + 2}, got {x}")
    return e.move_axis(x, 1, x.rank - 1) if op.is_planar() else x


def as_given(e: Emitter, op: PaddleOp, y: Value) -> Value:
    """Undoes channels_last."""
    return e.move_axis(y, y.rank - 1, 1) if op.is_planar() else y


def _operands(e: Emitter, op: PaddleOp, axes: int) -> tuple[Value, Value, int]:
    x = channels_last(e, op, "Input", axes)
    w, groups = stored_weight(e, op, "Filter", x, 0), op.integer("groups", 1)
    if w.rank != axes + 2 or min(w.dims[2:]) < 1 or (axes == 3 and w.dims[2] > _DEEPEST_FILTER):
        raise op.error(f"the filter must have rank {axes + 2} and a fixed window, got {w}")
    if groups < 1:
        raise op.refuse("groups")
    return x, w, groups


def _finished(e: Emitter, op: PaddleOp, y: Value) -> Value:
    bias = op.optional("Bias")
    return as_given(e, op, e.add(y, e.along(bias, y.rank - 1, y.rank)) if bias else y)


def _convolved(e: Emitter, x: Value, w: Value, window: Window, groups: int) -> Value:
    return e.graph.add(conv, x, e.transpose(w, 2, 3, 1, 0), window=window, groups=groups, epilogue=Epilogue())


def _layers(e: Emitter, w: Value) -> list[Value]:
    return [e.squeeze(e.slice(w, 2, layer, layer + 1), [2]) for layer in range(w.dims[2])]


@lowers("conv2d", "depthwise_conv2d", output="Output")
def _conv2d(e: Emitter, op: PaddleOp) -> Value:
    x, w, groups = _operands(e, op, 2)
    stored = integer_weights(op.input("Input"), w)
    w, scales = (stored and stored.by_output(e, 0)) or (w, None)
    y = _convolved(e, x, w, read_window(op, w.dims[2:]), groups)
    return _finished(e, op, e.mul(y, scales) if scales else y)


@lowers("conv3d", output="Output")
def _conv3d(e: Emitter, op: PaddleOp) -> Value:
    """A sum of convolutions of images, each of which adds the one before as its residual."""
    x, w, groups = _operands(e, op, 3)
    deep, window = read_windows(op, w.dims[2:])
    x = pad_constant(e, x, 1, *window_pads(e, deep, 0, e.size(x, 1)), 0)
    depth, parts = count_windows(e, deep, 0, e.size(x, 1)), []
    for layer, filters in enumerate(_layers(e, w)):
        frames = e.gather(x, e.add(e.mul(e.count_up(depth), deep.stride[0]), layer * deep.dilation[0]), 1)
        parts.append(_convolved(e, e.flatten(frames, 0, 2), filters, window, groups))
    y = reduce(e.add, parts)
    return _finished(e, op, e.reshape(y, [e.size(x, 0), depth, *e.shape(y)[1:]]))


def count_windows(e: Emitter, window: Window, axis: int, padded_length: Size) -> Size:
    stride = window.stride[axis]
    return e.compute("div", e.compute("add", padded_length, stride - window.span(axis)), stride)


def _spread(e: Emitter, x: Value, w: Value, window: Window, groups: int, extra: list[int], wanted: list[Size]) -> Value:
    # Paddle stores [inputs, outputs / groups, rows, cols].
    inputs, outputs = w.dims[0] // groups, w.dims[1]
    w = e.transpose(e.reshape(w, [groups, inputs, outputs, *window.size]), 3, 4, 1, 0, 2)
    w = e.reshape(w, [*window.size, inputs, groups * outputs])

    def spread(window: Window, extra: list[int]) -> Value:
        return e.graph.add(conv_transpose, x, w, window=window, groups=groups, epilogue=Epilogue(), extra=tuple(extra))

    if not wanted and not window.same:
        return spread(window, extra)
    # The crop depends on the input's size: make the largest possible output, and slice it.
    y = spread(window._replace(pads=_NO_PADS, same=False), [n - 1 for n in window.stride] if wanted else extra)
    for axis in (0, 1):
        pads = window_pads(e, window, axis, e.size(x, 1 + axis))
        y = _cropped(e, y, 1 + axis, pads, wanted[axis] if wanted else None)
    return y


def _cropped(e: Emitter, y: Value, axis: int, pads: tuple[Size, Size], wanted: Size | None) -> Value:
    if wanted is None:
        return e.slice(y, axis, pads[0], e.compute("sub", e.size(y, axis), pads[1]))
    return e.require_size(e.slice(y, axis, pads[0], e.compute("add", pads[0], wanted)), axis, wanted)


def _output_sizes(op: PaddleOp, axes: int) -> tuple[list[int], list[Size]]:
    extra = per_axis(op, "output_padding", axes, least=0) if op.integers("output_padding", []) else [0] * axes
    wanted = op.sizes("output_size", [])
    if len(wanted) not in (0, axes):
        raise op.refuse("output_size")
    return extra, wanted


@lowers("conv2d_transpose", "depthwise_conv2d_transpose", output="Output")
def _conv2d_transpose(e: Emitter, op: PaddleOp) -> Value:
    x, w, groups = _operands(e, op, 2)
    return _finished(e, op, _spread(e, x, w, read_window(op, w.dims[2:]), groups, *_output_sizes(op, 2)))


@lowers("conv3d_transpose", output="Output")
def _conv3d_transpose(e: Emitter, op: PaddleOp) -> Value:
    x, w, groups = _operands(e, op, 3)
    (deep, window), (extra, wanted) = read_windows(op, w.dims[2:]), _output_sizes(op, 3)
    batch, depth, stride = e.size(x, 0), e.size(x, 1), deep.stride[0]
    frames = e.flatten(e.move_axis(x, 1, 0), 0, 2)
    parts = [_spread(e, frames, filters, window, groups, extra[1:], wanted[1:]) for filters in _layers(e, w)]
    image, positions = e.shape(parts[0])[1:], e.mul(e.count_up(depth), stride)
    overhang = deep.span(0) - stride + (stride - 1 if wanted else extra[0])
    y = e.full([e.compute("add", e.product([depth, stride]), overhang), batch, *image], 0, x.dtype)
    for layer, part in enumerate(parts):
        y = e.scatter(y, e.add(positions, layer * deep.dilation[0]), e.reshape(part, [depth, batch, *image]), "add")
    y = _cropped(e, y, 0, window_pads(e, deep, 0, depth), wanted[0] if wanted else None)
    return _finished(e, op, e.move_axis(y, 0, 1))


def window_pads(e: Emitter, window: Window, axis: int, length: Size) -> tuple[Size, Size]:
    """Window.padding, for a length that may be unknown. Paddle applies it to a transposed convolution's input."""
    if not window.same:
        return window.pads[axis]
    stride = window.stride[axis]
    last_start = e.compute("mul", e.compute("div", e.compute("sub", length, 1), stride), stride)
    total = e.compute("max", e.compute("sub", e.compute("add", last_start, window.size[axis]), length), 0)
    before = e.compute("div", total, 2)
    return before, e.compute("sub", total, before)
