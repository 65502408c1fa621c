"""ONNX's quantised ops, computed in floats wide enough to give the integers' exact results."""

from functools import reduce

import numpy as np

from ...graph.ir import Value
from ..emit import Emitter
from .convolution import CONV_ATTRS, convolve
from .op import OnnxOp, at_least, lowers
from .products import product

_EXACT_DEPTH = 256  # 256 * 255 * 255 is below 2^24, up to which float32 holds every integer
_MOST_PARTS = 64


def _is_single(x: Value) -> bool:
    return all(dim == 1 for dim in x.dims)


def _aligned(e: Emitter, parameter: Value, x: Value, axis: int) -> Value:
    """A scale or zero point for the whole of x, or for each index of one axis, shaped to broadcast."""
    if _is_single(parameter):
        return e.reshape(parameter, [])
    return e.along(parameter, axis % x.rank, x.rank) if parameter.rank == 1 and x.rank else parameter


def _spread(e: Emitter, op: OnnxOp, parameter: Value, x: Value) -> Value:
    block = op.integer("block_size", 0)
    if _is_single(parameter):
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
    x, scale = op.input(), op.input(1)
    zero = op.optional(2) or e.graph.constant(0, op.dtype("output_dtype", np.uint8))
    dtype = op.dtype("precision", scale.dtype if scale.dtype.kind == "f" else np.float32)
    return _rounded(e, op, e.div(e.cast(x, dtype), e.cast(_spread(e, op, scale, x), dtype)), _spread(e, op, zero, x))


def _centred(e: Emitter, x: Value, zero: Value | None, dtype: type = np.float32) -> Value:
    return e.sub(e.cast(x, dtype), e.cast(zero, dtype)) if zero else e.cast(x, dtype)


@lowers("DequantizeLinear", attrs="axis block_size output_dtype", own_types=True)
def _dequantize(e: Emitter, op: OnnxOp) -> Value:
    x, scale, zero = op.input(), op.input(1), op.optional(2)
    y = e.mul(_centred(e, x, zero and _spread(e, op, zero, x)), e.cast(_spread(e, op, scale, x), np.float32))
    return e.cast(y, op.dtype("output_dtype", scale.dtype))


@lowers("DynamicQuantizeLinear")
def _quantize_dynamically(e: Emitter, op: OnnxOp) -> list[Value]:
    x = op.input()
    low, high = (e.binary(kind, e.reshape(e.reduce(kind, x, range(x.rank)), []), 0) for kind in ("min", "max"))
    scale = e.where(e.binary("equal", low, high), 1, e.div(e.sub(high, low), 255))
    zero = _rounded(e, op, e.div(e.sub(0, low), scale), e.graph.constant(0, np.uint8))
    return [_rounded(e, op, e.div(x, scale), zero), scale, zero]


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
    return _integer_product(e, op, op.optional(2), 1, op.optional(3))


def _requantized(e: Emitter, op: OnnxOp, total: Value, first: Value, second: Value, axis: int) -> Value:
    """For the QLinear ops, whose inputs 6 and 7 are the result's scale and zero point."""
    first, second, third = (e.cast(x, np.float32) for x in (first, second, _aligned(e, op.input(6), total, axis)))
    scaled = e.mul(e.cast(total, np.float32), e.div(e.mul(first, second), third))
    return _rounded(e, op, scaled, _aligned(e, op.input(7), total, axis))


@lowers("QLinearMatMul")
def _qlinear_matmul(e: Emitter, op: OnnxOp) -> Value:
    y = _integer_product(e, op, op.input(2), 3, op.input(5))
    return _requantized(e, op, y, _aligned(e, op.input(1), y, -2), _aligned(e, op.input(4), y, -1), -2)


def _integer_conv(e: Emitter, op: OnnxOp, x: Value, x_zero: Value | None, w: Value, w_zero: Value | None) -> Value:
    """In float64, since a float32 convolution may go through transforms that round."""
    x = _centred(e, x, x_zero and e.reshape(x_zero, []), np.float64)
    return e.cast(convolve(e, op, x, _centred(e, w, w_zero and _aligned(e, w_zero, w, 0), np.float64)), np.int32)


@lowers("ConvInteger", attrs=CONV_ATTRS)
def _conv_integer(e: Emitter, op: OnnxOp) -> Value:
    return _integer_conv(e, op, op.input(), op.optional(2), op.input(1), op.optional(3))


@lowers("QLinearConv", attrs=CONV_ATTRS)
def _qlinear_conv(e: Emitter, op: OnnxOp) -> Value:
    y, bias = _integer_conv(e, op, op.input(), op.input(2), op.input(3), op.input(5)), op.optional(8)
    y = e.add(y, e.along(bias, 1, y.rank)) if bias else y
    return _requantized(e, op, y, e.reshape(op.input(1), []), _aligned(e, op.input(4), y, 1), 1)
