"""Single calls of Paddle 3's functions, with random arguments. Each takes an image x [N, 4, H, W], H and W from 5."""

# ruff: noqa: E731
import random

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.vision import ops as vision

pick = lambda *choices: random.choice(choices)
flag = lambda: pick(False, True)
axis = lambda: random.randrange(-4, 4)
axes = lambda: pick(None, axis(), [0, 2], [-1, 1], [1, 2, 3])
rows = lambda x: paddle.shape(x)[2]
whole = lambda x, dtype=None: (x * 9).astype(dtype or pick("int32", "int64"))
nhwc = lambda x: x.transpose([0, 2, 3, 1])
volume = lambda x: paddle.stack([x, x * x, -x, x + 1], 2)
pads = lambda: pick(0, 1, [1, 0], [0, 1, 1, 0], "SAME", "VALID")
fixed = lambda values, dtype="int64": paddle.assign(np.array(values, dtype))
matrix = lambda x: nhwc(x).reshape([-1, 4])
patch = lambda x: x[:, :, :4, :4].reshape([-1, 4, 4, 4])
steps = lambda x: nhwc(x)[:, 0]
lengths = lambda x: (x[:, 0, 0, 0].abs() * 3).astype("int64") % 5 + 1
places = lambda x: whole(x.abs(), "int64") % 4


def weight(*shape, low=-1.0):
    values = paddle.nn.initializer.Assign(np.random.uniform(low, 1, shape).astype("float32"))
    return paddle.static.create_parameter(shape, "float32", default_initializer=values)


def assigned(x, index, value):
    return paddle.static.setitem(x * 1, index, value)


def boxes(x):
    corners = matrix(x)[:12].abs()
    return paddle.concat([corners[:, :2], corners[:, :2] + corners[:, 2:] * 2 + 0.5], 1)


def recurrent(kind, x):
    layer = kind(4, 3, pick(1, 2), pick("forward", "bidirect"))
    layer.eval()
    return paddle.utils.flatten(layer(steps(x), sequence_length=pick(None, lengths(x))))


def priors(x):
    return vision.prior_box(x, x.tile([1, 1, 3, 2]), [2.0], pick(None, [4.0]), [1.0, 2.0], flip=flag(), clip=flag())


def proposals(x):
    anchors = (nhwc(x[:1]).abs() * 3 + fixed([0, 0, 9, 9], "float32")).unsqueeze(2)
    inputs = (x[:1, :1], x[:1] * 0.1, fixed([[20, 20]], "float32"), anchors, paddle.ones_like(anchors))
    return vision.generate_proposals(*inputs, 20, 8, 0.7, 1.0, pixel_offset=flag(), return_rois_num=True)


def pyramid(x):
    levels, order, counts = vision.distribute_fpn_proposals(boxes(x) * 60, 2, 4, 3, 112, flag(), fixed([5, 7], "int32"))
    return [*levels, order, *counts]


def quantised(x, per_channel):
    scale, zero = (weight(4, low=0.5), paddle.zeros([4])) if per_channel else (weight(1, low=0.5), paddle.zeros([1]))
    attrs = (1 if per_channel else -1, 8, -128, 127, 0, True, False)
    # Not dequantize_linear, for which the executor of 3.3.1 quantises.
    return C.quantize_linear(x, scale, zero, weight(1), weight(1), *attrs)[0]


def unary(*functions, of=lambda x: x * 3):
    return [lambda x, function=function: function(of(x)) for function in functions]


def binary(names, of=lambda x: x):
    return [lambda x, name=name: getattr(paddle, name)(of(x), of(x[:, :1, :, 1:2] + 4)) for name in names.split()]


def named(module, names):
    return [getattr(module, name) for name in names.split()]


