"""Ops that read an image, with channels last, at positions which are data. A position that is NaN reads zeros."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from ..base.registry import Case, Folding, case, f32, on_float32, op
from ..tensor.elementwise import ELEMENTARY
from ._sampling import PoolBins, RoiAlign, Sample
from .boxes import sample_boxes

MAX_SAMPLES = 1 << 24


def _inside(at: np.ndarray, length: int, units: str, padding: str) -> np.ndarray:
    low, span = (-0.5, length) if units == "edges" else (0, length - 1)
    if padding == "reflection" and span > 0:
        at = np.fmod(np.abs(at - low), 2 * span)
        at = np.minimum(at, 2 * span - at) + low
    return at if padding == "zeros" else np.clip(at, 0, length - 1)


def _cubic(distance: np.ndarray) -> np.ndarray:
    near = (1.25 * distance - 2.25) * distance**2 + 1
    return np.where(distance <= 1, near, ((3.75 - 0.75 * distance) * distance - 6) * distance + 3)


def _taps(
    at: np.ndarray, length: int, units: str, mode: str, padding: str, halves_away: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Along one axis, the pixels that make up each point, and their weights."""
    if units != "pixels":
        at = (at + 1) * ((length - 1) / 2) if units == "corners" else (at + 1) * (length / 2) - 0.5
    at = at if mode == "cubic" else _inside(at, length, units, padding)
    for step in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
        position = (
            ELEMENTARY["round_away" if halves_away else "round_even"](at) if mode == "nearest" else np.floor(at) + step
        )
        weight = np.ones_like(at) if mode == "nearest" else 1 - np.abs(at - position)
        if mode == "cubic":
            weight, position = _cubic(np.abs(at - position)), _inside(position, length, units, padding)
        valid = np.isfinite(at) & (position >= 0) & (position < length)
        yield np.where(valid, position, 0).astype(int), np.where(valid, weight, 0)


@op(Sample, native=on_float32, layout="nhwc")
def sample(
    x: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    units: str,
    mode: str = "linear",
    padding: str = "zeros",
    halves_away: bool = False,
) -> np.ndarray:
    """x [batch, 1 to 3 axes, channels] at points [batch, ..., groups, axes], as [batch, ..., channels].

    Each group of channels has its own point, and its own weight in [batch, ..., groups]. In "pixels", coordinates come
    in the order of the axes. Otherwise they come in reverse, x before y, and -1 and 1 are the centres of the first and
    last pixels ("corners") or their outer "edges". mode: "nearest", which rounds halves to even or away from 0,
    "linear", or "cubic" (a = -0.75). padding: "zeros", "border" or "reflection".
    """
    groups, lengths = points.shape[-2], x.shape[1:-1]
    grouped = x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)
    coordinates = np.moveaxis(points, -1, 0)[:: 1 if units == "pixels" else -1]
    image, group = np.arange(len(x)).reshape(-1, *[1] * (points.ndim - 2)), np.arange(groups)
    y = np.zeros((*points.shape[:-1], grouped.shape[-1]), x.dtype)
    for taps in product(
        *(_taps(at, n, units, mode, padding, halves_away) for at, n in zip(coordinates, lengths) if x.size)
    ):
        if taps:
            positions, shares = zip(*taps)
            y += grouped[(image, *positions, group)] * np.prod(shares, 0)[..., None]
    return (y if weights is None else y * weights[..., None]).reshape(*points.shape[:-2], x.shape[-1])


@sample.cases
def _modes_and_garbage() -> Iterator[Case]:
    grid = f32(2, 4, 5, 1, 2)
    grid.flat[:4] = np.nan, 0, np.inf, -np.inf
    for mode, padding in product(("nearest", "linear", "cubic"), ("zeros", "border", "reflection")):
        for units in ("corners", "edges"):
            yield case(f32(2, 6, 7, 19), grid, units=units, mode=mode, padding=padding)
        yield case(f32(2, 3, 1, 4, 2), f32(2, 9, 1, 3), units="corners", mode=mode, padding=padding)
    for away in (False, True):
        yield case(
            f32(1, 5, 2), (f32(1, 30, 1, 1, scale=5).round() + 4) / 2, units="pixels", mode="nearest", halves_away=away
        )
    yield case(f32(1, 5, 5, 2), f32(1, 7, 1, 2, scale=1e30), units="pixels")
    yield case(f32(2, 19, 19, 64), f32(2, 19, 19, 9, 2, 2, scale=4) + 9, f32(2, 19, 19, 9, 2), units="pixels")


