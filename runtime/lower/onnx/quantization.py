"""ONNX's quantised ops.

Eight-bit tensors with one scale, and constant weights, take the integer kernels. The other forms are computed in floats
that are wide enough to give the integers' exact results.
"""

from functools import partial

import numpy as np

from ....ops.linear.epilogue import Epilogue
from ....ops.quantized.grids import BYTES, find_grid
from ....ops.quantized.products import integer_dense
from ...graph.ir import Value, is_single
from ...late_imports import importing
from ..emit import Emitter
from ..quantized import (
    StoredWeights,
    Unexpanded,
    centred_levels,
    dequantize,
    expanded,
    is_grid,
    quantize,
    unsigned,
    varies_only_along,
)
from .convolution import CONV_ATTRS, convolve, convolve_stored, integer_sums
from .op import OnnxOp, at_least, lowers
from .padding import pad
from .products import product
from .sizes import Tracer
from .unsigned_shorts import UnsignedShorts, signed_zero

_EXACT_DEPTH = 256  # 256 * 255 * 255 is below 2^24, up to which float32 holds every integer


def read_scale(op: OnnxOp, index: int, divides: bool = False) -> Value:
    scale = op.input(index)
    if scale.dtype.kind != "f" and not (op.type == "QuantizeLinear" and scale.dtype == np.int32):
        raise op.unfit(index, "hold scales that are floats")
    if scale.const is not None and not (np.isfinite(scale.const).all() and (scale.const.all() or not divides)):
        raise op.unfit(index, "hold finite scales" + " that are not 0" * divides)
    return scale


def read_zero(e: Emitter, op: OnnxOp, index: int, x: Value) -> Value:
    """The zero point of x."""
    zero = op.optional(index) or e.graph.constant(0, x.dtype)
    if zero.dtype != x.dtype:
        raise op.unfit(index, f"be zero points of {x.dtype}, as what they go with is")
    return zero


def read_bytes(op: OnnxOp, index: int, rank: int | range | None = None) -> Value:
    x = op.input(index, rank)
    if x.dtype not in BYTES:
        raise op.unfit(index, "be int8 or uint8")
    return x


def read_bias(op: OnnxOp, index: int) -> Value | None:
    """In steps of the product's sums."""
    bias = op.optional(index)
    if bias and bias.dtype != np.int32:
        raise op.unfit(index, "be a bias of int32")
    return bias


def require_fit(op: OnnxOp, x: Value, axis: int | None, *indices: int) -> None:
    """Each of those inputs is absent, or one number. Given an axis, it may have one for each index of that, as a vector
    or with x's own rank. Unknown sizes are left to the run."""
    for index in indices:
        parameter = op.optional(index)
        if not parameter or all(own == 1 or own < 0 for own in parameter.dims):
            continue
        if axis is None or not -x.rank <= axis < x.rank:
            raise op.unfit(index, "be one number")
        dims = (x.dims[axis],) if parameter.rank == 1 else x.dims
        known = [(own, dim) for own, dim in zip(parameter.dims, dims) if min(own, dim) >= 0]
        if parameter.rank != len(dims) or any(own not in (1, dim) for own, dim in known):
            raise op.unfit(index, f"be one number, or one for each index of axis {axis} of {x}")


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
        require_fit(op, x, axis, 1, 2)
        return _aligned(e, parameter, x, axis)
    return e.gather(parameter, e.div(e.count_up(e.size(x, axis)), block), axis)


def _rounded(e: Emitter, op: OnnxOp, x: Value, zero: Value) -> Value:
    """To the zero point's dtype, saturating."""
    if zero.dtype.kind not in "iu":
        raise op.unfit(2, "hold integers") if op.optional(2) else op.error(f"cannot quantise to {zero.dtype}")
    limits = np.iinfo(zero.dtype)
    shifted = e.add(e.unary("round_even", e.cast(x, np.float32)), e.cast(zero, np.float32))
    return e.cast(e.unary("clamp", shifted, float(limits.min), float(limits.max)), zero.dtype)


