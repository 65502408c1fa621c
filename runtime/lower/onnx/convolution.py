"""ONNX's convolutions. One spatial axis is an image of one row, and three are a sum of images."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from ....ops.image.conv import conv, conv_transpose
from ....ops.linear.epilogue import Epilogue
from ...graph.ir import Value
from ...late_imports import importing
from ..checks import required
from ..emit import END, Emitter
from ..quantized import StoredWeights
from .op import COUNTS, OnnxOp, lowers
from .padding import pad
from .sizes import Tracer
from .windows import (
    WINDOW_ATTRS,
    Slide,
    auto_pad,
    from_image,
    padded_slides,
    read_slides,
    shared_out,
    to_image,
    window_of,
)

CONV_ATTRS = f"{WINDOW_ATTRS} group"


def _sides(op: OnnxOp, w: Value) -> list[int]:
    sides = op.integers("kernel_shape", w.dims[2:])
    if len(sides) != w.rank - 2 or any(0 <= dim != side for dim, side in zip(w.dims[2:], sides)):
        raise op.error(f"kernel_shape {sides} is not that of the filter, {w}")
    return sides


def _groups(op: OnnxOp) -> int:
    return op.within("group", COUNTS, 1)


def _through_depth(
    e: Emitter, op: OnnxOp, x: Value, w: Value, slide: Slide, flat: Callable[[Value, Value], Value]
) -> Value:
    """Sums `flat`, a convolution of NCHW images, over the planes of a filter with three sides."""
    parts = []
    for index, tap in enumerate(slide.taps(e, op, pad(e, x, 2, slide.before, slide.after), 2)):
        images = e.transpose(tap, 0, 2, 1, 3, 4)
        parts.append(flat(e.flatten(images, 0, 2), e.squeeze(e.slice(w, 2, index, index + 1), [2])))
    y = reduce(e.add, parts)
    return e.transpose(e.reshape(y, [*e.shape(images)[:2], *e.shape(y)[1:]]), 0, 2, 1, 3, 4)


def _convolve(e: Emitter, op: OnnxOp, x: Value, w: Value, slides: Sequence[Slide], zero: Value | None = None) -> Value:
    """With a zero point, x is unsigned bytes, and the result is integer sums."""
    if len(slides) == 3:
        x = pad(e, x, 2, slides[0].before, slides[0].after, zero or 0)
        deep = slides[0]._replace(before=0, after=0)
        return _through_depth(e, op, x, w, deep, lambda x, w: _convolve(e, op, x, w, slides[1:], zero))
    same = not all(slide.is_fixed for slide in slides)
    if same and auto_pad(op) == "SAME_LOWER":
        for axis, slide in enumerate(slides, 2):
            x = pad(e, x, axis, slide.before, slide.after, zero or 0)
        slides, same = [slide._replace(before=0, after=0) for slide in slides], False
    image, w = to_image(e, x), e.transpose(e.unsqueeze(w, 2, 4 - w.rank), 2, 3, 1, 0)
    add = partial(e.graph.add, window=window_of(slides, same), groups=_groups(op), epilogue=Epilogue())
    if not zero:
        return from_image(e, add(conv, image, w), x.rank)
    with importing():
        from ....ops.quantized.products import integer_conv
    return from_image(e, add(integer_conv, image, w, e.tensor(1, np.float32), zero, sums=True), x.rank)


def integer_sums(e: Emitter, op: OnnxOp, x: Value, zero: Value, levels: Value) -> Value:
    """Of unsigned bytes."""
    return _convolve(e, op, x, levels, padded_slides(e, op, x, _sides(op, levels)), zero)


def _with_channels(
    e: Emitter, op: OnnxOp, x: Value, w: Value, inputs: int, apply: Callable[[Value, Value], Value]
) -> Value:
    """The kernels need channels, so a filter that has none is padded. `inputs` is its axis of input channels."""
    if 0 not in w.dims[:2]:
        return apply(x, w)
    if w.dims[inputs] == 0:
        x = pad(e, e.require_size(x, 1, 0), 1, 0, _groups(op))
    filled = w
    for axis, count in enumerate((_groups(op), 1)):
        filled = pad(e, filled, axis, 0, 0 if w.dims[axis] else count)
    y = apply(x, filled)
    return y if w.dims[1 - inputs] else e.slice(y, 1, 0, 0)


def convolve(e: Emitter, op: OnnxOp, x: Value, w: Value) -> Value:
    slides = padded_slides(e, op, x, _sides(op, w))
    return _with_channels(e, op, x, w, 1, lambda x, w: _convolve(e, op, x, w, slides))


def _biased(e: Emitter, y: Value, bias: Value | None) -> Value:
    return e.add(y, e.along(bias, 1, y.rank)) if bias else y


def convolve_stored(e: Emitter, op: OnnxOp, x: Value, w: StoredWeights) -> Value:
    found = x.dtype == np.float32 and w.by_output(e, 0)
    if not found:
        return convolve(e, op, x, w.expanded(e))
    y = convolve(e, op, x, found[0])
    return e.mul(y, e.along(found[1], 1, y.rank))


def _settled(e: Emitter, op: OnnxOp, x: Value, w: Value) -> Value:
    """The filter, with the sizes that the op's other operands imply, where its own are unknown. A run checks them."""
    if min(w.dims, default=0) >= 0 or not 3 <= w.rank == x.rank:
        return w
    bias, inputs = op.optional(2, rank=1), x.dims[1] // _groups(op)
    implied = [bias.dims[0] if bias else -1, inputs, *_sides(op, w)]
    sizes = [size if w.dims[axis] < 0 < size < COUNTS.stop else e.size(w, axis) for axis, size in enumerate(implied)]
    fits = e.binary("equal", e.pack(e.shape(w)), e.pack(sizes))
    return e.reshape(required(e, w, fits, "the filter does not fit the input, the bias or kernel_shape"), sizes)


