"""Tensors of 8-bit integers that stand for floats. It knows no format."""

from collections.abc import Callable

import numpy as np

from ...ops.linear.epilogue import Epilogue
from ...ops.linear.matmul import dense
from ...ops.quantized import grids
from ..graph.ir import Value
from .emit import Emitter

BYTES = (np.dtype(np.uint8), np.dtype(np.int8))
_OTHER_SIGN = grids.EVERY_BYTE ^ 128  # moves int8 up by 128, and uint8 down


def is_single(x: Value) -> bool:
    return all(dim == 1 for dim in x.dims)


def is_grid(scale: Value, zero: Value) -> bool:
    """Whether the native ops take this scale and zero point."""
    return scale.dtype == np.float32 and zero.dtype in BYTES and is_single(scale) and is_single(zero)


def unsigned(e: Emitter, x: Value) -> Value:
    """The kernels take unsigned bytes. Signed ones and their zero points move up alike, which changes no difference."""
    return x if x.dtype == np.uint8 else e.graph.add(grids.look_up, x, e.graph.constant(_OTHER_SIGN))


def quantize(e: Emitter, x: Value, scale: Value, zero: Value) -> Value:
    """To the zero point's dtype."""
    y = e.graph.add(grids.quantize, x, scale, unsigned(e, zero))
    return y if zero.dtype == np.uint8 else e.graph.add(grids.look_up, y, e.graph.constant(_OTHER_SIGN.view(np.int8)))


def dequantize(e: Emitter, x: Value, scale: Value, zero: Value) -> Value:
    return e.graph.add(grids.dequantize, unsigned(e, x), scale, unsigned(e, zero))


def centred_levels(w: np.ndarray, zeros: np.ndarray) -> np.ndarray:
    """8-bit weights less their zero points, as products take them."""
    return w if w.dtype == np.int8 and not zeros.any() else np.subtract(w, zeros, dtype=np.int16)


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

    def by_output(self, e: Emitter, axis: int) -> tuple[Value, Value] | None:
        """The centred levels, and the scales of the outputs along that axis, unless they vary along another."""
        if not (varies_only_along(self._scales, axis) and varies_only_along(self._zeros, axis)):
            return None
        return e.graph.rewritten(centred_levels(self._integers, self._zeros)), e.graph.constant(self._scales.ravel())

    def multiply(self, e: Emitter, x: Value, transposed: bool = False) -> Value | None:
        """x times this matrix, if a product can take the integers."""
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
