"""Priors, box coding, suppression, regions and warping, one op at a time."""

import numpy as np
from model import CASES, OLD, recipe


def noise(m, shape, low=-1, high=1):
    """An input without ties: Paddle's unstable sorts leave their order open."""
    return m.feed(shape, make=lambda each: m.numpy.uniform(low, high, each))


def some_boxes(m, shape, extent):
    """On a coarse lattice, so that some touch or coincide, and with a few that are flat or inside out."""
    low = m.numpy.randint(-2, 20, (*shape, 2))
    return (np.concatenate([low, low + m.numpy.randint(-1, 14, (*shape, 2))], -1) * extent / 32).astype("float32")


def proper_boxes(m, shape, extent):
    low = m.numpy.uniform(-0.1, 0.8, (*shape, 2))
    return (np.concatenate([low, low + m.numpy.uniform(0.01, 0.6, (*shape, 2))], -1) * extent).astype("float32")


def boxes(m, shape, extent, make=proper_boxes):
    return m.feed([*shape, 4], make=lambda each: make(m, each[:-1], extent))


class Division:
    """A number of rows for each image of each case, given as LoD or as a tensor of counts."""

    def __init__(self, m, batch, least=0, counted=None):
        self.m, self.counted = m, (not OLD and m.flip(0.7)) if counted is None else counted
        self.counts = [m.ints(n, least, 7) for n in (batch if isinstance(batch, tuple) else [batch] * CASES)]

    def feed(self, shape, make):
        cases = [np.asarray(make(sum(counts)), "float32") for counts in self.counts]
        if not self.counted:
            cases = [(array, [np.cumsum([0, *counts])]) for array, counts in zip(cases, self.counts)]
        return self.m.feed_cases([-1, *shape], "float32", cases, int(not self.counted))

    def boxes(self, extent, *middle):
        return self.feed([*middle, 4], lambda rows: proper_boxes(self.m, (rows, *middle), extent))

    def scores(self, classes):
        return self.feed([classes], lambda rows: self.m.values((rows, classes), low=0, high=1))

    def tensor(self):
        return (
            self.m.feed_cases([-1], "int32", [np.array(each, "int32") for each in self.counts])
            if self.counted
            else None
        )


def some(m, *choices):
    return [float(x) for x in m.sample(choices, m.randint(1, len(choices)))]


def image_info(m, batch, columns):
    return m.feed(
        [batch, columns], make=lambda each: m.numpy.uniform([40, 40, 0.5], [90, 90, 2], (each[0], 3))[:, :columns]
    )


def prior_inputs(m):
    inputs = {"Input": m.feed([1, 1, m.size(), m.size()]), "Image": m.feed([1, 1, m.size(20, 40), m.size(20, 40)])}
    steps = {"step_w": m.choice([0.0, 7.0, 8.5]), "step_h": m.choice([0.0, 6.0, 9.5]), "offset": m.choice([0.5, 0.2])}
    return inputs, dict(steps, variances=[0.1, 0.15, 0.2, 0.25], clip=m.flip())


@recipe
def prior_box(m):
    (inputs, attrs), sizes = prior_inputs(m), some(m, 4, 9.5, 30)
    attrs.update(min_sizes=sizes, aspect_ratios=some(m, 1, 2, 0.5, 3), flip=m.flip())
    attrs.update({"max_sizes": [size + 5 for size in sizes]} if m.flip() else {}, min_max_aspect_ratios_order=m.flip())
    return m.op("prior_box", inputs, "Boxes Variances", **attrs)


@recipe
def density_prior_box(m):
    (inputs, attrs), sizes = prior_inputs(m), some(m, 4, 9.5, 30)
    attrs.update(fixed_sizes=sizes, fixed_ratios=some(m, 1, 2, 0.5), densities=m.ints(len(sizes), 1, 3))
    return m.op("density_prior_box", inputs, "Boxes Variances", flatten_to_2d=m.flip(), **attrs)


