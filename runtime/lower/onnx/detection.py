"""ONNX's ops for detectors: suppression of boxes, and sampling between pixels."""

from dataclasses import replace
from math import inf

import numpy as np

from ....ops.image.boxes import Suppression, suppress
from ....ops.image.sampling import roi_align, sample
from ...graph.ir import Value
from ..emit import Emitter
from .op import OnnxOp, at_least, lowers

_MOST_BOXES = 2**31 - 1
_MOST_SAMPLES = 64
_BIN_COUNTS = range(1, 65536 + 1)


@lowers("NonMaxSuppression", attrs="center_point_box")
def _non_max_suppression(e: Emitter, op: OnnxOp) -> Value:
    boxes, scores = e.require_size(op.input(rank=3), 2, 4), op.input(1, rank=3)
    most, least = op.size(2) if op.optional(2) else 0, op.optional(4)
    overlap = op.optional(3)
    late_overlap = [e.pack([]), e.reshape(overlap, [])] if overlap and overlap.const is None else []
    rules = Suppression(max_overlap=op.number(3) if overlap and not late_overlap else 0)
    if isinstance(most, int):
        rules = replace(rules, per_class=min(max(most, 0), _MOST_BOXES))
    if least and least.const is not None:
        rules = replace(rules, min_score=op.number(4))
    elif least:
        scores = e.where(e.binary("less", e.reshape(least, []), scores), scores, -inf)
    a, b = e.slice(boxes, 2, 0, 2), e.slice(boxes, 2, 2, 4)
    if op.flag("center_point_box"):
        corners = [e.sub(a, e.mul(b, 0.5)), e.add(a, e.mul(b, 0.5))]
    else:  # any two that are opposite
        corners = [e.binary("min", a, b), e.binary("max", a, b)]
    table = e.graph.add(suppress, e.concat(corners, 2), scores, *late_overlap, rules=rules)
    found = e.cast(e.slice(table, 1, 0, 3), np.int64)
    return found if isinstance(most, int) else _best_of_each_class(e, found, most)


def _best_of_each_class(e: Emitter, found: Value, most: Value) -> Value:
    """The rows come class by class, so one stays if the row `most` before it is another class's, or there is none."""
    owners, earlier = e.slice(found, 1, 0, 2), e.sub(e.count_up(e.size(found, 0)), e.compute("max", most, 0))
    differs = e.binary("not_equal", owners, e.gather(owners, e.binary("max", earlier, 0), 0))
    stays = e.binary("or", e.binary("less", earlier, 0), e.squeeze(e.reduce("sum", differs, [1]), [1]))
    return e.gather(found, e.nonzero(stays), 0)


@lowers("GridSample", attrs="align_corners mode padding_mode")
def _grid_sample(e: Emitter, op: OnnxOp) -> Value:
    x, grid = op.input(rank=at_least(3)), op.input(1, rank=at_least(3))
    modes = {"bilinear": "linear", "bicubic": "cubic", **{mode: mode for mode in ("linear", "cubic", "nearest")}}
    y = e.graph.add(
        sample,
        e.transpose(x, 0, *range(2, x.rank), 1),
        e.unsqueeze(e.cast(grid, x.dtype), grid.rank - 1),
        units="corners" if op.flag("align_corners") else "edges",
        mode=op.choice("mode", modes, "linear"),
        padding=op.word("padding_mode", "zeros border reflection"),
    )
    return e.transpose(y, 0, x.rank - 1, *range(1, x.rank - 1))


def _largest_terms(
    e: Emitter, x: Value, images: Value, boxes: Value, bins: tuple[int, int], samples: int, centred: bool
) -> Value:
    """RoiAlign's "max" is that of each weighted neighbour of each sample, not of the samples."""
    position, weight = e.gather(e.count_up(e.size(x, 0)), images, 0), e.graph.constant(1, x.dtype)
    position, regions = e.along(position, 0, 5), e.size(boxes, 0)
    for axis, count in enumerate(bins):
        start, stop = (e.unsqueeze(e.slice(boxes, 1, at, at + 1), 2) for at in (1 - axis, 3 - axis))
        side, length = e.sub(stop, start), e.size(x, 1 + axis)
        fractions = e.reshape(
            e.div(e.add(e.count_up(count * samples, x.dtype), 0.5), count * samples), [count, samples]
        )
        at = e.add(e.mul(side if centred else e.binary("max", side, 1), fractions), start)
        last = e.cast(e.pack([e.compute("sub", length, 1)]), x.dtype)
        inside = e.binary("and", e.binary("less_equal", -1, at), e.binary("less_equal", at, e.add(last, 1)))
        at = e.where(inside, e.binary("min", e.binary("max", at, 0), last), 0)
        low = e.unary("floor", at)
        shares = [e.where(inside, share, 0) for share in (e.sub(e.add(low, 1), at), e.sub(at, low))]
        pixels = e.cast(e.concat([low, e.binary("min", e.add(low, 1), last)], 2), np.int64)
        shape = [regions, count, 1, 2 * samples, 1] if axis == 0 else [regions, 1, count, 1, 2 * samples]
        position = e.add(e.mul(position, length), e.reshape(pixels, shape))
        weight = e.mul(weight, e.reshape(e.concat(shares, 2), shape))
    terms = e.mul(e.gather(e.flatten(x, 0, 3), position, 0), e.unsqueeze(weight, 5))
    return e.squeeze(e.reduce("max", terms, (3, 4)), (3, 4))


@lowers("RoiAlign", attrs="coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale")
def _roi_align(e: Emitter, op: OnnxOp) -> Value:
    x, boxes, images = e.to_nhwc(op.input(), True), op.input(1, rank=2), e.indices(op.input(2, rank=1))
    bins = op.within("output_height", _BIN_COUNTS, 1), op.within("output_width", _BIN_COUNTS, 1)
    samples, scale = op.integer("sampling_ratio", 0), op.real("spatial_scale", 1)
    centred = (
        op.word("coordinate_transformation_mode", "half_pixel output_half_pixel") == "half_pixel" and op.opset >= 16
    )
    if op.word("mode", "avg max") == "avg":
        y = e.graph.add(roi_align, x, images, boxes, bins=bins, scale=scale, samples=samples, centred=centred)
    elif 0 < samples <= _MOST_SAMPLES:
        y = _largest_terms(e, x, images, e.add(e.mul(boxes, scale), -0.5 * centred), bins, samples, centred)
    else:
        raise op.error(f"mode 'max' needs a sampling_ratio from 1 to {_MOST_SAMPLES}")
    return e.from_nhwc(y, True)
