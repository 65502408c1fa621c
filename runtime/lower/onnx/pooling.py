"""ONNX's pooling. What the pooling kernel cannot do is done one axis at a time, on slices."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ....ops.image.pooling import pool
from ....ops.quantized.grids import BYTES
from ....ops.tensor.reductions import extremes
from ...graph.ir import Value
from ..emit import Emitter, Size
from ..quantized import signed_as, unsigned
from .op import COUNTS, OnnxOp, at_least, lowers
from .padding import pad
from .windows import WINDOW_ATTRS, Slide, auto_pad, from_image, padded_slides, to_image, window_of


@lowers("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(e: Emitter, op: OnnxOp) -> Value:
    x, kind = op.input(), "max" if op.type == "GlobalMaxPool" else "mean"
    if x.rank == 4:
        return e.from_nhwc(e.reduce(kind, e.to_nhwc(x, True), (1, 2)), True)
    return e.reduce(kind, x, range(2, x.rank))


def _overhang(e: Emitter, op: OnnxOp, slide: Slide) -> Size:
    """How far past the padding a last window may reach. None starts beyond the image."""
    if not op.flag("ceil_mode") or auto_pad(op).startswith("SAME"):
        return 0
    return e.compute("max", e.compute("min", e.compute("sub", slide.span - 1, slide.after), slide.stride - 1), 0)


def _natively(e: Emitter, op: OnnxOp, slides: Sequence[Slide], kind: str, divisor: str) -> Value | None:
    x, same = op.input(), not all(slide.is_fixed for slide in slides)
    is_bytes = kind == "max" and x.dtype in BYTES
    if not (x.dtype.kind == "f" or is_bytes) or len(slides) > 2 or any(slide.dilation > 1 for slide in slides):
        return None
    if same and auto_pad(op) == "SAME_LOWER":
        return None
    overhangs = [_overhang(e, op, slide) for slide in slides]
    ceil = any(overhangs) and overhangs == [slide.stride - 1 for slide in slides]
    if any(overhangs) and not ceil:
        if divisor == "padded":
            return None
        slides = [slide._replace(after=e.compute("add", slide.after, n)) for slide, n in zip(slides, overhangs)]
    window = window_of(slides, same)._replace(ceil=ceil)
    image = to_image(e, unsigned(e, x) if is_bytes else x)
    y = from_image(e, e.graph.add(pool, image, window=window, kind=kind, divisor=divisor), x.rank)
    return signed_as(e, y, x.dtype) if is_bytes else y


def _taps(e: Emitter, op: OnnxOp, x: Value, axis: int, slide: Slide, fill: float) -> list[Value]:
    after = e.compute("add", slide.after, _overhang(e, op, slide))
    return slide.taps(e, op, pad(e, x, axis, slide.before, after, fill), axis)


@lowers("AveragePool", attrs=f"{WINDOW_ATTRS} ceil_mode count_include_pad")
def _average_pool(e: Emitter, op: OnnxOp) -> Value:
    x, counts_pads = op.input(), op.flag("count_include_pad")
    slides = padded_slides(e, op, x, op.integers("kernel_shape"))
    if y := _natively(e, op, slides, "mean", "padded" if counts_pads else "inside"):
        return y
    # The standard's reference counts an overhang as padding. ONNX Runtime and PyTorch don't, so only dilated windows,
    # which PyTorch lacks, follow it.
    counts_overhang = counts_pads and any(slide.dilation > 1 for slide in slides)
    for axis, slide in enumerate(slides, 2):
        counted = pad(e, e.full([e.size(x, axis)], 1, x.dtype), 0, slide.before, slide.after, counts_pads)
        counts = reduce(e.add, slide.taps(e, op, pad(e, counted, 0, 0, _overhang(e, op, slide), counts_overhang), 0))
        x = e.div(reduce(e.add, _taps(e, op, x, axis, slide, 0)), e.along(e.binary("max", counts, 1), axis, x.rank))
    return x


@lowers("LpPool", attrs=f"{WINDOW_ATTRS} ceil_mode p", since=2)
@lowers("GlobalLpPool", attrs="p", since=2)
def _lp_pool(e: Emitter, op: OnnxOp) -> Value:
    x, order = op.input(rank=at_least(2)), op.within("p", COUNTS, 2)
    x = e.binary("pow", e.unary("abs", x), order)
    if op.type == "GlobalLpPool":
        x = e.reduce("sum", x, range(2, x.rank))
    else:
        for axis, slide in enumerate(padded_slides(e, op, x, op.integers("kernel_shape")), 2):
            x = reduce(e.add, _taps(e, op, x, axis, slide, 0))
    return e.binary("pow", x, 1 / order)


@lowers("MaxPool", attrs=f"{WINDOW_ATTRS} ceil_mode storage_order")
def _max_pool(e: Emitter, op: OnnxOp) -> list[Value]:
    x = op.input()
    slides = padded_slides(e, op, x, op.integers("kernel_shape"))
    if not op.wants(1) and (y := _natively(e, op, slides, "max", "inside")):
        return [y]
    lowest, _ = extremes(x.dtype)
    order = (0, 1, *range(2, x.rank)[:: -1 if op.flag("storage_order") else 1])
    sizes = [e.size(x, axis) for axis in order]
    positions = e.transpose(e.reshape(e.count_up(e.product(sizes), np.int64), sizes), *order)
    for axis, slide in reversed(list(enumerate(slides, 2))):  # so that the first of equals, row by row, wins
        (x, positions), *rest = zip(_taps(e, op, x, axis, slide, lowest), _taps(e, op, positions, axis, slide, -1))
        for tap, position in rest:
            wins = e.binary("or", e.binary("less", x, tap), e.binary("less", positions, 0))
            x, positions = e.binary("max", x, tap), e.where(wins, position, positions)
    return [x, positions]
