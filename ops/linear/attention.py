"""Scaled dot-product attention, whole."""

from collections.abc import Iterator

import numpy as np

from ..base.registry import Attrs, Case, Dims, Folding, case, f32, on_float32, op
from ..base.stacking import Entangled, Joined, Stacked, Step, broadcast, stacked
from ..tensor.normalize import softmax
from ._attention import Attention


def _multiply_adds(queries: Dims, keys: Dims, attrs: Attrs, results: int) -> int:
    _, keys_by_head, _ = attrs.get("head_major", [False] * 3)
    return 2 * results * max(keys[2 if keys_by_head else 1], 1)


def _attended(step: Step) -> Joined:
    if len(step.operands) < 5:
        rows = broadcast(step, range(len(step.operands)), 4)
        if (rows.axis, rows.packed_by) == (0, None):
            return rows
    else:
        rows, live = stacked(step, *range(5))[0], step.operands[4]
        sequences = broadcast(Step(step.operands[3:4], step.joined[3:4], {}, None), [0], 4) if step.joined[3] else None
        is_packed = all(isinstance(x, Stacked) and (x.axis, x.packed_by) == (1, live) for x in step.joined[:3])
        if is_packed and sequences and sequences.axis == 0 and not any(step.attrs.get("head_major", ())):
            return rows
    raise Entangled("works across the rows")


