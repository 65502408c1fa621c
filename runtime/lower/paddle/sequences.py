"""Paddle's ops that make, read or rearrange sequences."""

from functools import partial
from functools import reduce as fold
from typing import Any

import numpy as np

from ....ops.linear.matmul import matmul
from ....ops.sequence.sequences import neighbours, pool_sequences, repeat_offsets, repeat_sequences, softmax_sequences
from ....ops.tensor.ragged import take_ranges
from ...graph.ir import Value
from ..checks import required, shape_of_rank
from ..emit import Emitter, Size
from ..offsets import (
    as_vector,
    even_offsets,
    fitted,
    for_each_row,
    keep_rows,
    lengths_of,
    offsets_of,
    pad,
    starts_of,
    unpad,
)
from ..values import Ragged, lod_of, ragged, rows_of
from .op import MissingLod, PaddleOp, lowers

_POOLS = {"SUM": "sum", "AVERAGE": "mean", "SQRT": "sqrt", "MAX": "max", "FIRST": "first", "LAST": "last"}


@lowers("lod_reset")
def _lod_reset(e: Emitter, op: PaddleOp) -> Ragged:
    x, y = op.input(least_rank=1), op.optional("Y")
    listed, appends = op.integers("target_lod", []), op.flag("append")
    if y and (y.dtype != np.int32 or (op.lod("Y") and _declares_lod(op, "Y"))):
        return Ragged(x, (*op.lod("Y")[:-1], fitted(e, op.offsets("Y"), x)))
    offsets = fitted(e, as_vector(e, y) if y else e.tensor(np.array(listed), np.int64), x)
    return Ragged(x, (*op.lod(), offsets) if appends else (offsets,))


def _declares_lod(op: PaddleOp, slot: str) -> bool:
    var = op.declared(op.desc.inputs[slot][0])
    return var is not None and var.lod_level > 0


@lowers("sequence_pool")
def _pool(e: Emitter, op: PaddleOp) -> Value | Ragged:
    kind, empty = op.choice("pooltype", _POOLS, "AVERAGE"), op.real("pad_value", 0)
    return ragged(e.graph.add(pool_sequences, op.input(), op.offsets(), kind=kind, empty=empty), op.lod()[:-1])


@lowers("sequence_softmax", ignoring=("data_format",))
def _softmax(e: Emitter, op: PaddleOp) -> Ragged:
    return Ragged(e.graph.add(softmax_sequences, op.input(), op.offsets()), op.lod())


def _windows(e: Emitter, x: Value, offsets: Value, start: int, count: int, fill: float = 0) -> Value:
    return e.graph.add(neighbours, x, offsets, e.full([1, *e.shape(x)[1:]], fill, x.dtype), start=start, count=count)


@lowers("sequence_conv")
def _conv(e: Emitter, op: PaddleOp) -> Ragged:
    x, padding = op.input(least_rank=1), op.optional("PaddingData")
    start, count = op.integer("contextStart", 0), op.integer("contextLength")
    if op.integer("contextStride", 1) != 1:
        raise op.refuse("contextStride")
    if op.flag("paddingTrainable"):
        windows = e.graph.add(neighbours, x, op.offsets(), padding or op.input("PaddingData"), start=start, count=count)
    else:
        windows = _windows(e, x, op.offsets(), start, count)
    rows = e.reshape(windows, [e.size(x, 0), e.product(e.shape(windows)[1:])])
    return Ragged(e.graph.add(matmul, rows, op.input("Filter"), transpose_b=False), op.lod())


@lowers("row_conv")
def _row_conv(e: Emitter, op: PaddleOp) -> Value:
    x, weights = op.input(), op.input("Filter", rank=2)
    if x.rank == 3:
        rows, offsets = e.flatten(x, 0, 2), even_offsets(e, *e.shape(x)[:2])
    else:
        rows, offsets = x, op.offsets()
    return e.reshape(e.reduce("sum", e.mul(_windows(e, rows, offsets, 0, weights.dims[0]), weights), [1]), e.shape(x))


@lowers("sequence_enumerate", ignoring=("@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@",))
def _enumerate(e: Emitter, op: PaddleOp) -> Ragged:
    ids = e.reshape(op.input(), [e.size(op.input(least_rank=1), 0)])
    return Ragged(_windows(e, ids, op.offsets(), 0, op.integer("win_size"), op.integer("pad_value", 0)), op.lod())


