"""What a decoder does to its new tokens before attention. Operands are [batch, heads, tokens, depth]."""

from collections.abc import Iterator

import numpy as np

from ..base.errors import OperandError
from ..base.registry import Case, always, case, f32, on_float32, op
from ._tokens import ExtendCache, RotateHalves


@op(ExtendCache, native=always, keeps_scale=True, lengthens=True, overwrites=True)
def extend_cache(past: np.ndarray, new: np.ndarray, starts: np.ndarray, length: np.ndarray) -> np.ndarray:
    """`length` tokens for each sequence: its first `starts` of the past, the new ones, and then zeros.

    In the past's own memory, the zeros stop where the longest sequence does.
    """
    if ((starts < 0) | (starts > past.shape[2])).any():
        raise OperandError(f"a sequence starts outside the {past.shape[2]} cached tokens")
    present = np.zeros((*new.shape[:2], length.item(), new.shape[3]), new.dtype)
    for sequence, start in enumerate(starts):
        tokens = np.concatenate([past[sequence, :, :start], new[sequence]], 1)[:, : length.item()]
        present[sequence, :, : tokens.shape[1]] = tokens
    return present


@extend_cache.cases
def _starts_and_lengths() -> Iterator[Case]:
    for length in (1, 6, 7, 12):
        yield case(f32(3, 2, 5, 4), f32(3, 2, 2, 4), np.array([5, 0, 3]), length)
    yield case(f32(1, 2, 0, 3), f32(1, 2, 4, 3), np.array([0]), 4)
    yield case(f32(2, 3, 700, 64), f32(2, 3, 70, 64), np.array([700, 100]), 770)


@op(RotateHalves, native=on_float32)
def rotate_halves(x: np.ndarray, cos: np.ndarray, sin: np.ndarray) -> np.ndarray:
    """Turns each number in the first half of a row, with its partner in the second.

    The first three axes broadcast. The tables' rows are as long as those of x, or serve both halves.
    """
    a, b = np.split(x, 2, 3)
    half = a.shape[3]
    return np.concatenate([a * cos[..., :half] - b * sin[..., :half], b * cos[..., -half:] + a * sin[..., -half:]], 3)


@rotate_halves.cases
def _tables() -> Iterator[Case]:
    for tokens, half in [(1, 1), (1, 32), (7, 19), (150, 32)]:
        for shape in [(2, 1, tokens, half), (1, 1, tokens, 2 * half), (2, 3, 1, half)]:
            yield case(f32(2, 3, tokens, 2 * half), f32(*shape), f32(*shape) - 1)
    yield case(f32(1, 3, 1, 8), f32(2, 1, 20, 8), f32(1, 1, 20, 8))