def _bin_weights(start: np.float32, side: np.float32, bins: int, samples: int, length: int) -> np.ndarray:
    """[bins, length]: along one axis, how much each pixel adds to each bin's mean."""
    step = side / np.float32(bins)
    count = samples or np.ceil(step)
    weights = np.zeros((bins, length))
    if 1 <= count <= MAX_SAMPLES and np.isfinite(start) and np.isfinite(step):
        within = (np.arange(count, dtype=step.dtype) + 0.5) / count
        for index, row in enumerate(weights):
            at = start + step * (index + within)
            at = np.clip(at[(at >= -1) & (at <= length)], 0, length - 1)
            row += np.maximum(1 - np.abs(at[:, None] - np.arange(length)), 0).sum(0) / count
    return weights


@op(RoiAlign, native=on_float32, layout="nhwc", folding=Folding.SEARCH)
def roi_align(
    x: np.ndarray,
    images: np.ndarray,
    boxes: np.ndarray,
    *,
    bins: tuple[int, int],
    scale: float,
    samples: int,
    centred: bool,
) -> np.ndarray:
    """Cuts each of boxes [regions, 4] * scale, on its image of the batch, into bins: [regions, rows, cols, channels].

    A bin is the mean of samples x samples interpolated points; 0 asks for about one to a pixel. Points that are more
    than a pixel outside the image are 0. If `centred`, pixels lie at halves; if not, a box is at least one pixel wide.
    """
    y = np.zeros((len(boxes), *bins, x.shape[3]), x.dtype)
    for out, image, box in zip(y, images, boxes * scale - 0.5 * centred):
        sides = box[2:] - box[:2] if centred else np.maximum(box[2:] - box[:2], 1)
        rows, cols = (_bin_weights(box[1 - a], sides[1 - a], bins[a], samples, x.shape[1 + a]) for a in (0, 1))
        out[...] = cols @ np.tensordot(rows, x[image], 1)
    return y


@roi_align.cases
def _boxes_in_and_out() -> Iterator[Case]:
    boxes, images = sample_boxes(12) * 3 + 4, np.arange(12) % 2
    boxes[:5] = [[np.nan, 0, 3, 3], [0, 0, np.inf, 3], [-1e30, 0, 1e30, 3], [9, 8, 2, 1], [-900, -700, 500, 40]]
    for samples, centred in product((0, 1, 3), (False, True)):
        yield case(f32(2, 9, 11, 19), images, boxes, bins=(2, 3), scale=0.5, samples=samples, centred=centred)
    many = (np.zeros(100, np.int64), sample_boxes(100) * 3 + 12)
    yield case(f32(1, 38, 50, 64), *many, bins=(7, 7), scale=1.0, samples=0, centred=True)


@op(PoolBins, native=on_float32, layout="nhwc", folding=Folding.SEARCH)
def pool_bins(
    x: np.ndarray, images: np.ndarray, rows: np.ndarray, cols: np.ndarray, *, kind: str, by_position: bool = False
) -> np.ndarray:
    """The "max" or "mean" of rectangles of pixels, as [regions, rows, cols, channels]. An empty one gives 0.

    rows and cols are [regions, bins, 2]: each bin's start and stop, as floats, which are clipped to the image.
    `by_position` divides the channels among a region's bins, in order.
    """
    rows, cols = (np.clip(np.nan_to_num(at), 0, n).astype(int) for at, n in zip((rows, cols), x.shape[1:]))
    height, width = rows.shape[1], cols.shape[1]
    channels = x.shape[3] // (height * width) if by_position else x.shape[3]
    y = np.zeros((len(images), height, width, channels), x.dtype)
    for region, i, j in np.ndindex(y.shape[:3]):
        first = (i * width + j) * channels * by_position
        part = x[images[region], slice(*rows[region, i]), slice(*cols[region, j]), first : first + channels]
        if part.size:
            y[region, i, j] = part.max((0, 1)) if kind == "max" else part.mean((0, 1))
    return y


@pool_bins.cases
def _bins_in_and_out() -> Iterator[Case]:
    rows, cols = (np.sort(f32(9, bins, 2, scale=5) + 4).round() for bins in (2, 3))
    rows[0], cols[1, 0] = [[np.nan, np.inf], [-np.inf, 1e30]], [5, 2]
    for kind, by_position in product(("max", "mean"), (False, True)):
        yield case(f32(2, 9, 11, 42), np.arange(9) % 2, rows, cols, kind=kind, by_position=by_position)