@recipe
def anchor_generator(m):
    attrs = {"anchor_sizes": some(m, 32, 50, 128), "aspect_ratios": some(m, 0.5, 1, 2, 0.3), "offset": m.random()}
    attrs.update(stride=[m.choice([4.0, 7.0, 16.0]) for _ in "xy"], variances=[1.0, 1.0, 0.5, 0.5])
    return m.op("anchor_generator", {"Input": m.feed([1, 1, m.size(), m.size()])}, "Anchors Variances", **attrs)


@recipe
def box_coder(m):
    count, encode, axis = m.size(), m.flip(0.3), m.randint(0, 1)
    inputs, attrs = {"PriorBox": boxes(m, [count], 30)}, {"box_normalized": m.flip(), "axis": axis}
    if m.flip():
        inputs["PriorBoxVar"] = noise(m, [count, 4], 0.1, 0.5)
    elif m.flip():
        attrs["variance"] = [0.1, 0.15, 0.2, 0.25]
    elif axis and not encode:
        division = Division(m, 2, 1, False)
        inputs["PriorBox"] = division.boxes(30)
        count = tuple(map(sum, division.counts))
    if encode:
        inputs["TargetBox"] = Division(m, m.batch(), 1, m.flip()).boxes(30)
    else:
        inputs["TargetBox"] = noise(m, [count, 3, 4] if axis else [m.batch(), count, 4])
    return m.op(
        "box_coder", inputs, "OutputBox", code_type=("encode" if encode else "decode") + "_center_size", **attrs
    )


@recipe
def box_clip(m):
    batch = m.batch()
    given = Division(m, batch, 1, False).boxes(100, *[3] * m.flip())
    return m.op("box_clip", {"Input": given, "ImInfo": image_info(m, batch, 3)}, "Output")


@recipe
def iou_similarity(m):
    inputs = {"X": Division(m, 2, 1, m.flip()).boxes(20), "Y": boxes(m, [m.size()], 20, some_boxes)}
    return m.op("iou_similarity", inputs, box_normalized=m.flip())


@recipe
def yolo_box(m):
    batch, anchors, classes, aware = m.batch(), m.randint(1, 3), m.randint(1, 4), not OLD and m.flip()
    inputs = {"X": noise(m, [batch, anchors * (5 + classes + aware), m.size(), m.size()], -2, 2)}
    inputs["ImgSize"] = m.feed([batch, 2], "int32", 20, 90)
    attrs = {"anchors": m.ints(2 * anchors, 5, 60), "class_num": classes, "downsample_ratio": m.choice([8, 32])}
    attrs.update(conf_thresh=m.choice([0.005, 0.5]), clip_bbox=m.flip(), scale_x_y=m.choice([1.0, 1.05, 2.0]))
    attrs.update({} if OLD else {"iou_aware": aware, "iou_aware_factor": m.choice([0.4, 0.5, 0.0])})
    return m.op("yolo_box", inputs, "Boxes Scores", **attrs)


def nms_attrs(m):
    attrs = {"background_label": m.randint(-1, 1), "score_threshold": m.choice([0.0, 0.25, 0.6, 0.98, 2.0])}
    return dict(attrs, nms_top_k=m.choice([-1, 3, 20]), keep_top_k=m.choice([-1, 1, 5, 30]), normalized=m.flip())


@recipe
def multiclass_nms(m):
    version, batch, classes, count = (
        m.choice(["", "2"] if OLD else ["", "2", "3", "3"]),
        m.batch(),
        m.randint(1, 4),
        m.size(1, 40),
    )
    if not version:  # which marks a batch of 0 as it does one without detections, where we give no rows
        batch = m.size(1, 3)
    if m.flip(0.6):
        inputs = {
            "BBoxes": boxes(m, [batch, count], 32, some_boxes),
            "Scores": m.feed([batch, classes, count], low=0, high=1),
        }
    else:
        division = Division(m, batch, counted=version == "3" and m.flip(0.8))
        inputs = {
            "BBoxes": division.boxes(32, classes),
            "Scores": division.scores(classes),
            "RoisNum": division.tensor(),
        }
    outputs = {"": "Out", "2": "Out Index", "3": "Out Index NmsRoisNum"}[version]
    attrs = dict(nms_attrs(m), nms_threshold=m.choice([0.0, 0.25, 0.5, 0.7]), nms_eta=m.choice([1.0, 0.8]))
    return m.op("multiclass_nms" + version, inputs, outputs, **attrs)


