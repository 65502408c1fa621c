"""Ops that move elements of any dtype without computing on them. Axes are never negative.

A size is an int64 tensor of one element, so that it may be computed while the model runs.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from ..base.errors import OperandError
from ..base.registry import Case, Folding, always, case, f32, op, within_rows
from ..base.stacking import Count, Entangled, Joined, Stacked, Step, broadcast, stacked
from ._movement import Concat, Expand, Gather, Reshape, Size, Slice, Transpose

_SIZES = tuple(range(1, 9))


def _measured(step: Step) -> Joined:
    rows = step.joined[0]
    if not isinstance(rows, Stacked) or rows.axis != step.attrs["axis"]:
        return None
    if rows.packed_by is not None:
        raise Entangled("counts the live rows")
    return Count(rows.length)


@op(Size, native=always, infallible=True, keeps_scale=True, drowns=True, measures=True, stacks=_measured)
def size(x: np.ndarray, *, axis: int) -> np.ndarray:
    return np.array([x.shape[axis]], np.int64)


@size.cases
def _one_axis() -> Iterator[Case]:
    yield case(f32(2, 0, 3), axis=2)


def _counted_axis(step: Step) -> Stacked | None:
    """The axis of the result whose size is given as a count, if there is one."""
    given = [(axis, each) for axis, each in enumerate(step.joined[1:]) if each]
    if len(given) > 1 or not all(isinstance(each, Count) for _, each in given):
        raise Entangled("takes its sizes from the rows")
    return next((Stacked(axis, each.length) for axis, each in given if isinstance(each, Count)), None)


def _divides(part: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    """Whether the product of the first dims is known to divide that of the second."""
    names, all_names = (Counter(dim for dim in dims if dim < 0) for dims in (part, whole))
    fixed, all_fixed = (prod(dim for dim in dims if dim >= 0) for dims in (part, whole))
    return names <= all_names and fixed > 0 and all_fixed % fixed == 0


def _reshaped(step: Step) -> Joined:
    """The calls' elements stay end to end if as many come before the stacked axis as did."""
    rows, result, old, new = step.joined[0], _counted_axis(step), step.operands[0].dims, step.result.dims
    if isinstance(rows, Count) and not result:
        return rows
    if not isinstance(rows, Stacked) or (result and rows.packed_by is not None):
        raise Entangled("takes its sizes from the rows")
    if not result:
        sizes = [None if size.const is None else size.const.item() for size in step.operands[1:]]
        axis = sizes.index(-1) if -1 in sizes else None
        # Otherwise a row of the result may begin in one call and end in the next.
        if axis is None or not _divides(new[axis + 1 :], old[rows.axis + 1 :]):
            raise Entangled("may cut across the rows")
        keeps_length = _divides(old[rows.axis + 1 :], new[axis + 1 :])
        if rows.packed_by is not None and not keeps_length:
            raise Entangled("may cut across the rows")
        result = Stacked(axis, rows.length if keeps_length else step.result, rows.packed_by)
    if not (_divides(old[: rows.axis], new[: result.axis]) and _divides(new[: result.axis], old[: rows.axis])):
        raise Entangled("interleaves the rows")
    return result


