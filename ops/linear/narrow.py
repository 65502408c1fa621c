"""Rounds float weights to the integers that the narrow multipliers take. simd/narrow.c rounds the other operand."""

import numpy as np

_SHORT_NORM = 46000  # as in simd/narrow.c, which says why no sum can then overflow
MOST_DEPTH = 65536  # rounding adds at most 128 to a norm, and bytes' products add up to less than 2^31


def narrowed(matrices: np.ndarray, precision: str) -> tuple[np.ndarray, np.ndarray]:
    """Finite [count, depth, cols] matrices as "int8" or "int16", and what 1 stands for in each column."""
    largest = np.maximum(matrices.max(1), -matrices.min(1)).astype(np.float32)
    largest[largest == 0] = 1
    relative = matrices / largest[:, None]  # whose squares neither overflow nor vanish
    levels = np.full_like(largest, np.iinfo(precision).max)
    if precision == "int16":
        levels = np.minimum(levels, _SHORT_NORM / np.sqrt(np.einsum("mdc,mdc->mc", relative, relative).clip(1)))
    relative *= levels[:, None]
    return np.rint(relative, out=relative).astype(precision), np.ascontiguousarray(largest / levels)
