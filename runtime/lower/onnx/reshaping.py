"""ONNX's ops that reshape, reorder, join or repeat whole tensors."""

from ...graph.ir import Value
from ..emit import Emitter, dim_of
from ..guessing import can_guess, guess_ones
from ..quantized import StoredWeights
from ..shapes import broadcast_size, reshaped, tiled
from .late_axes import late_axes, late_count, squeezed, unsqueezed
from .op import COUNTS, OnnxOp, lowers
from .sizes import Tracer
from .zero_sizes import reshaped_keeping_zeros


@lowers("Shape", attrs="start end")
def _shape(e: Emitter, op: OnnxOp) -> Value:
    x = op.input()
    return e.pack(e.shape(x)[op.integer("start", 0) : op.integer("end", x.rank)])


@lowers("Size")
def _size(e: Emitter, op: OnnxOp) -> Value:
    return e.reshape(e.pack([e.product(e.shape(op.input()))]), [])


@lowers("Reshape", attrs="allowzero", since=5)
def _reshape(e: Tracer, op: OnnxOp) -> Value:
    reshape = reshaped if op.flag("allowzero") else reshaped_keeping_zeros
    return reshape(e, op.input(), e.unpack(op.input(1)))


@lowers("Squeeze", attrs="axes")
def _squeeze(e: Emitter, op: OnnxOp) -> Value:
    x = op.input()
    if late_count(op, 1):
        return squeezed(e, op, x, late_axes(e, op, 1, x.rank))
    axes = op.axis_set(x.rank, 1)
    if not axes and min(x.dims, default=0) < 0:
        if not can_guess(e):
            raise op.error(f"needs its axes listed, since the rank of its result depends on the unknown sizes of {x}")
        x, ones = guess_ones(e, x, [axis for axis, dim in enumerate(x.dims) if dim < 0], likely=False)
        return e.squeeze(x, [*ones, *(axis for axis, dim in enumerate(x.dims) if dim == 1)])
    return e.squeeze(x, axes or [axis for axis, dim in enumerate(x.dims) if dim == 1])


@lowers("Unsqueeze", attrs="axes")
def _unsqueeze(e: Emitter, op: OnnxOp) -> Value:
    x = op.input()
    if late_count(op, 1):
        return unsqueezed(e, op, x)
    sizes = e.shape(x)
    for axis in sorted(op.axes(x.rank + len(op.integers("axes", None, 1)), None, 1)):
        sizes.insert(axis, 1)
    return e.reshape(x, sizes)


@lowers("Flatten", attrs="axis")
def _flatten(e: Emitter, op: OnnxOp) -> Value:
    sizes, axis = e.shape(op.input()), op.integer("axis", 1)
    if abs(axis) > len(sizes):
        raise op.refuse("axis")
    return e.reshape(op.input(), [e.product(sizes[:axis]), e.product(sizes[axis:])])


@lowers("Transpose", attrs="perm")
def _transpose(e: Emitter, op: OnnxOp) -> Value:
    x = op.stored(0) or op.input()
    order = op.integers("perm", range(x.rank)[::-1])
    if isinstance(x, StoredWeights) and sorted(order) == list(range(x.rank)):
        return x.transposed(order)
    return e.transpose(op.input(), *order)


@lowers("Concat", attrs="axis")
def _concat(e: Emitter, op: OnnxOp) -> Value:
    parts = op.inputs()
    axis = op.axis(parts[0].rank, 1 if op.opset < 4 else None)
    # Exporters join empty constants whose other sizes fit nothing.
    return e.concat([part for part in parts if part.const is None or part.dims[axis : axis + 1] != (0,)] or parts, axis)


@lowers("Tile", since=6)
def _tile(e: Emitter, op: OnnxOp) -> Value:
    return tiled(e, op.input(), e.unpack(op.input(1)))


@lowers("Expand")
def _expand(e: Emitter, op: OnnxOp) -> Value:
    x, wanted = op.input(), e.unpack(op.input(1))
    x = e.unsqueeze(x, 0, max(len(wanted) - x.rank, 0))
    wanted = [*[1] * (x.rank - len(wanted)), *wanted]
    for dim, want in zip(x.dims, wanted):
        if isinstance(want, int) and dim >= 0 and 1 not in (dim, want) and dim != want:
            raise op.error(f"cannot broadcast {x} to a size of {want}")
    sizes = [broadcast_size(e, have, want) for have, want in zip(e.shape(x), wanted)]
    return x if tuple(map(dim_of, sizes)) == x.dims else e.expand(x, sizes)


@lowers("DepthToSpace", attrs="blocksize mode")
def _depth_to_space(e: Emitter, op: OnnxOp) -> Value:
    x, side = e.to_nhwc(op.input(), True), op.within("blocksize", COUNTS)
    batch, rows, cols, channels = e.shape(x)
    channels = e.compute("div", channels, side * side)
    if op.word("mode", "DCR CRD") == "DCR":
        y = e.transpose(e.reshape(x, [batch, rows, cols, side, side, channels]), 0, 1, 3, 2, 4, 5)
    else:
        y = e.transpose(e.reshape(x, [batch, rows, cols, channels, side, side]), 0, 1, 4, 2, 5, 3)
    return e.from_nhwc(e.reshape(y, [batch, e.product([rows, side]), e.product([cols, side]), channels]), True)


@lowers("SpaceToDepth", attrs="blocksize mode")
def _space_to_depth(e: Emitter, op: OnnxOp) -> Value:
    x, side = e.to_nhwc(op.input(), True), op.within("blocksize", COUNTS)
    batch, rows, cols, channels = e.shape(x)
    y = e.reshape(x, [batch, e.compute("div", rows, side), side, e.compute("div", cols, side), side, channels])
    y = e.transpose(y, 0, 1, 3, *op.choice("mode", {"DCR": (2, 4, 5), "CRD": (5, 2, 4)}, "DCR"))
    return e.from_nhwc(e.flatten(y, 3, 6), True)
