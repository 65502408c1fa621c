"""Growable lists of tensors, kept in plain tensors so that the graph and the executor need no list type."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...ops.tensor.ragged import put, take_ranges
from ..errors import ModelError
from ..graph.ir import Value
from .emit import END, Emitter, Size
from .values import Ragged, lod_of, ragged, rows_of

_START, _COUNT, _DIMS = range(3)  # a table's columns


class Heap(NamedTuple):
    """Tensors of one dtype and rank. Each is appended flat to `data`, and has a row in `table`.

    A position that was skipped has a row of zeros, so it reads as empty, or fails if its sizes are fixed.
    """

    data: Value
    table: Value
    dims: tuple[int, ...]  # what all the tensors share, and -1 elsewhere

    @staticmethod
    def table_width(dims: tuple[int, ...]) -> int:
        return _DIMS + len(dims)

    @staticmethod
    def blank(e: Emitter, dtype: np.dtype, dims: tuple[int, ...], length: Size = 0) -> Heap:
        table = e.full([length, Heap.table_width(dims)], 0, np.int64)
        return Heap(e.graph.constant([], dtype), table, tuple(max(dim, -1) for dim in dims))

    def write(self, e: Emitter, index: Size, x: Value) -> Heap:
        if x.rank != len(self.dims) and all(dim == 1 for dim in (*x.dims, *self.dims)):
            x = e.reshape(x, self.dims)
        if (x.dtype, x.rank) != (self.data.dtype, len(self.dims)):
            held = Value(self.data.dtype, self.dims)
            raise ModelError(f"{e.graph.origin}: a tensor array cannot hold both {held} and {x}")
        start, flat = e.size(self.data, 0), e.reshape(x, [-1])
        row = e.reshape(e.pack([start, e.size(flat, 0), *e.shape(x)]), [1, self.table.dims[1]])
        dims = tuple(old if old == new else -1 for old, new in zip(self.dims, x.dims))
        return Heap(e.graph.add(put, self.data, start, flat), e.graph.add(put, self.table, index, row), dims)

    def read(self, e: Emitter, index: Size) -> Value:
        row = e.reshape(e.gather(self.table, e.pack([index]), 0), [self.table.dims[1]])
        start, count, *sizes = e.unpack(row)
        flat = e.graph.add(take_ranges, self.data, start, count)
        return e.reshape(flat, [dim if dim >= 0 else size for dim, size in zip(self.dims, sizes)])

    def column(self, e: Emitter, index: int) -> Value:
        return e.reshape(e.slice(self.table, 1, index, index + 1), [e.size(self.table, 0)])

    def shared_size(self, e: Emitter, axis: int) -> Size:
        """The size that every tensor has on an axis, or 0 if there are none. A run fails if they differ."""
        if self.dims[axis] >= 0:
            return self.dims[axis]
        sizes = self.column(e, _DIMS + axis)
        first = e.slice(e.concat([sizes, e.pack([0])], 0), 0, 0, 1)
        others = e.reduce("sum", e.cast(e.binary("not_equal", sizes, first), np.int64), [0])
        return e.gather(e.reshape(first, [1]), others, 0)


class TensorArray:
    """`heaps` holds the tensors, and then each level of their LoD. It is empty until a write shows their type."""

    def __init__(self, heaps: tuple[Heap, ...] = ()) -> None:
        self.heaps = heaps

    def length(self, e: Emitter) -> Size:
        return e.size(self.heaps[0].table, 0) if self.heaps else 0

    def with_levels(self, e: Emitter, levels: int) -> TensorArray:
        """With at least that many LoD levels. The new ones are outermost, and empty for every tensor."""
        rows, *lod = self.heaps
        added = [Heap.blank(e, np.dtype(np.int64), (-1,), self.length(e)) for _ in range(levels - len(lod))]
        return TensorArray((rows, *added, *lod))

    def write(self, e: Emitter, index: Size, x: Value | Ragged) -> TensorArray:
        rows, lod = rows_of(x), lod_of(x)
        typed = self if self.heaps else TensorArray((Heap.blank(e, rows.dtype, rows.dims),))
        heaps = typed.with_levels(e, len(lod)).heaps
        parts = [rows, *[e.pack([])] * (len(heaps) - 1 - len(lod)), *lod]
        return TensorArray(tuple(heap.write(e, index, part) for heap, part in zip(heaps, parts)))

    def append(self, e: Emitter, x: Value | Ragged) -> TensorArray:
        return self.write(e, self.length(e), x)

    def read(self, e: Emitter, index: Size) -> Value | Ragged:
        rows, *lod = (heap.read(e, index) for heap in self._typed(e))
        return ragged(rows, tuple(lod))

    def slice(self, e: Emitter, start: Size, stop: Size = END, step: int = 1) -> TensorArray:
        return TensorArray(tuple(heap._replace(table=e.slice(heap.table, 0, start, stop, step)) for heap in self.heaps))

    def rank(self, e: Emitter) -> int:
        return len(self._typed(e)[0].dims)

    def sizes(self, e: Emitter, axis: int) -> Value:
        """Each tensor's size on an axis."""
        return self._typed(e)[0].column(e, _DIMS + axis)

    def level(self, level: int) -> TensorArray:
        """The array of each tensor's offsets on one LoD level."""
        return TensorArray((self.heaps[1:][level],))

    def sequence_lengths(self, e: Emitter, level: int) -> Value:
        """The length of each sequence on one LoD level, for one tensor after another."""
        heap = self.heaps[1:][level]
        starts, counts = heap.column(e, _START), e.binary("max", e.sub(heap.column(e, _COUNT), 1), 0)
        seconds = e.add(starts, e.binary("min", counts, 1))
        return e.sub(*(e.graph.add(take_ranges, heap.data, first, counts) for first in (seconds, starts)))

    def concat(self, e: Emitter, axis: int) -> Value:
        heap = self._typed(e)[0]
        total = e.reduce("sum", self.sizes(e, axis), [0])
        sizes = [total if index == axis else heap.shared_size(e, index) for index in range(len(heap.dims))]
        return e.reshape(self._interleave(e, sizes[:axis]), sizes)

    def stack(self, e: Emitter, axis: int = 0) -> Value:
        heap = self._typed(e)[0]
        sizes = [heap.shared_size(e, index) for index in range(len(heap.dims))]
        return e.reshape(self._interleave(e, sizes[:axis]), [*sizes[:axis], self.length(e), *sizes[axis:]])

    def _interleave(self, e: Emitter, leading: list[Size]) -> Value:
        """Flat: for each index of the leading axes, that part of one tensor after another."""
        heap, outer = self.heaps[0], e.product(leading)
        starts, counts = heap.column(e, _START), heap.column(e, _COUNT)
        if outer != 1:
            widths = e.div(counts, e.compute("max", outer, 1))
            starts = e.add(e.mul(e.unsqueeze(e.count_up(outer), 1), widths), starts)
            starts, counts = e.reshape(starts, [-1]), e.reshape(e.expand(widths, e.shape(starts)), [-1])
        return e.graph.add(take_ranges, heap.data, starts, counts)

    def _typed(self, e: Emitter) -> tuple[Heap, ...]:
        if not self.heaps:
            raise ModelError(f"{e.graph.origin}: reads a tensor array that nothing has written")
        return self.heaps
