"""Dense layers and convolutions of bytes by integer weights, summed exactly in 32 bits.

The weights have had their zero points taken off: they are int8, or int16 with no column that spans more than 8 bits.
A result is function(sum * scale * gain + bias + residual), and so on as the epilogue says. With an `output_zero` that
is rounded to bytes, and with `sums` the int32 sums are the result.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..base.registry import Attrs, Case, Operand, case, f32, op
from ..base.stacking import before, image_axes, last_axis
from ..image.conv import conv
from ..image.window import Window, centred
from ..linear.epilogue import Epilogue, sample_epilogue
from ..linear.matmul import dense
from ..tensor.elementwise import Function
from ._products import IntegerDepthwise, IntegerProduct
from .grids import sample_grid, saturated, u8


def _has_weights(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return operands[1].const is not None and operands[1].const.size > 0


def is_depthwise(operands: Sequence[Operand], attrs: Attrs) -> bool:
    """And of so few taps that float32 holds every sum."""
    rows, cols, *channels = operands[1].dims
    is_plain = not (attrs.get("planar") or attrs.get("sums"))
    return _has_weights(operands, attrs) and channels == [1, attrs["groups"]] and rows * cols <= 256 and is_plain


def _needs_no_padding(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return is_depthwise(operands, attrs) or (operands[1].dims[2] % 4 == 0 and not attrs.get("planar"))


def _finished(
    multiply: Callable[[np.ndarray, np.ndarray], np.ndarray],
    operands: Sequence[np.ndarray],
    residual: np.ndarray | None,
    epilogue: Epilogue,
    output_zero: int | None,
    sums: bool,
) -> np.ndarray:
    x, w, scale, zero = operands
    total = multiply(x.astype(float) - zero.reshape(()), w.astype(float)).astype(np.int64).astype(np.int32)
    if sums:
        return total
    y = epilogue(total.astype(np.float32) * scale.reshape(()), residual).astype(np.float32)
    return y if output_zero is None else saturated(y, output_zero)


@op(
    IntegerProduct,
    native=_has_weights,
    weights=(1,),
    product=True,
    quantized=True,
    multiply_adds=dense.multiply_adds,
    packed_bytes=dense.packed_bytes,
    stacks=before(last_axis, residual=4),
)
def integer_dense(
    x: np.ndarray,
    w: np.ndarray,
    scale: np.ndarray,
    zero: np.ndarray,
    residual: np.ndarray | None = None,
    *,
    epilogue: Epilogue,
    output_zero: int | None = None,
    sums: bool = False,
) -> np.ndarray:
    return _finished(np.matmul, (x, w, scale, zero), residual, epilogue, output_zero, sums)


def _conv_bytes(w: Operand, attrs: Attrs) -> int:
    """Each group's channels are padded to a word, and its outputs to a vector. Bounds add up to a quarter."""
    rows, cols, depth, outputs = w.dims
    return 2 * rows * cols * (depth + 3) * (outputs + 15 * int(attrs["groups"]))


@op(
    IntegerProduct,
    weights=(1,),
    rows=_needs_no_padding,
    product=True,
    quantized=True,
    multiply_adds=conv.multiply_adds,
    packed_bytes=_conv_bytes,
    stacks=before(image_axes, residual=4),
)
def integer_conv(
    x: np.ndarray,
    w: np.ndarray,
    scale: np.ndarray,
    zero: np.ndarray,
    residual: np.ndarray | None = None,
    *,
    window: Window,
    groups: int,
    epilogue: Epilogue,
    planar: bool = False,
    output_zero: int | None = None,
    sums: bool = False,
) -> np.ndarray:
    def multiply(x: np.ndarray, w: np.ndarray) -> np.ndarray:
        return conv.reference(x, w, window=window, groups=groups, epilogue=Epilogue(), planar=planar)

    return _finished(multiply, (x, w, scale, zero), residual, epilogue, output_zero, sums)


integer_conv.kernel("integer_depthwise", IntegerDepthwise, is_depthwise, layout="nhwc")
integer_conv.kernel("integer_conv", IntegerProduct, _has_weights, layout="nhwc")