@lowers("com.microsoft.QuantizeLinear", attrs="axis", own_types=True)
@lowers("QuantizeLinear", attrs="axis block_size output_dtype precision saturate", own_types=True)
def _quantize(e: Emitter, op: OnnxOp) -> Value:
    """saturate concerns 8-bit floats alone."""
    if shorts := op.unexpanded(2, UnsignedShorts):
        view = op.viewed_as(op.type, [op.input(), op.input(1), shorts.signed])
        return UnsignedShorts(shorts.name, _quantized(e, view))
    return _quantized(e, op)


def _quantized(e: Emitter, op: OnnxOp) -> Value:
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


@lowers("com.microsoft.DequantizeLinear", attrs="axis", own_types=True)
@lowers("DequantizeLinear", attrs="axis block_size output_dtype", own_types=True)
def _dequantize(e: Tracer, op: OnnxOp) -> Value:
    if shorts := op.unexpanded(0, UnsignedShorts):
        op = op.viewed_as(op.type, [shorts.signed, op.input(1), signed_zero(e, op)])
    if op.has("block_size") or op.unexpanded(0, Unexpanded) is not None:
        with importing():
            from .blocked import dequantized_blocks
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


def integer_product(e: Emitter, a: Value, a_zero: Value, b: Value, b_zero: Value) -> Value:
    """The exact int32 sums. The zero points may be those of a's rows, and of b's columns."""
    if b.rank == 2 and (found := _native_operands(e, a, a_zero, b, b_zero, 1)):
        x, zero, levels = found
        return e.graph.add(integer_dense, x, levels, e.tensor(1, np.float32), zero, epilogue=Epilogue(), sums=True)
    a, b = _centred(e, a, _aligned(e, a_zero, a, -2)), _centred(e, b, _aligned(e, b_zero, b, -1))
    return product(e, a, b, multiply=partial(_exact_product, e))


def _exact_product(e: Emitter, a: Value, b: Value) -> Value:
    """Of matrices of centred bytes, as floats. The depth is cut into equal parts, whose sums float32 holds."""
    depth = b.dims[-2] if b.dims[-2] >= 0 else e.size(a, a.rank - 1)
    if isinstance(depth, int) and depth <= _EXACT_DEPTH:
        return e.cast(e.matmul(e.require_size(a, a.rank - 1, depth), e.require_size(b, b.rank - 2, depth)), np.int32)
    parts = e.compute("max", e.compute("div", e.compute("add", depth, _EXACT_DEPTH - 1), _EXACT_DEPTH), 1)
    length = e.compute("div", e.compute("add", depth, e.compute("sub", parts, 1)), parts)
    spare = e.compute("sub", e.compute("mul", parts, length), depth)

    def cut(x: Value, axis: int) -> Value:
        sizes = e.shape(x)
        return e.reshape(pad(e, x, axis, 0, spare), [*sizes[:axis], parts, length, *sizes[axis + 1 :]])

    sums = e.cast(e.matmul(e.move_axis(cut(a, a.rank - 1), a.rank - 1, a.rank - 2), cut(b, b.rank - 2)), np.int32)
    return e.squeeze(e.reduce("sum", sums, [sums.rank - 3]), [sums.rank - 3])


@lowers("MatMulInteger")
def _matmul_integer(e: Emitter, op: OnnxOp) -> Value:
    a, b = read_bytes(op, 0, at_least(1)), read_bytes(op, 1, at_least(1))
    require_fit(op, a, -2, 2)
    require_fit(op, b, -1, 3)
    return integer_product(e, a, read_zero(e, op, 2, a), b, read_zero(e, op, 3, b))


def _checked_operands(e: Emitter, op: OnnxOp, axes: tuple[int | None, int]) -> tuple[Value, Value]:
    """Of a QLinear op, once its scales and zero points are known to fit them, each along its own axis."""
    x, w = read_bytes(op, 0, at_least(1)), read_bytes(op, 3, at_least(1))
    for first, operand, axis in zip((1, 4), (x, w), axes):
        require_fit(op, operand, axis, first, first + 1)
        read_scale(op, first)
        read_zero(e, op, first + 1, operand)
    read_scale(op, 6, divides=True)
    read_bytes(op, 7)
    return x, w