@recipe
def matrix_nms(m):
    batch, count = m.batch(), m.size(1, 40)
    inputs = {"BBoxes": boxes(m, [batch, count], 32), "Scores": noise(m, [batch, m.randint(1, 4), count], 0, 1)}
    attrs = dict(nms_attrs(m), use_gaussian=m.flip(), gaussian_sigma=m.choice([0.5, 2.0]))
    outputs = "Out Index" + " RoisNum" * (not OLD and m.flip())
    return m.op("matrix_nms", inputs, outputs, post_threshold=m.choice([0.0, 0.3]), **attrs)


@recipe(only=2)
def nms(m):
    given = boxes(m, [m.size(1, 60)], 32, some_boxes)
    return m.op("nms", {"Boxes": given}, "KeepBoxesIdxs", iou_threshold=m.choice([0.0, 0.25, 0.5]))


@recipe
def generate_proposals(m):
    batch, anchors, rows, cols, second = m.batch(), m.randint(1, 3), m.size(), m.size(), not OLD and m.flip(0.7)
    inputs = {
        "Scores": noise(m, [batch, anchors, rows, cols]),
        "BboxDeltas": noise(m, [batch, 4 * anchors, rows, cols], -1, m.choice([1, 9])),
        "ImShape" if second else "ImInfo": image_info(m, batch, 3 - second),
        "Anchors": boxes(m, [rows, cols, anchors], 60),
        "Variances": noise(m, [rows, cols, anchors, 4], 0.1, 1),
    }
    attrs = {
        "pre_nms_topN": m.choice([-1, 9, 1000]),
        "post_nms_topN": m.choice([-1, 4, 100]),
        "eta": m.choice([1.0, 0.8]),
    }
    attrs.update(nms_thresh=m.choice([0.3, 0.7]), min_size=m.choice([0.0, 8.0, 40.0]))
    if m.flip(0.1):  # nothing is suppressed, and only with no limit does Paddle sort
        attrs.update(nms_thresh=0.0, pre_nms_topN=-1)
    attrs.update({"pixel_offset": m.flip()} if second else {})
    outputs = "RpnRois RpnRoiProbs " + ("RpnRoisLod" if OLD else "RpnRoisNum") * m.flip(0.7)
    return m.op("generate_proposals" + "_v2" * second, inputs, outputs, **attrs)


@recipe
def distribute_fpn_proposals(m):
    division, first, levels = Division(m, m.batch(), 1), m.randint(1, 3), m.randint(1, 4)
    attrs = {"min_level": first, "max_level": first + levels - 1, "refer_level": 4, "refer_scale": m.choice([100, 224])}
    attrs.update({} if OLD else {"pixel_offset": m.flip()})
    outputs = f"MultiFpnRois*{levels} RestoreIndex" + f" MultiLevelRoIsNum*{levels}" * division.counted
    return m.op(
        "distribute_fpn_proposals", {"FpnRois": division.boxes(600), "RoisNum": division.tensor()}, outputs, **attrs
    )


@recipe
def collect_fpn_proposals(m):
    """Paddle miscounts once an image has no boxes, so each has several."""
    batch, counted = m.size(1, 3), not OLD and m.flip()
    levels = [Division(m, batch, 4, counted) for _ in range(m.randint(1, 4))]
    inputs = {"MultiLevelRois": [x.boxes(50) for x in levels], "MultiLevelScores": [x.scores(1) for x in levels]}
    inputs["MultiLevelRoIsNum"] = [x.tensor() for x in levels] if counted else None
    return m.op(
        "collect_fpn_proposals", inputs, "FpnRois" + " RoisNum" * counted, post_nms_topN=m.choice([18, 30, 999])
    )


