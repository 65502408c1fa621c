"""Paddle's ops that take parts of a tensor: slices, splits, gathers and embeddings."""

import numpy as np

from ...ir import Value
from ..emit import END, Emitter, Size
from .op import PaddleOp, lowers


@lowers("slice", "strided_slice", ignoring=("infer_flags",))
def _slice(e: Emitter, op: PaddleOp) -> Value:
    x = op.input("Input")
    axes, dropped = op.axes("axes", x.rank), op.axes("decrease_axis", x.rank, [])
    starts = op.sizes("starts", [], "StartsTensor", "StartsTensorList")
    stops = op.sizes("ends", [], "EndsTensor", "EndsTensorList")
    steps = op.integers("strides", [1] * len(axes), "StridesTensor", "StridesTensorList")
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        if step == 0:
            raise op.refuse("strides")
        if axis in dropped and step > 0:
            stop = e.replaced(stop, 0, END)  # x[-1] is exported as -1:0
        elif step < 0 and op.program.written_since(2) and not op.program.written_since(3):
            # In 2.x, going backwards, only an end of -1 takes in the first element.
            if isinstance(stop, Value) or stop < -1:
                stop = e.compute("max", stop, e.compute("sub", 0, e.size(x, axis)))
            stop = e.replaced(stop, -1, -END)
        x = e.slice(x, axis, start, stop, step)
    return op.scalar(e.squeeze(x, dropped))


@lowers("split")
def _split(e: Emitter, op: PaddleOp) -> list[Value]:
    x, count = op.input(), op.output_count("Out")
    axis = op.axis("axis", x.rank, 0, "AxisTensor")
    length, widths = e.size(x, axis), op.sizes("sections", [], "SectionsTensorList")
    if op.integer("num", 0) not in (0, count):
        raise op.refuse("num")
    widths = widths or [e.compute("div", length, count)] * count
    if -1 in widths:
        rest = e.compute("sub", length, _offsets(e, [width for width in widths if width != -1])[-1])
        widths[widths.index(-1)] = rest
    offsets = _offsets(e, widths)
    x = e.require_size(x, axis, offsets[-1])
    return [e.slice(x, axis, start, stop) for start, stop in zip(offsets, offsets[1:])]  # noqa: RUF007


def _offsets(e: Emitter, widths: list[Size]) -> list[Size]:
    offsets: list[Size] = [0]
    for width in widths:
        offsets.append(e.compute("add", offsets[-1], width))
    return offsets


def _unstacked(e: Emitter, op: PaddleOp, count: int) -> list[Value]:
    x = op.input()
    axis = op.axis("axis", x.rank, 0)
    x = e.require_size(x, axis, count)
    return [op.scalar(e.squeeze(e.slice(x, axis, index, index + 1), [axis])) for index in range(count)]


@lowers("unstack", output="Y", ignoring=("num",))
def _unstack(e: Emitter, op: PaddleOp) -> list[Value]:
    return _unstacked(e, op, op.output_count("Y"))


@lowers("unbind")
def _unbind(e: Emitter, op: PaddleOp) -> list[Value]:
    return _unstacked(e, op, op.output_count("Out"))


@lowers("gather", "index_select", ignoring=("overwrite",))
def _gather(e: Emitter, op: PaddleOp) -> Value:
    x, indices = op.input(), op.input("Index")
    axis = op.axis("axis", x.rank, 0, "Axis") if op.type == "gather" else op.axis("dim", x.rank, 0)
    return e.gather(x, e.squeeze(indices, range(1, indices.rank)), axis)


@lowers("gather_nd")
def _gather_nd(e: Emitter, op: PaddleOp) -> Value:
    x, indices = op.input(), e.cast(op.input("Index"), np.int64)
    last, depth = indices.rank - 1, indices.dims[-1]
    if not 0 < depth <= x.rank:
        raise op.error(f"indices of shape {indices} do not address {x}")
    offset = e.graph.constant(0, np.int64)
    for axis in range(depth):
        index, length = e.slice(indices, last, axis, axis + 1), e.size(x, axis)
        # Adds zero, and refuses an index that would otherwise spill into the next row.
        index = e.add(index, e.gather(e.full([length], 0, np.int64), index, 0))
        offset = e.add(e.mul(offset, length), index)
    return op.scalar(e.gather(e.flatten(x, 0, depth), e.squeeze(offset, [last]), 0))


_TRAINING_TABLE_ATTRS = (
    *("is_sparse", "is_distributed", "remote_prefetch", "grad_inplace", "trainer_id", "slot"),
    *("epmap", "height_sections", "table_names", "entry", "entry_config", "table_class"),
)


@lowers("lookup_table", "lookup_table_v2", ignoring=_TRAINING_TABLE_ATTRS)
def _lookup_table(e: Emitter, op: PaddleOp) -> Value:
    table, ids, blank = op.input("W"), op.input("Ids"), op.integer("padding_idx", -1)
    if op.type == "lookup_table":
        ids = e.squeeze(ids, [ids.rank - 1])
    if blank == -1:
        return e.gather(table, ids, 0)
    if table.const is None or not 0 <= blank < table.dims[0]:
        raise op.refuse("padding_idx")
    rows = table.const.copy()
    rows[blank] = 0
    return e.gather(e.graph.constant(rows), ids, 0)


@lowers("one_hot", "one_hot_v2")
def _one_hot(e: Emitter, op: PaddleOp) -> Value:
    ids, depth = e.cast(op.input(), np.int64), op.integer("depth", None, "depth_tensor")
    if depth < 1:
        raise op.refuse("depth")
    classes = e.count_up(depth)
    if op.type == "one_hot":
        ids = e.squeeze(ids, [ids.rank - 1])
    if not op.flag("allow_out_of_range"):
        ids = e.gather(classes, ids, 0)
    return e.cast(e.binary("equal", e.unsqueeze(ids, ids.rank), classes), op.dtype("dtype", np.float32))