@op(
    Attention,
    native=on_float32,
    folding=Folding.SEARCH,
    keeps_scale=True,
    product=True,
    multiply_adds=_multiply_adds,
    stacks=_attended,
)
def attention(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    mask: np.ndarray | None = None,
    live: np.ndarray | None = None,
    *,
    scale: float,
    heads: int,
    firsts: tuple[int, int, int] = (0, 0, 0),
    head_major: tuple[bool, bool, bool] = (False, False, False),
    clears_nans: bool = False,
    fills: bool = False,
    group: int = 1,
    spare_keys: bool = False,
) -> np.ndarray:
    """softmax(q k' * scale + mask) v for each head. The result and the operands are [batch, length, heads, depth].

    Each operand gives `heads` of its heads, from its entry in `firsts` on, so that one tensor can serve as all three.
    One that is `head_major` is [batch, heads, length, depth].
    Each `group` of consecutive heads shares one head of the keys and values, which so give that many times fewer.
    Batches broadcast, as does the mask, to [batch, heads, queries, keys].
    With `clears_nans`, a query whose weights are NaN, as when every key is masked, weighs every value 0.
    With `fills`, an entry of the mask that is the lowest float or -inf takes its score's place. Adding it does that,
    once the scores that are NaN, or 1e30 or more in size, have been made 0 wherever the mask is not.
    With `spare_keys`, the keys and values may go on past the end of the mask, and those are never read.
    With `live`, the operands and the result hold the rows that pack_rows keeps, and each sequence attends to its own.
    """
    q, k, v = (
        (x if major else x.swapaxes(1, 2))[:, first + np.arange(heads) // sharing]
        for x, first, major, sharing in zip((q, k, v), firsts, head_major, (1, group, group))
    )

    if spare_keys and mask is not None:
        k, v = k[:, :, : mask.shape[-1]], v[:, :, : mask.shape[-1]]

    def attend(q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: np.ndarray | int) -> np.ndarray:
        scores = q @ k.swapaxes(2, 3) * q.dtype.type(scale)
        if fills:
            scores = np.where((np.abs(scores) < 1e30) | (mask == 0), scores, 0)
        weights = softmax.reference(scores + mask, axis=3)
        return ((np.nan_to_num(weights) if clears_nans else weights) @ v).swapaxes(1, 2)

    if live is None or mask is None:
        return attend(q, k, v, 0 if mask is None else mask)
    masks = np.broadcast_to(mask, (len(live), heads, live.shape[1], live.shape[1]))
    parts = [np.split(x, np.cumsum(live.sum(1)), axis=2) for x in (q, k, v)]
    own_masks = [own[:, rows][:, :, rows] for own, rows in zip(masks, live)]
    return np.concatenate([v[:, :, :0].swapaxes(1, 2), *map(attend, *parts, own_masks)], axis=1)


@attention.cases
def _masks_and_lengths() -> Iterator[Case]:
    for queries, keys, depth in [(1, 1, 1), (7, 13, 15), (50, 130, 32)]:
        operands = f32(2, queries, 3, depth), f32(2, keys, 3, depth, scale=0.5), f32(2, keys, 3, depth + 5)
        yield case(*operands, scale=0.3, heads=3)
        for shape in [(2, 1, 1, keys), (queries, keys), (1, 3, queries, 1), (2, 3, queries, keys)]:
            yield case(*operands, f32(*shape), scale=0.3, heads=3)
    yield case(f32(1, 4, 2, 8), f32(3, 5, 2, 8), f32(1, 5, 2, 8), f32(3, 1, 1, 5), scale=1.0, heads=2)
    yield case(f32(1, 4, 2, 8), f32(1, 0, 2, 8), f32(1, 0, 2, 8), scale=1.0, heads=2)
    yield case(f32(2, 3, 5, 8), f32(2, 7, 3, 8), f32(2, 3, 7, 4), scale=1.0, heads=3, head_major=(True, False, True))
    for keys in (3, 40):
        mask = np.array([[0], [-np.inf], [np.nan], [np.inf]], np.float32)
        for clears in (False, True):
            yield case(f32(1, 4, 2, 8), *[f32(1, keys, 2, 8)] * 2, mask, scale=1.0, heads=2, clears_nans=clears)
    yield case(*[f32(1, 128, 36, 32)] * 3, scale=0.17, heads=12, firsts=(0, 12, 24))
    yield from _hidden_keys()
    yield from _packed_rows()
    yield from _caches()


def _caches() -> Iterator[Case]:
    """Few queries and many, with groups and without, and with sequences that hide different keys."""
    sizes = (1, 129, 64, 3), (3, 300, 16, 1), (5, 200, 1, 2), (8, 333, 21, 2), (30, 140, 8, 6)
    for queries, keys, width, group in sizes:
        k, v = f32(2, 6 // group, keys, 24, scale=0.5), f32(2, 6 // group, keys, width)
        is_pad = (np.arange(keys) < np.reshape([0, 90], (2, 1, 1, 1))) | (np.arange(keys) > 120)
        for major in (False, True):
            q = f32(2, queries, 6, 24).swapaxes(1, 1 + major)
            for mask in ([], [f32(6, queries, keys)], [np.where(is_pad, np.float32(-np.inf), np.float32(0))]):
                yield case(q, k, v, *mask, scale=0.3, heads=6, head_major=(major, True, True), group=group)
    for used in (0, 1, 50, 170):
        q, k = f32(2, 2, 3, 8), f32(2, 2, 170, 8)
        k[:, :, used:] = np.nan
        yield case(q, k, k, f32(2, 1, 3, used), scale=0.3, heads=2, head_major=(True,) * 3, spare_keys=True)
    q, k, blind = f32(1, 2, 4, 8), f32(1, 2, 150, 8), np.array([[0], [-np.inf]], np.float32)
    for clears in (False, True):
        yield case(q, k, k, blind, scale=1.0, heads=2, head_major=(False, True, True), clears_nans=clears)
    yield case(f32(1, 9, 4, 8), *[f32(1, 9, 3, 8)] * 2, scale=1.0, heads=4, firsts=(0, 1, 0), group=2)


def _hidden_keys() -> Iterator[Case]:
    """Pads at both ends, which a large score, or a value that is not finite, still shows through."""
    position = np.arange(60)
    is_pad = (position < np.reshape([0, 20, 9, 60], (4, 1, 1, 1))) | (position >= 45)
    for penalty in (-5, -1e4, np.finfo(np.float32).min, -np.inf):
        for hidden in (is_pad, is_pad | (position > position[:, None] + 20)):
            mask = np.where(hidden, np.float32(penalty), np.float32(0))[: 3 if penalty == -1e4 else 4]
            yield case(*[f32(1, 60, 6, 8)] * 3, mask, scale=0.3, heads=2, firsts=(0, 2, 4))
    for major in (False, True):
        for operand, wild in [(1, 1e7), (1, np.nan), (2, np.inf), (2, np.nan)]:
            operands = [f32(1, 60, 2, 8, scale=scale) for scale in (1, 0.5, 2)]
            operands[operand][0, 59, 1, 7] = wild
            operands = [x.swapaxes(1, 1 + major) for x in operands]
            yield case(*operands, is_pad[:3] * np.float32(-1e4), scale=1.0, heads=2, head_major=(major,) * 3)
            lowest = is_pad * np.finfo(np.float32).min
            yield case(*operands, lowest, scale=1.0, heads=2, head_major=(major,) * 3, fills=True)


def _packed_rows() -> Iterator[Case]:
    live = np.array([np.arange(60) < 50, np.zeros(60, bool), f32(60) > -0.5, np.arange(60) > 56])
    operands = [f32(1, int(live.sum()), 6, 8)] * 3
    for mask in (f32(4, 1, 1, 60), f32(60, 60), f32(4, 2, 60, 1), ~live[:, None, None] * np.float32(-9)):
        yield case(*operands, mask, live, scale=0.3, heads=2, firsts=(0, 2, 4))
