"""Arithmetic on the offsets that cut rows into sequences. It knows no format."""

import numpy as np

from ...ops.sequence.sequences import checked_offsets, pad_sequences, repeat_sequences
from ...ops.tensor.ragged import take_ranges
from ..graph.ir import Value
from .checks import required
from .emit import END, Emitter, Size


def fitted(e: Emitter, offsets: Value, x: Value) -> Value:
    """The offsets, checked against the rows of x."""
    return e.graph.add(checked_offsets, offsets, e.size(x, 0))


def as_vector(e: Emitter, x: Value) -> Value:
    """Lengths or positions, of any shape and integer type."""
    return e.reshape(e.indices(x), [e.product(e.shape(x))])


def starts_of(e: Emitter, offsets: Value) -> Value:
    return e.slice(offsets, 0, 0, -1)


def lengths_of(e: Emitter, offsets: Value) -> Value:
    return e.sub(e.slice(offsets, 0, 1, END), starts_of(e, offsets))


def offsets_of(e: Emitter, lengths: Value) -> Value:
    return e.scan(e.concat([e.pack([0]), lengths], 0), 0)


def even_offsets(e: Emitter, count: Size, length: Size) -> Value:
    return e.mul(e.count_up(e.compute("add", count, 1)), length)


def for_each_row(e: Emitter, x: Value, offsets: Value) -> Value:
    """Row i of x, once for each row of sequence i."""
    return e.graph.add(repeat_sequences, x, e.pack([]), offsets)


def pad(e: Emitter, x: Value, offsets: Value, fill: Value | float, length: int = -1) -> Value:
    """[sequences, length, ...]. `fill` is a number or a row."""
    fill = e.tensor(fill, x.dtype)
    fill = e.reshape(fill, []) if all(dim == 1 for dim in fill.dims) else fill
    return e.graph.add(pad_sequences, x, offsets, e.expand(fill, [1, *e.shape(x)[1:]]), length=length)


def pad_to(e: Emitter, x: Value, offsets: Value, fill: float, length: Size) -> Value:
    """A vector's sequences, as the rows of a matrix whose width may be known only in a run."""
    padded = pad(e, x, offsets, fill)
    rest = [e.size(padded, 0), e.compute("sub", length, e.size(padded, 1))]
    return e.require_size(e.concat([padded, e.full(rest, fill, x.dtype)], 1), 1, length)


def unpad(e: Emitter, x: Value, lengths: Value) -> tuple[Value, Value]:
    """The rows and offsets of the first `lengths` steps of each sequence in [sequences, steps, ...]."""
    count, steps = e.shape(x)[:2]
    lengths = e.require_size(as_vector(e, lengths), 0, count)
    lengths = required(e, lengths, e.binary("less_equal", lengths, steps), "a length is more than the padded length")
    starts = e.mul(e.count_up(count), steps)
    return e.graph.add(take_ranges, e.flatten(x, 0, 2), starts, lengths), offsets_of(e, lengths)


def keep_rows(e: Emitter, x: Value, offsets: Value, mask: Value) -> tuple[Value, Value]:
    """The rows of x where a vector is true, and their offsets."""
    kept_before = offsets_of(e, e.cast(mask, np.int64))
    return e.gather(x, e.nonzero(mask), 0), e.gather(kept_before, fitted(e, offsets, x), 0)