@lowers("sequence_erase")
def _erase(e: Emitter, op: PaddleOp) -> Ragged:
    x = op.input(least_rank=1)
    ids = e.reshape(x, [e.size(x, 0), 1])
    tokens = e.tensor(np.array(op.integers("tokens", [])), x.dtype)
    matches = e.reduce("sum", e.cast(e.binary("equal", ids, tokens), np.int64), [1])
    rows, offsets = keep_rows(e, ids, op.offsets(), e.logical_not(e.squeeze(matches, [1])))
    return Ragged(rows, (*op.lod()[:-1], offsets))


@lowers("sequence_expand")
def _expand(e: Emitter, op: PaddleOp) -> Value | Ragged:
    op.skip("Y")
    x, times = op.input(), op.offsets("Y", op.integer("ref_level", -1))
    if len(op.lod()) != 1:
        return for_each_row(e, x, times)
    rows = e.graph.add(repeat_sequences, x, op.offsets(), times)
    return Ragged(rows, (e.graph.add(repeat_offsets, op.offsets(), times),))


@lowers("sequence_expand_as")
def _expand_as(e: Emitter, op: PaddleOp) -> Ragged:
    op.skip("Y")
    return Ragged(for_each_row(e, op.input(), op.offsets("Y")), op.lod("Y"))


@lowers("sequence_concat")
def _concat(e: Emitter, op: PaddleOp) -> Ragged:
    """Sequence i of each input, one after another."""
    parts, count = op.with_lod("X"), e.size(op.offsets(), 0)
    if not all(map(lod_of, parts)):
        raise MissingLod(f"{e.graph.origin}: input X has no LoD")
    rows = e.concat(op.several(least_rank=1), 0)
    levels = [e.require_size(fitted(e, lod_of(part)[-1], rows_of(part)), 0, count) for part in parts]
    before: Size = 0
    starts = []
    for part, offsets in zip(parts, levels):
        starts.append(e.add(starts_of(e, offsets), before))
        before = e.compute("add", e.size(rows_of(part), 0), before)

    def interleaved(vectors: list[Value]) -> Value:
        return e.reshape(e.concat([e.unsqueeze(vector, 1) for vector in vectors], 1), [-1])

    ranges = interleaved(starts), interleaved([lengths_of(e, offsets) for offsets in levels])
    return Ragged(e.graph.add(take_ranges, rows, *ranges), (fold(e.add, levels),))


@lowers("sequence_reshape")
def _reshape(e: Emitter, op: PaddleOp) -> Ragged:
    x, width = op.input(rank=2), op.count("new_dim")
    elements = e.mul(fitted(e, op.offsets(), x), e.size(x, 1))
    offsets = e.div(elements, width)
    is_whole = e.binary("equal", e.mul(offsets, width), elements)
    x = required(e, x, is_whole, f"each sequence's number of elements must be a multiple of {width}")
    return Ragged(e.reshape(x, [-1, width]), (offsets,))


@lowers("sequence_slice")
def _slice(e: Emitter, op: PaddleOp) -> Ragged:
    x = op.input(least_rank=1)
    offsets = fitted(e, op.offsets(), x)
    held = lengths_of(e, offsets)
    skipped, lengths = (e.require_size(as_vector(e, op.input(s)), 0, e.size(held, 0)) for s in ("Offset", "Length"))
    least = e.binary("min", e.binary("min", skipped, lengths), e.sub(e.sub(held, skipped), lengths))
    lengths = required(e, lengths, e.binary("less_equal", 0, least), "a slice reaches outside its sequence")
    rows = e.graph.add(take_ranges, x, e.add(starts_of(e, offsets), skipped), lengths)
    return Ragged(rows, (offsets_of(e, lengths),))


@lowers("sequence_reverse", output="Y")
def _reverse(e: Emitter, op: PaddleOp) -> Ragged:
    x = op.input(least_rank=1)
    offsets, rows = fitted(e, op.offsets(), x), e.size(x, 0)
    mirrors = e.sub(e.add(e.mul(starts_of(e, offsets), 2), lengths_of(e, offsets)), 1)
    sources = e.sub(e.require_size(for_each_row(e, mirrors, offsets), 0, rows), e.count_up(rows))
    return Ragged(e.gather(x, sources, 0), op.lod())


@lowers("sequence_scatter")
def _scatter(e: Emitter, op: PaddleOp) -> Value:
    """Sequence i of Ids names columns of row i."""
    x, columns = op.input(), as_vector(e, op.input("Ids"))
    rows, width = shape_of_rank(e, x, 2)
    inside = e.binary("less_equal", 0, e.binary("min", columns, e.sub(e.compute("sub", width, 1), columns)))
    columns = required(e, columns, inside, "an id is outside its row")
    firsts = for_each_row(e, e.mul(e.count_up(rows), width), fitted(e, op.offsets("Ids"), columns))
    updates = e.reshape(op.input("Updates"), e.shape(columns))
    return e.reshape(e.scatter(e.flatten(x, 0, 2), e.add(firsts, columns), updates, "add"), [rows, width])


