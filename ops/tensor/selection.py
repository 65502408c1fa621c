"""Ops that find positions, read or write at them, or check a condition.

Indices are int64, and one outside [0, length) is an error.
"""

from collections.abc import Iterator

import numpy as np

from ..base.errors import OperandError
from ..base.registry import Case, always, case, f32, op
from ..base.stacking import along_own_axis
from ._selection import CountUp, GatherAlong, Nonzero, Require, Scatter, TopK
from .elementwise import not_float16

_UPDATES: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _check(indices: np.ndarray, length: int) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < length:
        raise OperandError(f"an index is outside [0, {length})")


@op(CountUp, native=always, pure=True)
def count_up(length: np.ndarray) -> np.ndarray:
    return np.arange(length.item(), dtype=np.int64)


@count_up.cases
def _lengths() -> Iterator[Case]:
    for length in (0, 1, 1000):
        yield case(length)


@op(TopK, native=not_float16, weights=(1,), stacks=along_own_axis)
def top_k(x: np.ndarray, k: np.ndarray, *, axis: int, largest: bool = True) -> np.ndarray:
    """The indices of the k best along an axis, best first. Ties go to the lower index, and NaN is the largest."""
    if largest:
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    return order.take(np.arange(k.item()), axis).astype(np.int64)


@top_k.cases
def _ties_and_nan() -> Iterator[Case]:
    odd = np.array([[0, -0.0, np.nan, np.inf, -np.nan, -np.inf, 0], [np.nan] * 7, [-np.inf] * 7], np.float32)
    for largest in (True, False):
        for dtype in (np.float32, np.float64, np.int64, np.int32, np.int16, np.int8, np.uint8, np.bool_):
            x = np.rint(f32(5, 90, 7, scale=3)).astype(np.int64).astype(dtype)
            for axis, k in [(0, 1), (1, 1), (2, 1), (1, 3), (1, 90), (2, 7), (2, 0)]:
                yield case(x, k, axis=axis, largest=largest)
        for k in (1, 3):
            for axis in (0, 1):
                yield case(np.tile(odd, 9), k, axis=axis, largest=largest)
        yield case(np.arange(500, dtype=np.float32), 20, axis=0, largest=largest)
    yield case(f32(1, 19, 64, 65), 1, axis=1)
    yield case(f32(40, 6625), 1, axis=1)
    yield case(f32(8, 8400), 300, axis=1)


@op(GatherAlong, native=always)
def gather_along(x: np.ndarray, indices: np.ndarray, *, axis: int) -> np.ndarray:
    """One element for each index. The indices have x's rank, and are no longer than x on its other axes."""
    _check(indices, x.shape[axis])
    covered = tuple(slice(None if other == axis else n) for other, n in enumerate(indices.shape))
    return np.take_along_axis(x[covered], indices, axis)


@gather_along.cases
def _each_axis() -> Iterator[Case]:
    for axis in range(3):
        for dtype in (np.float32, np.int64, np.int8):
            yield case(f32(4, 5, 6, scale=9).astype(dtype), np.arange(60).reshape(4, 3, 5) * 7 % 4, axis=axis)
    yield case(f32(2, 3), np.zeros((2, 0), np.int64), axis=1)
    yield case(f32(64, 1000), np.arange(64_000).reshape(64, 1000) * 7 % 1000, axis=1)


@op(Nonzero, native=always, pure=True)
def nonzero(mask: np.ndarray) -> np.ndarray:
    """The positions in a flattened bool tensor that are true."""
    return np.flatnonzero(mask).astype(np.int64)


@nonzero.cases
def _masks() -> Iterator[Case]:
    for mask in (f32(1000) > 0, f32(3, 5) > 1, np.zeros(4, bool), np.ones(4, bool), np.zeros(0, bool)):
        yield case(mask)


@op(Scatter, native=not_float16)
def scatter(x: np.ndarray, rows: np.ndarray, updates: np.ndarray, *, kind: str = "assign") -> np.ndarray:
    """x with updates[i] put in row rows[i], in order, by "assign", "add", "mul", "max" or "min"."""
    _check(rows, len(x))
    y = x.copy()
    if kind == "assign":
        y[rows] = updates
    else:
        _UPDATES[kind].at(y, rows, updates)
    return y


@scatter.cases
def _repeated_rows() -> Iterator[Case]:
    for kind in ("assign", *_UPDATES):
        yield case(f32(5, 2, 3), np.array([4, 0, 4]), f32(3, 2, 3), kind=kind)
        yield case(np.arange(6), np.array([1, 1, 5]), np.array([7, -8, 9]), kind=kind)
    yield case(f32(2, 3), np.zeros(0, np.int64), f32(0, 3))


@op(Require, native=always)
def require(x: np.ndarray, condition: np.ndarray, *, complaint: str) -> np.ndarray:
    """x, if the whole bool condition is true."""
    if not condition.all():
        raise OperandError(complaint)
    return x


@require.cases
def _conditions() -> Iterator[Case]:
    yield case(f32(3), np.ones((2, 2), bool), complaint="never")
    yield case(np.arange(2), np.ones(0, bool), complaint="never")
