"""Constant weights that are codes of 2, 4 or 8 bits, with a scale for each block along one axis. It knows no format."""

from collections.abc import Callable, Hashable
from math import prod
from typing import NamedTuple

import numpy as np

from ...ops.linear.blocks import Blocks, gains_by_bytes, is_block_size, packed, unpacked
from ...ops.linear.epilogue import Epilogue
from ...ops.linear.matmul import dense
from ...ops.quantized.grids import EVERY_BYTE
from ..graph.ir import Value
from ..memory.limit import require_memory
from .emit import Emitter
from .quantized import Unexpanded


def derived(e: Emitter, array: np.ndarray, form: Hashable, make: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`make(array)`, made once for all the ops that ask, so that they also share what is packed from it."""

    def counted(array: np.ndarray) -> np.ndarray:
        e.graph.rewritten(made := np.require(make(array), requirements="O"))
        return made

    return e.graph.weights.get(array, form, counted)


class Codes(NamedTuple):
    """A tensor of small integers."""

    rows: np.ndarray  # uint8. Its last axis is packed, with a byte's first code in its lowest bits, and may be padded
    shape: tuple[int, ...]
    bits: int
    is_signed: bool = False

    def integers(self, rows: np.ndarray) -> np.ndarray:
        """Of some of its rows, or all."""
        codes, spare = unpacked(rows, self.bits, self.shape[-1]), 8 - self.bits
        return (codes << spare).view(np.int8) >> spare if self.is_signed else codes

    def as_bytes(self, e: Emitter) -> np.ndarray:
        """int8 or uint8."""
        return derived(e, self.rows, ("integers", self.shape, self.bits, self.is_signed), self.integers)


def byte_codes(array: np.ndarray) -> Codes:
    return Codes(array.view(np.uint8), array.shape, 8, array.dtype == np.int8)


def nibble_codes(e: Emitter, data: np.ndarray, shape: tuple[int, ...], is_signed: bool = False) -> Codes:
    """From a vector that has no padding between rows."""
    if shape[-1] % 2 == 0:
        return Codes(data.reshape(*shape[:-1], shape[-1] // 2), shape, 4, is_signed)
    rows = derived(e, data, ("rows", shape), lambda data: packed(unpacked(data, 4, prod(shape)).reshape(shape), 4))
    return Codes(rows, shape, 4, is_signed)


class BlockedWeights(Unexpanded):
    """Float32 weights, each (level - zero point) * scale. A product or a gather takes the codes as they are."""

    __slots__ = ("_axis", "_block", "_codes", "_levels", "_scales", "_zeros")

    def __init__(
        self,
        codes: Codes,
        axis: int,
        block: int,
        scales: np.ndarray,
        zeros: np.ndarray | int,
        levels: tuple[float, ...] | None = None,
    ) -> None:
        """It must not be empty. The scales and zero points have one entry for each block, or along any axis just one.

        With `levels`, which unsigned codes of 4 bits index, it cannot be gathered.
        """
        super().__init__(np.dtype(np.float32), codes.shape)
        self._codes, self._axis, self._block = codes, axis, min(block, codes.shape[axis])
        self._scales, self._zeros, self._levels = scales, zeros, levels

    def _expand(self, e: Emitter) -> Value:
        require_memory(8 * prod(self.dims), e.graph.origin)
        integers = self._codes.integers(self._codes.rows)
        y = integers.astype(np.float32) if self._levels is None else np.array(self._levels, np.float32)[integers]
        y -= self._zeros if isinstance(self._zeros, int) else self._spread(self._zeros)
        y *= self._spread(self._scales)
        return e.graph.rewritten(y)

    def _spread(self, parameter: np.ndarray) -> np.ndarray:
        if parameter.shape[self._axis] == 1:
            return parameter
        return parameter.take(np.arange(self.dims[self._axis]) // self._block, self._axis)

    def multiply(self, e: Emitter, x: Value, transposed: bool = False, may_round: bool = False) -> Value | None:
        """x times this matrix, if its blocks lie along the depth, and are of a size that a product takes.

        With `may_round`, the model allows each block of x to be rounded to int8.
        """
        if self.rank != 2 or not x.rank or x.dtype != np.float32:
            return None
        depth, outputs = self.dims[::-1] if transposed else self.dims
        along_depth = self._axis == int(transposed)
        size = self._block if along_depth else depth
        shape = (-(-depth // size), outputs)
        scales, zeros = (p.T if transposed and not isinstance(p, int) else p for p in (self._scales, self._zeros))
        assert isinstance(scales, np.ndarray)
        if scales.size == 1:
            size, shape = depth, (1, outputs)
        if not is_block_size(size, depth) or (scales.size > 1 and scales.shape != shape):
            return None
        lift = 2 ** (self._codes.bits - 1) * self._codes.is_signed  # which makes the codes unsigned
        if isinstance(zeros, int):
            zeros += lift
        elif lift or zeros.dtype == np.float16:
            dtype = np.uint8 if lift else np.float32
            zeros = derived(e, zeros, ("lifted", lift), lambda zeros: (zeros.astype(np.float32) + lift).astype(dtype))
        zeros = zeros if isinstance(zeros, int) else np.broadcast_to(zeros, shape)
        blocks = Blocks(depth, max(self._codes.bits, 4), size, np.broadcast_to(scales, shape), zeros, self._levels)
        columns = e.graph.constant(self._columns(e, transposed, lift).T)
        precision = "int8" if may_round and gains_by_bytes(blocks) else None
        return e.graph.add(dense, x, columns, epilogue=Epilogue(), blocks=blocks, precision=precision)

    def _columns(self, e: Emitter, transposed: bool, lift: int) -> np.ndarray:
        """A row of unsigned codes for each output."""
        codes = self._codes
        if transposed and not lift and codes.bits >= 4:
            return codes.rows

        def rearranged(rows: np.ndarray) -> np.ndarray:
            unsigned = unpacked(rows, codes.bits, codes.shape[1])
            unsigned ^= lift
            return packed(unsigned if transposed else unsigned.T, max(codes.bits, 4))

        return derived(e, codes.rows, ("columns", codes.shape, codes.bits, transposed, lift), rearranged)

    def gathered(self, e: Emitter, indices: Value, axis: int) -> Value:
        """Widens only what the indices pick."""
        y = self._picked_levels(e, indices, axis)
        zeros = self._zeros
        if not isinstance(zeros, int):
            y = e.sub(y, self._picked_parameter(e, zeros, indices, axis))
        elif zeros:
            y = e.sub(y, zeros)
        return e.mul(y, self._picked_parameter(e, self._scales, indices, axis))

    def _picked_levels(self, e: Emitter, indices: Value, axis: int) -> Value:
        codes = self._codes
        if codes.bits == 8:
            integers = codes.rows.view(np.int8) if codes.is_signed else codes.rows
            return e.cast(e.gather(e.graph.constant(integers), indices, axis), np.float32)
        if axis == self.rank - 1:  # whose indices would pick parts of bytes
            return e.cast(e.gather(e.graph.constant(codes.as_bytes(e)), indices, axis), np.float32)
        in_each_byte = Codes(EVERY_BYTE[:, None], (256, 8 // codes.bits), codes.bits, codes.is_signed)
        table = e.graph.constant(in_each_byte.integers(in_each_byte.rows), np.float32)
        y = e.gather(table, e.gather(e.graph.constant(codes.rows), indices, axis), 0)
        return _merged(e, y, y.rank - 2, self.dims[-1])

    def _picked_parameter(self, e: Emitter, parameter: np.ndarray, indices: Value, axis: int) -> Value:
        """Which broadcasts to the picked levels."""
        shape = parameter.shape
        if shape[axis] == 1:
            y = e.graph.constant(parameter.reshape(*shape[:axis], *[1] * indices.rank, *shape[axis + 1 :]))
        else:
            y = e.gather(
                e.graph.constant(parameter), e.div(indices, self._block) if axis == self._axis else indices, axis
            )
        y = e.cast(y, np.float32)
        if axis == self._axis or shape[self._axis] in (1, self.dims[self._axis]):
            return y
        at = self._axis if self._axis < axis else self._axis + indices.rank - 1
        sizes = e.shape(y)
        repeated = e.expand(e.unsqueeze(y, at + 1), [*sizes[: at + 1], self._block, *sizes[at + 1 :]])
        return _merged(e, repeated, at, self.dims[self._axis])


def _merged(e: Emitter, x: Value, axis: int, length: int) -> Value:
    """That axis and the next as one, less any padding."""
    x = e.flatten(x, axis, axis + 2)
    return x if x.dims[axis] == length else e.slice(x, axis, 0, length)
