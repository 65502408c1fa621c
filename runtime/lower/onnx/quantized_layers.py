"""The quantised ops of the com.microsoft domain, which ONNX Runtime's quantiser and optimiser write.

Each is a standard op between a dequantize and a quantize, or an integer product whose sums are scaled.
"""

import numpy as np

from ...graph.ir import Value
from ..quantized import centred_levels, dequantize, quantize
from .convolution import CONV_ATTRS
from .op import OnnxOp, at_least, lowers
from .quantization import (
    found_grid,
    integer_product,
    read_bias,
    read_bytes,
    read_scale,
    read_zero,
    require_fit,
)
from .recurrent import LSTM_ATTRS, recurrent_layer
from .sizes import Tracer
from .windows import WINDOW_ATTRS


def _grid(e: Tracer, op: OnnxOp, index: int, x: Value, divides: bool = False) -> tuple[Value, Value]:
    """The one scale at `index`, and the zero point after it, which has x's dtype."""
    require_fit(op, x, None, index, index + 1)
    scale, zero = read_scale(op, index, divides), read_zero(e, op, index + 1, x)
    return e.reshape(e.cast(scale, np.float32), []), e.reshape(zero, [])


def _real(e: Tracer, op: OnnxOp, index: int) -> Value:
    """That input, dequantised by the two that follow it."""
    x = read_bytes(op, index)
    return dequantize(e, x, *_grid(e, op, index + 1, x))


def _stored(e: Tracer, op: OnnxOp, y: Value, index: int, like: int = 0) -> Value:
    """y on the grid at `index`, in the dtype of the input `like`."""
    return quantize(e, y, *_grid(e, op, index, op.input(like), divides=True))


def _standard_name(op: OnnxOp) -> str:
    return op.type.removeprefix("com.microsoft.QLinear")


def _on_planes(e: Tracer, op: OnnxOp, kind: str, x: Value, channels_last: bool, *more: int) -> Value:
    if not channels_last:
        return op.part(kind, x, *more)
    if x.rank < 3:
        raise op.unfit(0, "have a batch, a spatial axis and channels")
    y = op.part(kind, e.move_axis(x, x.rank - 1, 1), *more)
    return e.move_axis(y, 1, y.rank - 1)


