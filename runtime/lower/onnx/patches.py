"""ONNX's Col2Im, which sums an image from its overlapping patches."""

from ...graph.ir import Value
from ..checks import required
from ..emit import Emitter
from .op import OnnxOp, lowers
from .windows import read_slides


@lowers("Col2Im", attrs="dilations pads strides", since=18)
def _col2im(e: Emitter, op: OnnxOp) -> Value:
    """x is [batch, channels * pixels of a patch, patches]."""
    x, sides, patch = op.input(rank=3), e.unpack(op.input(1, 1)), op.sizes("block_shape", 2)
    fixed = [size if isinstance(size, int) else 1 for size in patch]
    slides = read_slides(op, e.unsqueeze(x, 2, len(sides) - 1) if sides else x, fixed)
    if fixed != patch:
        patch = e.unpack(required(e, e.pack(patch), e.binary("less", 0, e.pack(patch)), "a block's side is below 1"))
    area, rank = e.product(patch), len(slides)
    batch, channels = e.size(x, 0), e.compute("div", e.size(x, 1), area)
    places, padded, counts = e.tensor(0, "int64"), [], []
    for axis, (side, size, slide) in enumerate(zip(sides, patch, slides)):
        padded.append(e.compute("add", side, e.compute("add", slide.before, slide.after)))
        reach = e.compute("mul", e.compute("sub", size, 1), slide.dilation)
        starts = e.compute("sub", padded[-1], reach)
        counts.append(e.compute("div", e.compute("add", starts, slide.stride - 1), slide.stride))
        within = e.along(e.mul(e.count_up(size), slide.dilation), axis, 2 * rank)
        corners = e.along(e.mul(e.count_up(counts[-1]), slide.stride), rank + axis, 2 * rank)
        places = e.add(e.mul(places, padded[-1]), e.add(within, corners))
    patches, planes = e.product(counts), e.product([batch, channels])
    pixels = e.reshape(op.shaped(0, None, e.product([channels, area]), patches), [planes, e.product([area, patches])])
    blank = e.full([e.product(padded), planes], 0, x.dtype)
    sums = e.scatter(blank, e.flatten(places, 0, 2 * rank), e.transpose(pixels, 1, 0), "add")
    y = e.reshape(e.transpose(sums, 1, 0), [batch, channels, *padded])
    for axis, (side, slide) in enumerate(zip(sides, slides), 2):
        y = e.slice(y, axis, slide.before, e.compute("add", side, slide.before))
    return y