C = paddle._C_ops
FAMILIES = {
    "activations": [
        *unary(*named(paddle, "abs ceil cos erf exp expm1 floor neg reciprocal round sign sin square tanh trunc")),
        *unary(*named(paddle, "atan sinh cosh asinh isnan isinf isfinite frac")),
        *unary(*named(paddle, "log log2 log10 log1p rsqrt sqrt tan asin acos atanh"), of=lambda x: F.sigmoid(x)),
        *unary(*named(F, "hardsigmoid hardswish log_sigmoid mish relu relu6 selu sigmoid silu softsign swish")),
        *unary(F.tanhshrink, paddle.stanh, lambda x: paddle.acosh(x.abs() + 1)),
        lambda x: paddle.round(whole(x).astype("float32") / 2),
        lambda x: C.rint(whole(x).astype("float32") / 2),
        lambda x: paddle.round(x * 30, pick(-1, 1)),
        lambda x: paddle.logit(F.sigmoid(x), pick(None, 0.2)),
        lambda x: F.celu(x, 0.6),
        lambda x: F.elu(x, 0.6),
        lambda x: F.gelu(x, flag()),
        lambda x: F.glu(x, 1),
        lambda x: F.hardshrink(x, 0.3),
        lambda x: F.hardtanh(x, -0.3, 0.8),
        lambda x: F.leaky_relu(x, 0.3),
        lambda x: F.maxout(x, 2),
        lambda x: F.prelu(x, weight(pick(1, 4))),
        lambda x: F.prelu(nhwc(x), weight(4), "NHWC"),
        lambda x: F.rrelu(x, training=False),
        lambda x: F.softplus(x, 2, pick(1.5, 20)),
        lambda x: F.softshrink(x, 0.3),
        lambda x: F.thresholded_relu(x, 0.3, pick(0.0, -2.0)),
        lambda x: F.softmax(x, axis()),
        lambda x: F.log_softmax(x, axis()),
        lambda x: paddle.incubate.nn.functional.swiglu(nhwc(x), pick(None, nhwc(x) + 1)),
    ],
    "arithmetic": [
        *binary("add subtract multiply divide maximum minimum fmax fmin remainder floor_divide"),
        lambda x: paddle.atan2(x, x.flip(1)),
        *binary("add subtract multiply divide maximum remainder floor_divide", lambda x: whole(x, "int32")),
        *binary("equal not_equal less_than less_equal greater_than greater_equal", lambda x: (x % 4).floor()),
        *binary("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor", lambda x: x.sin() > 0),
        *unary(paddle.logical_not, paddle.bitwise_not, of=lambda x: x > 0),
        lambda x: whole(x) // pick(-3, 3) + 1,
        lambda x: whole(x) % pick(-3, 3),
        lambda x: whole(x) * 0.5,
        lambda x: whole(x) / 2,
        lambda x: whole(x) ** 2,
        lambda x: (x.abs() + 0.1) ** pick(x, 2, 0.5, -1),
        lambda x: 2**x,
        lambda x: C.trunc_divide(*pick((x * 9, x + 5), (whole(x, "int64"), fixed([-4])))),
        lambda x: 1 - x / 3,
        lambda x: x * rows(x),
        lambda x: paddle.scale(x, pick(2.0, x.max()), 0.5, flag()),
        lambda x: paddle.clip(x, pick(None, -0.5, x.mean()), pick(None, 0.9)),
        lambda x: paddle.clip(whole(x), pick(None, -2), pick(None, 3)),
        lambda x: paddle.add_n([x, x * x, x]),
        lambda x: paddle.lerp(x, x * x, 0.3),
        lambda x: paddle.increment(x.sum().reshape([1]), 2.0),
        lambda x: x.astype(pick("bool", "int32", "int64", "float64")),
        lambda x: F.dropout(x, 0.3, training=False, mode=pick("upscale_in_train", "downscale_in_infer")),
        lambda x: paddle.where(x > 0, x, pick(x[:, :1] * 2, 1.5)),
        lambda x: paddle.masked_fill(x, x[:, :1] > 0, pick(-3.0, float("-inf"))),
        lambda x: paddle.nan_to_num(x.log()),
        lambda x: paddle.equal_all(whole(x, "int64"), whole(pick(x, -x), "int64")),
        lambda x: paddle.isclose(x, x.round(), atol=0.2),
        lambda x: x.clone().detach(),
    ],
    "filling": [
        lambda x: paddle.arange(rows(x)),
        lambda x: paddle.arange(pick(0, 1), rows(x), pick(1, 2), pick("int32", "int64", "float32")),
        lambda x: paddle.arange(0.5, 4, 0.7) * x.max(),
        lambda x: paddle.linspace(-1, x.max(), pick(1, 5, rows(x).astype("int32"))),
        lambda x: paddle.full([rows(x), 2], pick(1.5, x.max(), float("inf")), "float32"),
        lambda x: paddle.full(paddle.shape(x), pick(0, 2**20 + 1), "int64"),
        lambda x: paddle.full_like(x, 7, pick(None, "int64", "bool")),
        lambda x: paddle.zeros_like(x) + paddle.ones([rows(x), 1]),
        lambda x: paddle.eye(pick(3, rows(x)), pick(None, 4)) * x.max(),
        lambda x: x[0, 0, 0, :2] + paddle.to_tensor([1.5, 2.0]),
        lambda x: paddle.logical_and(x[0, 0, 0, :2] > 0, fixed([True, False], "bool")),
        lambda x: F.one_hot(places(x), pick(4, 6)),
        lambda x: F.sequence_mask(lengths(x), pick(None, 7, rows(x).astype("int32")), pick("int64", "float32", "bool")),
        lambda x: paddle.tril(x, pick(-1, 0, 2)),
        lambda x: paddle.triu(x, pick(-1, 0, 2)),
        lambda x: paddle.diag(x[0, 0, 0], pick(0, 1)),
        lambda x: paddle.diagonal(x, pick(0, 1), 2, 3),
    ],
    "indexing": [
        lambda x: x[:, pick(0, -1, -2)],
        lambda x: x[:, :, rows(x) - 2],
        lambda x: x[:, :, rows(x) - rows(x) - 1],
        lambda x: x[..., None, 1 : rows(x) - 1],
        lambda x: x[:, :: pick(-1, 2), 1::2],
        lambda x: x[:, 3 : pick(0, -1, -5, -9) : -2, :-3:-1],
        lambda x: paddle.strided_slice(x, [1], [pick(3, -1, 9)], [pick(-1, -3, -4, -5, 0, -9)], [pick(-1, -2)]),
        lambda x: x[:, [3, 0, -1]],
        lambda x: x[:, fixed([1, 2]), :, fixed([0, -1])],
        lambda x: x[:, :, fixed([[1, 2], [0, 4]])],
        lambda x: x[x > 0.5],
        lambda x: matrix(x)[matrix(x)[:, 0] > 0],
        lambda x: x.gather(fixed([0, 0]), axis()),
        lambda x: x.gather(x[0, 0, 0, :4].argmax(), 1),
        lambda x: x[0].gather_nd(fixed([[3, 1], [0, -1]])),
        lambda x: x.index_select(fixed([3, 0, -1]), pick(1, 2, -1)),
        lambda x: paddle.index_sample(matrix(x), places(matrix(x))),
        lambda x: paddle.take_along_axis(x, places(x)[:, :, :2], 2),
        lambda x: paddle.put_along_axis(x, x.argmax(1, True), 2.0, 1, pick("assign", "add")),
        lambda x: paddle.nonzero(x > 1),
        lambda x: paddle.scatter(matrix(x), fixed([4, 1, 2]), matrix(x)[:3] * 2, flag()),
        lambda x: paddle.scatter_nd_add(x[0], fixed([[1, 2], [1, 2], [0, 3]]), x[0, 0, :3]),
        lambda x: paddle.index_add(x, fixed([1, 1]), 1, x[:, :2]),
        lambda x: assigned(x, (slice(None), pick(1, -1, slice(0, 4, 2))), pick(1.5, x[0, 0, 0, 0])),
        lambda x: assigned(x, (slice(None), slice(1, 3), rows(x) - 2), x[:, :2, 0]),
        lambda x: assigned(x, (Ellipsis, slice(0, 2)), np.array([1, 2], "float32")),
        lambda x: assigned(x, x > 0.5, -1.0),
        lambda x: assigned(x, (slice(None), fixed([0, 2])), pick(-1.0, x[:, :2])),
        lambda x: paddle.index_put(x[0], (fixed([0, 2]), fixed([1, -1])), x[0, 0, :2], flag()),
        lambda x: F.embedding(places(x), weight(4, 3), pick(None, 1, -1)),
        lambda x: x.topk(pick(2, rows(x) - 3), pick(1, 2, -1), flag()),
        lambda x: (x.argsort(axis(), flag()), x.sort(axis(), flag())),
        lambda x: x.kthvalue(2, pick(1, -1), flag()),
        lambda x: paddle.unique(whole(x)),
        lambda x: paddle.searchsorted(fixed([-1, 0, 0.5], "float32"), x, right=flag()),
        lambda x: x.repeat_interleave(2, pick(None, 1, -1)),
        lambda x: x.repeat_interleave(fixed([1, 0, 2, 3]), 1),
        lambda x: paddle.crop(x, [1, 2, 3, -1], [0, 1, 1, 0]),
    ],
    "movement": [
        lambda x: x.reshape(pick([0, -1], [-1, 4], [0, 2, 2, -1], [-1, rows(x)])),
        lambda x: x.flatten().reshape(paddle.shape(x)),
        lambda x: x.flatten(pick(0, 1), pick(2, -1)),
        lambda x: x[:, :1].squeeze(pick(1, [1], -3)),
        lambda x: x.squeeze(1),
        lambda x: x.unsqueeze(pick(0, [-1, 1], [1, 2])),
        lambda x: x.transpose(random.sample(range(4), 4)),
        lambda x: x.flip(pick(1, [1, -1])),
        lambda x: x.roll(*pick((3,), ([5, -2], [1, 3]), (rows(x), 3))),
        lambda x: x.tile(pick([2], [2, 1, rows(x), 1, 1])),
        lambda x: x[:, :1].expand([2, -1, 3, rows(x), -1]),
        lambda x: x[:, :1].expand_as(x),
        lambda x: paddle.broadcast_tensors([x[:, :1], x[0]]),
        lambda x: paddle.concat([x, -x], axis()),
        lambda x: paddle.stack([x, -x], axis()),
        lambda x: x.split(pick(2, [1, -1], [1, 2, 1]), 1),
        lambda x: x.split([rows(x) - 2, 2], 2),
        lambda x: pick(paddle.unbind, paddle.unstack)(x, pick(1, -3)),
        lambda x: paddle.meshgrid(x[0, 0, 0], x[0, 0, :, 0]),
        lambda x: (paddle.shape(x), paddle.numel(x), paddle.is_empty(x)),
        lambda x: F.pixel_shuffle(nhwc(x), 2, "NHWC"),
        lambda x: F.pixel_unshuffle(patch(x), 2),
        lambda x: F.channel_shuffle(x, 2),
        lambda x: F.temporal_shift(x.tile([2, 1, 1, 1]), 2),
        lambda x: F.pad(x, [1, 2, 0, 3], pick("constant", "reflect", "replicate", "circular"), 0.5),
        lambda x: F.pad(x, [0, 1, 2, 0, 1, 1, 0, 3], value=0.5),
        lambda x: F.pad(x, paddle.stack([rows(x) % 3] * 4).astype("int32")),
        lambda x: F.unfold(x, pick(2, [3, 2]), pick(1, 2), pick(0, 1), pick(1, 2)),
    ],
    "reductions": [
        *[lambda x, f=f: f(x, axes(), keepdim=flag()) for f in named(paddle, "sum mean max min amax amin logsumexp")],
        *[lambda x, f=f: f(x, axes(), keepdim=flag()) for f in named(paddle, "var std")],
        *[lambda x, f=f: f(x > 1, axes(), keepdim=flag()) for f in named(paddle, "sum all any")],
        *[lambda x, f=f: f(x, pick(None, axis()), flag(), "int32") for f in named(paddle, "argmax argmin")],
        lambda x: x.prod(pick(1, -1), flag()),
        lambda x: whole(x).sum(axes()),
        lambda x: whole(x).max(axes()),
        lambda x: paddle.shape(x).prod(),
        lambda x: x.cumsum(pick(None, axis())),
        lambda x: (x > 0).cumsum(1, "float32"),
        lambda x: x.cumprod(1),
        lambda x: paddle.linalg.norm(x, pick(0, 1, 2, 3, float("inf")), axis(), flag()),
        lambda x: paddle.linalg.norm(x, "fro", pick(None, [2, 3]), flag()),
        lambda x: F.normalize(x, pick(1, 2), axis()),
        lambda x: F.cosine_similarity(x, x + 1),
        lambda x: paddle.dist(x, -x),
    ],
    "products": [
        lambda x: paddle.matmul(x, x, *pick((True, False), (False, True))),
        lambda x: (x[0, :, 0, 0] @ x[0, :, 0, 0], x[0, :, 0, 0] @ x.flatten(2)),
        lambda x: paddle.bmm(x[:, 0], x[:, 1].transpose([0, 2, 1])),
        lambda x: F.linear(nhwc(x), weight(4, 3), pick(None, weight(3))),
        lambda x: C.linear_v2(nhwc(x), weight(4, 4), weight(4), flag()),
        lambda x: paddle.addmm(weight(1, 3), matrix(x), weight(4, 3), 0.5, 2.0),
        lambda x: paddle.dot(matrix(x), matrix(x)),
        lambda x: paddle.mv(matrix(x), weight(4)),
        lambda x: paddle.einsum(pick("bchw,bdhw->bcd", "bchw,bchv->bcwv", "...w,...w->..."), x, x + 1),
        lambda x: F.bilinear(matrix(x), matrix(x), weight(3, 4, 4), weight(1, 3)),
        lambda x: F.scaled_dot_product_attention(nhwc(x), nhwc(x), nhwc(x), is_causal=flag(), training=False),
    ],
    "images": [
        lambda x: F.conv2d(x, weight(4, 2, 3, 2), weight(4), pick(1, 2), pads(), pick(1, 2), 2),
        lambda x: F.conv2d(nhwc(x), weight(8, 1, 3, 3), None, pick(1, 2), pads(), groups=4, data_format="NHWC"),
        lambda x: F.conv1d(x[:, :, 0], weight(2, 4, 3), weight(2), pick(1, 2), pick(0, 1, "SAME")),
        lambda x: F.conv3d(volume(x), weight(2, 4, 2, 3, 3), weight(2), pick(1, 2), pick(0, 1, "SAME")),
        lambda x: F.conv2d_transpose(x, weight(4, 1, 3, 3), None, 2, pick(0, 1), pick(0, 1), groups=pick(1, 4)),
        lambda x: F.conv2d_transpose(x[:, :, :4, :4], weight(4, 2, 3, 3), weight(2), 2, output_size=[10, 9]),
        lambda x: F.conv1d_transpose(x[:, :, 0], weight(4, 2, 3), stride=2),
        lambda x: F.conv3d_transpose(volume(x), weight(4, 2, 2, 2, 2), stride=2),
        lambda x: F.max_pool2d(x, pick(2, 3), pick(1, 2), pads()),
        lambda x: F.max_pool2d(x, 3, 2, pick(0, 1), ceil_mode=True),
        lambda x: F.max_pool2d(x, 2, 2, return_mask=True),
        lambda x: F.avg_pool2d(x, 3, pick(1, 2), pick(0, 1, [0, 1, 2, 1]), False, flag()),
        lambda x: F.avg_pool2d(x, 3, 2, pick(0, 1), True, flag()),
        lambda x: F.avg_pool1d(x[:, :, 0], 2),
        lambda x: pick(F.max_pool3d, F.avg_pool3d)(volume(x), 2, pick(1, 2), pick(0, 1)),
        lambda x: pick(F.adaptive_avg_pool2d, F.adaptive_max_pool2d)(x, pick(1, [2, 3])),
        lambda x: F.adaptive_avg_pool3d(volume(x), pick(1, 2)),
        lambda x: F.interpolate(x, scale_factor=pick(2, [1.7, 0.6])),
        lambda x: F.interpolate(x, pick([3, 9], [rows(x) * 2, 4], paddle.shape(x)[2:] + 1)),
        lambda x: F.interpolate(x, None, pick(2, [1.7, 0.6]), "bilinear", flag(), pick(0, 1)),
        lambda x: F.interpolate(x, pick([1, 9], [rows(x) * 2, 4]), None, "bilinear", flag(), pick(0, 1)),
        lambda x: F.interpolate(nhwc(x), [7, 3], mode="bilinear", data_format="NHWC"),
        lambda x: F.interpolate(x, *pick(([7, 9], None), (None, 1.5)), "bicubic", flag()),
        lambda x: F.interpolate(x[:, :, 0], [11], None, "linear", flag(), data_format="NCW"),
        lambda x: F.interpolate(volume(x), None, 1.5, "trilinear", flag(), data_format="NCDHW"),
        lambda x: F.batch_norm(x, weight(4), weight(4, low=0.1), pick(None, weight(4)), weight(4)),
        lambda x: F.batch_norm(nhwc(x), weight(4), weight(4, low=0.1), weight(4), weight(4), data_format="NHWC"),
        lambda x: F.group_norm(x, 2, 1e-3, weight(4), weight(4)),
        lambda x: F.instance_norm(x, weight=pick(None, weight(4)), bias=weight(4)),
        lambda x: F.layer_norm(nhwc(x), [4], pick(None, weight(4)), pick(None, weight(4)), 1e-3),
        lambda x: F.local_response_norm(patch(x), 3),
    ],
    "detection": [
        lambda x: F.grid_sample(x, nhwc(x[:, :2]), pick("bilinear", "nearest"), pick("zeros", "border"), flag()),
        lambda x: F.affine_grid(patch(x)[:, 0, :2, :3], [paddle.shape(x)[0], 1, 3, 4], flag()),
        lambda x: vision.deform_conv2d(x, x, weight(2, 4, 1, 2), padding=[0, 1], dilation=[1, 2]),
        lambda x: vision.deform_conv2d(x, x[:, :2], weight(2, 4, 1, 1), mask=x[:, 2:3]),
        lambda x: vision.roi_align(x[:1], boxes(x), fixed([12], "int32"), 2, 0.9, pick(-1, 2), flag()),
        lambda x: vision.roi_pool(x[:1], boxes(x), fixed([12], "int32"), 2),
        lambda x: vision.psroi_pool(x[:1].tile([1, 2, 1, 1]), boxes(x), fixed([12], "int32"), 2),
        lambda x: vision.nms(boxes(x), 0.3, pick(None, matrix(x)[:12, 0])),
        lambda x: vision.matrix_nms(boxes(x)[None], matrix(x)[:12].T[None], 0.1, 0.1, 8, 9, flag(), return_index=True),
        lambda x: C.multiclass_nms3(boxes(x)[None], matrix(x)[:12].T[None], None, 0.1, 8, 9, 0.4, flag(), 1.0, -1),
        lambda x: vision.box_coder(boxes(x), [0.1, 0.1, 0.2, 0.2], matrix(x)[None, :12], "decode_center_size", flag()),
        lambda x: vision.box_coder(boxes(x), boxes(x), boxes(-x)[:3], "encode_center_size"),
        lambda x: vision.yolo_box(x.tile([1, 3, 1, 1])[:1], fixed([[60, 80]], "int32"), [3, 4, 8, 9], 1, 0.3, 8),
        priors,
        proposals,
        pyramid,
    ],
    "sequences": [
        *[lambda x, kind=kind: recurrent(kind, x) for kind in named(paddle.nn, "LSTM GRU SimpleRNN")],
        lambda x: paddle.text.viterbi_decode(steps(x), weight(4, 4), lengths(x), flag()),
        lambda x: F.gather_tree(whole(nhwc(x)[0], "int64"), places(nhwc(x)[0])),
    ],
    "rarities": [
        lambda x: paddle.lgamma(x.abs() + 0.1),
        lambda x: paddle.heaviside(x.round(), x),
        lambda x: paddle.allclose(x, x + pick(0, 1)),
        lambda x: paddle.bincount(places(x).flatten(), minlength=pick(0, 6)),
        lambda x: paddle.unique(whole(x), True, True, True),
        lambda x: paddle.unique_consecutive(places(x), True, True),
        lambda x: paddle.multiplex([matrix(x), -matrix(x)], (matrix(x)[:, :1] > 0).astype("int32")),
        lambda x: paddle.shard_index(places(x)[..., :1], 4, 2, 1),
        lambda x: pick(paddle.cummax, paddle.cummin)(x, axis()),
        lambda x: paddle.kron(patch(x)[0, 0], weight(2, 3)),
        lambda x: paddle.cross(patch(x)[:, :3], patch(x)[:, 1:], 1),
        lambda x: (paddle.trace(x, 1, 2, 3), paddle.diag_embed(x[0, 0], pick(0, -1))),
        lambda x: F.fold(F.unfold(patch(x), 2)[:1].reshape([1, 16, 9]), [4, 4], 2),
        lambda x: paddle.signal.frame(x, 3, 2),
        lambda x: F.max_unpool2d(*F.max_pool2d(patch(x), 2, return_mask=True), 2),
        lambda x: F.max_unpool3d(*F.max_pool3d(volume(patch(x)), 2, return_mask=True), 2),
        lambda x: paddle.nn.SpectralNorm([4, 3], 1, 2)(weight(4, 3)) * x.max(),
        lambda x: (C.clip_by_norm(x, 2.0), C.squared_l2_norm(x), C.l1_norm(x), C.mean_all(x)),
        lambda x: C.affine_channel(x, weight(4), weight(4), "NCHW"),
        lambda x: (C.shuffle_channel(x, 2), C.norm(x, 1, 1e-6, True)[0]),
        lambda x: F.cross_entropy(matrix(x), places(matrix(x))[:, 0], reduction=pick("none", "mean")),
        lambda x: F.binary_cross_entropy(F.sigmoid(x), F.sigmoid(-x)),
        lambda x: F.binary_cross_entropy_with_logits(x, F.sigmoid(-x)),
        lambda x: (F.smooth_l1_loss(x, -x), F.label_smooth(x), F.log_loss(*[F.sigmoid(matrix(x)[:, :1])] * 2)),
        lambda x: paddle.metric.accuracy(matrix(x), places(matrix(x))[:, :1], 2),
        lambda x: paddle.median(pick(x, (x + 2).sqrt()), pick(None, 1, -1), flag(), pick("avg", "min")),
        lambda x: pick(C.var, C.std)(x, pick([], [1], [0, -1]), flag(), True, pick(0.0, 1.0)),
        lambda x: C.nansum(x.log(), pick([], [1], [0, -1]), None, flag()),
        lambda x: paddle.inverse(patch(x) + 9 * paddle.eye(4)),
        lambda x: F.kl_div(x, F.softmax(x), pick("none", "mean", "batchmean")),
        lambda x: F.nll_loss(x, places(x)[:, 0], pick(None, weight(4, low=0.5))),
        lambda x: [
            noise * 0 + whole(x[0, 0, 0, 0], noise.dtype)
            for noise in (paddle.randn([rows(x), 2]), paddle.rand([2]), paddle.randint(1, 5, [3]))
        ],
        lambda x: paddle.outer(x[0, 0, 0], x[0, 1, 0]),
        lambda x: (paddle.moveaxis(x, 1, -1), paddle.rot90(x, 1, [2, 3]), paddle.diff(x), paddle.chunk(x, 2, 1)),
    ],
    "quantisers": [
        lambda x: quantised(x, flag()),
        lambda x: C.fake_quantize_dequantize_abs_max(x, 8, pick(0, 1))[0],
        lambda x: C.fake_channel_wise_quantize_dequantize_abs_max(x, 8, 1, 1)[0],
        lambda x: C.fake_quantize_dequantize_moving_average_abs_max(x, weight(1, low=0.5), None, None, 0.9, 8, True, 1)[
            0
        ],
        lambda x: C.fake_dequantize_max_abs(*C.fake_quantize_abs_max(x, 8, 1), 127.0),
    ],
}
