"""Paddle's kinds of non-maximum suppression, and the region proposals that end in one."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ....ops.image.boxes import Suppression, decode_boxes, suppress
from ....ops.tensor.movement import concat, transpose
from ...graph.ir import Value
from ..checks import shape_of_rank
from ..control import branch
from ..emit import END, Emitter, Size
from ..values import Ragged, ragged
from .batches import count_rows, counts_of_offsets, image_count, offsets_of_counts, read_offsets
from .box_coding import clip_boxes, corners, read_boxes, repeated_row
from .op import PaddleOp, lowers

_MAX_GROWTH = math.log(1000 / 16)  # of a proposal over its anchor


class _Survivors:
    """The columns of a suppression's result."""

    def __init__(self, e: Emitter, table: Value, boxes: Value, batch: Size) -> None:
        columns = e.transpose(table, 1, 0)
        numbers = e.cast(e.slice(columns, 0, 0, 3), np.int64)
        image, label, box = (e.flatten(e.slice(numbers, 0, i, i + 1), 0, 2) for i in range(3))
        if boxes.rank == 4:
            self.index = e.add(e.mul(box, e.size(boxes, 2)), label)
        else:
            self.index = e.add(e.mul(image, e.size(boxes, 1)), box)
        self.boxes = e.gather(e.flatten(boxes, 0, boxes.rank - 1), self.index, 0)
        self.labels_and_scores = e.cast(e.slice(table, 1, 1, END, 2), np.float32)
        self.offsets = offsets_of_counts(e, count_rows(e, image, batch))


def _limit(count: int) -> int | None:
    return count if count >= 0 else None


def _common_rules(op: PaddleOp) -> Suppression:
    return Suppression(
        min_score=op.real("score_threshold"),
        ignored_class=_limit(op.integer("background_label", 0)),
        candidates=_limit(op.integer("nms_top_k")),
        per_image=_limit(op.integer("keep_top_k")),
        inclusive=not op.flag("normalized", True),
        degenerate=True,
    )


def _was_transposed(scores: Value) -> bool:
    """Whether the scores were computed with classes last. Undoing their transposes then leaves none."""
    parts = scores.node.inputs if scores.node and scores.node.op is concat else [scores]
    return all(x.node and x.node.op is transpose and x.node.attrs["order"] == (0, 2, 1) for x in parts)


def _suppress_classes(e: Emitter, op: PaddleOp, rules: Suppression) -> _Survivors:
    scores = op.input("Scores")
    if op.input("BBoxes").dims[-1:] in [(8,), (16,), (24,), (32,)]:
        raise op.error("polygons are not supported, only boxes of four coordinates")
    boxes = read_boxes(e, op, "BBoxes", 3)
    if scores.rank == 2:  # each class has its own boxes, and all images' are in one list
        boxes, scores, offsets = e.unsqueeze(boxes, 0), e.unsqueeze(scores, 0), read_offsets(e, op, "BBoxes")
        table = e.graph.add(suppress, boxes, scores, offsets, rules=replace(rules, order="box"), classes_last=True)
        return _Survivors(e, table, boxes, image_count(e, offsets))
    op.optional("RoisNum")  # a dense batch has no use for it
    last = _was_transposed(scores)
    table = e.graph.add(
        suppress, boxes, e.transpose(scores, 0, 2, 1) if last else scores, rules=rules, classes_last=last
    )
    return _Survivors(e, table, boxes, e.size(boxes, 0))


def _detections(e: Emitter, op: PaddleOp, found: _Survivors, count_slot: str) -> dict[str, Any]:
    return {
        "Out": _divided(op, e.concat([found.labels_and_scores, found.boxes], 1), found.offsets, count_slot),
        "Index": _divided(op, e.unsqueeze(e.cast(found.index, np.int32), 1), found.offsets, count_slot),
        count_slot: counts_of_offsets(e, found.offsets),
    }


def _divided(op: PaddleOp, rows: Value, offsets: Value, count_slot: str) -> Value | Ragged:
    """The ops that Paddle 2 kept give counts in place of LoD. Its first releases gave both, which only a program
    without the counts can depend on."""
    kept = op.type in ("multiclass_nms3", "matrix_nms", "generate_proposals_v2")
    declares_lod = (declared := op.result()) and declared.lod_level > 0
    if kept and (op.output_count(count_slot) or (op.program.written_since(2, 4) and not declares_lod)):
        return rows
    return ragged(rows, (offsets,))


@lowers("multiclass_nms", "multiclass_nms2", "multiclass_nms3")
def _multiclass_nms(e: Emitter, op: PaddleOp) -> dict[str, Any]:
    rules = replace(_common_rules(op), max_overlap=op.real("nms_threshold", 0.3), shrink=op.real("nms_eta", 1))
    found = _suppress_classes(e, op, rules)
    results = _detections(e, op, found, "NmsRoisNum")
    if not op.output_count("Index"):
        # Paddle marks a batch without detections by [[-1]], which is one sequence however many images there were.
        batch_is_empty = e.binary("equal", image_count(e, found.offsets), 0)
        usual = e.binary("less", 0, e.where(batch_is_empty, 1, e.size(found.boxes, 0)))
        marker = _divided(op, e.graph.constant([[-1]], np.float32), e.pack([0, 1]), "NmsRoisNum")
        (results["Out"],) = branch(e, usual, lambda: [results["Out"]], lambda: [marker])
    return results


