"""Scaled dot-product attention, whole."""

from collections.abc import Iterator

import numpy as np

from ..base.registry import Attrs, Case, Dims, Folding, case, f32, on_float32, op
from ..tensor.normalize import softmax
from ._attention import Attention


def _multiply_adds(queries: Dims, keys: Dims, attrs: Attrs, results: int) -> int:
    _, keys_by_head, _ = attrs.get("head_major", [False] * 3)
    return 2 * results * max(keys[2 if keys_by_head else 1], 1)


@op(Attention, native=on_float32, folding=Folding.SEARCH, keeps_scale=True, product=True, multiply_adds=_multiply_adds)
def attention(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    mask: np.ndarray | None = None,
    *,
    scale: float,
    heads: int,
    firsts: tuple[int, int, int] = (0, 0, 0),
    head_major: tuple[bool, bool, bool] = (False, False, False),
    clears_nans: bool = False,
) -> np.ndarray:
    """softmax(q k' * scale + mask) v for each head. The result and the operands are [batch, length, heads, depth].

    Each operand gives `heads` of its heads, from its entry in `firsts` on, so that one tensor can serve as all three.
    One that is `head_major` is [batch, heads, length, depth].
    Batches broadcast, as does the mask, to [batch, heads, queries, keys].
    With `clears_nans`, a query whose weights are NaN, as when every key is masked, weighs every value 0.
    """
    q, k, v = (
        (x if major else x.swapaxes(1, 2))[:, first : first + heads]
        for x, first, major in zip((q, k, v), firsts, head_major)
    )
    scores = q @ k.swapaxes(2, 3) * q.dtype.type(scale) + (0 if mask is None else mask)
    weights = softmax.reference(scores, axis=3)
    return ((np.nan_to_num(weights) if clears_nans else weights) @ v).swapaxes(1, 2)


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
