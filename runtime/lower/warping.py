"""Grids of positions, and convolutions whose taps are moved. It knows no format."""

import numpy as np

from ...ops.image.conv import conv
from ...ops.image.sampling import sample
from ...ops.image.window import Window
from ...ops.linear.epilogue import Epilogue
from ..errors import ModelError
from ..graph.ir import Value
from .emit import Emitter, Size

_MOST_TAPS = 1 << 16


def affine_grid(e: Emitter, theta: Value, lengths: list[Size], corners: bool) -> Value:
    axes = len(lengths)
    theta = e.require_size(e.require_size(theta, 1, axes), 2, axes + 1)

    def column(index: int) -> Value:
        return e.reshape(e.slice(theta, 2, index, index + 1), [e.size(theta, 0), *[1] * axes, axes])

    grid = column(axes)
    for axis, length in enumerate(lengths):
        count = e.cast(e.pack([length]), theta.dtype)
        positions = e.mul(e.count_up(length, theta.dtype), 2)
        positions = (
            e.div(positions, e.binary("max", e.sub(count, 1), 1)) if corners else e.div(e.add(positions, 1), count)
        )
        grid = e.add(grid, e.mul(e.along(e.sub(positions, 1), 1 + axis, axes + 2), column(axes - 1 - axis)))
    return grid


def _plain_positions(e: Emitter, x: Value, window: Window) -> Value:
    """[rows, cols, taps, 1, 2]: the (row, col) that each tap of an ordinary convolution reads."""
    taps = np.indices(window.size).reshape(2, -1).T * window.dilation - [window.pads[0][0], window.pads[1][0]]
    parts = []
    for axis, stride in enumerate(window.stride):
        slack = sum(window.pads[axis]) - window.span(axis) + stride
        count = e.compute("div", e.compute("add", e.size(x, 1 + axis), slack), stride)
        starts = e.along(e.mul(e.count_up(count, x.dtype), stride), axis, 5)
        parts.append(e.mul(e.add(starts, taps[:, None]), np.arange(2) == axis))
    return e.add(*parts)


def filter_sides(e: Emitter, w: Value, groups: int, warps: int) -> tuple[int, int]:
    if w.rank != 4 or min(*w.dims, groups, warps) < 1:
        raise ModelError(
            f"{e.graph.origin}: needs a filter of rank 4 and fixed size, and positive groups; "
            f"got {w}, {groups} and {warps}"
        )
    if w.dims[2] * w.dims[3] > _MOST_TAPS:
        raise ModelError(f"{e.graph.origin}: a filter is limited to {_MOST_TAPS} taps, got {w}")
    return w.dims[2], w.dims[3]


def deformed_conv(
    e: Emitter, x: Value, w: Value, shifts: Value, mask: Value | None, window: Window, groups: int, warps: int
) -> Value:
    """Samples every tap, and multiplies the samples by the filter as a 1x1 convolution.

    x and the shifts have their channels last. The mask and the result have them first.
    """
    outputs, inputs, height, width = w.dims
    taps, pixels = height * width, e.shape(shifts)[:3]

    def by_tap(planes: Value, *last: Size) -> Value:
        return e.transpose(e.reshape(planes, [*pixels, warps, taps, *last]), 0, 1, 2, 4, 3, *[5] * len(last))

    points = e.add(by_tap(shifts, 2), _plain_positions(e, x, window))
    samples = e.graph.add(sample, x, points, *[by_tap(e.to_nhwc(mask, True))] if mask else [], units="pixels")
    samples = e.transpose(e.reshape(samples, [*pixels, taps, groups, inputs]), 0, 1, 2, 4, 3, 5)
    samples = e.reshape(samples, [*pixels, groups * taps * inputs])
    w = e.reshape(e.transpose(w, 2, 3, 1, 0), [1, 1, taps * inputs, outputs])
    return e.from_nhwc(e.graph.add(conv, samples, w, window=Window((1, 1)), groups=groups, epilogue=Epilogue()), True)