@lowers("Conv", attrs=CONV_ATTRS)
def _conv(e: Tracer, op: OnnxOp) -> Value:
    x, stored = op.input(), op.stored(1)
    y = convolve_stored(e, op, x, stored) if stored else convolve(e, op, x, _settled(e, op, x, op.input(1)))
    e.note_positive(y.dims[2:][-2:])  # the kernel refuses an image that holds no window
    return _biased(e, y, op.optional(2))


def _spread(e: Emitter, op: OnnxOp, x: Value, w: Value, slides: Sequence[Slide]) -> Value:
    """The slides' pads crop the output. A negative one extends it."""
    if len(slides) == 3:
        # Along the depth, a plain convolution of the input with gaps put in, by the filter backwards.
        deep = slides[0]
        gapped = e.flatten(pad(e, e.unsqueeze(x, 3), 3, 0, deep.stride - 1), 2, 4)
        pads = e.compute("sub", deep.span - 1, deep.before), e.compute("sub", deep.span - deep.stride, deep.after)
        slide, backwards = Slide(deep.size, 1, deep.dilation, *pads), e.slice(w, 2, -1, -END, -1)
        return _through_depth(e, op, gapped, backwards, slide, lambda x, w: _spread(e, op, x, w, slides[1:]))
    if not all(_is_native(slide) for slide in slides):
        y = _spread(e, op, x, w, [slide._replace(before=0, after=0) for slide in slides])
        for axis, slide in enumerate(slides, 2):
            y = pad(e, y, axis, e.compute("sub", 0, slide.before), e.compute("sub", 0, slide.after))
        return y
    groups, window = _groups(op), window_of(slides)
    (top, bottom), (left, right) = window.pads
    window = window._replace(pads=((top, max(bottom, 0)), (left, max(right, 0))))
    # ONNX stores [inputs, outputs / groups, rows, cols].
    inputs, outputs = e.compute("div", e.size(w, 0), groups), e.size(w, 1)
    w = e.transpose(e.reshape(w, [groups, inputs, outputs, *window.size]), 3, 4, 1, 0, 2)
    w, extra = e.flatten(w, 3, 5), (max(-bottom, 0), max(-right, 0))
    y = e.graph.add(conv_transpose, to_image(e, x), w, window=window, groups=groups, epilogue=Epilogue(), extra=extra)
    return from_image(e, y, x.rank)


def _is_native(slide: Slide) -> bool:
    return isinstance(slide.before, int) and isinstance(slide.after, int) and slide.after > -slide.stride


@lowers("ConvTranspose", attrs=f"{CONV_ATTRS} output_padding output_shape")
def _conv_transpose(e: Emitter, op: OnnxOp) -> Value:
    x, w = op.input(), op.input(1)
    slides = read_slides(op, x, _sides(op, w))
    extras = op.one_each("output_padding", len(slides), 0)
    wanted = op.integers("output_shape", [])[-len(slides) :]
    if not all(0 <= extra < COUNTS.stop for extra in extras):
        raise op.refuse("output_padding")
    if wanted and (len(wanted) < len(slides) or min(wanted) < 0):
        raise op.refuse("output_shape")
    for index, (slide, extra) in enumerate(zip(slides, extras)):
        overlap = extra + slide.span - slide.stride
        if wanted:
            whole = e.compute("add", e.compute("mul", e.size(x, 2 + index), slide.stride), overlap)
            slide = shared_out(e, op, slide, e.compute("sub", whole, wanted[index]))
        elif auto_pad(op).startswith("SAME"):
            slide = shared_out(e, op, slide, overlap)
        slides[index] = slide._replace(after=e.compute("sub", slide.after, extra))
    return _biased(e, _with_channels(e, op, x, w, 0, lambda x, w: _spread(e, op, x, w, slides)), op.optional(2))
