"""How a list of boxes is divided among a batch's images: by LoD in Paddle 1, and by a tensor of counts in Paddle 2."""

import numpy as np

from ....ops.tensor.ragged import take_ranges
from ...graph.ir import Value
from ..emit import END, Emitter, Size
from ..offsets import lengths_of, offsets_of
from .op import PaddleOp


def offsets_of_counts(e: Emitter, counts: Value) -> Value:
    return offsets_of(e, e.flatten(e.indices(counts), 0, counts.rank))


def counts_of_offsets(e: Emitter, offsets: Value, dtype: type = np.int32) -> Value:
    return e.cast(lengths_of(e, offsets), dtype)


def read_offsets(e: Emitter, op: PaddleOp, slot: str) -> Value:
    """Those of the boxes in `slot`."""
    if counts := op.optional("RoisNum"):
        return offsets_of_counts(e, counts)
    given = op.optional("RoisLod")
    return e.flatten(e.indices(given), 0, given.rank) if given else op.offsets(slot)


def image_count(e: Emitter, offsets: Value) -> Size:
    return e.compute("sub", e.size(offsets, 0), 1)


def images_of_rows(e: Emitter, offsets: Value, rows: Size) -> Value:
    """Each row's image. A run fails if the offsets don't cover the rows."""
    ends = e.slice(offsets, 0, 1, END)
    marks = e.scatter(e.full([e.compute("add", rows, 1)], 0, np.int64), ends, e.full(e.shape(ends), 1, np.int64), "add")
    images = e.slice(e.scan(marks, 0), 0, 0, -1)
    covered = e.graph.add(take_ranges, images, e.slice(offsets, 0, 0, -1), counts_of_offsets(e, offsets, np.int64))
    return e.require_size(covered, 0, rows)


def count_rows(e: Emitter, images: Value, batch: Size) -> Value:
    """How many rows each image has, given each row's image."""
    return e.scatter(e.full([batch], 0, np.int64), images, e.full(e.shape(images), 1, np.int64), "add")
