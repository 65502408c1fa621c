"""ONNX's ops that put a tensor's elements into one of another size."""

from ...graph.ir import Value
from ..checks import side_by_side
from ..emit import Emitter, Size
from .op import COUNTS, OnnxOp, at_least, lowers
from .padding import pad


@lowers("CenterCropPad", attrs="axes", since=18)
def _center_crop_pad(e: Emitter, op: OnnxOp) -> Value:
    x = op.input()
    for axis, length in side_by_side(e, axes=op.axes(x.rank, range(x.rank)), sizes=e.unpack(op.input(1, rank=1))):
        growth = e.compute("sub", length, e.size(x, axis))
        before = e.compute("div", growth, 2)  # towards 0, so an odd element comes or goes at the end
        x = e.require_size(pad(e, x, axis, before, e.compute("sub", growth, before)), axis, length)
    return x


@lowers("MaxUnpool", attrs="kernel_shape pads strides", since=9)
def _max_unpool(e: Emitter, op: OnnxOp) -> Value:
    x = op.input(rank=at_least(3))
    sizes: list[Size] = e.shape(x)
    places = e.flatten(op.shaped(1, *sizes), 0, x.rank)
    rank, sides = x.rank - 2, op.integers("kernel_shape")
    strides, pads = op.one_each("strides", rank, 1), op.one_each("pads", 2 * rank, 0)
    if len(sides) != rank or not all(n in COUNTS for n in (*sides, *strides, *(width + 1 for width in pads))):
        raise op.error(f"needs a positive side and stride, and no negative pad, for each spatial axis of {x}")
    for axis, (side, stride, before, after) in enumerate(zip(sides, strides, pads, pads[rank:]), 2):
        sizes[axis] = e.compute("add", e.compute("mul", sizes[axis], stride), side - stride - before - after)
    if op.optional(2):
        sizes = e.unpack(op.shaped(2, x.rank))
    return e.reshape(e.scatter(e.full([e.product(sizes)], 0, x.dtype), places, e.flatten(x, 0, x.rank)), sizes)


@lowers("TensorScatter", attrs="axis mode", since=24)
def _tensor_scatter(e: Emitter, op: OnnxOp) -> Value:
    cache = op.input(rank=at_least(2))
    axis, sizes = op.axis(cache.rank, -2), e.shape(cache)
    if axis == 0:
        raise op.refuse("axis")
    update = op.shaped(1, *sizes[:axis], None, *sizes[axis + 1 :])
    steps, length = e.count_up(e.size(update, axis)), sizes[axis]
    if op.optional(2):
        steps = e.add(e.along(e.indices(op.shaped(2, sizes[0])), 0, axis + 1), steps)
    if op.word("mode", "linear circular") == "circular":
        steps = e.binary("mod", steps, e.compute("max", length, 1))
    lines = e.reshape(e.count_up(e.product(sizes[:axis])), [*sizes[:axis], 1])
    rows = e.flatten(e.add(e.mul(lines, length), e.checked(steps, length)), 0, axis + 1)
    return e.reshape(e.scatter(e.flatten(cache, 0, axis + 1), rows, e.flatten(update, 0, axis + 1)), sizes)
