"""ONNX's affine grids and deformable convolution."""

from ...graph.ir import Value
from ..emit import Emitter
from ..warping import affine_grid, deformed_conv, filter_sides
from .op import COUNTS, OnnxOp, lowers
from .windows import read_slides, window_of


@lowers("AffineGrid", attrs="align_corners", since=20)
def _affine_grid(e: Emitter, op: OnnxOp) -> Value:
    sizes = e.unpack(op.input(1, rank=1))
    if len(sizes) not in (4, 5):
        raise op.unfit(1, "list 4 or 5 sizes")
    return affine_grid(e, op.shaped(0, sizes[0], None, None), sizes[2:], op.flag("align_corners"))


@lowers("DeformConv", attrs="dilations group kernel_shape offset_group pads strides", since=19)
def _deform_conv(e: Emitter, op: OnnxOp) -> Value:
    x, w, shifts = op.input(rank=4), op.input(1), e.to_nhwc(op.input(2, rank=4), True)
    groups, warps = op.within("group", COUNTS, 1), op.within("offset_group", COUNTS, 1)
    sides = filter_sides(e, w, groups, warps)
    if tuple(op.integers("kernel_shape", sides)) != sides:
        raise op.refuse("kernel_shape")
    window = window_of(read_slides(op, x, sides))
    y = deformed_conv(e, e.to_nhwc(x, True), w, shifts, op.optional(4, rank=4), window, groups, warps)
    return e.add(y, e.along(op.shaped(3, w.dims[0]), 1, 4)) if op.optional(3) else y