def _read_quantized(e: Emitter, op: OnnxOp, first: int, axis: int) -> Value:
    """The input `first`, dequantised by the two that follow it. They may be vectors along `axis`."""
    x = op.input(first)
    scale, zero = read_scale(op, first + 1), read_zero(e, op, first + 2, x)
    return dequantized(e, x, _aligned(e, scale, x, axis), _aligned(e, zero, x, axis))


def _stored_operands(e: Emitter, op: OnnxOp, axis: int) -> tuple[Value, StoredWeights] | None:
    """Of a QLinear op, dequantised, if the integer kernels take them. The weights' outputs lie along `axis`."""
    grids = [(op.input(index), op.input(index + 1)) for index in (1, 6)]
    if op.input(3).const is None or not all(is_grid(*grid) for grid in grids):
        return None
    w = _read_quantized(e, op, 3, axis)
    return (expanded(e, _read_quantized(e, op, 0, 0)), w) if isinstance(w, StoredWeights) else None


def _requantized(e: Emitter, op: OnnxOp, total: Value, first: Value, second: Value, axis: int) -> Value:
    """For the QLinear ops, whose inputs 6 and 7 are the result's scale and zero point."""
    require_fit(op, total, axis, 6, 7)
    first, second, third = (e.cast(x, np.float32) for x in (first, second, _aligned(e, op.input(6), total, axis)))
    scaled = e.mul(e.cast(total, np.float32), e.div(e.mul(first, second), third))
    return _rounded(e, op, scaled, _aligned(e, op.input(7), total, axis))


@lowers("QLinearMatMul")
def _qlinear_matmul(e: Emitter, op: OnnxOp) -> Value:
    a, b = _checked_operands(e, op, (-2, -1))
    if (found := _stored_operands(e, op, -1)) and (y := found[1].multiply(e, found[0])):
        return quantize(e, y, op.input(6), op.input(7))
    y = integer_product(e, a, op.input(2), b, op.input(5))
    return _requantized(e, op, y, _aligned(e, op.input(1), y, -2), _aligned(e, op.input(4), y, -1), -2)


def _integer_conv(e: Emitter, op: OnnxOp, x: Value, x_zero: Value | None, w: Value, w_zero: Value | None) -> Value:
    """In float64, since a float32 convolution may go through transforms that round."""
    x = _centred(e, x, x_zero and e.reshape(x_zero, []), np.float64)
    return e.cast(convolve(e, op, x, _centred(e, w, w_zero and _aligned(e, w_zero, w, 0), np.float64)), np.int32)


@lowers("ConvInteger", attrs=CONV_ATTRS)
def _conv_integer(e: Emitter, op: OnnxOp) -> Value:
    x, w = read_bytes(op, 0), read_bytes(op, 1)
    require_fit(op, x, None, 2)
    require_fit(op, w, 0, 3)
    x_zero, w_zero = read_zero(e, op, 2, x), read_zero(e, op, 3, w)
    found = _native_operands(e, x, x_zero, w, w_zero, 0)
    return integer_sums(e, op, *found) if found else _integer_conv(e, op, x, x_zero, w, w_zero)


@lowers("QLinearConv", attrs=CONV_ATTRS)
def _qlinear_conv(e: Emitter, op: OnnxOp) -> Value:
    (x, w), bias = _checked_operands(e, op, (None, 0)), read_bias(op, 8)
    require_fit(op, w, 0, 8)
    if found := _stored_operands(e, op, 0):
        y = convolve_stored(e, op, *found)
        if bias:
            steps = e.mul(e.reshape(op.input(1), []), _aligned(e, op.input(4), y, 1))
            y = e.add(y, e.mul(e.along(e.cast(bias, np.float32), 1, y.rank), steps))
        return quantize(e, y, op.input(6), op.input(7))
    y = _integer_conv(e, op, x, op.input(2), w, op.input(5))
    y = e.add(y, e.along(bias, 1, y.rank)) if bias else y
    return _requantized(e, op, y, e.reshape(op.input(1), []), _aligned(e, op.input(4), y, 1), 1)
