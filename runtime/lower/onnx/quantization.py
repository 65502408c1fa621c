"""ONNX's quantised ops.

Eight-bit tensors with one scale, and constant weights, take the integer kernels. The other forms are computed in floats
that are wide enough to give the integers' exact results.
"""

from functools import reduce

import numpy as np

from ....ops.linear.epilogue import Epilogue
from ....ops.quantized.grids import find_grid
from ....ops.quantized.products import integer_dense
from ...graph.ir import Value
from ..emit import Emitter
from ..quantized import (
    BYTES,
    StoredWeights,
    centred_levels,
    dequantize,
    expanded,
    is_grid,
    is_single,
    quantize,
    unsigned,
    varies_only_along,
)
from .blocked import dequantized_blocks
from .convolution import CONV_ATTRS, convolve, convolve_stored, integer_sums
from .op import OnnxOp, at_least, lowers
from .products import product
from .sizes import Tracer

_EXACT_DEPTH = 256  # 256 * 255 * 255 is below 2^24, up to which float32 holds every integer
_MOST_PARTS = 64


def read_scale(op: OnnxOp, index: int, divides: bool = False) -> Value:
    scale = op.input(index)
    if scale.const is not None and not (np.isfinite(scale.const).all() and (scale.const.all() or not divides)):
        raise op.unfit(index, "hold finite scales" + " that are not 0" * divides)
    return scale


def read_zero(e: Emitter, op: OnnxOp, index: int, x: Value) -> Value:
    """The zero point of x."""
    zero = op.optional(index) or e.graph.constant(0, x.dtype)
    if zero.dtype != x.dtype:
        raise op.unfit(index, f"be zero points of {x.dtype}, as what they go with is")
    return zero


def _aligned(e: Emitter, parameter: Value, x: Value, axis: int) -> Value:
    """A scale or zero point for the whole of x, or for each index of one axis, shaped to broadcast."""
    if is_single(parameter):
        return e.reshape(parameter, [])
    return e.along(parameter, axis % x.rank, x.rank) if parameter.rank == 1 and x.rank else parameter


def _spread(e: Emitter, op: OnnxOp, parameter: Value, x: Value) -> Value:
    block = op.integer("block_size", 0)
    if is_single(parameter):
        return e.reshape(parameter, [])
    axis = op.axis(x.rank, 1)
    if not block:
        return _aligned(e, parameter, x, axis)
    return e.gather(parameter, e.div(e.count_up(e.size(x, axis)), block), axis)


def _rounded(e: Emitter, op: OnnxOp, x: Value, zero: Value) -> Value:
    """To the zero point's dtype, saturating."""
    if zero.dtype.kind not in "iu":
        raise op.error(f"cannot quantise to {zero.dtype}")
    limits = np.iinfo(zero.dtype)
    shifted = e.add(e.unary("round_even", e.cast(x, np.float32)), e.cast(zero, np.float32))
    return e.cast(e.unary("clamp", shifted, float(limits.min), float(limits.max)), zero.dtype)


@lowers("QuantizeLinear", attrs="axis block_size output_dtype precision saturate", own_types=True)
def _quantize(e: Emitter, op: OnnxOp) -> Value:
    """saturate concerns 8-bit floats alone."""
    x, scale = op.input(), read_scale(op, 1, divides=True)
    zero = op.optional(2) or e.graph.constant(0, op.dtype("output_dtype", np.uint8))
    dtype = op.dtype("precision", scale.dtype if scale.dtype.kind == "f" else np.float32)
    if dtype == np.float32 and is_grid(scale, zero):
        return quantize(e, e.cast(x, dtype), scale, zero)
    return _rounded(e, op, e.div(e.cast(x, dtype), e.cast(_spread(e, op, scale, x), dtype)), _spread(e, op, zero, x))


def _centred(e: Emitter, x: Value, zero: Value | None, dtype: type = np.float32) -> Value:
    return e.sub(e.cast(x, dtype), e.cast(zero, dtype)) if zero else e.cast(x, dtype)