def sample_case(
    x: np.ndarray, filter_shape: tuple[int, ...], y_shape: tuple[int, ...], variant: int, **attrs: object
) -> Case:
    """Cycles through the kinds of weights and results. Bytes come of exact floats, so that no tie can fall two ways."""
    outputs, depth = filter_shape[-1], int(np.prod(filter_shape[:-1]))
    w = u8(*filter_shape).view(np.int8) if variant % 2 else u8(*filter_shape).astype(np.int16) - u8(outputs)
    operands = [x, w, *sample_grid(0.5, 37 * variant % 256)]
    if variant % 3 == 0:
        return case(*operands, **attrs, epilogue=Epilogue(), sums=True)
    gain = np.exp2(-np.round(np.log2(depth) / 2) - 6 - np.arange(outputs) % 3).astype(np.float32)
    residual = [np.rint(f32(*y_shape))] * (variant % 4 == 1)
    if variant % 3 == 1:
        return case(*operands, *residual, **attrs, epilogue=sample_epilogue(outputs, variant)._replace(gain=gain / 64))
    epilogue = Epilogue(np.rint(f32(outputs)), Function("clamp", -70, 90) if variant % 5 else Function(), gain=gain)
    return case(*operands, *residual, **attrs, epilogue=epilogue, output_zero=11 * variant % 256)


@integer_dense.cases
def _ragged_tiles() -> Iterator[Case]:
    for index, rows in enumerate([1, 2, 5, 7, 9, 13, 100]):
        for variant, (inputs, outputs) in enumerate([(1, 1), (8, 16), (33, 24), (20, 47), (64, 64), (31, 200)], index):
            yield sample_case(u8(rows, inputs), (inputs, outputs), (rows, outputs), variant)
    for weight in (127, -128):  # every pair of these products overflows 16 bits
        w = np.full((1000, 40), weight, np.int8)
        yield case(np.full((7, 1000), 255, np.uint8), w, *sample_grid(1, 0), epilogue=Epilogue(), sums=True)
    x = np.stack(np.meshgrid(np.arange(122, 136), np.arange(122, 136)), -1).astype(np.uint8)  # to either side of it
    for pair in [(127, 127), (-128, -128), (-128, -127), (127, 126)]:
        w = np.array(pair, np.int8)[:, None].repeat(9, 1)
        yield case(x, w, *sample_grid(1, 0), epilogue=Epilogue(), sums=True)
    yield sample_case(u8(2, 64, 384), (384, 1536), (2, 64, 1536), 7)


@integer_conv.cases
def _windows_and_ragged_channels() -> Iterator[Case]:
    windows = [
        centred(1),
        centred(3),
        centred(3, (2, 2)),
        centred(3, dilation=2),
        Window((2, 5), pads=((0, 1), (6, 4))),
    ]
    for index, window in enumerate(windows):
        layers = [(3, 7, 1), (16, 24, 1), (40, 83, 1), (24, 18, 3), (6, 6, 6), (3, 32, 1)]
        for variant, (inputs, outputs, groups) in enumerate(layers, index):
            x, planar = u8(2, 9, 21, inputs), outputs == 32
            y_shape = (2, window.places(0, 9), window.places(1, 21), outputs)
            attrs = {"window": window, "groups": groups, "planar": planar}
            x = x.transpose(0, 3, 1, 2) if planar else x
            yield sample_case(x, (*window.size, inputs // groups, outputs), y_shape, variant, **attrs)
    for variant, window in enumerate([*windows, centred(5), centred(5, (2, 2)), centred(7)] * 3):
        y_shape = (1, window.places(0, 7), window.places(1, 45), 37)
        yield sample_case(u8(1, 7, 45, 37), (*window.size, 1, 37), y_shape, variant, window=window, groups=37)
    yield sample_case(u8(1, 56, 56, 64), (3, 3, 64, 64), (1, 56, 56, 64), 11, window=centred(3), groups=1)
