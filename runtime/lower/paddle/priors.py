"""Paddle's prior boxes and anchors. They depend on sizes alone, so they fold at load if the image's size is fixed."""

from collections.abc import Callable
from math import sqrt
from typing import Any

import numpy as np

from ...graph.ir import Value
from ..checks import shape_of_rank
from ..emit import Emitter
from .op import PaddleOp, lowers

_F = np.dtype(np.float32)
_MOST_PRIORS = 1 << 16  # for each cell


def _lay_out(e: Emitter, op: PaddleOp, edges: Callable[[int, Value], Value]) -> tuple[Value, Value]:
    """Boxes [rows, cols, priors, 4], and their variances.

    `edges(axis, cells)` maps the cells' numbers [cells, 1, 1] along x (0) or y (1) to [cells, priors, 4], of which
    that axis's two coordinates count. So only the last step is as large as the result.
    """
    features, variances = op.input("Input"), op.numbers("variances")
    if features.rank != 4:
        raise op.error(f"needs a feature map of rank 4, got {features}")
    if len(variances) != 4:
        raise op.refuse("variances")
    across, down = (
        e.mul(edges(axis, e.along(e.count_up(e.size(features, 3 - axis), _F), 0, 3)), np.arange(4) % 2 == axis)
        for axis in (0, 1)
    )
    boxes = e.add(e.unsqueeze(down, 1), across)
    return boxes, e.expand(e.tensor(np.array(variances), _F), e.shape(boxes))


def _lengths(e: Emitter, image: Value) -> list[Value]:
    """Width and height."""
    return [e.cast(e.pack([size]), _F) for size in shape_of_rank(e, image, 4)[:1:-1]]


def _steps(e: Emitter, op: PaddleOp) -> list[Value]:
    given = [op.real("step_w", 0), op.real("step_h", 0)]
    if all(given):
        return [e.tensor(np.array([step]), _F) for step in given]
    return [e.div(*pair) for pair in zip(_lengths(e, op.input("Image")), _lengths(e, op.input("Input")))]


def _reach(op: PaddleOp, sides: Any) -> np.ndarray:
    """From a centre to the four edges, for each (width, height)."""
    if not 0 < len(sides) <= _MOST_PRIORS:
        raise op.error(f"needs from 1 to {_MOST_PRIORS} boxes for each cell, got {len(sides)}")
    half = np.array(sides, _F) / 2
    return np.concatenate([-half, half], 1)


def _prior_sides(op: PaddleOp) -> list[tuple[float, float]]:
    least, most, flip = op.positives("min_sizes"), op.positives("max_sizes"), op.flag("flip", True)
    if most and len(most) != len(least):
        raise op.refuse("max_sizes")
    ratios = [1.0]
    for ratio in op.positives("aspect_ratios"):
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    position, sides = 1 if op.flag("min_max_aspect_ratios_order") else len(ratios), []
    for index, size in enumerate(least):
        own = [(size * sqrt(ratio), size / sqrt(ratio)) for ratio in ratios]
        if most:
            own.insert(position, (sqrt(size * most[index]),) * 2)
        sides += own
    return sides


@lowers("prior_box", output="Boxes")
def _prior_box(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    reach, offset, clip = _reach(op, _prior_sides(op)), op.real("offset", 0.5), op.flag("clip", True)
    lengths, steps = _lengths(e, op.input("Image")), _steps(e, op)

    def edges(axis: int, cells: Value) -> Value:
        fractions = e.div(e.add(e.mul(e.add(cells, offset), steps[axis]), reach), lengths[axis])
        return e.unary("clamp", fractions, 0, 1) if clip else fractions

    return dict(zip(("Boxes", "Variances"), _lay_out(e, op, edges)))


@lowers("density_prior_box", output="Boxes")
def _density_prior_box(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    sizes, ratios, densities = op.numbers("fixed_sizes"), op.positives("fixed_ratios"), op.integers("densities")
    count = len(ratios) * sum(n * n for n in densities)
    if len(densities) != len(sizes) or not 0 < count <= _MOST_PRIORS or min(densities) < 1:
        raise op.refuse("densities")
    # Each size is repeated on a lattice of density x density positions in the cell, a whole number of pixels apart.
    priors = np.array(
        [
            (size * sqrt(ratio), size / sqrt(ratio), col, row, density)
            for size, density in zip(sizes, densities)
            for ratio in ratios
            for row, col in np.ndindex(density, density)
        ]
    )
    reach, offset, clip = _reach(op, priors[:, :2]), op.real("offset", 0.5), op.flag("clip", True)
    lengths, steps = _lengths(e, op.input("Image")), _steps(e, op)
    cell = e.unary("floor", e.mul(e.add(*steps), 0.5))
    spacing = e.unary("floor", e.div(cell, priors[:, 4:]))

    def edges(axis: int, cells: Value) -> Value:
        shifts = e.sub(e.mul(spacing, priors[:, 2 + axis, None] + 0.5), e.mul(cell, 0.5))
        fractions = e.div(e.add(e.mul(e.add(cells, offset), steps[axis]), e.add(shifts, reach)), lengths[axis])
        if clip:
            return e.unary("clamp", fractions, 0, 1)
        inner = e.binary("max", fractions, np.array([0, 0, -np.inf, -np.inf]))
        return e.binary("min", inner, np.array([np.inf, np.inf, 1, 1]))

    flat = op.flag("flatten_to_2d")
    return {slot: e.flatten(x, 0, 3) if flat else x for slot, x in zip(("Boxes", "Variances"), _lay_out(e, op, edges))}


@lowers("anchor_generator", output="Anchors")
def _anchor_generator(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    stride, offset, sides = np.array(op.numbers("stride") or [16, 16], _F), op.real("offset", 0.5), []
    if len(stride) != 2 or not (stride > 0).all():
        raise op.refuse("stride")
    for ratio in np.array(op.numbers("aspect_ratios"), _F):
        width = np.floor(np.sqrt(stride.prod() / ratio) + 0.5)
        base = np.array([width, np.floor(_F.type(width) * ratio + 0.5)])
        sides += [size / stride * base - 1 for size in op.numbers("anchor_sizes")]
    reach = _reach(op, sides)

    def edges(axis: int, cells: Value) -> Value:
        return e.add(e.mul(cells, stride[axis]), reach + offset * (stride[axis] - 1))

    return dict(zip(("Anchors", "Variances"), _lay_out(e, op, edges)))
