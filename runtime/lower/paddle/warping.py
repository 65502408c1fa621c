"""Paddle's ops that sample an image at computed positions: grids, and deformable convolution."""

from ....ops.image.sampling import sample
from ....ops.image.window import Window
from ...graph.ir import Value
from ..emit import Emitter
from ..warping import affine_grid, deformed_conv, filter_sides
from .op import PaddleOp, lowers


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
    return affine_grid(e, theta, lengths, corners)


@lowers("deformable_conv", "deformable_conv_v1", output="Output", ignoring=("im2col_step",))
def _deformable_conv(e: Emitter, op: PaddleOp) -> Value:
    x, w, shifts = e.to_nhwc(op.input("Input"), True), op.input("Filter"), e.to_nhwc(op.input("Offset"), True)
    groups, warps = op.integer("groups", 1), op.integer("deformable_groups", 1)
    sides = filter_sides(e, w, groups, warps)
    top, left = op.pair("paddings", 0, least=0)
    window = Window(sides, op.pair("strides", 1), ((top, top), (left, left)), op.pair("dilations", 1))
    return deformed_conv(e, x, w, shifts, op.optional("Mask"), window, groups, warps)
