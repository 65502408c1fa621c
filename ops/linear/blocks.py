"""Weights that stay packed as codes of a few bits, with a scale for each block of a column."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..base._isa import chosen
from ..base.errors import OperandError
from ..base.weights import identity
from ._blocked import BLOCK_MULTIPLE, BlockedDense

_LARGEST_ROUNDED_BLOCK = 256  # the numbers of a longer one differ too much in size to share a scale


def unpacked(codes: np.ndarray, bits: int, length: int) -> np.ndarray:
    """A byte for each of the first `length` codes along the last axis. A byte's first code is in its lowest bits."""
    each = 8 // bits
    result = np.empty((*codes.shape[:-1], length), np.uint8)
    for slot in range(each):
        part = result[..., slot::each]
        np.right_shift(codes[..., : part.shape[-1]], slot * bits, out=part)
    result &= 2**bits - 1
    return result


def packed(codes: np.ndarray, bits: int) -> np.ndarray:
    """The reverse of `unpacked`."""
    each = 8 // bits
    result = codes[..., ::each].copy()
    for slot in range(1, each):
        part = codes[..., slot::each]
        result[..., : part.shape[-1]] |= part << slot * bits
    return result


def is_block_size(size: int, depth: int) -> bool:
    return size >= depth or (size > 0 and size % BLOCK_MULTIPLE == 0)


@dataclass(frozen=True, eq=False)
class Blocks:
    """How uint8 [bytes, outputs], whose columns are packed codes, stands for a float32 matrix [depth, outputs].

    A weight is (level - zero point) * scale. Two of these are equal if they view the same arrays.
    """

    depth: int
    bits: int  # 4 or 8
    size: int  # the rows of a block. The last may have fewer
    scales: np.ndarray  # float32 or float16 [blocks, outputs]
    zeros: np.ndarray | int  # uint8 or float32 of that shape, or one for all
    levels: tuple[float, ...] | None = None  # of the 16 codes of 4 bits, if those are not their own levels

    def check(self) -> None:
        """Raises ValueError unless the parts fit each other."""
        scales, zeros = self.scales, self.zeros
        if self.bits not in (4, 8) or not (self.levels is None or (len(self.levels), self.bits) == (16, 4)):
            raise OperandError("codes have 4 or 8 bits, and only those of 4 may list their 16 levels")
        if not 0 < self.depth < 2**31 or not is_block_size(self.size, self.depth):
            raise OperandError(f"a depth of {self.depth} cannot be cut into blocks of {self.size}")
        if scales.dtype not in (np.float16, np.float32) or scales.shape[:-1] != (-(-self.depth // self.size),):
            raise OperandError("each block of each column needs one float scale")
        if isinstance(zeros, int):
            if not 0 <= zeros <= 255:
                raise OperandError(f"a zero point must be from 0 to 255, got {zeros}")
        elif zeros.dtype not in (np.uint8, np.float32) or zeros.shape != scales.shape:
            raise OperandError("each scale needs one zero point, of uint8 or float32")

    @property
    def column_bytes(self) -> int:
        return -(-self.depth * self.bits // 8)

    @property
    def arrays(self) -> list[np.ndarray]:
        return [self.scales] if isinstance(self.zeros, int) else [self.scales, self.zeros]

    @property
    def takes_bytes(self) -> bool:
        """Whether a product can round each block of its input's rows to int8, and multiply in integers."""
        return self.bits == 4 and self.levels is None and min(self.size, self.depth) <= _LARGEST_ROUNDED_BLOCK

    def rounded(self, x: np.ndarray) -> np.ndarray:
        """The input, as such a product sees it."""
        size = min(self.size, self.depth)
        largest = np.maximum.reduceat(np.abs(x), range(0, self.depth, size), -1)[..., np.arange(self.depth) // size]
        factors = np.divide(np.float32(127), largest, out=np.zeros_like(largest), where=largest > 1e-30)
        return np.rint(x * factors) * (largest / 127)

    def widened(self, codes: np.ndarray) -> np.ndarray:
        found = unpacked(codes.T, self.bits, self.depth).T
        levels = found.astype(np.float32) if self.levels is None else np.array(self.levels, np.float32)[found]
        block = np.arange(self.depth) // min(self.size, self.depth)
        levels -= self.zeros if isinstance(self.zeros, int) else self.zeros[block]
        levels *= self.scales[block]
        return levels

    def kernel(self, **attrs: Any) -> Any:
        """Of a dense layer with these blocks."""
        return BlockedDense(blocks=self, **attrs)

    def beside(self, others: Sequence[Blocks]) -> Blocks | None:
        """For the matrix whose columns are these and then the others', if they are cut alike."""
        parts = [self, *others]
        if any(part._form != self._form for part in others):
            return None
        scales = np.hstack([part.scales for part in parts])
        if all(isinstance(part.zeros, int) and part.zeros == self.zeros for part in parts):
            return replace(self, scales=scales)
        zeros = [np.full(p.scales.shape, p.zeros, np.uint8) if isinstance(p.zeros, int) else p.zeros for p in parts]
        return replace(self, scales=scales, zeros=np.hstack(zeros))

    @property
    def _form(self) -> Hashable:
        return self.depth, self.bits, self.size, self.levels

    @property
    def _key(self) -> Hashable:
        return self._form, identity(self.scales), self.zeros if isinstance(self.zeros, int) else identity(self.zeros)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blocks) and self._key == other._key

    def __str__(self) -> str:
        return f"{self.size}x{self.bits}bit"


def gains_by_bytes(blocks: Blocks) -> bool:
    """Whether a product is faster on this CPU if it rounds its input to int8."""
    return blocks.takes_bytes and chosen().speed("blocked_int8") > 1


def sample_blocks(depth: int, outputs: int, size: int, variant: int) -> tuple[np.ndarray, Blocks]:
    """Cycles through the kinds of codes, scales and zero points. A product keeps the size of its input's numbers."""
    rng, bits = np.random.default_rng([depth, outputs, variant]), 8 if variant % 5 in (1, 3) else 4
    shape, middle = (-(-depth // size), outputs), 2 ** (bits - 1)
    scales = (rng.uniform(-1, 1, shape) / middle / depth**0.5).astype(np.float16 if variant % 2 else np.float32)
    near = middle + rng.uniform(-3, 3, shape)
    zeros: list[np.ndarray | int] = [middle, near.astype(np.uint8), near.astype(np.float32)]
    levels = tuple(rng.uniform(0, 15, 16).tolist()) if variant % 5 == 4 else None
    blocks = Blocks(depth, bits, size, scales, zeros[variant % 3], levels)
    return rng.integers(256, size=(outputs, blocks.column_bytes + variant % 4), dtype=np.uint8).T, blocks
