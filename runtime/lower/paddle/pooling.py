"""Paddle's two-dimensional pooling."""

from dataclasses import replace

from ....ops.pooling import adaptive_pool, pool
from ....ops.window import Window
from ...ir import Value
from ..emit import Emitter
from .convolution import read_window
from .op import PaddleOp, lowers
from .padding import pad_constant


@lowers("pool2d", "max_pool2d_with_index")
def _pool2d(e: Emitter, op: PaddleOp) -> Value:
    planar = op.is_planar()
    x = e.to_nhwc(op.input(), planar)
    kind = op.choice("pooling_type", {"max": "max", "avg": "mean"}) if op.type == "pool2d" else "max"
    is_global, adaptive, exclusive = op.flag("global_pooling"), op.flag("adaptive"), op.flag("exclusive", True)
    size = op.pair("ksize", least=-1 if is_global else 1)
    window = replace(read_window(op, size), ceil=op.flag("ceil_mode"), clip=True)
    if is_global or (adaptive and size == (1, 1)):
        y = e.reduce(kind, x, (1, 2))
    elif adaptive:
        y = e.graph.add(adaptive_pool, x, size=size, kind=kind)
    elif kind == "max" or exclusive:
        y = e.graph.add(pool, x, window=window, kind=kind, divisor="inside")
    else:
        y = _mean_with_padding(e, op, x, window)
    return e.from_nhwc(y, planar)


def _mean_with_padding(e: Emitter, op: PaddleOp, x: Value, window: Window) -> Value:
    """1.x divides by the whole window. 2.x clips it to the padded image, taking the leading pad for both ends."""
    if not op.program.written_since(2):
        return e.graph.add(pool, x, window=window, kind="mean", divisor="window")
    if window.same and any(x.dims[1 + axis] < 0 and window.stride[axis] > 1 for axis in (0, 1)):
        raise op.error("exclusive=False with strided SAME padding is supported only on images of a fixed size")
    (top, bottom), (left, right) = (window.padding(axis, max(x.dims[1 + axis], 1)) for axis in (0, 1))
    if (top, left) == (bottom, right):
        return e.graph.add(pool, x, window=window, kind="mean", divisor="padded")
    if window.ceil and (top > bottom or left > right):
        raise op.error("exclusive=False with ceil_mode is not supported where the leading pad is the larger")
    x = pad_constant(e, pad_constant(e, x, 1, top, min(top, bottom), 0), 2, left, min(left, right), 0)
    uncounted = ((0, max(bottom - top, 0)), (0, max(right - left, 0)))
    return e.graph.add(pool, x, window=replace(window, pads=uncounted, same=False), kind="mean", divisor="inside")
