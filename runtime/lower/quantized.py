"""Tensors of 8-bit integers that stand for floats. It knows no format."""

from collections.abc import Callable, Sequence

import numpy as np

from ...ops.linear.epilogue import Epilogue
from ...ops.linear.matmul import dense
from ...ops.quantized import grids
from ...ops.tensor.movement import expand
from ..graph.ir import Value, is_single
from .emit import Emitter, Size

_OTHER_SIGN = grids.EVERY_BYTE ^ 128  # moves int8 up by 128, and uint8 down
_TO_SIGNED = _OTHER_SIGN.view(np.int8)


def is_grid(scale: Value, zero: Value) -> bool:
    """Whether the native ops take this scale and zero point."""
    return scale.dtype == np.float32 and zero.dtype in grids.BYTES and is_single(scale) and is_single(zero)


def unsigned(e: Emitter, x: Value) -> Value:
    """The kernels take unsigned bytes. Signed ones and their zero points move up alike, which changes no difference."""
    if x.dtype == np.uint8:
        return x
    if x.node and x.node.op is expand and not x.node.inputs[0].rank:  # padding, which the layout's pass knows as this
        return e.graph.add(expand, unsigned(e, x.node.inputs[0]), *x.node.inputs[1:])
    return unsigned_source(x) or e.graph.add(grids.look_up, x, e.graph.constant(_OTHER_SIGN))


def signed_as(e: Emitter, x: Value, dtype: np.dtype) -> Value:
    """Undoes `unsigned`, for bytes that had that dtype."""
    return x if dtype == np.uint8 else e.graph.add(grids.look_up, x, e.graph.constant(_TO_SIGNED))


def unsigned_source(x: Value) -> Value | None:
    """What `signed_as` made x of, if it did."""
    node = x.node
    return node.inputs[0] if node and node.op is grids.look_up and node.inputs[1].const is _TO_SIGNED else None


def quantize(e: Emitter, x: Value, scale: Value, zero: Value) -> Value:
    """To the zero point's dtype."""
    return signed_as(e, e.graph.add(grids.quantize, x, scale, unsigned(e, zero)), zero.dtype)


def dequantize(e: Emitter, x: Value, scale: Value, zero: Value) -> Value:
    return e.graph.add(grids.dequantize, unsigned(e, x), scale, unsigned(e, zero))


class ByteMover(Emitter):
    """Moves signed bytes as the unsigned ones that they were made of, so that no layer has to change their sign."""

    def reshape(self, x: Value, sizes: Sequence[Size]) -> Value:
        source = unsigned_source(x)
        moved = super().reshape(source or x, sizes)
        return signed_as(self, moved, x.dtype) if source else moved

    def transpose(self, x: Value, *order: int) -> Value:
        source = unsigned_source(x)
        moved = super().transpose(source or x, *order)
        return signed_as(self, moved, x.dtype) if source else moved

    def slice(self, x: Value, axis: int, start: Size, stop: Size, step: int = 1) -> Value:
        source = unsigned_source(x)
        part = super().slice(source or x, axis, start, stop, step)
        return signed_as(self, part, x.dtype) if source else part

    def gather(self, x: Value, indices: Value, axis: int) -> Value:
        source = unsigned_source(x)
        picked = super().gather(source or x, indices, axis)
        return signed_as(self, picked, x.dtype) if source else picked

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if not (any(map(unsigned_source, parts)) and all(part.dtype == np.int8 for part in parts)):
            return super().concat(parts, axis)
        return signed_as(self, super().concat([unsigned(self, part) for part in parts], axis), parts[0].dtype)


def centred_levels(w: np.ndarray, zeros: np.ndarray) -> np.ndarray:
    """8-bit weights less their zero points, as products take them."""
    if w.dtype == np.int8 and not zeros.any():
        return w
    levels = w.astype(np.int16)  # several times faster than a subtraction that converts as it goes
    levels -= zeros.astype(np.int16)
    return levels


def varies_only_along(parameter: np.ndarray, axis: int) -> bool:
    return parameter.size == 1 or parameter.size == parameter.shape[axis]


class Unexpanded(Value):
    """A constant that is still in its file's compact form. It is no part of a graph, as what `expanded` gives is."""

    __slots__ = ("_expanded",)

    def __init__(self, dtype: np.dtype, dims: tuple[int, ...]) -> None:
        super().__init__(dtype, dims)
        self._expanded: Value | None = None

    def _expand(self, e: Emitter) -> Value:
        raise NotImplementedError

    def multiply(self, e: Emitter, x: Value, transposed: bool = False) -> Value | None:
        """x times this matrix, if a product can take it as it is."""
        return None

    def gathered(self, e: Emitter, indices: Value, axis: int) -> Value:
        return e.gather(self.expanded(e), indices, axis)

    def expanded(self, e: Emitter) -> Value:
        value = self._expanded or self._expand(e)
        self._expanded = value if value.const is not None else None  # a node is visible only in its own region
        return value


class StoredWeights(Unexpanded):
    """Constant float32 weights, still as their file's 8-bit integers.

    A product takes the integers. Anything else takes `expanded`, so only then is the fourfold memory spent.
    """

    __slots__ = ("_as_floats", "_integers", "_scales", "_zeros")

    def __init__(
        self, integers: np.ndarray, scales: np.ndarray, zeros: np.ndarray, expand: Callable[[Emitter], Value]
    ) -> None:
        """The scales and zero points have the integers' rank, or none."""
        super().__init__(np.dtype(np.float32), integers.shape)
        self._integers, self._scales, self._zeros, self._as_floats = integers, scales, zeros, expand

    def _expand(self, e: Emitter) -> Value:
        return self._as_floats(e)

    def transposed(self, order: Sequence[int]) -> "StoredWeights":
        integers, scales, zeros = (
            x.transpose(order) if x.ndim else x for x in (self._integers, self._scales, self._zeros)
        )
        return StoredWeights(integers, scales, zeros, lambda e: e.transpose(self.expanded(e), *order))

    def by_output(self, e: Emitter, axis: int) -> tuple[Value, Value] | None:
        """The centred levels, and the scales of the outputs along that axis, unless they vary along another."""
        if not (varies_only_along(self._scales, axis) and varies_only_along(self._zeros, axis)):
            return None
        return e.graph.rewritten(centred_levels(self._integers, self._zeros)), e.graph.constant(self._scales.ravel())

    def multiply(self, e: Emitter, x: Value, transposed: bool = False) -> Value | None:
        found = self.rank == 2 and x.rank and x.dtype == np.float32 and self.by_output(e, 0 if transposed else 1)
        if not found:
            return None
        levels, scales = found
        return e.mul(
            e.graph.add(dense, x, e.transpose(levels, 1, 0) if transposed else levels, epilogue=Epilogue()), scales
        )

    def rows(self, e: Emitter, pick: Callable[[Value], Value]) -> Value | None:
        """The part that `pick` takes of a table, if the table has one scale and zero point."""
        if self._scales.size > 1 or self._zeros.size > 1:
            return None
        return dequantize(
            e, pick(e.graph.constant(self._integers)), *map(e.graph.constant, (self._scales, self._zeros))
        )


def expanded(e: Emitter, x: Value) -> Value:
    return x.expanded(e) if isinstance(x, Unexpanded) else x
