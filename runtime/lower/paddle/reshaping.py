"""Paddle's ops that reshape, reorder, join or repeat whole tensors."""

import numpy as np

from ...graph.ir import Value
from ..checks import shape_of_rank, side_by_side
from ..emit import END, Emitter, Size, dim_of
from ..guessing import guess_ones
from ..shapes import reshaped, tiled, with_kept_sizes
from .axes import along_given_axis
from .op import PaddleOp, lowers
from .padding import pad_constant


@lowers("shape")
def _shape(e: Emitter, op: PaddleOp) -> Value:
    return e.cast(e.pack(e.shape(op.input("Input"))), np.int32)


@lowers("size")
def _size(e: Emitter, op: PaddleOp) -> Value:
    return op.scalar(e.reshape(e.pack([e.product(e.shape(op.input("Input")))]), []))


@lowers("is_empty")
def _is_empty(e: Emitter, op: PaddleOp) -> Value:
    return op.scalar(e.reshape(e.binary("equal", e.pack([e.product(e.shape(op.input()))]), 0), []))


@lowers("reshape", "reshape2")
def _reshape(e: Emitter, op: PaddleOp) -> Value:
    x, given = op.input(), op.sizes("shape", [], "ShapeTensor", "Shape")
    sizes = with_kept_sizes(e, x, given, 0)
    computed = [axis for axis, n in enumerate(given) if isinstance(n, Value) and sizes[axis] is not n]
    if computed and op.program.written_since(3) and min(x.dims) <= 0:  # for an empty x, a computed 0 is a size
        has_elements = e.pack([e.product(e.shape(x))])
        for axis in computed:
            sizes[axis] = e.where(has_elements, sizes[axis], given[axis])
    return reshaped(e, x, sizes)


@lowers("squeeze", "squeeze2")
def _squeeze(e: Emitter, op: PaddleOp) -> Value:
    """An axis whose size is not 1 stays, so the result's rank may be known only in a run."""
    x = op.input()
    x = x if x.rank else e.reshape(x, [1])
    listed = set(op.axes("axes", x.rank, []))
    dropped = [axis for axis in listed or range(x.rank) if x.dims[axis] == 1]
    if unknown := [axis for axis in sorted(listed or range(x.rank)) if x.dims[axis] < 0]:
        declared = op.result()
        keeps = not listed or bool(declared and len(declared.dims) == x.rank - len(dropped))
        x, ones = guess_ones(e, x, unknown, likely=not keeps)
        dropped += ones
    return op.scalar(e.squeeze(x, dropped))