@lowers("sequence_pad")
def _pad(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    padded = pad(e, op.input(), op.offsets(), op.input("PadValue"), op.integer("padded_length", -1))
    lengths = lengths_of(e, op.offsets())
    is_column = (declared := op.result("Length")) and len(declared.dims) == 2  # as before 1.6
    return {"Out": padded, "Length": e.unsqueeze(lengths, 1) if is_column else lengths}


@lowers("sequence_unpad")
def _unpad(e: Emitter, op: PaddleOp) -> Ragged:
    rows, offsets = unpad(e, op.input(least_rank=2), op.input("Length"))
    return Ragged(e.unsqueeze(rows, 1) if rows.rank == 1 else rows, (offsets,))


@lowers("sequence_mask", output="Y")
def _mask(e: Emitter, op: PaddleOp) -> Value:
    lengths = op.input()
    steps = op.size("maxlen", -1, "MaxLenTensor")
    if not isinstance(steps, int) or steps < 0:
        longest = e.reduce("max", e.concat([as_vector(e, e.cast(lengths, np.int64)), e.pack([0])], 0), [0])
        steps = longest if isinstance(steps, int) else e.where(e.binary("less", steps, 0), longest, steps)
    positions = e.count_up(steps, lengths.dtype)
    return e.less(positions, e.unsqueeze(lengths, lengths.rank), op.dtype("out_dtype", np.int64))


@lowers("im2sequence")
def _im2sequence(e: Emitter, op: PaddleOp) -> Ragged:
    """A row for each window, ordered (channel, row, column), and a sequence for each image."""
    x, kernels, strides = op.input(), op.pair("kernels"), op.pair("strides", 1)
    paddings, shrunk = op.integers("paddings", [0] * 4), op.pair("out_stride", 1)
    if x.rank != 4 or len(paddings) != 4 or min(paddings) < 0:
        raise op.error(f"needs an image of rank 4 and four paddings, got {x} and {paddings}")
    batch, channels, *sizes = e.shape(x)
    x = e.transpose(x, 0, 2, 3, 1)
    windows = [partial(_window_count, e, kernels[i], strides[i], paddings[i] + paddings[i + 2]) for i in (0, 1)]
    counts: list[Any] = [count(size) for count, size in zip(windows, sizes)]
    if kernels != (1, 1) or strides != (1, 1) or any(paddings):
        for i in (1, 0):
            x = _slide(e, x, i + 1, kernels[i], strides[i], (paddings[i], paddings[i + 2]), counts[i])
        x = e.transpose(x, 0, 1, 3, 5, 2, 4)
    each = e.product(counts)
    rows = e.reshape(x, [e.product([batch, each]), e.product([channels, *kernels])])
    offsets = even_offsets(e, batch, each)
    if not op.optional("Y"):
        return Ragged(rows, (offsets,))
    # In a batch of several, each image has only the windows that fit its real size, before it was shrunk.
    inside = []
    for i in (0, 1):
        real = e.cast(e.slice(e.require_size(op.input("Y", rank=2), 0, batch), 1, i, i + 1), np.int64)
        fitting = windows[i](e.div(e.add(real, shrunk[i] - 1), shrunk[i]))
        fitting = e.where(e.binary("equal", batch, 1), counts[i], fitting)
        inside.append(e.unsqueeze(e.less(e.count_up(counts[i]), fitting, np.int64), 2 - i))
    rows, offsets = keep_rows(e, rows, offsets, e.reshape(e.mul(*inside), [-1]))
    return Ragged(rows, (offsets,))


def _window_count(e: Emitter, kernel: int, stride: int, padding: int, size: Size) -> Size:
    if kernel == stride == 1 and not padding:
        return size
    return e.compute("max", e.compute("div", e.compute("add", size, padding - kernel + stride), stride), 0)


def _slide(e: Emitter, x: Value, axis: int, kernel: int, stride: int, padding: tuple[int, int], count: Size) -> Value:
    """Replaces an axis with two: its windows, and the positions in each."""
    sizes = e.shape(x)
    before, after = ([e.full([*sizes[:axis], n, *sizes[axis + 1 :]], 0, x.dtype)] if n else [] for n in padding)
    x = e.concat([*before, x, *after], axis)
    if kernel == stride == 1 or x.dims[axis] == kernel:  # nothing moves
        return e.reshape(x, [*sizes[:axis], count, kernel, *sizes[axis + 1 :]])
    return e.gather(x, e.add(e.unsqueeze(e.mul(e.count_up(count), stride), 1), e.count_up(kernel)), axis)
