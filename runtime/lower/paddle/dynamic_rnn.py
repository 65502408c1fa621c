"""The ops with which Paddle 1.x cuts sequences into time steps, or a batch into two branches, and joins them again."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ....ops.tensor.ragged import take_ranges
from ...errors import ModelError
from ...graph.ir import Value
from ..arrays import TensorArray
from ..control import Item, loop
from ..emit import Emitter, Size
from ..offsets import lengths_of, offsets_of
from ..values import Lod, Ragged, lod_of, ragged, rows_of
from .op import PaddleOp, lowers
from .tensor_arrays import position


@dataclass(frozen=True)
class RankTable:
    """The sequences of one LoD level, longest first, so that those still running at any step are the first few."""

    lod: Lod  # down to the ranked level
    order: Value
    lengths: Value  # in that order

    def longest(self, e: Emitter) -> Value:
        return e.slice(e.concat([self.lengths, e.pack([0])], 0), 0, 0, 1)

    def running(self, e: Emitter, step: Size) -> Value:
        return e.reduce("sum", e.less(step, self.lengths, np.int64), [0])

    def starts(self, e: Emitter) -> Value:
        return e.gather(self.lod[-1], self.order, 0)


def _pick(e: Emitter, rows: Value, lod: Lod, items: Value) -> Value | Ragged:
    """Those sequences of the outermost level, or without LoD those rows."""
    if not lod:
        return e.gather(rows, items, 0)
    starts, stops, picked = items, e.add(items, 1), []
    for offsets in lod:
        picked.append(offsets_of(e, e.graph.add(take_ranges, lengths_of(e, offsets), starts, e.sub(stops, starts))))
        starts, stops = e.gather(offsets, starts, 0), e.gather(offsets, stops, 0)
    return Ragged(e.graph.add(take_ranges, rows, starts, e.sub(stops, starts)), tuple(picked))


def _restore(e: Emitter, parts: TensorArray, items: Value) -> Value | Ragged:
    """The inverse of picking `items`, a permutation, a part at a time."""
    if not parts.rank(e):
        raise ModelError(f"{e.graph.origin}: its parts have no rows")
    rows, count = parts.concat(e, 0), e.size(items, 0)
    lod = tuple(offsets_of(e, parts.sequence_lengths(e, level)) for level in range(len(parts.heaps) - 1))
    if lod:
        lod = (e.require_size(lod[0], 0, e.compute("add", count, 1)), *lod[1:])
    return _pick(e, rows if lod else e.require_size(rows, 0, count), lod, e.scatter(items, items, e.count_up(count)))


@lowers("lod_rank_table")
def _rank_table(e: Emitter, op: PaddleOp) -> RankTable:
    level = op.integer("level", 0)
    if level < 0:
        raise op.refuse("level")
    op.skip("X")
    lengths = lengths_of(e, op.offsets("X", level))
    order = e.top_k(lengths, e.size(lengths, 0), 0)
    return RankTable(op.lod()[: level + 1], order, e.gather(lengths, order, 0))


@lowers("max_sequence_len")
def _longest(e: Emitter, op: PaddleOp) -> Value:
    return op.held("RankTable", RankTable).longest(e)


@lowers("lod_tensor_to_array")
def _to_steps(e: Emitter, op: PaddleOp) -> TensorArray:
    table, rows = op.held("RankTable", RankTable), op.input()
    levels = len(table.lod)
    starts, longest = e.gather(op.offsets("X", levels - 1), table.order, 0), table.longest(e)

    def body(state: list[Any]) -> tuple[Value, list[Item]]:
        step, array = state
        items = e.add(e.slice(starts, 0, 0, table.running(e, step)), step)
        array, step = array.write(e, step, _pick(e, rows, op.lod()[levels:], items)), e.add(step, 1)
        return e.binary("less", step, longest), [step, array]

    return loop(e, e.binary("less", 0, longest), [e.pack([0]), TensorArray()], body)[1]


@lowers("array_to_lod_tensor")
def _from_steps(e: Emitter, op: PaddleOp) -> Ragged:
    table, array = op.held("RankTable", RankTable), op.held("X", TensorArray)
    array = array.slice(e, 0, table.longest(e))
    steps = e.unsqueeze(e.count_up(table.longest(e)), 1)
    running = e.nonzero(e.reshape(e.binary("less", steps, table.lengths), [-1]))
    items = e.gather(e.reshape(e.add(steps, table.starts(e)), [-1]), running, 0)
    restored = _restore(e, array, items)
    return Ragged(rows_of(restored), (*table.lod, *lod_of(restored)))


@lowers("shrink_rnn_memory")
def _shrink(e: Emitter, op: PaddleOp) -> Value | Ragged:
    running = op.held("RankTable", RankTable).running(e, position(e, op))
    if op.lod():
        return _pick(e, op.input(), op.lod(), e.count_up(running))
    return e.graph.add(take_ranges, op.input(), 0, running)


@lowers("reorder_lod_tensor_by_rank")
def _reorder(e: Emitter, op: PaddleOp) -> Value | Ragged:
    return _pick(e, op.input(), op.lod(), op.held("RankTable", RankTable).order)


def _sides(e: Emitter, op: PaddleOp) -> tuple[Value, Value]:
    """The items for which the mask is true, and the others."""
    mask = e.reshape(op.input("Mask"), [-1])
    return e.nonzero(mask), e.nonzero(e.logical_not(mask))


@lowers("split_lod_tensor", output="OutTrue")
def _split(e: Emitter, op: PaddleOp) -> dict[str, Value | Ragged]:
    rows, lod = op.input(), op.lod()[op.integer("level", 0) :]
    return {slot: _pick(e, rows, lod, items) for slot, items in zip(("OutTrue", "OutFalse"), _sides(e, op))}


@lowers("merge_lod_tensor", "merge_lod_tensor_infer")
def _merge(e: Emitter, op: PaddleOp) -> Value | Ragged:
    op.skip("X")
    both = TensorArray()
    for slot in ("InTrue", "InFalse"):
        both = both.append(e, op.input_with_lod(slot))
    restored = _restore(e, both, e.concat(_sides(e, op), 0))
    return ragged(rows_of(restored), (*op.lod()[: op.integer("level", 0)], *lod_of(restored)))