@op(
    Reshape,
    native=always,
    weights=_SIZES,
    folding=Folding.VIEW,
    pure=True,
    keeps_scale=True,
    regroups=True,
    stacks=_reshaped,
)
def reshape(x: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
    """One size may be -1, for what is left. Beside it, sizes of 0 cancel as equal numbers would."""
    shape = [size.item() for size in sizes]
    if -1 in shape and 0 in shape:
        spare_zeros = x.shape.count(0) - shape.count(0)
        left, rest = divmod(prod(filter(None, x.shape)), -prod(filter(None, shape)))
        shape[shape.index(-1)] = 0 if spare_zeros > 0 else 1 if spare_zeros or rest else left
    return x.reshape(shape)


@reshape.cases
def _inferred_sizes() -> Iterator[Case]:
    yield case(f32(2, 3, 4), 4, -1)
    yield case(f32(0, 3, 4), -1, 12)
    for shape in [(0, 3, 4), (0, 5), (0, 0, 6)]:
        yield case(f32(*shape), 0, 2, -1)
        yield case(f32(*shape), 0, -1, 0)
    yield case(f32(1, 1))


def _transposed(step: Step) -> Joined:
    [rows] = stacked(step, 0)
    return replace(rows, axis=step.attrs["order"].index(rows.axis))


@op(Transpose, native=always, folding=Folding.VIEW, pure=True, infallible=True, keeps_scale=True, stacks=_transposed)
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


def _sliced(step: Step) -> Joined:
    [rows] = stacked(step, 0)
    if rows.axis == step.attrs["axis"]:
        raise Entangled("picks rows by their positions")
    return rows


@op(
    Slice,
    native=always,
    weights=(1, 2),
    folding=Folding.VIEW,
    pure=True,
    rows=within_rows,
    keeps_scale=True,
    stacks=_sliced,
)
def slice_(x: np.ndarray, start: np.ndarray, stop: np.ndarray, *, axis: int, step: int = 1) -> np.ndarray:
    """With Python's rules for negative and excessive bounds."""
    return x[(slice(None),) * axis + (slice(start.item(), stop.item(), step),)]


@slice_.cases
def _bounds() -> Iterator[Case]:
    for axis in range(3):
        for start, stop, step in [(1, 2, 1), (-3, 2**62, 1), (3, 1, 1), (0, 9, 2), (-1, -(2**62), -1), (9, 0, -3)]:
            yield case(f32(4, 5, 6), start, stop, axis=axis, step=step)
    yield case(f32(1, 56, 56, 116), 58, 116, axis=3)


def _concatenated(step: Step) -> Joined:
    rows = broadcast(step, range(len(step.operands)), len(step.result.dims))
    if rows.axis == step.attrs["axis"] or not all(step.joined):
        raise Entangled("adds to the rows")
    return rows


@op(
    Concat,
    native=always,
    folding=Folding.ARITHMETIC,
    pure=True,
    rows=within_rows,
    keeps_scale=True,
    lengthens=True,
    stacks=_concatenated,
)
def concat(*parts: np.ndarray, axis: int) -> np.ndarray:
    return np.concatenate(parts, axis)


@concat.cases
def _parts() -> Iterator[Case]:
    yield case(f32(2, 3), f32(0, 3), f32(4, 3), axis=0)
    yield case(f32(2, 3, 5), f32(2, 1, 5), axis=1)
    yield case(3, 4, 5, axis=0)
    yield case(f32(1, 300, 500), f32(1, 200, 500), axis=1)
    yield case(*[f32(1, 80, 80, 24, scale=scale) for scale in (1, 2, 3, 4)], axis=3)


def _expanded(step: Step) -> Joined:
    rows, result, dims = step.joined[0], _counted_axis(step), step.operands[0].dims
    if result:
        axis = result.axis + len(dims) - len(step.result.dims)
        if rows is None and (axis < 0 or dims[axis] == 1):
            return result
        if isinstance(rows, Stacked) and (rows.axis, rows.packed_by) == (axis, None):
            return result
    raise Entangled("does not keep each row in its place")


@op(Expand, native=always, weights=_SIZES, folding=Folding.VIEW, pure=True, keeps_scale=True, stacks=_expanded)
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


def _gathered(step: Step) -> Joined:
    (rows, *others), axis = stacked(step, 0, 1), step.attrs["axis"]
    if not step.joined[0]:
        return replace(rows, axis=axis + rows.axis)
    if others or rows.axis == axis:
        raise Entangled("picks from all the rows")
    return rows if rows.axis < axis else replace(rows, axis=rows.axis + len(step.operands[1].dims) - 1)


@op(Gather, native=always, folding=Folding.LOOKUP, pure=True, keeps_scale=True, stacks=_gathered)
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
