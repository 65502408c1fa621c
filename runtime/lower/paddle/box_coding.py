"""Paddle's arithmetic on boxes: coding against priors, YOLO's heads, clipping and overlap."""

import numpy as np

from ....ops.image.boxes import decode_boxes
from ....ops.tensor.movement import concat, expand, reshape
from ...graph.ir import Value
from ..checks import shape_of_rank
from ..emit import END, Emitter, Operand
from ..values import Ragged, ragged
from .batches import images_of_rows
from .op import PaddleOp, lowers


def read_boxes(e: Emitter, op: PaddleOp, slot: str, rank: int = 2) -> Value:
    boxes = op.input(slot)
    if boxes.rank != rank or boxes.dtype.kind != "f":
        raise op.error(f"input {slot} must be floating point, of rank {rank}, got {boxes}")
    return e.require_size(boxes, rank - 1, 4)


def corners(e: Emitter, boxes: Value) -> tuple[Value, Value]:
    """(left, top) and (right, bottom)."""
    return e.slice(boxes, boxes.rank - 1, 0, 2), e.slice(boxes, boxes.rank - 1, 2, 4)


def area(e: Emitter, sides: Value) -> Value:
    """Of (width, height), as a last axis of size 1."""
    return e.mul(*(e.slice(sides, sides.rank - 1, index, index + 1) for index in (0, 1)))


def clip_boxes(e: Emitter, boxes: Value, sizes: Value, extra: int) -> Value:
    """`sizes` has a row that begins (height, width) for each row of the boxes."""
    limits = e.sub(e.gather(sizes, e.pack([1, 0, 1, 0]), 1), extra)
    return e.binary("max", e.binary("min", boxes, e.unsqueeze(limits, 1, boxes.rank - 2)), 0)


def repeated_row(x: Value) -> np.ndarray | None:
    """The four numbers of which x is provably a repetition, as the priors' variances are."""
    sources = [x]
    rows: set[tuple[float, ...]] = set()
    for source in sources:
        if source.dims[-1:] != (4,) and not (source.node and source.node.op is reshape):
            return None
        if source.const is not None:
            listed = source.const.reshape(-1, 4)
            if (listed != listed[:1]).any():
                return None
            rows.update(map(tuple, listed[:1]))
        elif source.node and source.node.op in (reshape, expand, concat):
            parts = source.node.inputs if source.node.op is concat else source.node.inputs[:1]
            sources += (part for part in parts if part not in sources)
        else:
            return None
    return np.array(rows.pop()) if len(rows) == 1 else None


def _variances(e: Emitter, op: PaddleOp, dtype: np.dtype) -> Value:
    """[priors or 1, 4]."""
    listed = op.numbers("variance")
    if len(listed) not in (0, 4):
        raise op.refuse("variance")
    if not op.optional("PriorBoxVar"):
        return e.tensor(np.array([listed or [1] * 4]), dtype)
    given = op.input("PriorBoxVar")
    row = repeated_row(given)
    if row is not None:
        return e.tensor(row[None], dtype)
    return e.reshape(given, [1, 4]) if given.rank == 1 else read_boxes(e, op, "PriorBoxVar")


def _encode(e: Emitter, targets: Value, priors: Value, extra: int) -> Value:
    (low, high), (prior_low, prior_high) = corners(e, e.unsqueeze(targets, 1)), corners(e, priors)
    sides = e.add(e.sub(prior_high, prior_low), extra)
    shift = e.div(e.sub(e.mul(e.add(low, high), 0.5), e.add(prior_low, e.mul(sides, 0.5))), sides)
    growth = e.unary("log", e.unary("abs", e.div(e.add(e.sub(high, low), extra), sides)))
    return e.concat([shift, growth], 2)


@lowers("box_coder", output="OutputBox")
def _box_coder(e: Emitter, op: PaddleOp) -> Value | Ragged:
    priors, inclusive = read_boxes(e, op, "PriorBox"), not op.flag("box_normalized", True)
    variances, axis = _variances(e, op, priors.dtype), op.integer("axis", 0)
    if axis not in (0, 1):
        raise op.refuse("axis")
    if op.choice("code_type", {"encode_center_size": True, "decode_center_size": False}, "encode_center_size"):
        codes = _encode(e, read_boxes(e, op, "TargetBox"), priors, int(inclusive))
        return ragged(e.div(codes, variances), op.lod("TargetBox"))
    operands = read_boxes(e, op, "TargetBox", 3), e.unsqueeze(priors, axis), e.unsqueeze(variances, axis)
    boxes = e.graph.add(decode_boxes, *operands, inclusive=inclusive)
    return ragged(boxes, op.lod("PriorBox" if axis else "TargetBox"))


