"""Paddle's pooling."""

from math import inf

import numpy as np

from ....ops.image.pooling import adaptive_pool, pool
from ....ops.image.window import Window
from ...graph.ir import Value
from ..checks import shape_of_rank
from ..emit import Emitter
from .convolution import as_given, channels_last, per_axis, read_windows, window_pads
from .op import PaddleOp, lowers
from .padding import pad_constant
from .patches import window_positions

_KINDS = {"max": "max", "avg": "mean"}
_TALLEST_PYRAMID = 16


@lowers("pool2d", "pool3d")
def _pool(e: Emitter, op: PaddleOp) -> Value:
    return _pooled(e, op, op.choice("pooling_type", _KINDS))


def _pooled(e: Emitter, op: PaddleOp, kind: str) -> Value:
    axes = 3 if "3d" in op.type else 2
    x = channels_last(e, op, "X", axes)
    is_global, adaptive, exclusive = op.flag("global_pooling"), op.flag("adaptive"), op.flag("exclusive", True)
    size = op.integers("ksize") if is_global else per_axis(op, "ksize", axes)
    ceil = op.flag("ceil_mode")
    if is_global or (adaptive and max(size) == 1):
        for name in ("strides", "paddings"):
            op.integers(name, [])
        op.text("padding_algorithm", "")
        return as_given(e, op, e.reduce(kind, x, range(1, axes + 1)))
    deep, window = (each._replace(ceil=ceil, clip=True) for each in read_windows(op, size))

    def pool_images(x: Value, window: Window) -> Value:
        if adaptive:
            return e.graph.add(adaptive_pool, x, size=window.size, kind=kind)
        if kind == "max" or exclusive:
            return e.graph.add(pool, x, window=window, kind=kind, divisor="inside")
        return _mean_with_padding(e, op, x, window)

    y = pool_images(e.flatten(x, 0, axes - 1), window)
    if axes == 3:
        batch, image = e.size(x, 0), e.shape(y)[1:]
        y = pool_images(e.reshape(y, [batch, e.size(x, 1), 1, e.product(image)]), deep)
        y = e.reshape(y, [batch, e.size(y, 1), *image])
    return as_given(e, op, y)