@lowers("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def _binary(e: Tracer, op: OnnxOp) -> Value:
    return _stored(e, op, op.part(_standard_name(op), _real(e, op, 0), _real(e, op, 3)), 6)


@lowers("com.microsoft.QLinearSigmoid")
@lowers("com.microsoft.QLinearLeakyRelu", attrs="alpha")
@lowers("com.microsoft.QLinearReduceMean", attrs="axes keepdims")
@lowers("com.microsoft.QLinearSoftmax", attrs="axis opset")
def _unary(e: Tracer, op: OnnxOp) -> Value:
    """A softmax's `opset` is that of the op which it replaced."""
    x = _real(e, op, 0)
    return _stored(e, op, op.viewed_as(op.type, [x], op.integer("opset", op.opset)).part(_standard_name(op), 0), 3)


@lowers("com.microsoft.QLinearGlobalAveragePool", attrs="channels_last")
@lowers("com.microsoft.QLinearAveragePool", attrs=f"{WINDOW_ATTRS} ceil_mode channels_last count_include_pad")
def _average_pool(e: Tracer, op: OnnxOp) -> Value:
    return _stored(e, op, _on_planes(e, op, _standard_name(op), _real(e, op, 0), op.flag("channels_last")), 3)


@lowers("com.microsoft.NhwcMaxPool", attrs=f"{WINDOW_ATTRS} ceil_mode")
def _max_pool(e: Tracer, op: OnnxOp) -> Value:
    return _on_planes(e, op, "MaxPool", read_bytes(op, 0), True)


@lowers("com.microsoft.QLinearConv", attrs=f"{CONV_ATTRS} channels_last")
def _conv(e: Tracer, op: OnnxOp) -> Value:
    return _on_planes(e, op, "QLinearConv", op.input(), op.flag("channels_last"), *range(1, 9))


@lowers("com.microsoft.QLinearConcat", attrs="axis")
def _concat(e: Tracer, op: OnnxOp) -> Value:
    parts = [_stored(e, op, _real(e, op, index), 0, like=2) for index in range(2, max(len(op.inputs()), 3), 3)]
    return op.part("Concat", *parts)


@lowers("com.microsoft.QLinearWhere")
def _where(e: Tracer, op: OnnxOp) -> Value:
    return e.where(op.input(), *(_stored(e, op, _real(e, op, index), 7, like=1) for index in (1, 4)))


def _scaled_sums(e: Tracer, sums: Value, scale: Value, b_scale: Value, bias: Value | None = None) -> Value:
    y = e.mul(e.cast(sums, np.float32), e.mul(e.cast(scale, np.float32), e.cast(b_scale, np.float32)))
    return e.add(y, bias) if bias else y


def _right_side(e: Tracer, op: OnnxOp, b: Value, scale: int, zero: int) -> tuple[Value, Value]:
    """The scales and the zero points of b's columns, given their indices."""
    require_fit(op, b, -1, scale, zero)
    return read_scale(op, scale), read_zero(e, op, zero, b)


@lowers("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_product(e: Tracer, op: OnnxOp) -> Value:
    a, b = op.input(rank=at_least(1)), read_bytes(op, 1, at_least(1))
    (scale, zero), (b_scale, b_zero) = found_grid(e, a), _right_side(e, op, b, 2, 3)
    sums = integer_product(e, quantize(e, a, scale, zero), zero, b, b_zero)
    return _scaled_sums(e, sums, scale, b_scale, op.optional(4))


@lowers("com.microsoft.MatMulIntegerToFloat")
def _product_as_floats(e: Tracer, op: OnnxOp) -> Value:
    """The optimiser fuses this from a product of the two scales, which it may list in either order."""
    a, b = read_bytes(op, 0, at_least(1)), read_bytes(op, 1, at_least(1))
    require_fit(op, a, None, 4)
    require_fit(op, b, -1, 2)
    b_scale, b_zero = _right_side(e, op, b, 3, 5)
    sums = integer_product(e, a, read_zero(e, op, 4, a), b, b_zero)
    return _scaled_sums(e, sums, read_scale(op, 2), b_scale, op.optional(6))


@lowers("com.microsoft.QGemm", attrs="alpha transA transB")
def _gemm(e: Tracer, op: OnnxOp) -> Value:
    """With no scale for the result, that is float32."""
    a, b = read_bytes(op, 0, 2), read_bytes(op, 3, 2)
    a, b = (e.transpose(x, 1, 0) if op.flag(flag) else x for x, flag in ((a, "transA"), (b, "transB")))
    (scale, zero), (b_scale, b_zero) = _grid(e, op, 1, a), _right_side(e, op, b, 4, 5)
    scale, bias = e.mul(scale, op.real("alpha", 1)), read_bias(op, 6)
    sums = integer_product(e, a, zero, b, b_zero)
    y = _scaled_sums(e, sums, scale, b_scale, bias and _scaled_sums(e, bias, scale, b_scale))
    return _stored(e, op, y, 7) if op.optional(7) else y


def _lstm_weights(e: Tracer, op: OnnxOp, index: int, scale_index: int) -> tuple[Value, np.ndarray]:
    """The centred levels, as [directions, gates, inputs], and a scale for each of their rows."""
    w = read_bytes(op, index, 3)
    directions, _, gates = op.constant(index).shape
    if not directions or not gates:
        raise op.unfit(index, "have at least one direction and one column")
    scale, zero = read_scale(op, scale_index), read_zero(e, op, scale_index + 1, w)
    for at, parameter in enumerate((scale, zero), scale_index):
        if parameter.const is None or parameter.dims not in ((directions,), (directions, gates)):
            raise op.unfit(at, f"be a constant with one number for each direction of {w}, or each of its columns")
    scales, zeros = (op.constant(at).reshape(directions, -1, 1) for at in (scale_index, scale_index + 1))
    levels = e.graph.rewritten(centred_levels(op.constant(index).swapaxes(1, 2), zeros))
    return levels, np.broadcast_to(scales[..., 0], (directions, gates)).astype(np.float32)


@lowers("com.microsoft.DynamicQuantizeLSTM", attrs=LSTM_ATTRS)
def _lstm(e: Tracer, op: OnnxOp) -> list[Value]:
    """The inputs are quantised, as one tensor. Each sequence's state is rounded by itself, at each step."""
    x, (w, w_scales), (r, r_scales) = op.input(rank=3), _lstm_weights(e, op, 1, 8), _lstm_weights(e, op, 2, 10)
    scale, zero = found_grid(e, x)
    x = dequantize(e, quantize(e, x, scale, zero), scale, zero)
    return recurrent_layer(e, op.viewed_as("LSTM", [x, w, r, *map(op.optional, range(3, 8))]), (w_scales, r_scales))
