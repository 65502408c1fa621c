"""Small whole detectors, in the shapes of the published ones."""

import numpy as np
from model import OLD, recipe
from recipes_detection import image_info

CLASSES, WIDTH = 3, 4
COUNTS = "" if OLD else " {}"  # formats to an output slot that only Paddle 2 has


def weight(m, *shape):
    return m.constant(m.numpy.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:])), "float32")


def conv(m, x, outputs, size=1, stride=1):
    attrs = {"strides": [stride] * 2, "paddings": [size // 2] * 2, "dilations": [1, 1], "groups": 1}
    return m.op("conv2d", {"Input": x, "Filter": weight(m, outputs, x.shape[1], size, size)}, "Output", **attrs)


def reshape(m, x, *shape):
    return m.op("reshape2", x, "Out XShape", shape=list(shape))[0]


def transpose(m, x, *order):
    return m.op("transpose2", x, "Out XShape", axis=list(order))[0]


def pyramid(m):
    """The batch, and feature maps at strides 4 and 8."""
    batch, side = (1, 2, 1), (16, 24, 16)
    image = m.feed([batch, 3, side, side], make=lambda shape: m.numpy.randint(-4, 4, shape) / 4)
    fine = m.op("tanh", conv(m, m.op("tanh", conv(m, image, WIDTH, 3, 2)), WIDTH, 3, 2))
    return batch, [fine, m.op("tanh", conv(m, fine, WIDTH, 3, 2))]


def suppress(m, boxes, scores, counts=None):
    attrs = {"score_threshold": 0.2, "nms_top_k": 30, "keep_top_k": 12, "background_label": -1, "normalized": False}
    kind, outputs = ("multiclass_nms", "Out") if OLD else ("multiclass_nms3", "Out Index NmsRoisNum")
    return m.op(kind, {"BBoxes": boxes, "Scores": scores, "RoisNum": counts}, outputs, nms_threshold=0.45, **attrs)


def yolo_heads(m, batch, levels, **attrs):
    sizes, heads = m.feed([batch, 2], "int32", 20, 40), []
    for stride, x in zip((4, 8), levels):
        attrs.update(anchors=m.ints(4, stride, 3 * stride), class_num=CLASSES, downsample_ratio=stride, conf_thresh=0.3)
        logits = conv(m, x, 2 * (5 + CLASSES + attrs.get("iou_aware", 0)))
        heads.append(m.op("yolo_box", {"X": logits, "ImgSize": sizes}, "Boxes Scores", **attrs))
    scores = [transpose(m, scores, 0, 2, 1) for _, scores in heads]
    return m.op("concat", [boxes for boxes, _ in heads], axis=1), m.op("concat", scores, axis=2)


@recipe
def yolo_v3(m):
    return suppress(m, *yolo_heads(m, *pyramid(m)))


@recipe
def pp_yolo(m):
    batch, (fine, coarse) = pyramid(m)
    shifts, mask = m.op("split", conv(m, fine, 27, 3), "Out*2", axis=1, sections=[18, 9])
    inputs = {"Input": fine, "Offset": shifts, "Mask": m.op("sigmoid", mask), "Filter": weight(m, WIDTH, WIDTH, 3, 3)}
    attrs = {"strides": [1, 1], "paddings": [1, 1], "dilations": [1, 1], "groups": 1, "deformable_groups": 1}
    fine = m.op("deformable_conv", inputs, "Output", im2col_step=1, **attrs)
    boxes, scores = yolo_heads(m, batch, [fine, coarse], scale_x_y=1.05, **({} if OLD else {"iou_aware": True}))
    attrs = {"score_threshold": 0.1, "post_threshold": 0.1, "nms_top_k": -1, "keep_top_k": 12, "background_label": -1}
    return m.op("matrix_nms", {"BBoxes": boxes, "Scores": scores}, "Out Index" + COUNTS.format("RoisNum"), **attrs)


@recipe
def anchor_free(m):
    """As PicoDet and PP-YOLOE: each side of a box is the mean of a distribution of distances from its cell."""
    boxes, scores = [], []
    for stride, x in zip((4.0, 8.0), pyramid(m)[1]):
        scores.append(reshape(m, m.op("sigmoid", conv(m, x, CLASSES)), 0, CLASSES, -1))
        chances = m.op("softmax", reshape(m, transpose(m, conv(m, x, 4 * 5), 0, 2, 3, 1), 0, -1, 4, 5))
        distances = m.op(
            "elementwise_mul", {"X": chances, "Y": m.constant(np.outer([-1, -1, 1, 1], range(5)), "float32")}
        )
        attrs = {"anchor_sizes": [1.0], "aspect_ratios": [1.0], "stride": [stride] * 2, "variances": [1.0] * 4}
        centres = reshape(m, m.op("anchor_generator", {"Input": x}, "Anchors Variances", **attrs)[0], 1, -1, 4)
        reach = m.op("scale", m.op("reduce_sum", distances, dim=[3]), scale=stride)
        boxes.append(m.op("elementwise_add", {"X": reach, "Y": centres}))
    return suppress(m, m.op("concat", boxes, axis=1), m.op("concat", scores, axis=2))


def listed(outputs):
    return outputs if isinstance(outputs, list) else [outputs]


def propose(m, levels, info):
    found = []
    for stride, x in zip((4.0, 8.0), levels):
        attrs = {"anchor_sizes": [2 * stride], "aspect_ratios": [0.5, 2.0], "stride": [stride] * 2}
        anchors = m.op("anchor_generator", {"Input": x}, "Anchors Variances", variances=[0.2] * 4, **attrs)
        inputs = dict(zip(("Anchors", "Variances"), anchors), Scores=conv(m, x, 2), BboxDeltas=conv(m, x, 8))
        inputs["ImInfo" if OLD else "ImShape"] = info
        attrs = {"pre_nms_topN": 20, "post_nms_topN": 8, "nms_thresh": 0.7, "min_size": 0.0, "eta": 1.0}
        outputs = "RpnRois RpnRoiProbs" + COUNTS.format("RpnRoisNum")
        found.append(m.op("generate_proposals" + "_v2" * (not OLD), inputs, outputs, **attrs))
    inputs = dict(zip(("MultiLevelRois", "MultiLevelScores", "MultiLevelRoIsNum"), map(list, zip(*found))))
    return listed(m.op("collect_fpn_proposals", inputs, "FpnRois" + COUNTS.format("RoisNum"), post_nms_topN=20))


def pool_from_pyramid(m, levels, boxes, counts=None):
    attrs = {"min_level": 2, "max_level": 3, "refer_level": 3, "refer_scale": 12}
    outputs = "MultiFpnRois*2 RestoreIndex" + COUNTS.format("MultiLevelRoIsNum*2")
    parts = m.op("distribute_fpn_proposals", {"FpnRois": boxes, "RoisNum": counts}, outputs, **attrs)
    attrs = {"pooled_height": 2, "pooled_width": 2, "sampling_ratio": 0, **({} if OLD else {"aligned": True})}
    pooled = [
        m.op("roi_align", {"X": x, "ROIs": own, "RoisNum": own_counts}, spatial_scale=scale, **attrs)
        for x, own, own_counts, scale in zip(levels, parts, parts[3:] or [None] * 2, (0.25, 0.125))
    ]
    return m.op("gather", {"X": m.op("concat", pooled, axis=0), "Index": reshape(m, parts[2], -1)})


@recipe
def two_stage(m):
    """As Faster R-CNN with a feature pyramid, and the pooling of Mask R-CNN's second head."""
    batch, levels = pyramid(m)
    proposals = propose(m, levels, image_info(m, batch, 3 if OLD else 2))
    features = reshape(m, pool_from_pyramid(m, levels, *proposals), -1, 4 * WIDTH)
    scores, deltas = (m.op("mul", {"X": features, "Y": weight(m, 4 * WIDTH, n)}) for n in (CLASSES, 4 * CLASSES))
    inputs = {"PriorBox": proposals[0], "TargetBox": reshape(m, deltas, -1, CLASSES, 4)}
    attrs = {"code_type": "decode_center_size", "box_normalized": False, "axis": 1, "variance": [0.1, 0.1, 0.2, 0.2]}
    boxes = m.op("box_coder", inputs, "OutputBox", **attrs)
    found = listed(suppress(m, boxes, m.op("softmax", scores), *proposals[1:]))
    edges = m.op("slice", {"Input": found[0]}, axes=[1], starts=[2], ends=[6])
    return [*found, pool_from_pyramid(m, levels, edges, *found[2:])]
