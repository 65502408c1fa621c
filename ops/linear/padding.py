"""Leaves the pads out of a batch of sequences, [batch, length, ...]. A row is one position of one sequence."""

from collections.abc import Iterator

import numpy as np

from ..base.registry import Case, Folding, always, case, f32, op
from ..base.stacking import Entangled, Joined, Stacked, Step, stacked
from ._padding import LiveRows, MoveRows

_UNDERFLOW, _ORDINARY = 128, 2**20  # as in _masks.pxd, which gives the reasons


def _sequences(step: Step, *positions: int) -> Stacked:
    """These operands must have the same stacked first axis, or a batch of one that all share."""
    stacked(step, *range(len(step.operands)))
    found = []
    for position in positions:
        rows = step.joined[position]
        if isinstance(rows, Stacked) and (rows.axis, rows.packed_by) == (0, None):
            found.append(rows)
        elif rows or step.operands[position].dims[0] != 1:
            raise Entangled("works across the rows")
    if len(set(found)) != 1:
        raise Entangled("treats a row by its position")
    return found[0]


def _flagged(step: Step) -> Joined:
    if len(step.operands[0].dims) != 4 or not step.joined[0]:
        raise Entangled("has no mask for each sequence")
    return _sequences(step, *range(len(step.operands)))


@op(LiveRows, native=always, folding=Folding.SEARCH, keeps_scale=True, stacks=_flagged)
def live_rows(
    mask: np.ndarray, read: np.ndarray, *inputs: np.ndarray, largest_score: float, largest_input: float
) -> np.ndarray:
    """Which rows are read, or may be attended to from one that is, through any number of layers with this mask.

    `read` is [batch, length, any], with a true entry for each row that is read. If it doesn't broadcast, all are.
    The layers start from `inputs`. While no number in those is larger in size than `largest_input`, no score may be
    larger than `largest_score`. A weight of 0 does not hide a NaN, so a sequence keeps every row if it has a larger
    input, or a row of the mask whose softmax is NaN.
    """
    mask = mask.reshape((1,) * (4 - mask.ndim) + mask.shape)
    (batch,), length = np.broadcast_shapes(len(mask), *map(len, inputs)), inputs[0].shape[1]
    if mask.shape[3] == 1 or read.shape[0] not in (1, batch) or read.shape[1] not in (1, length):
        return np.ones((batch, length), bool)
    peaks = mask.max(3, keepdims=True, initial=-np.inf)
    floors = np.where(np.abs(peaks) <= _ORDINARY, peaks - np.float32(2.125 * largest_score + _UNDERFLOW), -np.inf)
    sees = (~(mask < floors)).any(1)
    live = np.broadcast_to(read.any(2), (batch, length))
    while (wider := live | (live[:, :, None] & sees).any(1)).sum() > live.sum():
        live = wider
    for is_safe in (np.isfinite(peaks), *(np.abs(x) <= largest_input for x in inputs)):
        live = live | ~is_safe.all(tuple(range(1, is_safe.ndim)))[:, None]
    return live


@live_rows.cases
def _masks() -> Iterator[Case]:
    bounds = {"largest_score": 100.0, "largest_input": 50.0}
    x, first = f32(4, 21, 3), (np.arange(21) == 0).reshape(1, 21, 1)
    is_pad = f32(4, 1, 1, 21) > 0
    for penalty in (-300, -400, np.finfo(np.float32).min, -np.inf, np.inf, np.nan):
        for hidden in (is_pad, is_pad | ~np.tri(21, dtype=bool), np.ones(21, bool), f32(4, 2, 21, 21) > -2):
            mask = np.where(hidden, np.float32(penalty), np.float32(0))
            yield case(mask, first, x, **bounds)
            yield case(mask, f32(4, 21, 2) > 1.5, x[:1], x, **bounds)
    for wild in (51, -np.inf, np.nan):
        yield case(is_pad * np.float32(-1e4), first, x, np.where(f32(4, 21) > 2, np.float32(wild), 0), **bounds)
    yield case(is_pad * np.float32(-1e4), first[:, :2], x, **bounds)


def _packed(step: Step) -> Joined:
    _sequences(step, 1)
    _sequences(step, 0, 1)
    return Stacked(1, step.operands[1], packed_by=step.operands[1])


@op(lambda: MoveRows(packs=True), native=always, keeps_scale=True, stacks=_packed)
def pack_rows(x: np.ndarray, live: np.ndarray) -> np.ndarray:
    """The live rows, as a batch of one sequence. A batch of one broadcasts to that of `live`."""
    return np.broadcast_to(x, live.shape + x.shape[2:])[live][np.newaxis]


@pack_rows.cases
def _some_all_and_none() -> Iterator[Case]:
    for least in (-9, 0, 9):
        for batch in (1, 3):
            yield case(f32(batch, 50, 2, 200), f32(3, 50) > least)


def _unpacked(step: Step) -> Joined:
    rows = step.joined[0]
    if not isinstance(rows, Stacked) or (rows.axis, rows.packed_by) != (1, step.operands[1]):
        raise Entangled("works across the rows")
    return _sequences(step, 1)


@op(lambda: MoveRows(packs=False), native=always, keeps_scale=True, stacks=_unpacked)
def unpack_rows(x: np.ndarray, live: np.ndarray) -> np.ndarray:
    """Puts packed rows back in their places, with zeros between."""
    y = np.zeros(live.shape + x.shape[2:], x.dtype)
    y[live] = x[0]
    return y


@unpack_rows.cases
def _gaps() -> Iterator[Case]:
    for least in (-9, 0, 9):
        live = f32(3, 50) > least
        yield case(f32(1, int(live.sum()), 400), live)
