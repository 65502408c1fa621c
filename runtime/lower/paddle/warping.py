"""Paddle's ops that sample an image at computed positions: grids, and deformable convolution."""

import numpy as np

from ....ops.image.conv import conv
from ....ops.image.sampling import sample
from ....ops.image.window import Window
from ....ops.linear.epilogue import Epilogue
from ...graph.ir import Value
from ..emit import Emitter, Size
from .op import PaddleOp, lowers

_MOST_TAPS = 1 << 16


@lowers("grid_sampler", output="Output")
def _grid_sampler(e: Emitter, op: PaddleOp) -> Value:
    x, grid = op.input(), op.input("Grid")
    if x.rank not in (4, 5) or grid.rank != x.rank:
        raise op.error(f"needs an image and a grid, both of rank 4 or 5, got {x} and {grid}")
    y = e.graph.add(
        sample,
        e.transpose(x, 0, *range(2, x.rank), 1),
        e.unsqueeze(grid, grid.rank - 1),
        units="corners" if op.flag("align_corners", True) else "edges",
        mode=op.choice("mode", {"bilinear": "linear", "nearest": "nearest"}, "bilinear"),
        padding=op.choice("padding_mode", {name: name for name in ("zeros", "border", "reflection")}, "zeros"),
        halves_away=not op.program.written_since(3),
    )
    return e.transpose(y, 0, x.rank - 1, *range(1, x.rank - 1))


@lowers("affine_grid", output="Output")
def _affine_grid(e: Emitter, op: PaddleOp) -> Value:
    theta, lengths = op.input("Theta"), op.sizes("output_shape", [], "OutputShape")[2:]
    axes, corners = len(lengths), op.flag("align_corners", True)
    if axes not in (2, 3) or theta.rank != 3:
        raise op.error(f"needs matrices of rank 3 and a shape of 4 or 5 sizes, got {theta} and {axes + 2} sizes")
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


@lowers("deformable_conv", "deformable_conv_v1", output="Output", ignoring=("im2col_step",))
def _deformable_conv(e: Emitter, op: PaddleOp) -> Value:
    """Samples every tap, and multiplies the samples by the filter as a 1x1 convolution."""
    x, w, shifts = e.to_nhwc(op.input("Input"), True), op.input("Filter"), e.to_nhwc(op.input("Offset"), True)
    groups, warps = op.integer("groups", 1), op.integer("deformable_groups", 1)
    if w.rank != 4 or min(*w.dims, groups, warps) < 1:
        raise op.error(f"needs a filter of rank 4 and fixed size, and positive groups; got {w}, {groups} and {warps}")
    outputs, inputs, height, width = w.dims
    if height * width > _MOST_TAPS:
        raise op.error(f"a filter is limited to {_MOST_TAPS} taps, got {w}")
    top, left = op.pair("paddings", 0, least=0)
    window = Window((height, width), op.pair("strides", 1), ((top, top), (left, left)), op.pair("dilations", 1))
    taps, pixels = height * width, e.shape(shifts)[:3]

    def by_tap(planes: Value, *last: Size) -> Value:
        return e.transpose(e.reshape(planes, [*pixels, warps, taps, *last]), 0, 1, 2, 4, 3, *[5] * len(last))

    points, mask = e.add(by_tap(shifts, 2), _plain_positions(e, x, window)), op.optional("Mask")
    samples = e.graph.add(sample, x, points, *[by_tap(e.to_nhwc(mask, True))] if mask else [], units="pixels")
    samples = e.transpose(e.reshape(samples, [*pixels, taps, groups, inputs]), 0, 1, 2, 4, 3, 5)
    samples = e.reshape(samples, [*pixels, groups * taps * inputs])
    w = e.reshape(e.transpose(w, 2, 3, 1, 0), [1, 1, taps * inputs, outputs])
    return e.from_nhwc(e.graph.add(conv, samples, w, window=Window((1, 1)), groups=groups, epilogue=Epilogue()), True)
