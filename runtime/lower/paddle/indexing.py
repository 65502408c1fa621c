"""Paddle's ops that take parts of a tensor: slices, splits, gathers and embeddings."""

from functools import reduce
from itertools import pairwise

import numpy as np

from ...graph.ir import Value
from ..checks import side_by_side
from ..emit import END, Emitter, Size, dim_of
from .axes import along_given_axis
from .op import PaddleOp, lowers


@lowers("slice", "strided_slice", ignoring=("infer_flags",))
def _slice(e: Emitter, op: PaddleOp) -> Value:
    x = op.input("Input")
    axes, dropped = op.axes("axes", x.rank), op.axes("decrease_axis", x.rank, [])
    starts = op.sizes("starts", [], "StartsTensor", "StartsTensorList")
    stops = op.sizes("ends", [], "EndsTensor", "EndsTensorList")
    steps = op.sizes("strides", [1] * len(axes), "StridesTensor", "StridesTensorList")
    for axis, start, stop, step in side_by_side(e, axes=axes, starts=starts, ends=stops, steps=steps):
        if step == 0:
            raise op.refuse("strides")
        forwards = backwards = stop
        if axis in dropped:
            forwards = e.replaced(stop, 0, END)  # x[-1] is exported as -1:0
        if op.program.written_since(2) and not op.program.written_since(3) and (isinstance(step, Value) or step < 0):
            # In 2.x, going backwards, only an end of -1 takes in the first element.
            if isinstance(stop, Value) or stop < -1:
                backwards = e.compute("max", stop, e.compute("sub", 0, e.size(x, axis)))
            backwards = e.replaced(backwards, -1, -END)
        if isinstance(step, int):
            x = e.slice(x, axis, start, forwards if step > 0 else backwards, step)
        else:
            x = _by_computed_step(e, x, axis, start, forwards, backwards, step)
    return op.scalar(e.squeeze(x, dropped), op.program.written_since(2, 6))


def _by_computed_step(e: Emitter, x: Value, axis: int, start: Size, forwards: Size, back: Size, step: Value) -> Value:
    """Lists the positions up to each direction's end, and gathers every so many of those that the step's sign picks."""
    positions, is_back = e.count_up(e.size(x, axis)), e.binary("less", step, 0)
    ahead = e.slice(positions, 0, start, e.where(is_back, start, forwards))
    positions = e.concat([ahead, e.slice(positions, 0, start, e.where(is_back, back, start), -1)], 0)
    stride = e.mul(step, e.sign(step))
    count = e.div(e.add(e.sub(stride, 1), e.size(positions, 0)), stride)
    return e.gather(x, e.gather(positions, e.mul(e.count_up(count), stride), 0), axis)


@lowers("split")
def _split(e: Emitter, op: PaddleOp) -> list[Value]:
    x, count = op.input(), op.output_count("Out")
    sections = op.sizes("sections", [], "SectionsTensorList")
    if op.integer("num", 0) not in (0, count):
        raise op.refuse("num")

    def parts(axis: int) -> list[Value]:
        length = e.size(x, axis)
        widths = sections or [e.compute("div", length, count)] * count
        if any(dim_of(width) is None for width in widths):  # -1 stands for the rest
            rest = e.compute("sub", length, _offsets(e, [e.compute("max", width, 0) for width in widths])[-1])
            widths = [e.replaced(width, -1, rest) if dim_of(width) is None else width for width in widths]
        offsets = _offsets(e, widths)
        whole = e.require_size(x, axis, offsets[-1])
        return [e.slice(whole, axis, start, stop) for start, stop in pairwise(offsets)]

    return along_given_axis(e, op, x.rank, "AxisTensor", parts)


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


def plain_indices(e: Emitter, op: PaddleOp, indices: Value, x: Value, axis: int) -> Value:
    """Indices into that axis of x, which may count from its end since 3.0."""
    return e.from_end(indices, e.size(x, axis)) if op.program.written_since(3) else indices


@lowers("gather", ignoring=("overwrite",))
def _gather(e: Emitter, op: PaddleOp) -> list[Value]:
    x, indices = op.input(), op.input("Index")
    indices = e.squeeze(indices, range(1, indices.rank))
    return along_given_axis(e, op, x.rank, "Axis", lambda k: [e.gather(x, plain_indices(e, op, indices, x, k), k)])


@lowers("index_select")
def _index_select(e: Emitter, op: PaddleOp) -> Value:
    x, indices = op.input(), op.input("Index")
    axis = op.axis("dim", x.rank, 0)
    return e.gather(x, plain_indices(e, op, e.flatten(indices, 0, indices.rank), x, axis), axis)


def addressed_rows(e: Emitter, op: PaddleOp, x: Value, indices: Value) -> tuple[Value, Value]:
    """x with the axes merged that the last axis of `indices` addresses, and the row that each address means."""
    last, depth = indices.rank - 1, indices.dims[-1] if indices.rank else -1
    if not 0 <= depth <= x.rank:
        raise op.error(f"indices of shape {indices} do not address {x}")
    if depth == 0:
        return e.unsqueeze(x, 0), e.full(e.shape(indices)[:-1], 0, np.int64)
    columns = [plain_indices(e, op, e.slice(indices, last, k, k + 1), x, k) for k in range(depth)]
    return e.flatten(x, 0, depth), e.squeeze(e.flat_indices(x, columns), [last])


