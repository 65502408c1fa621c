"""Convolution, pooling, resizing, padding and normalisation."""

from model import OLD, recipe

LAYOUTS = {1: ("NCHW", "NHWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def image(m, channels, axes=2, low=5, planar=None, distinct=False):
    """An input, and the name of its layout."""
    planar = m.flip(0.7) if planar is None else planar
    sizes = [m.size(low, low + 3) for _ in range(axes)]
    shape = [m.batch(), channels, *sizes] if planar else [m.batch(), *sizes, channels]
    return m.distinct(shape) if distinct else m.feed(shape), LAYOUTS[axes][not planar]


def window(m, axes):
    return {
        "strides": m.ints(axes, 1, 3),
        "paddings": m.ints(axes * m.randint(1, 2), 0, 1),
        "padding_algorithm": m.choice(["EXPLICIT"] * 3 + ["SAME", "VALID"]),
    }


def convolve(m, kind, axes):
    groups, inputs, outputs = m.ints(3, 1, 3)
    inputs = 1 if "depthwise" in kind else inputs
    x, layout = image(m, groups * inputs, axes)
    attrs = dict(window(m, axes), groups=groups, dilations=m.ints(axes, 1, 2), data_format=layout)
    channels = (groups * outputs, inputs)
    if "transpose" in kind:
        channels, attrs["data_format"] = (groups * inputs, outputs), layout.replace("D", "")
        if not OLD and m.flip(0.3):
            attrs["output_padding"] = [m.randrange(stride) for stride in attrs["strides"]]
    return m.op(kind, {"Input": x, "Filter": m.weight(*channels, *m.ints(axes, 1, 3))}, "Output", **attrs)


@recipe
def conv2d(m):
    return convolve(m, m.choice(["conv2d", "depthwise_conv2d", "conv2d_transpose"]), 2)


@recipe
def conv3d(m):
    return convolve(m, m.choice(["conv3d", "conv3d_transpose"]), 3)


def pool(m, axes):
    x, layout = image(m, m.randint(1, 3), axes)
    attrs = dict(window(m, axes), ksize=m.ints(axes, 2, 4), ceil_mode=m.flip(0.3), exclusive=m.flip())
    if attrs["ceil_mode"]:  # a window that is all padding has no mean
        attrs["strides"] = [min(stride, size - 1) for stride, size in zip(attrs["strides"], attrs["ksize"])]
    attrs.update(m.choice([{}] * 7 + [{"adaptive": True}] * 2 + [{"global_pooling": True}]), data_format=layout)
    kind = "avg" if "adaptive" in attrs else m.choice(["max", "avg"])  # adaptive maxima are exported "with_index"
    return m.op(f"pool{axes}d", x, pooling_type=kind, **attrs)


@recipe
def pool2d(m):
    return pool(m, 2)


@recipe
def pool3d(m):
    return pool(m, 3)


@recipe
def pool_with_index(m):
    axes = m.choice([2, 2, 3])
    x, _ = image(m, 2, axes, planar=True)
    attrs = {"ksize": m.ints(axes, 2, 3), "strides": m.ints(axes, 1, 3), "paddings": m.ints(axes, 0, 1)}
    y, mask = m.op(f"max_pool{axes}d_with_index", x, "Out Mask", global_pooling=m.flip(0.1), **attrs)
    if axes == 3 or m.flip():
        return y, mask
    x, _ = image(m, 2, planar=True, distinct=True)
    attrs = {"ksize": [2, 2], "strides": [2, 2], "paddings": [0, 0]}
    y, mask = m.op("max_pool2d_with_index", x, "Out Mask", **attrs)
    attrs.update({} if OLD else {"output_size": [8, 8]})
    return m.op("unpool", {"X": y, "Indices": mask}, unpooling_type="max", **attrs)


def resize(m, method, axes):
    x, layout = image(m, 2, axes, low=2)
    v2, sizes, how = not OLD and m.flip(0.7), m.ints(axes, 1, 9), m.randrange(5)
    factors = [m.choice([0.5, 0.7, 1.0, 1.5, 2.0, 2.3]) for _ in range(axes if v2 else 1)]
    inputs = {"X": x}
    attrs = {"interp_method": method, "align_corners": m.flip(0.3), "align_mode": m.randint(0, 1)}
    if how == 0:
        attrs.update(zip(["out_d", "out_h", "out_w"][-axes:], sizes))
    elif how == 1:
        attrs["scale"] = factors if v2 else factors[0]
    elif how == 2:
        inputs["Scale"] = m.tensor(factors, "float32")
    else:
        inputs.update({"OutSize": m.tensor(sizes)} if how == 3 else {"SizeTensor": [m.tensor([n]) for n in sizes]})
    return m.op(f"{method}_interp{'_v2' * v2}", inputs, data_layout=layout.replace("D", ""), **attrs)


@recipe
def resize2d(m):
    return resize(m, m.choice(["nearest", "bilinear"]), 2)


@recipe
def resize_other(m):
    return resize(m, *m.choice([("trilinear", 3)] + [("linear", 1), ("bicubic", 2), ("nearest", 3)] * (not OLD)))


@recipe
def pad(m):
    kind = m.choice(["pad", "pad2d", "pad_constant_like"] if OLD else ["pad", "pad3d"])
    x, layout = image(m, 2, 3 if kind == "pad3d" else 2, low=3)
    if kind == "pad":
        return m.op(kind, x, paddings=m.ints(8, 0, 2), pad_value=1.5)
    if kind == "pad_constant_like":
        return m.op(kind, {"X": m.feed([3, 6, 7, 6]), "Y": x}, pad_value=0.5)
    pads = m.ints(6 if kind == "pad3d" else 4, 0, 2)
    inputs = {"X": x, "Paddings": m.tensor(pads) if m.flip() else None}
    if kind == "pad2d":
        mode = m.choice(["constant", "reflect", "edge"])
        return m.op(kind, inputs, paddings=pads, mode=mode, pad_value=2.0, data_format=layout)
    mode = m.choice(["constant", "reflect", "replicate", "circular"])
    return m.op(kind, inputs, paddings=pads, mode=mode, value=2.0, data_format=layout)


@recipe
def unfold(m):
    attrs = {"kernel_sizes": m.ints(2, 1, 3), "strides": m.ints(2, 1, 2), "dilations": m.ints(2, 1, 2)}
    attrs["paddings"] = m.ints(2, 0, 1) * 2
    columns = m.op("unfold", m.feed([m.batch(), 2, 6, 7]) if m.flip() else image(m, 2, planar=True)[0], "Y", **attrs)
    return columns if OLD or m.flip() else m.op("fold", columns, "Y", output_sizes=[6, 7], **attrs)


@recipe
def rearrange(m):
    layout = {} if OLD else {"data_format": m.choice(["NCHW", "NHWC"])}
    x = m.feed([(2, 4, 0), 4, 8, 4])
    yield m.op("pixel_shuffle", x, upscale_factor=2, **layout)
    yield m.op("temporal_shift", x, seg_num=2, shift_ratio=m.choice([0.125, 0.25, 0.4]), **layout)
    yield m.op("shuffle_channel", x, group=2)
    yield m.op("maxout", x, groups=2, axis=m.choice([1, 3]))
    if OLD:
        yield m.op("space_to_depth", m.feed([m.batch(), 8, 4, 6]), blocksize=2)
    else:
        yield m.op("pixel_unshuffle", x, downscale_factor=2, **layout)
        yield m.op("channel_shuffle", x, groups=2, **layout)


@recipe
def normalise(m):
    x, layout = image(m, 4, low=2)
    affine = {"X": x, "Scale": m.weight(4), "Bias": m.weight(4)}
    statistics = {"Mean": m.weight(4), "Variance": m.weight(4, low=0.1)}
    slots = "Y MeanOut=Mean VarianceOut=Variance SavedMean SavedVariance"
    yield m.op("batch_norm", {**affine, **statistics}, slots, is_test=True, data_layout=layout, epsilon=1e-4)[0]
    yield m.op("affine_channel", affine, data_layout=layout)
    yield m.op("group_norm", affine, "Y Mean Variance", groups=m.choice([1, 2]), data_layout=layout, epsilon=0.1)[0]
    yield m.op("norm", x, "Out Norm", axis=m.axis(4), epsilon=1e-3)[0]
    yield m.op("layer_norm", x, "Y Mean Variance", begin_norm_axis=m.randint(1, 3), epsilon=1e-3)[0]
    yield m.op("softmax", x, axis=m.axis(4))
    if layout == "NCHW":
        yield m.op("instance_norm", affine, "Y SavedMean SavedVariance", epsilon=1e-3)[0]
        yield m.op("lrn", x, "Out MidOut", n=m.choice([1, 3, 5]), alpha=0.1, k=1.0)[0]
        yield m.op("prelu", {"X": x, "Alpha": m.weight(4)}, mode="channel")


@recipe
def other_norms(m):
    inputs = {"Weight": m.weight(3, 3, 2), "U": m.weight(3), "V": m.weight(6)}
    yield m.op("spectral_norm", inputs, dim=m.randint(0, 1), power_iters=m.randint(0, 2))
    sums = {"BatchSize": m.weight(4, low=1, high=9), "BatchSum": m.weight(4), "BatchSquareSum": m.weight(4, low=0.5)}
    yield m.op("data_norm", {"X": m.feed([m.batch(), 4]), **sums}, "Y Means Scales")[0]
    yield m.op("clip_by_norm", m.feed(m.shape()), max_norm=m.choice([1.0, 50.0]))
