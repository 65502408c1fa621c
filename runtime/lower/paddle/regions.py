"""Paddle's regions of interest: pooling them, and moving them between the levels of a feature pyramid."""

from typing import Any

import numpy as np

from ....ops.image.sampling import pool_bins, roi_align
from ...graph.ir import Value
from ..emit import END, Emitter
from ..values import Ragged, lod_of, ragged
from .batches import count_rows, counts_of_offsets, image_count, images_of_rows, offsets_of_counts, read_offsets
from .box_coding import area, corners, read_boxes
from .op import MissingLod, PaddleOp, lowers

_MOST_BINS = 1 << 16


def _regions(e: Emitter, op: PaddleOp) -> tuple[Value, Value, Value]:
    """The features with channels last, each region's image, and the regions."""
    x, boxes = e.to_nhwc(op.input(), True), read_boxes(e, op, "ROIs")
    offsets = e.require_size(read_offsets(e, op, "ROIs"), 0, e.compute("add", e.size(x, 0), 1))
    return x, images_of_rows(e, offsets, e.size(boxes, 0)), boxes


def _bins(op: PaddleOp) -> tuple[int, int]:
    rows, cols = op.integer("pooled_height", 1), op.integer("pooled_width", 1)
    if not 1 <= min(rows, cols) <= max(rows, cols) <= _MOST_BINS:
        raise op.error(f"a region needs from 1 to {_MOST_BINS} bins a side, got {rows} x {cols}")
    return rows, cols


def _cuts(e: Emitter, sides: Value, axis: int, bins: int) -> Value:
    """[regions, bins + 1]: where the bins of x (0) or y (1) meet, from the region's start."""
    return e.mul(e.div(e.slice(sides, 1, axis, axis + 1), bins), np.arange(bins + 1))


def _whole_pixels(e: Emitter, cuts: Value) -> Value:
    bounds = e.unary("floor", e.slice(cuts, 1, 0, -1)), e.unary("ceil", e.slice(cuts, 1, 1, END))
    return e.concat([e.unsqueeze(bound, 2) for bound in bounds], 2)


@lowers("roi_align")
def _roi_align(e: Emitter, op: PaddleOp) -> Value:
    scale, samples, centred = op.real("spatial_scale", 1), max(op.integer("sampling_ratio", -1), 0), op.flag("aligned")
    y = e.graph.add(roi_align, *_regions(e, op), bins=_bins(op), scale=scale, samples=samples, centred=centred)
    return e.from_nhwc(y, True)


@lowers("roi_pool")
def _roi_pool(e: Emitter, op: PaddleOp) -> Value:
    x, images, boxes = _regions(e, op)
    low, high = corners(e, e.unary("round_away", e.mul(boxes, op.real("spatial_scale", 1))))
    sides, starts = e.binary("max", e.add(e.sub(high, low), 1), 1), e.unsqueeze(low, 1)
    rows, cols = (
        e.add(_whole_pixels(e, _cuts(e, sides, axis, bins)), e.slice(starts, 2, axis, axis + 1))
        for axis, bins in zip((1, 0), _bins(op))
    )
    return e.from_nhwc(e.graph.add(pool_bins, x, images, rows, cols, kind="max"), True)


@lowers("psroi_pool")
def _psroi_pool(e: Emitter, op: PaddleOp) -> Value:
    (x, images, boxes), (height, width), channels = _regions(e, op), _bins(op), op.integer("output_channels")
    low, high = corners(
        e, e.mul(e.add(e.unary("round_away", boxes), np.array([0, 0, 1, 1])), op.real("spatial_scale", 1))
    )
    sides = e.binary("max", e.sub(high, low), 0.1)
    rows, cols = (
        _whole_pixels(e, e.add(_cuts(e, sides, axis, bins), e.slice(low, 1, axis, axis + 1)))
        for axis, bins in ((1, height), (0, width))
    )
    # Paddle keeps an output channel's bins together; pooling wants a bin's channels together.
    x = e.flatten(e.transpose(e.reshape(x, [*e.shape(x)[:3], channels, height * width]), 0, 1, 2, 4, 3), 3, 5)
    return e.from_nhwc(e.graph.add(pool_bins, x, images, rows, cols, kind="mean", by_position=True), True)