@lowers("unsqueeze", "unsqueeze2")
def _unsqueeze(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    sizes = e.shape(x)
    for axis in op.integers("axes", [], "AxesTensorList", "AxesTensor"):
        sizes.insert(op.wrap(axis, len(sizes) + 1), 1)
    return e.reshape(x, sizes)


@lowers("flatten", "flatten2")
def _flatten(e: Emitter, op: PaddleOp) -> Value:
    x, axis = op.input(), op.integer("axis", 1)
    if not 0 <= axis <= x.rank:
        raise op.refuse("axis")
    sizes = e.shape(x)
    return e.reshape(x, [e.product(sizes[:axis]), e.product(sizes[axis:])])


@lowers("flatten_contiguous_range")
def _flatten_range(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    x = x if x.rank else e.reshape(x, [1])
    start, stop = op.axis("start_axis", x.rank, 1), op.axis("stop_axis", x.rank, 1)
    if stop < start:
        raise op.refuse("stop_axis")
    return e.flatten(x, start, stop + 1)


@lowers("transpose", "transpose2", ignoring=("data_format",))
def _transpose(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return e.transpose(x, *op.axes("axis", x.rank))


def _axes_name(op: PaddleOp) -> str:
    return "dims" if "dims" in op.desc.attrs else "axis"  # renamed in 2.0


@lowers("flip", "reverse")
def _flip(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    for axis in op.axes(_axes_name(op), x.rank):
        x = e.slice(x, axis, -1, -END, -1)
    return x


@lowers("roll")
def _roll(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    axes = op.axes(_axes_name(op), x.rank, [])
    y = x if axes else e.flatten(x, 0, x.rank)
    for axis, shift in side_by_side(e, axes=axes or [0], shifts=op.sizes("shifts", [], "ShiftsTensor")):
        length = e.compute("max", e.size(y, axis), 1)
        cut = e.compute("sub", e.compute("mul", e.compute("div", shift, length), length), shift)
        y = e.concat([e.slice(y, axis, cut, END), e.slice(y, axis, 0, cut)], axis)
    return e.reshape(y, e.shape(x))


@lowers("concat")
def _concat(e: Emitter, op: PaddleOp) -> list[Value]:
    parts = op.several()
    parts = [x for x in parts if x.dims != (0,)] or parts  # an empty vector joins tensors of any rank
    parts = [x if x.rank else e.reshape(x, [1]) for x in parts]
    return along_given_axis(e, op, parts[0].rank, "AxisTensor", lambda axis: [e.concat(parts, axis)])


@lowers("stack", output="Y")
def _stack(e: Emitter, op: PaddleOp) -> Value:
    parts = op.several()
    axis = op.axis("axis", parts[0].rank + 1, 0)
    return e.concat([e.unsqueeze(part, axis) for part in parts], axis)


@lowers("expand")
def _expand(e: Emitter, op: PaddleOp) -> Value:
    return tiled(e, op.input(), op.sizes("expand_times", [], "ExpandTimes", "expand_times_tensor"))


@lowers("tile")
def _tile(e: Emitter, op: PaddleOp) -> Value:
    return tiled(e, op.input(), op.sizes("repeat_times", [], "RepeatTimes", "repeat_times_tensor"))


@lowers("expand_as")
def _expand_as(e: Emitter, op: PaddleOp) -> Value:
    x, wanted = op.input(), e.shape(op.input("target_tensor"))
    times = [
        1 if dim_of(want) == dim_of(have) else e.compute("div", want, e.compute("max", have, 1))
        for want, have in side_by_side(e, sizes=wanted, axes=e.shape(x))
    ]
    return e.reshape(tiled(e, x, times), wanted)


def _broadcast(e: Emitter, x: Value, sizes: list[Size]) -> Value:
    x = e.unsqueeze(x, 0, max(len(sizes) - x.rank, 0))
    return e.expand(x, with_kept_sizes(e, x, sizes, -1))


@lowers("expand_v2")
def _expand_v2(e: Emitter, op: PaddleOp) -> Value:
    return _broadcast(e, op.input(), op.sizes("shape", [], "Shape", "expand_shapes_tensor"))


@lowers("expand_as_v2")
def _expand_as_v2(e: Emitter, op: PaddleOp) -> Value:
    declared, target = op.sizes("target_shape", []), op.optional("Y") or op.optional("target_tensor")
    return _broadcast(e, op.input(), e.shape(target) if target else declared)


@lowers("broadcast_tensors")
def _broadcast_tensors(e: Emitter, op: PaddleOp) -> list[Value]:
    parts = op.several()
    rank = max(x.rank for x in parts)
    sizes: list[Size] = [1] * rank
    for x in parts:
        sizes[rank - x.rank :] = [e.replaced(n, 1, own) for n, own in zip(sizes[rank - x.rank :], e.shape(x))]
    return [e.expand(x, sizes) for x in parts]


@lowers("meshgrid")
def _meshgrid(e: Emitter, op: PaddleOp) -> list[Value]:
    vectors = op.several()
    sizes = [e.product(e.shape(vector)) for vector in vectors]
    return [e.expand(e.along(vector, axis, len(vectors)), sizes) for axis, vector in enumerate(vectors)]


@lowers("shuffle_channel", "channel_shuffle")
def _shuffle_channels(e: Emitter, op: PaddleOp) -> Value:
    x, groups = op.input(least_rank=2), op.count("group" if op.type == "shuffle_channel" else "groups")
    axis, sizes = 1 if op.is_planar() else x.rank - 1, e.shape(x)
    grouped = e.reshape(x, [*sizes[:axis], groups, e.compute("div", sizes[axis], groups), *sizes[axis + 1 :]])
    return e.reshape(e.transpose(grouped, *range(axis), axis + 1, axis, *range(axis + 2, x.rank + 1)), sizes)


@lowers("pixel_shuffle")
def _pixel_shuffle(e: Emitter, op: PaddleOp) -> Value:
    planar, factor = op.is_planar(), op.count("upscale_factor", 1)
    x = e.to_nhwc(op.input(), planar)
    batch, rows, cols, channels = e.shape(x)
    channels = e.compute("div", channels, factor * factor)
    y = e.transpose(e.reshape(x, [batch, rows, cols, channels, factor, factor]), 0, 1, 4, 2, 5, 3)
    return e.from_nhwc(e.reshape(y, [batch, e.product([rows, factor]), e.product([cols, factor]), channels]), planar)


@lowers("pixel_unshuffle")
def _pixel_unshuffle(e: Emitter, op: PaddleOp) -> Value:
    planar, factor = op.is_planar(), op.count("downscale_factor", 1)
    x = e.to_nhwc(op.input(), planar)
    batch, rows, cols, channels = e.shape(x)
    rows, cols = e.compute("div", rows, factor), e.compute("div", cols, factor)
    y = e.transpose(e.reshape(x, [batch, rows, factor, cols, factor, channels]), 0, 1, 3, 5, 2, 4)
    return e.from_nhwc(e.flatten(y, 3, 6), planar)


@lowers("space_to_depth")
def _space_to_depth(e: Emitter, op: PaddleOp) -> Value:
    """Darknet's reorg: it moves depth to space, and then only relabels the result's axes."""
    x, block = op.input(), op.count("blocksize", 2)
    batch, channels, rows, cols = shape_of_rank(e, x, 4)
    y = e.reshape(x, [batch, block, block, e.compute("div", channels, block * block), rows, cols])
    sizes = [e.product([channels, block * block]), e.compute("div", rows, block), e.compute("div", cols, block)]
    return e.reshape(e.transpose(y, 0, 3, 4, 1, 5, 2), [batch, *sizes])


@lowers("temporal_shift")
def _temporal_shift(e: Emitter, op: PaddleOp) -> Value:
    """The first share of the channels comes from the frame before, and the second from the frame after."""
    planar, frames, share = op.is_planar(), op.integer("seg_num"), np.float32(op.real("shift_ratio", 0.25))
    x = e.to_nhwc(op.input(), planar)
    batch, *rest = e.shape(x)
    clips = e.reshape(x, [e.compute("div", batch, frames), frames, *rest])
    first, second = e.unpack(e.cast(e.mul(e.cast(e.pack(rest[-1:]), np.float32), np.array([1, 2]) * share), np.int64))
    earlier = pad_constant(e, e.slice(e.slice(clips, 4, 0, first), 1, 0, -1), 1, 1, 0, 0)
    later = pad_constant(e, e.slice(e.slice(clips, 4, first, second), 1, 1, END), 1, 0, 1, 0)
    return e.from_nhwc(e.reshape(e.concat([earlier, later, e.slice(clips, 4, second, END)], 4), e.shape(x)), planar)
