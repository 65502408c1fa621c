"""Ops on runs of rows, from which sequences and tensor arrays are built. They take any dtype."""

from collections.abc import Iterator

import numpy as np

from ..base.errors import OperandError
from ..base.registry import Case, always, case, f32, op
from ._ragged import Put, TakeRanges


@op(TakeRanges, native=always)
def take_ranges(x: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """x[start : start + length] for each pair of two int64 vectors, one after another. None may reach outside x."""
    if ((starts < 0) | (lengths < 0) | (lengths > len(x) - starts)).any():
        raise OperandError(f"a range is outside the {len(x)} rows")
    return np.concatenate([x[:0], *(x[start : start + length] for start, length in zip(starts, lengths))])


@take_ranges.cases
def _ranges() -> Iterator[Case]:
    yield case(f32(9, 3), np.array([4, 0, 9, 4]), np.array([5, 2, 0, 1]))
    yield case(np.arange(7), np.array([6, 1]), np.array([1, 3]))
    yield case(f32(4, 2), np.zeros(0, np.int64), np.zeros(0, np.int64))


@op(Put, native=always)
def put(x: np.ndarray, at: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """x with `rows` written from row `at` on, lengthened with zeros as needed. Appending takes no copy of x."""
    start = at.item()
    if start < 0:
        raise OperandError(f"position {start} is negative")
    y = np.zeros((max(len(x), start + len(rows)), *x.shape[1:]), x.dtype)
    y[: len(x)], y[start : start + len(rows)] = x, rows
    return y


@put.cases
def _positions() -> Iterator[Case]:
    for at in (0, 3, 4, 7):
        yield case(f32(4, 3), at, f32(2, 3))
    yield case(np.zeros(0, np.int64), 0, np.arange(3))