@lowers("box_clip", output="Output")
def _box_clip(e: Emitter, op: PaddleOp) -> Value | Ragged:
    boxes, info = op.input("Input", least_rank=1), op.input("ImInfo", rank=2)
    sizes = e.unary("round_away", e.div(e.slice(info, 1, 0, 2), e.slice(info, 1, 2, 3)))
    own = e.gather(sizes, images_of_rows(e, op.offsets("Input"), e.size(boxes, 0)), 0)
    grouped = e.reshape(boxes, [e.size(boxes, 0), e.compute("div", e.product(e.shape(boxes)[1:]), 4), 4])
    return ragged(e.reshape(clip_boxes(e, grouped, own, 1), e.shape(boxes)), op.lod("Input"))


@lowers("iou_similarity")
def _iou_similarity(e: Emitter, op: PaddleOp) -> Value | Ragged:
    extra = 1 - op.flag("box_normalized", True)
    a, b = corners(e, e.unsqueeze(read_boxes(e, op, "X"), 1)), corners(e, read_boxes(e, op, "Y"))
    sides = e.add(e.sub(e.binary("min", a[1], b[1]), e.binary("max", a[0], b[0])), extra)
    shared = area(e, e.binary("max", sides, 0))
    union = e.sub(e.add(*(area(e, e.add(e.sub(high, low), extra)) for low, high in (a, b))), shared)
    return ragged(e.squeeze(e.div(shared, e.add(union, 1e-10)), [2]), op.lod())


def _yolo_boxes(e: Emitter, op: PaddleOp, fields: Value, anchors: np.ndarray) -> Value:
    """From (x, y, width, height) as [4, images, anchors, rows, cols], the four edges in the same layout."""
    sizes, scale, ratio = op.input("ImgSize", rank=2), op.real("scale_x_y", 1), op.count("downsample_ratio", 32)
    sizes = e.require_size(e.require_size(sizes, 1, 2), 0, e.size(fields, 1))
    clip, lows, highs = op.flag("clip_bbox", True), [], []
    for axis in (0, 1):
        length = e.along(e.cast(e.slice(sizes, 1, 1 - axis, 2 - axis), fields.dtype), 1, 5)
        cells = e.size(fields, 4 - axis)
        # Paddle 1 divides both axes by the number of rows.
        divisor = cells if op.program.written_since(2) else e.size(fields, 3)
        unit = e.div(length, e.cast(e.pack([divisor]), fields.dtype))
        starts = e.add(e.along(e.count_up(cells, fields.dtype), 4 - axis, 5), (1 - scale) / 2)
        centre = e.mul(e.add(e.mul(e.unary("sigmoid", e.slice(fields, 0, axis, axis + 1)), scale), starts), unit)
        growth = e.unary("exp", e.slice(fields, 0, 2 + axis, 3 + axis))
        reach = e.mul(growth, e.mul(unit, anchors[:, axis, None, None] / (2 * ratio)))
        low, high = e.sub(centre, reach), e.add(centre, reach)
        lows.append(e.binary("max", low, 0) if clip else low)
        highs.append(e.binary("min", high, e.sub(length, 1)) if clip else high)
    return e.concat(lows + highs, 0)


@lowers("yolo_box", output="Boxes")
def _yolo_box(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    x, classes = e.to_nhwc(op.input(), True), op.integer("class_num")
    if len(sides := op.integers("anchors")) % 2:
        raise op.refuse("anchors")
    anchors = np.array(sides).reshape(-1, 2)
    (images, rows, cols, _), count = shape_of_rank(e, x, 4), len(anchors)
    aware, share = op.flag("iou_aware"), op.real("iou_aware_factor", 0.5)
    x = e.require_size(x, 3, count * (5 + classes + aware))
    cells = e.reshape(e.slice(x, 3, count, END) if aware else x, [images, rows, cols, count, 5 + classes])
    # Each of the five leading fields becomes a plane, so that the arithmetic runs along whole rows.
    fields = e.transpose(e.slice(cells, 4, 0, 5), 4, 0, 3, 1, 2)
    confidence = e.unary("sigmoid", e.slice(fields, 0, 4, 5))
    if aware:
        overlap = e.unary("sigmoid", e.from_nhwc(e.slice(x, 3, 0, count), True))
        confidence = e.mul(e.binary("pow", confidence, 1 - share), e.binary("pow", overlap, share))
    unsure = e.binary("less", confidence, op.real("conf_thresh", 0.01))
    total = e.product([count, rows, cols])

    def listed(planes: Operand, width: int) -> Value:
        return e.transpose(e.reshape(e.where(unsure, 0, planes), [width, images, total]), 1, 2, 0)

    logits = e.reshape(e.transpose(e.slice(cells, 4, 5, END), 0, 3, 1, 2, 4), [images, total, classes])
    return {
        "Boxes": listed(_yolo_boxes(e, op, fields, anchors), 4),
        "Scores": e.mul(e.unary("sigmoid", logits), listed(confidence, 1)),
    }