def _fits(parameter: Value, x: Value) -> bool:
    """Whether it is constant, and broadcasts to x with x's own rank, or none."""
    fits = all(own in (1, dim) for own, dim in zip(parameter.dims, x.dims))
    return parameter.const is not None and parameter.rank in (0, x.rank) and fits


def dequantized(e: Emitter, x: Value, scale: Value, zero: Value) -> Value:
    """As float32, or as StoredWeights. The scale and the zero point broadcast to x."""

    def expand(e: Emitter) -> Value:
        if is_grid(scale, zero):
            return dequantize(e, x, scale, zero)
        return e.mul(_centred(e, x, zero), e.cast(scale, np.float32))

    if x.const is None or scale.const is None or zero.const is None or x.rank < 2 or not x.const.size:
        return expand(e)
    if x.dtype in BYTES and scale.dtype == np.float32 and _fits(scale, x) and _fits(zero, x):
        return StoredWeights(x.const, scale.const, zero.const, expand)
    return expand(e)


@lowers("DequantizeLinear", attrs="axis block_size output_dtype", own_types=True)
def _dequantize(e: Tracer, op: OnnxOp) -> Value:
    if blocked := dequantized_blocks(e, op):
        return blocked
    x, scale = op.input(), read_scale(op, 1)
    y = dequantized(e, x, _spread(e, op, scale, x), _spread(e, op, read_zero(e, op, 2, x), x))
    dtype = op.dtype("output_dtype", scale.dtype)
    return y if dtype == y.dtype else e.cast(expanded(e, y), dtype)


def found_grid(e: Emitter, x: Value) -> tuple[Value, Value]:
    """The scale and the zero point whose bytes span x."""
    grid = e.graph.add(find_grid, x)
    scale, zero = (e.reshape(e.slice(grid, 0, index, index + 1), []) for index in range(2))
    return scale, e.cast(zero, np.uint8)


@lowers("DynamicQuantizeLinear")
def _quantize_dynamically(e: Emitter, op: OnnxOp) -> list[Value]:
    scale, zero = found_grid(e, op.input())
    return [quantize(e, op.input(), scale, zero), scale, zero]


def _native_operands(e: Emitter, x: Value, x_zero: Value, w: Value, w_zero: Value, axis: int) -> list[Value] | None:
    """Unsigned x, its zero point and centred weights, if the integer kernels take them. Outputs lie along `axis`."""
    w_zero = _aligned(e, w_zero, w, axis)
    if w.const is None or w_zero.const is None or not w.const.size or w.dtype not in BYTES or x.dtype not in BYTES:
        return None
    if not (is_single(x_zero) and _fits(w_zero, w) and varies_only_along(w_zero.const, axis)):
        return None
    return [unsigned(e, x), unsigned(e, x_zero), e.graph.rewritten(centred_levels(w.const, w_zero.const))]


def _integer_product(e: Emitter, op: OnnxOp, a_zero: Value | None, b_index: int, b_zero: Value | None) -> Value:
    a, b = op.input(rank=at_least(1)), op.input(b_index, rank=at_least(1))
    a = _centred(e, a, a_zero and _aligned(e, a_zero, a, -2))
    b = _centred(e, b, b_zero and _aligned(e, b_zero, b, -1))
    axis = max(b.rank - 2, 0)
    depth = max(a.dims[-1], b.dims[axis])
    if not 0 < depth <= _EXACT_DEPTH * _MOST_PARTS:
        return e.cast(product(e, e.cast(a, np.float64), e.cast(b, np.float64)), np.int32)
    a, b = e.require_size(a, a.rank - 1, depth), e.require_size(b, axis, depth)
    spans = [(start, start + _EXACT_DEPTH) for start in range(0, depth, _EXACT_DEPTH)]
    parts = [product(e, e.slice(a, a.rank - 1, *span), e.slice(b, axis, *span)) for span in spans]
    return reduce(e.add, [e.cast(part, np.int32) for part in parts])