@lowers("max_pool2d_with_index", "max_pool3d_with_index")
def _max_pool_with_index(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    """The mask is each maximum's position in its flattened image. It costs nothing unless something reads it."""
    x, y = op.input(), _pooled(e, op, "max")
    planes = e.flatten(x, 2, x.rank)
    if op.flag("global_pooling"):
        return {"Out": y, "Mask": e.reshape(e.cast(e.top_k(planes, 1, 2), np.int32), e.shape(y))}
    # Positions are [window, tap]. A tap that overhangs repeats the nearest one that doesn't.
    positions = e.full([1, 1], 0, np.int64)
    for axis, (size, stride, pad) in enumerate(zip(*map(op.integers, ("ksize", "strides", "paddings"))), 2):
        length = e.size(x, axis)
        if op.flag("adaptive"):
            cells = e.unsqueeze(e.mul(e.count_up(size), length), 1)
            taps = e.add(e.div(cells, size), e.count_up(e.compute("add", e.compute("div", length, size), 2)))
            last = e.div(e.sub(e.add(cells, length), 1), size)
        else:
            taps, last = e.sub(window_positions(e, e.size(y, axis), size, stride), pad), e.sub(e.pack([length]), 1)
        taps = e.binary("min", e.binary("max", taps, 0), last)
        positions = e.add(e.unsqueeze(e.unsqueeze(e.mul(positions, length), 1), 3), e.unsqueeze(taps, 1))
        positions = e.flatten(e.flatten(positions, 2, 4), 0, 2)
    best = e.top_k(e.gather(planes, positions, 2), 1, 3)
    starts = e.unsqueeze(e.mul(e.count_up(e.size(positions, 0)), e.size(positions, 1)), 1)
    mask = e.gather(e.flatten(positions, 0, 2), e.add(best, starts), 0)
    return {"Out": y, "Mask": e.reshape(e.cast(mask, np.int32), e.shape(y))}


@lowers("unpool", "unpool3d", ignoring=("unpooling_type",))
def _unpool(e: Emitter, op: PaddleOp) -> Value:
    x = op.input(least_rank=3)
    if not op.is_planar():
        raise op.refuse("data_format")
    windows = zip(*(per_axis(op, name, x.rank - 2, least=0) for name in ("ksize", "strides", "paddings")))
    sizes = [e.compute("add", e.product([n, s]), k - s - 2 * p) for n, (k, s, p) in zip(e.shape(x)[2:], windows)]
    wanted = op.sizes("output_size", [])
    sizes = wanted if any(wanted) else sizes
    y = e.full([e.product(e.shape(x)[:2]), e.product(sizes)], 0, x.dtype)
    positions = e.flatten(e.flatten(op.input("Indices", rank=x.rank), 2, x.rank), 0, 2)
    rows = e.flatten(e.flat_indices(y, [e.unsqueeze(e.count_up(e.size(y, 0)), 1), positions]), 0, 2)
    return e.reshape(e.scatter(e.flatten(y, 0, 2), rows, e.flatten(x, 0, x.rank)), [*e.shape(x)[:2], *sizes])


@lowers("spp")
def _pyramid(e: Emitter, op: PaddleOp) -> Value:
    x, kind, height = op.input(), op.choice("pooling_type", _KINDS), op.integer("pyramid_height")
    if not 0 < height <= _TALLEST_PYRAMID:
        raise op.refuse("pyramid_height")
    levels = []
    for cells in (2**level for level in range(height)):
        y, counted = x, e.full([1, 1, *shape_of_rank(e, x, 4)[2:]], 1, x.dtype)
        for axis in (2, 3):
            y, counted = _cells(e, y, axis, cells, kind), _cells(e, counted, axis, cells, kind)
        levels.append(e.flatten(e.div(y, counted) if kind == "mean" else y, 1, 4))
    return e.concat(levels, 1)


def _cells(e: Emitter, x: Value, axis: int, cells: int, kind: str) -> Value:
    """Pads an axis evenly to a multiple of `cells`, and reduces each cell."""
    sizes = e.shape(x)
    width = e.compute("div", e.compute("add", sizes[axis], cells - 1), cells)
    spare = e.compute("sub", e.product([width, cells]), sizes[axis])
    after = e.compute("div", spare, 2)
    x = pad_constant(e, x, axis, e.compute("sub", spare, after), after, -inf if kind == "max" else 0)
    x = e.reshape(x, [*sizes[:axis], cells, width, *sizes[axis + 1 :]])
    return e.squeeze(e.reduce(kind, x, [axis + 1]), [axis + 1])


def _mean_with_padding(e: Emitter, op: PaddleOp, x: Value, window: Window) -> Value:
    """1.x divides by the whole window. 2.x clips it to the padded image, taking the leading pad for both ends."""
    if not op.program.written_since(2):
        return e.graph.add(pool, x, window=window, kind="mean", divisor="window")
    if not window.same and all(before == after for before, after in window.pads):
        return e.graph.add(pool, x, window=window, kind="mean", divisor="padded")
    y = e.graph.add(pool, x, window=window, kind="mean", divisor="window")
    for axis in (0, 1):
        length, size = e.size(x, 1 + axis), window.size[axis]
        end = e.compute("add", length, e.compute("mul", window_pads(e, window, axis, length)[0], 2))
        counted = e.binary("min", e.sub(end, e.mul(e.count_up(e.size(y, 1 + axis)), window.stride[axis])), size)
        y = e.mul(y, e.along(e.div(size, e.cast(counted, x.dtype)), 1 + axis, 4))
    return y