@recipe
def roi_pooling(m):
    kind, batch, (rows, cols) = (
        m.choice(["roi_align", "roi_align", "roi_pool", "psroi_pool"]),
        m.batch(),
        m.ints(2, 1, 4),
    )
    attrs = {"pooled_height": rows, "pooled_width": cols, "spatial_scale": m.choice([1.0, 0.5, 0.25])}
    channels, division = m.randint(1, 3), Division(m, batch)
    if kind == "psroi_pool":
        attrs["output_channels"], channels = channels, channels * rows * cols
    if kind == "roi_align":
        attrs.update({} if OLD else {"aligned": m.flip()}, sampling_ratio=m.randint(-1, 3))
    inputs = {"X": m.feed([batch, channels, m.size(4, 9), m.size(4, 9)]), "RoisNum": division.tensor()}
    if OLD and kind != "psroi_pool" and m.flip(0.3):
        division.counted = True
        inputs["RoisLod"] = m.feed_cases([-1], "int64", [np.cumsum([0, *each]) for each in division.counts])
    inputs["ROIs"] = division.boxes(9 / attrs["spatial_scale"])
    return m.op(kind, inputs, "Out Argmax", **attrs)[0] if kind == "roi_pool" else m.op(kind, inputs, **attrs)


@recipe
def deformable_conv(m):
    batch, (groups, warps), size = m.batch(), m.ints(2, 1, 2), m.ints(2, 1, 3)
    strides, pads, dilations, lengths = m.ints(2, 1, 2), m.ints(2, 0, 2), m.ints(2, 1, 2), [m.size(5, 8), m.size(5, 8)]

    def count(axis, length):
        if isinstance(length, tuple):
            return tuple(count(axis, each) for each in length)
        return (length + 2 * pads[axis] - (size[axis] - 1) * dilations[axis] - 1) // strides[axis] + 1

    channels, taps, pixels = (
        2 * m.randint(1, 3),
        warps * size[0] * size[1],
        [count(*each) for each in enumerate(lengths)],
    )
    inputs = {
        "Input": m.feed([batch, channels, *lengths]),
        "Offset": m.feed([batch, 2 * taps, *pixels], low=-2, high=2),
    }
    inputs["Filter"] = m.weight(2 * m.randint(1, 3), channels // groups, *size)
    inputs["Mask"] = m.feed([batch, taps, *pixels], low=0, high=1) if m.flip() else None
    attrs = {"strides": strides, "paddings": pads, "dilations": dilations, "groups": groups, "deformable_groups": warps}
    return m.op("deformable_conv" + "_v1" * (inputs["Mask"] is None), inputs, "Output", im2col_step=1, **attrs)


@recipe
def grid_sampler(m):
    batch, axes = m.batch(), 2 if OLD or m.flip(0.7) else 3
    lengths = [m.size() for _ in range(axes)]
    x = m.feed([batch, m.randint(1, 3), *lengths])
    shape = [batch, *(lengths if OLD else [m.size() for _ in range(axes)]), axes]
    attrs = {"mode": m.choice(["bilinear", "nearest"]), "padding_mode": m.choice(["zeros", "border", "reflection"])}
    attrs = {} if OLD else dict(attrs, align_corners=m.flip())
    if axes == 3 and attrs["mode"] == "nearest":  # 2.6.2 pads the outer half of each edge pixel too; 3.x doesn't
        attrs["padding_mode"] = "border"
    grid = noise(m, shape, -3, 3) if m.flip() else m.feed(shape, low=-2, high=2)
    return m.op("grid_sampler", {"X": x, "Grid": grid}, "Output", **attrs)


@recipe
def affine_grid(m):
    batch, axes = m.randint(1, 3), 2 if OLD or m.flip(0.7) else 3
    shape, attrs = [batch, 2, *m.ints(axes, 2, 5)], {} if OLD else {"align_corners": m.flip()}
    inputs = {"Theta": m.feed([batch, axes, axes + 1]), "OutputShape": m.tensor(shape) if m.flip() else None}
    return m.op(
        "affine_grid", inputs, "Output", **attrs, **({"output_shape": shape} if inputs["OutputShape"] is None else {})
    )
