"""Ops that move elements of any dtype without computing on them. Axes are never negative.

A size is an int64 tensor of one element, so that it may be computed while the model runs.
"""

from collections.abc import Iterator

import numpy as np

from ..base.errors import OperandError
from ..base.registry import Case, Folding, always, case, f32, op, within_rows
from ._movement import Concat, Expand, Gather, Reshape, Size, Slice, Transpose

_SIZES = tuple(range(1, 9))


@op(Size, native=always, infallible=True, keeps_scale=True, drowns=True, measures=True)
def size(x: np.ndarray, *, axis: int) -> np.ndarray:
    return np.array([x.shape[axis]], np.int64)


@size.cases
def _one_axis() -> Iterator[Case]:
    yield case(f32(2, 0, 3), axis=2)


@op(Reshape, native=always, weights=_SIZES, folding=Folding.VIEW, pure=True, keeps_scale=True, regroups=True)
def reshape(x: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
    """One size may be -1, for what is left."""
    return x.reshape([size.item() for size in sizes])


@reshape.cases
def _inferred_sizes() -> Iterator[Case]:
    yield case(f32(2, 3, 4), 4, -1)
    yield case(f32(0, 3, 4), -1, 12)
    yield case(f32(1, 1))


@op(Transpose, native=always, folding=Folding.VIEW, pure=True, infallible=True, keeps_scale=True)
def transpose(x: np.ndarray, *, order: tuple[int, ...]) -> np.ndarray:
    return x.transpose(order)


@transpose.cases
def _orders() -> Iterator[Case]:
    for order in [(0, 1, 2, 3), (0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1, 3), (3, 2, 1, 0)]:
        for shape in [(2, 3, 19, 35), (1, 33, 1, 17), (2, 70, 65, 2)]:
            yield case(f32(*shape), order=order)
        for dtype in (np.int64, np.int16, np.uint8):
            yield case(np.arange(120, dtype=dtype).reshape(2, 3, 4, 5), order=order)
    yield case(f32(6, 40, 3, 8, 15), order=(2, 0, 3, 1, 4))
    yield case(f32(1, 64, 56, 56), order=(0, 2, 3, 1))


@op(Slice, native=always, weights=(1, 2), folding=Folding.VIEW, pure=True, rows=within_rows, keeps_scale=True)
def slice_(x: np.ndarray, start: np.ndarray, stop: np.ndarray, *, axis: int, step: int = 1) -> np.ndarray:
    """With Python's rules for negative and excessive bounds."""
    return x[(slice(None),) * axis + (slice(start.item(), stop.item(), step),)]


@slice_.cases
def _bounds() -> Iterator[Case]:
    for axis in range(3):
        for start, stop, step in [(1, 2, 1), (-3, 2**62, 1), (3, 1, 1), (0, 9, 2), (-1, -(2**62), -1), (9, 0, -3)]:
            yield case(f32(4, 5, 6), start, stop, axis=axis, step=step)
    yield case(f32(1, 56, 56, 116), 58, 116, axis=3)


@op(Concat, native=always, folding=Folding.ARITHMETIC, pure=True, rows=within_rows, keeps_scale=True, lengthens=True)
def concat(*parts: np.ndarray, axis: int) -> np.ndarray:
    return np.concatenate(parts, axis)


@concat.cases
def _parts() -> Iterator[Case]:
    yield case(f32(2, 3), f32(0, 3), f32(4, 3), axis=0)
    yield case(f32(2, 3, 5), f32(2, 1, 5), axis=1)
    yield case(3, 4, 5, axis=0)
    yield case(f32(1, 300, 500), f32(1, 200, 500), axis=1)
    yield case(*[f32(1, 80, 80, 24, scale=scale) for scale in (1, 2, 3, 4)], axis=3)


@op(Expand, native=always, weights=_SIZES, folding=Folding.VIEW, pure=True, keeps_scale=True)
def expand(x: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
    """Broadcasts x, whose rank is at most the number of sizes, to exactly those sizes."""
    return np.broadcast_to(x, [size.item() for size in sizes])


@expand.cases
def _axes() -> Iterator[Case]:
    yield case(f32(), 3, 4)
    yield case(f32(3, 1), 2, 3, 50)
    yield case(np.arange(5), 4, 5)
    yield case(f32(1, 4), 0, 4)
    yield case(f32(300, 1), 4, 300, 200)


@op(Gather, native=always, folding=Folding.LOOKUP, pure=True, keeps_scale=True)
def gather(x: np.ndarray, indices: np.ndarray, *, axis: int) -> np.ndarray:
    """The indices are int64, of any shape. One outside [0, length) is an error."""
    if indices.size and not 0 <= indices.min() <= indices.max() < x.shape[axis]:
        raise OperandError(f"an index is outside [0, {x.shape[axis]})")
    return x.take(indices, axis)


@gather.cases
def _indices() -> Iterator[Case]:
    for axis in range(3):
        yield case(f32(4, 5, 6), np.array([[3, 0], [1, 1]]), axis=axis)
    yield case(np.arange(4), np.array(2), axis=0)
    yield case(f32(1000, 384), np.arange(0, 1000, 3), axis=0)