@lowers("MatMulInteger")
def _matmul_integer(e: Emitter, op: OnnxOp) -> Value:
    a, b = op.input(rank=at_least(1)), op.input(1, rank=at_least(1))
    a_zero, b_zero = read_zero(e, op, 2, a), read_zero(e, op, 3, b)
    if b.rank == 2 and (found := _native_operands(e, a, a_zero, b, b_zero, 1)):
        x, zero, levels = found
        return e.graph.add(integer_dense, x, levels, e.tensor(1, np.float32), zero, epilogue=Epilogue(), sums=True)
    return _integer_product(e, op, a_zero, 1, b_zero)


def read_quantized(e: Emitter, op: OnnxOp, first: int, axis: int) -> Value:
    """The input `first`, dequantised by the two that follow it. They may be vectors along `axis`."""
    x = op.input(first)
    scale, zero = read_scale(op, first + 1), read_zero(e, op, first + 2, x)
    return dequantized(e, x, _aligned(e, scale, x, axis), _aligned(e, zero, x, axis))


def _stored_operands(e: Emitter, op: OnnxOp, axis: int) -> tuple[Value, StoredWeights] | None:
    """Of a QLinear op, dequantised, if the integer kernels take them. The weights' outputs lie along `axis`."""
    grids = [(read_scale(op, index, divides=index == 6), op.input(index + 1)) for index in (1, 6)]
    if op.input(3).const is None or not all(is_grid(*grid) for grid in grids):
        return None
    w = read_quantized(e, op, 3, axis)
    return (expanded(e, read_quantized(e, op, 0, 0)), w) if isinstance(w, StoredWeights) else None


def _requantized(e: Emitter, op: OnnxOp, total: Value, first: Value, second: Value, axis: int) -> Value:
    """For the QLinear ops, whose inputs 6 and 7 are the result's scale and zero point."""
    first, second, third = (e.cast(x, np.float32) for x in (first, second, _aligned(e, op.input(6), total, axis)))
    scaled = e.mul(e.cast(total, np.float32), e.div(e.mul(first, second), third))
    return _rounded(e, op, scaled, _aligned(e, op.input(7), total, axis))


@lowers("QLinearMatMul")
def _qlinear_matmul(e: Emitter, op: OnnxOp) -> Value:
    if (found := _stored_operands(e, op, -1)) and (y := found[1].multiply(e, found[0])):
        return quantize(e, y, op.input(6), op.input(7))
    y = _integer_product(e, op, op.input(2), 3, op.input(5))
    return _requantized(e, op, y, _aligned(e, op.input(1), y, -2), _aligned(e, op.input(4), y, -1), -2)


def _integer_conv(e: Emitter, op: OnnxOp, x: Value, x_zero: Value | None, w: Value, w_zero: Value | None) -> Value:
    """In float64, since a float32 convolution may go through transforms that round."""
    x = _centred(e, x, x_zero and e.reshape(x_zero, []), np.float64)
    return e.cast(convolve(e, op, x, _centred(e, w, w_zero and _aligned(e, w_zero, w, 0), np.float64)), np.int32)


@lowers("ConvInteger", attrs=CONV_ATTRS)
def _conv_integer(e: Emitter, op: OnnxOp) -> Value:
    x, w = op.input(), op.input(1)
    x_zero, w_zero = read_zero(e, op, 2, x), read_zero(e, op, 3, w)
    found = _native_operands(e, x, x_zero, w, w_zero, 0)
    return (found and integer_sums(e, op, *found)) or _integer_conv(e, op, x, x_zero, w, w_zero)


@lowers("QLinearConv", attrs=CONV_ATTRS)
def _qlinear_conv(e: Emitter, op: OnnxOp) -> Value:
    bias = op.optional(8)
    if found := _stored_operands(e, op, 0):
        y = convolve_stored(e, op, *found)
        if bias:
            steps = e.mul(e.reshape(op.input(1), []), _aligned(e, op.input(4), y, 1))
            y = e.add(y, e.mul(e.along(e.cast(bias, np.float32), 1, y.rank), steps))
        return quantize(e, y, op.input(6), op.input(7))
    y = _integer_conv(e, op, op.input(), op.input(2), op.input(3), op.input(5))
    y = e.add(y, e.along(bias, 1, y.rank)) if bias else y
    return _requantized(e, op, y, e.reshape(op.input(1), []), _aligned(e, op.input(4), y, 1), 1)
