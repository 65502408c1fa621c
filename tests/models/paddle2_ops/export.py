"""Writes the models beside this file and records Paddle's answers. Needs paddlepaddle 2.6.2."""

import tempfile
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.base.layer_helper import LayerHelper
from paddle.base.proto import framework_pb2

RNG = np.random.default_rng(0)


def weight(*shape, low=-1.0):
    values = paddle.nn.initializer.Assign(RNG.uniform(low, 1, shape).astype("float32"))
    return paddle.static.create_parameter(shape, "float32", default_initializer=values)


def raw(kind, inputs, **attrs):
    """An op that has no Python function of its own."""
    helper = LayerHelper(kind)
    out = helper.create_variable_for_type_inference("float32")
    helper.append_op(type=kind, inputs=inputs, outputs={"Out": out}, attrs=attrs)
    return out


def activations(x):
    x, positive = x[:, :, :2] * 3, x[:, :, :2].abs() + 0.1
    plain = [F.hardshrink, F.hardswish, F.log_sigmoid, F.mish, F.selu, F.softshrink, F.tanhshrink, F.thresholded_relu]
    plain += [paddle.erf, paddle.sign, paddle.stanh, paddle.round, F.swish, F.hardtanh]
    yield from (function(x) for function in plain)
    yield from (paddle.log2(positive), paddle.log10(positive), paddle.tan(x / 20))
    yield from (F.celu(x, 0.6), F.softplus(x, 2, 1.5), F.log_softmax(x, 1))
    yield F.prelu(x.transpose([0, 2, 3, 1]), weight(4), data_format="NHWC")