@lowers("gather_nd")
def _gather_nd(e: Emitter, op: PaddleOp) -> Value:
    return op.scalar(e.gather(*addressed_rows(e, op, op.input(), op.input("Index")), 0))


@lowers("index_sample")
def _index_sample(e: Emitter, op: PaddleOp) -> Value:
    x = op.input(rank=2)
    return e.gather_along(x, e.require_size(op.input("Index", rank=2), 0, e.size(x, 0)), 1)


@lowers("take_along_axis", output="Result")
def _take_along_axis(e: Emitter, op: PaddleOp) -> Value:
    x = op.input("Input")
    axis = op.axis("Axis", x.rank)
    return e.gather_along(x, plain_indices(e, op, op.input("Index"), x, axis), axis)


@lowers("multiplex")
def _multiplex(e: Emitter, op: PaddleOp) -> Value:
    stacked = e.concat([e.unsqueeze(x, 0) for x in op.several(least_rank=1)], 0)
    ids = e.along(op.input("Ids"), 0, 1)
    return e.gather(e.flatten(stacked, 0, 2), e.flat_indices(stacked, [ids, e.count_up(e.size(ids, 0))]), 0)


@lowers("repeat_interleave", ignoring=("output_size",))
def _repeat_interleave(e: Emitter, op: PaddleOp) -> Value:
    x, times, each = op.input(), op.integer("Repeats", 0), op.optional("RepeatsTensor")
    axis = op.axis("dim", x.rank, 0)
    length = e.size(x, axis)
    if each is None:
        return e.gather(x, e.div(e.count_up(e.product([length, times])), max(times, 1)), axis)
    lengths = e.reshape(e.indices(each), [length])
    # Marks where each element's run ends; the marks so far then count the elements that are done.
    (total,) = e.unpack(e.reduce("sum", lengths, [0]))
    marks = e.full([e.compute("add", total, 1)], 0, np.int64)
    marks = e.scatter(marks, e.scan(lengths, 0), e.full([length], 1, np.int64), "add")
    return e.gather(x, e.slice(e.scan(marks, 0), 0, 0, total), axis)


@lowers("crop", "crop_tensor")
def _crop(e: Emitter, op: PaddleOp) -> Value:
    x, like = op.input(), op.optional("Y")
    sizes = op.sizes("shape", [], "ShapeTensor", "Shape")
    starts = op.sizes("offsets", [], "OffsetsTensor", "Offsets") or [0] * x.rank
    sizes = e.shape(like) if like else sizes
    for axis, start, size in side_by_side(e, axes=range(x.rank), offsets=starts, sizes=sizes):
        size = e.replaced(size, -1, e.compute("sub", e.size(x, axis), start))
        x = e.require_size(e.slice(x, axis, start, e.compute("add", start, size)), axis, size)
    return x


@lowers("partial_concat", "partial_sum")
def _partial(e: Emitter, op: PaddleOp) -> Value:
    start, length = op.integer("start_index", 0), op.integer("length", -1)
    parts = [e.slice(x, 1, start, END if length < 0 else start + length or END) for x in op.several()]
    return e.concat(parts, 1) if op.type == "partial_concat" else reduce(e.add, parts)


@lowers("shard_index")
def _shard_index(e: Emitter, op: PaddleOp) -> Value:
    ids, size = op.input(), -(-op.integer("index_num") // op.count("nshards"))
    is_ours = e.binary("equal", e.div(ids, size), op.integer("shard_id"))
    return e.where(is_ours, e.binary("mod", ids, size), op.integer("ignore_value", -1))


_TRAINING_TABLE_ATTRS = (
    *("is_sparse", "is_distributed", "remote_prefetch", "grad_inplace", "trainer_id", "slot"),
    *("epmap", "height_sections", "table_names", "entry", "entry_config", "table_class"),
)


def _ids(e: Emitter, op: PaddleOp, slot: str) -> Value:
    """An op's first version takes them with a last axis of size 1."""
    if op.type.endswith("_v2"):
        return op.input(slot)
    ids = op.input(slot, least_rank=1)
    return e.squeeze(ids, [ids.rank - 1])


@lowers("lookup_table", "lookup_table_v2", ignoring=_TRAINING_TABLE_ATTRS)
def _lookup_table(e: Emitter, op: PaddleOp) -> Value:
    table, ids, blank = op.input("W", least_rank=1), _ids(e, op, "Ids"), op.integer("padding_idx", -1)
    if blank == -1:
        return e.gather(table, ids, 0)
    if table.const is None or not 0 <= blank < table.dims[0]:
        is_blank = e.binary("equal", ids, blank)
        return e.where(e.unsqueeze(is_blank, ids.rank), 0, e.gather(table, e.where(is_blank, 0, ids), 0))
    rows = table.const.copy()
    rows[blank] = 0
    return e.gather(e.graph.constant(rows), ids, 0)


@lowers("one_hot", "one_hot_v2")
def _one_hot(e: Emitter, op: PaddleOp) -> Value:
    ids, depth = e.cast(_ids(e, op, "X"), np.int64), op.size("depth", None, "depth_tensor")
    if isinstance(depth, int) and depth < 1:
        raise op.refuse("depth")
    classes = e.count_up(depth)
    if not op.flag("allow_out_of_range"):
        ids = e.checked(ids, depth)
    return e.cast(e.binary("equal", e.unsqueeze(ids, ids.rank), classes), op.dtype("dtype", np.float32))
