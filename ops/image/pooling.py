"""Ops that summarise the windows of an image."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..base.registry import Attrs, Case, Dims, Operand, always, case, f32, known_elements, on_float32, op
from ..base.stacking import each_image
from ..tensor.reductions import REDUCERS
from ._pooling import AdaptivePool, Pool
from .window import Pair, Window, centred


def _window_reads(x: Dims, _: Dims, attrs: Attrs, results: int) -> int:
    return results * known_elements([min(size, max(side, 1)) for size, side in zip(attrs["window"].size, x[1:3])])


def _is_native(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return operands[0].dtype in (np.float32, np.uint8)


@op(
    Pool,
    native=_is_native,
    layout="nhwc",
    rows=always,
    keeps_scale=True,
    multiply_adds=_window_reads,
    stacks=each_image,
)
def pool(x: np.ndarray, *, window: Window, kind: str, divisor: str = "inside") -> np.ndarray:
    """The "max" or "mean" under each undilated window. Padding never wins a max: a window that holds nothing
    else gives the lowest finite value.

    A mean divides by the window's pixels "inside" the image, those in the "padded" image, or the whole "window".
    """
    if x.dtype == np.uint8:  # which has only a max
        return np.max([tap for _, tap in window.taps(x, 0)], axis=0)
    if kind == "max":
        inside = np.any([tap for _, tap in window.taps(np.ones_like(x[:1, :, :, :1]), 0)], axis=0)
        return np.where(inside, np.max([tap for _, tap in window.taps(x, -np.inf)], axis=0), np.finfo(x.dtype).min)
    counted = window.taps(np.ones_like(x[:1, :, :, :1]), divisor != "inside", divisor == "window")
    count = np.sum([tap for _, tap in counted], axis=0)
    return np.sum([tap for _, tap in window.taps(x, 0)], axis=0) / np.maximum(count, 1)


@pool.cases
def _windows() -> Iterator[Case]:
    windows = [
        Window((2, 2), (2, 2)),
        centred(3, (2, 2)),
        Window((3, 2), (2, 3), ((1, 0), (1, 1)), ceil=True),
        Window((3, 3), (2, 2), same=True),
    ]
    for window, channels in zip(windows, (1, 7, 24, 70)):
        yield case(f32(2, 9, 10, channels), window=window, kind="max")
        yield case((f32(2, 9, 10, 3 * channels) * 99).astype(int).astype(np.uint8), window=window, kind="max")
        for divisor in ("inside", "padded", "window"):
            yield case(f32(2, 9, 10, channels), window=window, kind="mean", divisor=divisor)
    for kind, divisor in [("max", "inside"), ("mean", "inside"), ("mean", "padded"), ("mean", "window")]:
        yield case(f32(2, 1, 2, 5), window=Window((2, 4), (2, 3), clip=True), kind=kind, divisor=divisor)
    yield case(np.full((1, 1, 1, 3), -np.inf, np.float32), window=Window((1, 1), pads=((0, 1), (0, 0))), kind="max")
    yield case(f32(1, 112, 112, 64), window=windows[1], kind="max")


@op(AdaptivePool, native=on_float32, layout="nhwc", keeps_scale=True, stacks=each_image)
def adaptive_pool(x: np.ndarray, *, size: Pair, kind: str) -> np.ndarray:
    """The "max" or "mean" of each cell of a grid; cell i spans floor(i * length / n) to ceil((i + 1) * length / n)."""
    for axis, cells in enumerate(size, 1):
        length = x.shape[axis]
        spans = [range(i * length // cells, -(-(i + 1) * length // cells)) for i in range(cells)]
        x = np.stack([REDUCERS[kind](x.take(span, axis), axis) for span in spans], axis)
    return x


@adaptive_pool.cases
def _uneven_cells() -> Iterator[Case]:
    for kind in ("max", "mean"):
        for size in ((2, 2), (4, 5), (11, 1)):
            yield case(f32(2, 9, 16, 19), size=size, kind=kind)
        yield case(f32(2, 56, 56, 96), size=(7, 7), kind=kind)