def arithmetic(x):
    x = x[:, :, :2]
    whole, divisors = (x * 9).astype("int32"), paddle.assign(np.array([2, -3, 5, -7], "int32").reshape(4, 1, 1))
    yield from (whole % divisors, whole // divisors, whole.abs(), paddle.clip(whole, min=-2))
    yield from (paddle.clip(x, x.mean(), x.max() / 2), paddle.scale(x, x.max(), 0.5, bias_after_scale=False))
    yield from (paddle.equal(x > 0, x > 1), paddle.increment(x.sum().reshape([1]), 2.0))
    yield from (paddle.arange(2, 11, 4), paddle.full_like(x, 7, "int64"), paddle.full([2], 2**40 + 1, "int64"))
    yield from (paddle.arange(paddle.shape(x)[3]), paddle.arange(paddle.shape(x)[3], -2, -3, "int32"))
    yield F.one_hot(whole.abs() % 3, 3)


def reductions(x):
    yield from (x.sum(), x.mean([0, 2]), x.max([1, 3], keepdim=True), x.prod(1), (x > 0).sum(2))
    yield from ((x * 9).astype("int32").sum(1), (x > -1).all(1), (x > 1).any([2, 3]), paddle.numel(x))
    yield from (x.argmax(1), x.round().argmin(1, keepdim=True, dtype="int32"), x[0, :, 0, 0].argmax())
    yield from (paddle.norm(x, order, axis=1) for order in (0, 1, 2, 3, float("inf")))
    yield from (F.normalize(x, axis=2), x.argmax(3), x.cumsum(2), (x * 9).astype("int64").cumsum())


def products(x):
    vector, rows = x[0, :, 0, 0], x.flatten(2)
    yield from (vector @ vector, vector @ rows, paddle.matmul(rows, vector, transpose_x=True))
    yield paddle.bmm(rows, rows.transpose([0, 2, 1]))
    inputs = {"Input": rows.transpose([0, 2, 1]), "W": weight(4, 3), "Bias": weight(3)}
    yield raw("fc", inputs, in_num_col_dims=2, activation_type="relu")


def movement(x):
    batch, rows = paddle.shape(x)[0], paddle.shape(x)[2]
    yield from (x[:, -1], x[:, :, rows - 2], x[:, :, batch - batch - 1], x[:, ::-1, 1::2], x[:, 3:0:-2, :-3:-1])
    yield from (paddle.strided_slice(x, [1], [3], [stop], [-1]) for stop in (-1, -3, -5))
    yield from (x.flip([1, 3]), x.roll([5, -2], [1, 3]), x.roll(3), x.squeeze(1), x[:, :1].squeeze([1]))
    yield from (x.unsqueeze([-1, 1]), x.reshape([batch, -1, rows]), x.reshape([-1, 8]), x.tile([2, 1, batch, 1, 1]))
    yield from (x[:, :1].expand([2, -1, 3, rows, -1]), x[:, :1].expand_as(x))
    yield from (
        *x.unbind(1),
        *x.split([1, -1], axis=2),
        *x.split(2, axis=3),
        *paddle.meshgrid(x[0, 0, 0], x[0, 0, :, 0]),
    )
    yield from (paddle.stack([x, -x], -2), *paddle.unstack(x, -3), paddle.concat([x, x[:, :, :, :1]], -1))
    picks = paddle.assign(np.array([3, 0, 3]))
    yield from (x.index_select(picks, 2), x.gather(picks, 3), x[0].gather_nd(paddle.assign(np.array([[3, 1], [0, 4]]))))
    nhwc = x.transpose([0, 2, 3, 1])
    yield from (
        F.pixel_shuffle(nhwc, 2, "NHWC"),
        F.pixel_unshuffle(x.reshape([-1, 2, 4, 4]), 2),
        F.channel_shuffle(nhwc, 2, "NHWC"),
    )
    yield from (F.pad(x, [1, 2, 0, 3], mode, 0.5) for mode in ("constant", "reflect", "replicate", "circular"))
    yield F.pad(nhwc, [1, 0, 2, 1], "reflect", data_format="NHWC")


def images(x):
    nhwc = x.transpose([0, 2, 3, 1])
    for padding in (1, [0, 1, 2, 1], [[0, 0], [0, 0], [1, 0], [0, 2]]):
        yield F.avg_pool2d(x, 3, 2, padding, ceil_mode=padding == 1, exclusive=False)
    yield from (
        F.avg_pool2d(x, (2, 4), 1, "SAME", exclusive=False),
        F.adaptive_max_pool2d(x, 1),
        F.max_pool1d(x[:, 0], 2),
    )
    yield F.conv2d_transpose(x, weight(4, 1, 3, 3), stride=2, padding=1, output_padding=1, groups=4)
    yield F.conv2d_transpose(x, weight(4, 1, 4, 3), weight(1), stride=(3, 2), padding="SAME")
    yield F.conv2d_transpose(nhwc, weight(4, 1, 2, 2), stride=2, dilation=2, groups=2, data_format="NHWC")
    for mode, corners, align in [
        ("nearest", False, 0),
        ("bilinear", False, 0),
        ("bilinear", False, 1),
        ("bilinear", True, 0),
    ]:
        options = {"mode": mode, "align_corners": corners, "align_mode": align}
        yield F.interpolate(x[:, :1], scale_factor=[1.7, 0.6], **options)
        yield F.interpolate(x[:, :1], size=[1, paddle.shape(x)[3] + 3], **options)
    yield F.batch_norm(nhwc, weight(4), weight(4, low=0.1), weight(4), weight(4), data_format="NHWC")
    yield from (paddle.nn.GroupNorm(2, 4, data_format="NHWC")(nhwc), F.instance_norm(x), F.maxout(nhwc, 2, -1))


def export(family):
    folder = Path(__file__).parent / family.__name__
    folder.mkdir(exist_ok=True)
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
        x = paddle.static.data("x", [-1, 4, -1, -1])
        outputs = list(family(x))
        executor.run(paddle.static.default_startup_program())
        with tempfile.TemporaryDirectory() as scratch:
            paddle.static.save_inference_model(f"{scratch}/model", [x], outputs, executor)
            program, _, fetches = paddle.static.load_inference_model(f"{scratch}/model", executor)
            for file in Path(scratch).iterdir():
                (folder / file.name).write_bytes(file.read_bytes())
    drop_call_stacks(folder / "model.pdmodel")
    for index, shape in enumerate([(1, 4, 6, 8), (2, 4, 5, 4)]):
        image = RNG.standard_normal(shape).astype("float32")
        answers = executor.run(program, {"x": image}, fetches)
        arrays = {f"out/{position}": answer for position, answer in enumerate(answers)}
        np.savez_compressed(folder / f"case{index}.npz", **{"in/x": image}, **arrays)


def drop_call_stacks(path):
    program = framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for attr in (attr for op in program.blocks[0].ops for attr in op.attrs if attr.name == "op_callstack"):
        del attr.strings[:]
    path.write_bytes(program.SerializeToString())


if __name__ == "__main__":
    paddle.enable_static()
    for each in (activations, arithmetic, reductions, products, movement, images):
        export(each)