@lowers("matrix_nms")
def _matrix_nms(e: Emitter, op: PaddleOp) -> dict[str, Any]:
    rules = replace(
        _common_rules(op),
        decay="gaussian" if op.flag("use_gaussian") else "linear",
        sigma=op.real("gaussian_sigma", 2),
        min_decayed=op.real("post_threshold", 0),
        order="score",
    )
    if op.input("Scores").rank != 3:
        raise op.error(f"the scores must have rank 3, got {op.input('Scores')}")
    return _detections(e, op, _suppress_classes(e, op, rules), "RoisNum")


@lowers("nms", output="KeepBoxesIdxs")
def _nms(e: Emitter, op: PaddleOp) -> Value:
    """The boxes are sorted already, and among equal scores the earlier wins."""
    boxes = e.unsqueeze(read_boxes(e, op, "Boxes"), 0)
    scores = e.full([1, 1, e.size(boxes, 1)], 0, np.float32)
    table = e.graph.add(suppress, boxes, scores, rules=Suppression(max_overlap=op.real("iou_threshold", 0.3)))
    return _Survivors(e, table, boxes, 1).index


def _best_proposals(e: Emitter, op: PaddleOp, inclusive: bool) -> tuple[Value, Value]:
    """Boxes [images, best, 4] and their scores, best first."""
    scores = e.flatten(e.to_nhwc(op.input("Scores"), True), 1, 4)
    images, total = shape_of_rank(e, scores, 2)
    wanted = op.integer("pre_nms_topN")
    best = e.top_k(scores, e.compute("min", total, wanted) if wanted > 0 else total, 1)
    deltas = e.reshape(e.to_nhwc(op.input("BboxDeltas"), True), [e.product([images, total]), 4])
    deltas = e.gather(deltas, e.add(best, e.unsqueeze(e.mul(e.count_up(images), total), 1)), 0)
    anchors, variances = (e.gather(e.reshape(op.input(slot), [total, 4]), best, 0) for slot in ("Anchors", "Variances"))
    if (row := repeated_row(op.input("Variances"))) is not None:
        variances = e.tensor(row[None, None], deltas.dtype)
    boxes = e.graph.add(decode_boxes, deltas, anchors, variances, inclusive=inclusive, max_growth=_MAX_GROWTH)
    return boxes, e.gather_along(scores, best, 1)


@lowers("generate_proposals", "generate_proposals_v2", output="RpnRois")
def _generate_proposals(e: Emitter, op: PaddleOp) -> dict[str, Any]:
    scaled, inclusive = op.type == "generate_proposals", op.flag("pixel_offset", True)
    boxes, scores = _best_proposals(e, op, inclusive)
    images = e.size(boxes, 0)
    info = e.require_size(op.input("ImInfo" if scaled else "ImShape", rank=2), 0, images)
    boxes = clip_boxes(e, boxes, info, int(inclusive))
    sides = e.sub(*corners(e, boxes)[::-1])
    sides = e.div(sides, e.unsqueeze(e.slice(info, 1, 2, 3), 1)) if scaled else sides
    shortest = e.squeeze(e.reduce("min", e.add(sides, int(inclusive)), [2]), [2])
    large = e.binary("less_equal", max(op.real("min_size"), 1), shortest)
    scores = e.where(large, scores, -np.inf)  # which keeps a box out
    if op.program.written_since(2) or not scaled:  # an image that has no large box gets one of zeros
        filler = e.where(e.reduce("max", e.cast(large, np.float32), [1]), e.tensor(-np.inf, np.float32), 0)
        scores, boxes = e.concat([scores, filler], 1), e.concat([boxes, e.full([images, 1, 4], 0, boxes.dtype)], 1)
    overlap, most, shrink = op.real("nms_thresh"), op.integer("post_nms_topN"), op.real("eta", 1)
    rules = Suppression(max_overlap=math.inf)
    if overlap > 0:
        rules = Suppression(
            max_overlap=overlap, per_image=most if most > 0 else None, shrink=shrink, inclusive=inclusive
        )
    found = _Survivors(e, e.graph.add(suppress, boxes, e.unsqueeze(scores, 1), rules=rules), boxes, images)
    return {
        "RpnRois": _divided(op, found.boxes, found.offsets, "RpnRoisNum"),
        "RpnRoiProbs": _divided(op, e.slice(found.labels_and_scores, 1, 1, 2), found.offsets, "RpnRoisNum"),
        "RpnRoisNum": counts_of_offsets(e, found.offsets),
        "RpnRoisLod": e.slice(found.offsets, 0, 1, END),
    }
