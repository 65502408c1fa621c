"""Ops on rows that int64 offsets cut into sequences. Each checks that its offsets fit."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ..base.errors import OperandError
from ..base.registry import Case, always, case, f32, on_float32, op
from ._sequences import (
    CheckedOffsets,
    Neighbours,
    PadSequences,
    PoolSequences,
    RepeatOffsets,
    RepeatSequences,
    SoftmaxSequences,
)


def cut(x: np.ndarray, offsets: np.ndarray) -> list[np.ndarray]:
    if not len(offsets) or offsets[0] != 0 or offsets[-1] != len(x) or (np.diff(offsets) < 0).any():
        raise OperandError(f"LoD must rise from 0 to the {len(x)} rows, got {offsets.tolist()!r:.80}")
    return [x[start:stop] for start, stop in pairwise(offsets)]


def sample_batches() -> Iterator[tuple[int, np.ndarray]]:
    """Rows and offsets: with empty sequences, one sequence, none, and enough to share out."""
    for lengths in ([0, 3, 1, 0, 6], [4], [], [0], list(range(70))):
        yield sum(lengths), np.cumsum([0, *lengths])


@op(CheckedOffsets, native=always)
def checked_offsets(offsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The offsets, if they fit that many rows."""
    cut(np.empty((rows.item(), 0)), offsets)
    return offsets


@checked_offsets.cases
def _fitting() -> Iterator[Case]:
    for rows, offsets in sample_batches():
        yield case(offsets, rows)


_POOLS = {
    "sum": lambda rows: rows.sum(0),
    "mean": lambda rows: rows.mean(0),
    "sqrt": lambda rows: rows.sum(0) / len(rows) ** 0.5,
    "max": lambda rows: rows.max(0),
    "first": lambda rows: rows[0],
    "last": lambda rows: rows[-1],
}


@op(PoolSequences, native=on_float32)
def pool_sequences(x: np.ndarray, offsets: np.ndarray, *, kind: str, empty: float = 0.0) -> np.ndarray:
    """One row for each sequence; an empty one's is filled with `empty`."""
    y = np.full((len(offsets) - 1, *x.shape[1:]), empty, x.dtype)
    for index, rows in enumerate(cut(x, offsets)):
        if len(rows):
            y[index] = _POOLS[kind](rows)
    return y


@pool_sequences.cases
def _pools() -> Iterator[Case]:
    for kind in _POOLS:
        for (rows, offsets), row in zip(sample_batches(), [(2, 19), (), (3,), (3,), (130,)]):
            yield case(f32(rows, *row), offsets, kind=kind, empty=1.5)


@op(SoftmaxSequences, native=on_float32)
def softmax_sequences(x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each row has one element."""
    powers = [np.exp(rows - rows.max(initial=-np.inf)) for rows in cut(x, offsets)]
    return np.concatenate([x[:0], *(rows / rows.sum() for rows in powers)])


@softmax_sequences.cases
def _scores() -> Iterator[Case]:
    for rows, offsets in sample_batches():
        yield case(f32(rows, *[1] * (rows % 2), scale=9), offsets)
    yield case(f32(100_000), np.arange(0, 100_001, 200))


def _counts(times: np.ndarray, sequences: int) -> np.ndarray:
    if len(times) != sequences + 1 or times[0] != 0 or (np.diff(times) < 0).any():
        raise OperandError(f"has {sequences} sequences to repeat, which don't fit the LoD {times.tolist()!r:.80}")
    return np.diff(times)


@op(RepeatSequences, native=always)
def repeat_sequences(x: np.ndarray, offsets: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Sequence i, times[i + 1] - times[i] times over. With empty offsets, each row is a sequence."""
    parts = cut(x, offsets if len(offsets) else np.arange(len(x) + 1))
    return np.concatenate([x[:0], *(part for part, n in zip(parts, _counts(times, len(parts))) for _ in range(n))])


@op(RepeatOffsets, native=always)
def repeat_offsets(offsets: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Those of repeat_sequences' result; empty if they were."""
    if not len(offsets):
        return offsets
    return np.cumsum([0, *np.repeat(np.diff(offsets), _counts(times, len(offsets) - 1))])


def _repeats() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    for rows, offsets in sample_batches():
        yield f32(rows, 40), offsets, np.cumsum(np.arange(len(offsets)) * 2 % 3)
        yield np.arange(len(offsets) - 1), offsets[:0], offsets


repeat_sequences.cases(lambda: (case(*operands) for operands in _repeats()))
repeat_offsets.cases(lambda: (case(*operands[1:]) for operands in _repeats()))


@op(Neighbours, native=always)
def neighbours(x: np.ndarray, offsets: np.ndarray, padding: np.ndarray, *, start: int, count: int) -> np.ndarray:
    """[rows, count, ...]: for each row, those from `start` rows after it on. Beyond its sequence they come from
    `padding`: its only row, or else max(-start, 0) rows that go before the sequence and then those that go after."""
    windows = [np.zeros((0, count, *x.shape[1:]), x.dtype)]
    for rows in cut(x, offsets):
        at = np.arange(len(rows))[:, None] + np.arange(count) + start
        beyond = (max(-start, 0) + np.where(at < 0, at, at - len(rows))) * (len(padding) != 1)
        windows.append(np.concatenate([rows, padding])[np.where((at >= 0) & (at < len(rows)), at, len(rows) + beyond)])
    return np.concatenate(windows)


@neighbours.cases
def _windows() -> Iterator[Case]:
    for rows, offsets in sample_batches():
        yield case(f32(rows, 24), offsets, f32(5, 24), start=-2, count=6)
        yield case(f32(rows, 3), offsets, f32(4, 3), start=-4, count=2)
        yield case(np.arange(rows), offsets, np.array([-1]), start=1, count=2)


@op(PadSequences, native=always)
def pad_sequences(x: np.ndarray, offsets: np.ndarray, padding: np.ndarray, *, length: int = -1) -> np.ndarray:
    """[sequences, length, ...], filled up with the one row of `padding`. A length of -1 is the longest sequence's."""
    parts = cut(x, offsets)
    longest = max(map(len, parts), default=0)
    if 0 <= length < longest:
        raise OperandError(f"a sequence of {longest} rows cannot be padded to {length}")
    y = np.broadcast_to(padding, (len(parts), max(length, longest), *x.shape[1:])).copy()
    for index, rows in enumerate(parts):
        y[index, : len(rows)] = rows
    return y


@pad_sequences.cases
def _paddings() -> Iterator[Case]:
    for rows, offsets in sample_batches():
        yield case(f32(rows, 2, 20), offsets, f32(1, 2, 20))
        yield case(np.arange(rows), offsets, np.array([-1]), length=70)