@lowers("distribute_fpn_proposals", output="MultiFpnRois")
def _distribute(e: Emitter, op: PaddleOp) -> dict[str, Any]:
    boxes, offsets = read_boxes(e, op, "FpnRois"), read_offsets(e, op, "FpnRois")
    first, last = op.integer("min_level"), op.integer("max_level")
    if last - first + 1 != op.output_count("MultiFpnRois"):
        raise op.refuse("max_level")
    images, sides = images_of_rows(e, offsets, e.size(boxes, 0)), e.sub(*corners(e, boxes)[::-1])
    proper = e.binary("less_equal", 0, e.reduce("min", sides, [1]))
    areas = e.where(proper, area(e, e.add(sides, int(op.flag("pixel_offset", True)))), 0)
    octaves = e.unary("log2", e.add(e.div(e.unary("sqrt", areas), op.integer("refer_scale")), 1e-6))
    levels = e.unary("floor", e.add(e.flatten(octaves, 0, 2), op.integer("refer_level")))
    levels = e.where(e.binary("less", first, levels), e.binary("min", levels, last), first)  # NaN goes to the first
    members = [e.nonzero(e.binary("equal", levels, level)) for level in range(first, last + 1)]
    divisions = [
        offsets_of_counts(e, count_rows(e, e.gather(images, own, 0), image_count(e, offsets))) for own in members
    ]
    positions = e.count_up(e.size(boxes, 0), np.int32)
    return {
        "MultiFpnRois": [ragged(e.gather(boxes, own, 0), (lod,)) for own, lod in zip(members, divisions)],
        "MultiLevelRoIsNum": [counts_of_offsets(e, lod) for lod in divisions],
        "RestoreIndex": e.unsqueeze(e.scatter(positions, e.concat(members, 0), positions), 1),
    }


@lowers("collect_fpn_proposals", output="FpnRois")
def _collect(e: Emitter, op: PaddleOp) -> dict[str, Value | Ragged]:
    levels, scores = op.several("MultiLevelRois", rank=2), op.several("MultiLevelScores")
    divisions = [offsets_of_counts(e, counts) for counts in op.inputs("MultiLevelRoIsNum")]
    divisions = divisions or [lod[-1] for x in op.with_lod("MultiLevelScores") if (lod := lod_of(x))]
    if not len(levels) == len(scores) == len(divisions):
        raise MissingLod(f"{e.graph.origin}: each level needs boxes, scores, and their LoD or counts")
    if op.integer("post_nms_topN") < 0:
        raise op.refuse("post_nms_topN")
    images = e.concat([images_of_rows(e, lod, e.size(boxes, 0)) for lod, boxes in zip(divisions, levels)], 0)
    ranked = e.concat([e.reshape(x, [e.size(boxes, 0)]) for x, boxes in zip(scores, levels)], 0)
    total = e.size(ranked, 0)
    count = e.compute("min", total, op.integer("post_nms_topN"))
    # The best of the whole batch; of equals, the later.
    best = e.sub(e.compute("sub", total, 1), e.top_k(e.slice(ranked, 0, -1, -END, -1), count, 0))
    owners = e.gather(images, best, 0)
    best = e.gather(best, e.top_k(owners, count, 0, largest=False), 0)
    offsets = offsets_of_counts(e, count_rows(e, owners, image_count(e, divisions[0])))
    return {
        "FpnRois": ragged(e.gather(e.concat(levels, 0), best, 0), (offsets,)),
        "RoisNum": counts_of_offsets(e, offsets),
    }
