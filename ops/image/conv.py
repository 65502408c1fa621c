"""Two-dimensional convolutions, on NHWC images."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..base.registry import (
    Attrs,
    Case,
    Dims,
    Operand,
    case,
    f32,
    known_elements,
    on_fixed_weights,
    on_float32,
    op,
    padded_bytes,
)
from ..base.stacking import before, each_image, image_axes
from ..linear.epilogue import Epilogue, sample_epilogue
from ._conv import ConvRule, DirectConv
from ._conv_transpose import ConvTranspose
from ._depthwise import DepthwiseConv
from ._winograd import WinogradConv, best_taps
from .window import Pair, Window, centred


def _multiply_adds(x: Dims, w: Dims, attrs: Attrs, results: int) -> int:
    return results * known_elements(w[:3])


def _packed_bytes(w: Operand, attrs: Attrs) -> int:
    groups = attrs["groups"]
    return padded_bytes(w, groups if w.dims[2:] == (1, groups) else w.dims[3] // groups)


def _has_fixed_filter(operands: Sequence[Operand], attrs: Attrs) -> bool:
    """Any other would be packed again for each band of rows."""
    return operands[1].const is not None


def _can_pack(operands: Sequence[Operand], attrs: Attrs) -> bool:
    """At load, or else in each run."""
    if _has_fixed_filter(operands, attrs):
        return on_fixed_weights(operands, attrs)
    is_plain = not (attrs.get("planar") or attrs.get("precision"))
    return is_plain and on_float32(operands, attrs) and operands[1].dtype == np.float32


@op(
    ConvRule,
    weights=(1,),
    rows=_has_fixed_filter,
    keeps_scale=True,
    product=True,
    multiply_adds=_multiply_adds,
    packed_bytes=_packed_bytes,
    stacks=before(image_axes, residual=2),
)
def conv(
    x: np.ndarray,
    w: np.ndarray,
    residual: np.ndarray | None = None,
    *,
    window: Window,
    groups: int,
    epilogue: Epilogue,
    planar: bool = False,
    precision: str | None = None,
) -> np.ndarray:
    """w is [rows, cols, inputs / groups, outputs]. With `planar`, x alone is NCHW. residual has the output's shape.

    `precision` is as for dense, and keeps the kernel to the direct method.
    """
    x = x.transpose(0, 2, 3, 1) if planar else x
    grouped = w.reshape(*w.shape[:3], groups, -1)
    total = sum(
        np.einsum("nhwgi,igo->nhwgo", tap.reshape(*tap.shape[:3], groups, w.shape[2]), grouped[at], optimize=True)
        for at, tap in window.taps(x, 0)
    )
    return epilogue(np.reshape(total, (*np.shape(total)[:3], w.shape[3])), residual)


def _filters_each_channel(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return _can_pack(operands, attrs) and operands[1].dims[2:] == (1, attrs["groups"]) and not attrs.get("planar")


def is_depthwise(operands: Sequence[Operand], attrs: Attrs) -> bool:
    """With a fixed filter."""
    return _has_fixed_filter(operands, attrs) and _filters_each_channel(operands, attrs)


def _winograd_taps(operands: Sequence[Operand], attrs: Attrs) -> Attrs:
    is_plain = (
        on_fixed_weights(operands, attrs)
        and attrs["groups"] == 1
        and not (attrs.get("planar") or attrs.get("precision"))
    )
    taps = best_taps(attrs["window"], *operands[:2]) if is_plain else (1, 1)
    return {} if taps == (1, 1) else {"taps": taps}


conv.kernel("depthwise", DepthwiseConv, _filters_each_channel, layout="nhwc")
conv.kernel("winograd", WinogradConv, _winograd_taps, layout="nhwc")
conv.kernel("direct", DirectConv, _can_pack, layout="nhwc")


def _conv_case(shape: tuple[int, ...], outputs: int, window: Window, variant: int, groups: int = 1) -> Case:
    depth = shape[3] // groups
    w = f32(*window.size, depth, outputs, scale=(depth * window.size[0] * window.size[1]) ** -0.5)
    residual = [f32(shape[0], window.places(0, shape[1]), window.places(1, shape[2]), outputs)] * (variant % 3 == 1)
    return case(f32(*shape), w, *residual, window=window, groups=groups, epilogue=sample_epilogue(outputs, variant))


@conv.cases
def _windows_and_ragged_channels() -> Iterator[Case]:
    windows = [
        *(centred(size, stride) for size in (1, 3, 5) for stride in ((1, 1), (2, 2), (2, 1), (1, 2))),
        centred(3, dilation=6),
        centred(7),
        centred(5, dilation=2),
        centred(3, dilation=3),
        Window((2, 11), pads=((0, 1), (6, 4))),
        Window((4, 8), same=True),
        Window((4, 3), (3, 1), ((0, 2), (3, 0)), (1, 2)),
        Window((1, 1), pads=((1, 0), (0, 2))),
        Window((3, 3)),
        Window((2, 3), (2, 2), same=True),
    ]
    for index, window in enumerate(windows):
        for variant, (inputs, outputs) in enumerate([(3, 7), (17, 24), (40, 83)], index):
            yield _conv_case((2, 9, 21, inputs), outputs, window, variant)
            yield _conv_case((2, 7, 29, outputs), outputs, window, variant, groups=outputs)
        yield _conv_case((1, 6, 7, 12), 18, window, index, groups=3)
        yield _conv_case((1, 5, 210, 1 + index % 5), 70, window, index)
        first = _conv_case((2, 11, 59, 3), 16, window, index)
        yield case(first.inputs[0].transpose(0, 3, 1, 2), *first.inputs[1:], **first.attrs, planar=True)
    for index, size in enumerate([(2, 2), (4, 4), (5, 5), (3, 7), (1, 3), (1, 5), (7, 1), (1, 11), (6, 3)]):
        for dilation in [(1, 1), (2, 3)]:
            yield _conv_case((2, 23, 35, 67), 70, Window(size, dilation=dilation, same=True), index)
    yield _conv_case((1, 1, 700, 250), 200, Window((1, 7), pads=((0, 0), (3, 9))), 1)
    yield _conv_case((1, 5, 75, 20), 20, centred(3, dilation=4), 1, groups=20)
    yield _conv_case((2, 7, 7, 88), 88, centred(3), 1, groups=11)
    yield _conv_case((1, 7, 7, 200), 190, centred(3), 1)  # too few tiles for both axes' transforms to pay
    yield _conv_case((1, 1, 1, 32), 32, centred(3), 1)
    yield _conv_case((1, 2, 3, 20), 20, centred(5), 2, groups=20)
    yield _conv_case((1, 5, 5, 4), 8, centred(3), 2, groups=4)
    yield _conv_case((0, 5, 5, 4), 8, centred(3), 0)
    yield _conv_case((1, 80, 80, 96), 24, centred(3), 0)
    yield _conv_case((2, 12, 80, 240), 240, centred(1), 2)
    yield _conv_case((2, 12, 80, 240), 240, centred(5), 2, groups=240)
    yield _conv_case((1, 14, 14, 256), 256, centred(3), 1)
    yield _conv_case((2, 29, 27, 150), 230, centred(3), 3)
    yield _conv_case((1, 9, 9, 300), 70, centred(5, (2, 2)), 4)
    yield _conv_case((1, 5, 5, 1100), 20, centred(3, (2, 2)), 1)
    for groups, window in [(1, centred(3)), (3, centred(3, (2, 2))), (42, centred(3))]:
        full = _conv_case((1, 9, 11, 42), 42, window, 1, groups)
        yield case(full.inputs[0], full.inputs[1].astype(np.float16), *full.inputs[2:], **full.attrs)


def _transposed_multiply_adds(x: Dims, w: Dims, attrs: Attrs, results: int) -> int:
    return int(known_elements(x) * known_elements(w[:2]) * w[3] // attrs["groups"])


@op(
    ConvTranspose,
    native=_can_pack,
    weights=(1,),
    layout="nhwc",
    rows=_has_fixed_filter,
    keeps_scale=True,
    product=True,
    multiply_adds=_transposed_multiply_adds,
    packed_bytes=lambda w, attrs: padded_bytes(w, w.dims[3] // attrs["groups"]),
    stacks=each_image,
)
def conv_transpose(
    x: np.ndarray, w: np.ndarray, *, window: Window, groups: int, epilogue: Epilogue, extra: Pair = (0, 0)
) -> np.ndarray:
    """w is laid out as for conv. The window's pads crop the output, and `extra` rows and columns extend its end."""
    batch, rows, cols, _ = x.shape
    (top, bottom), (left, right) = window.pads
    height = (rows - 1) * window.stride[0] + window.span(0) + extra[0]
    width = (cols - 1) * window.stride[1] + window.span(1) + extra[1]
    total = np.zeros((batch, height, width, w.shape[3]), x.dtype)
    grouped_x = x.reshape(batch, rows, cols, groups, w.shape[2])
    for i, j in np.ndindex(*window.size):
        part = np.einsum("nhwgi,igo->nhwgo", grouped_x, w[i, j].reshape(w.shape[2], groups, -1), optimize=True)
        target = total[:, i * window.dilation[0] :: window.stride[0], j * window.dilation[1] :: window.stride[1]]
        target[:, :rows, :cols] += part.reshape(batch, rows, cols, w.shape[3])
    return epilogue(total[:, top : height - bottom, left : width - right])


@conv_transpose.cases
def _overlaps_and_gaps() -> Iterator[Case]:
    windows = [
        Window((2, 2), (2, 2)),
        Window((1, 1), (2, 3)),
        Window((4, 4), (2, 2), ((1, 1), (1, 1))),
        Window((3, 2), (1, 2), ((0, 1), (2, 0)), (2, 3)),
    ]
    for index, window in enumerate(windows):
        for variant, (inputs, outputs, groups) in enumerate([(24, 1, 1), (24, 24, 1), (6, 34, 2), (5, 5, 5)], index):
            w = f32(*window.size, inputs // groups, outputs, scale=0.2)
            attrs = {"window": window, "groups": groups, "epilogue": sample_epilogue(outputs, variant)}
            yield case(f32(2, 5, 13, inputs), w, **attrs)
            yield case(f32(1, 3, 2, inputs), w, **attrs, extra=(1, 1))
            yield case(f32(1, 2, 290, inputs), w, **attrs)
    yield case(f32(1, 80, 80, 24), f32(2, 2, 24, 24), window=windows[0], groups=1, epilogue=sample_epilogue(24, 1))
