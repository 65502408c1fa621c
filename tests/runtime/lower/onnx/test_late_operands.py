"""Weights and sizes that arrive in a run give ONNX Runtime's answers, on native steps."""

import numpy as np
import pytest

from builders.onnx_models import check, model, noise
from oarlock.runtime import InputError, Predictor

pytest.importorskip("onnxruntime", minversion="1.32")


def check_fed(node, **shapes):
    """Twice, with other values, since nothing that one run packs may serve the next."""
    ports = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    feeds = [{name: noise(*shape) * scale for name, shape in shapes.items()} for scale in (0.5, -0.3)]
    plan = check(model(f"({ports}) => (y) {{ {node} }}"), *feeds).explain()
    assert "[GIL]" not in plan
    return plan


@pytest.mark.parametrize(
    ("node", "x", "w", "kernel"),
    [
        ("Conv<pads = [1, 1, 1, 1]>", (1, 3, 20, 30), (16, 3, 3, 3), "direct"),
        ("Conv<group = 2, strides = [2]>", (2, 6, 19), (10, 3, 4), "direct"),
        ("Conv", (1, 2, 4, 5, 5), (3, 2, 2, 3, 3), "direct"),
        ("Conv<group = 20>", (1, 20, 9, 9), (20, 1, 5, 5), "depthwise"),
        ("ConvTranspose<strides = [2, 2]>", (1, 5, 4, 6), (5, 2, 2, 2), "conv_transpose"),
        ("ConvTranspose<group = 2, strides = [3]>", (2, 4, 7), (4, 9, 5), "conv_transpose"),
    ],
)
def test_filters(node, x, w, kernel):
    assert f"<{kernel}/" in check_fed(f"t = {node}(x, w)  y = Relu(t)", x=x, w=w)


def test_a_filter_between_steps_that_run_in_bands():
    text = """(float[1, 16, 150, 150] x, float[16, 16, 1, 1] w) => (y) {
        a = Conv(x, u)  b = Conv(a, w, bias)  c = Relu(b)  y = Conv(c, u) }"""
    made = model(text, u=noise(16, 16, 1, 1) / 4, bias=noise(16))
    check(made, {"x": noise(1, 16, 150, 150), "w": noise(16, 16, 1, 1) / 4})


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_a_filter_from_the_run_stays_in_float32(precision):
    made = model("(float[1, 64, 9, 9] x, float[64, 64, 3, 3] w) => (y) { y = Conv(x, w) }").SerializeToString()
    feeds, narrow = [noise(1, 64, 9, 9), noise(64, 64, 3, 3)], Predictor(made, precision=precision)
    assert "[GIL]" not in narrow.explain()
    np.testing.assert_array_equal(narrow.run(feeds), Predictor(made).run(feeds))


def test_the_other_operands_settle_a_filters_sizes():
    made = model(
        "(float[N, 4, H, W] x, float[A, B, C, D] w) => (y) { y = Conv<kernel_shape = [2, 3]>(x, w, b) }", b=noise(5)
    )
    predictor = check(made, {"x": noise(2, 4, 5, 6), "w": noise(5, 4, 2, 3)})
    for shape in ((6, 4, 2, 3), (5, 4, 3, 2), (4, 5, 2, 3)):
        with pytest.raises(InputError, match="the filter does not fit"):
            predictor.run([noise(2, 4, 5, 6), noise(*shape)])


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_weights(op, gates):
    shapes = {"x": (4, 3, 2), "w": (2, gates * 5, 2), "r": (2, gates * 5, 5), "b": (2, gates * 10)}
    check_fed(f'y = {op}<hidden_size = 5, direction = "bidirectional">(x, w, r, b)', **shapes)


def test_peepholes():
    node = 'y = LSTM<hidden_size = 5, direction = "bidirectional">(x, w, r, "", "", "", "", p)'
    check_fed(node, x=(4, 3, 2), w=(2, 20, 2), r=(2, 20, 5), p=(2, 15))


@pytest.mark.parametrize("name", ["Affine", "ScaledTanh", "Softsign", "ThresholdedRelu"])
def test_the_rarer_activations(name):
    attrs = (
        f'activations = ["Sigmoid", "{name}", "{name}"], activation_alpha = [0.2, -0.1], activation_beta = [0.7, 1.5]'
    )
    check_fed(f"y = LSTM<hidden_size = 5, {attrs}>(x, w, r)", x=(4, 3, 2), w=(1, 20, 2), r=(1, 20, 5))


def test_the_shape_of_a_block():
    text = """(float[1, C, N] x, int64[2] block) => (y) {
        y = Col2Im<dilations = [1, 2], pads = [1, 0, 0, 1], strides = [2, 1]>(x, sides, block) }"""
    feeds = [{"x": noise(1, 12, n), "block": np.array(block)} for block, n in (([2, 3], 9), ([4, 1], 14))]
    predictor = check(model(text, sides=[5, 6]), *feeds)
    for block in ([0, 3], [-2, -3], [2, 2], [2**40, 2**40]):
        with pytest.raises(InputError, match="Col2Im 'y'"):
            predictor.run(feeds[0] | {"block": np.array(block)})


@pytest.mark.parametrize("dims", ["A, B, C", "1, 6, 5"])
def test_the_axis_of_a_transform(dims):
    made = model(f'(float[{dims}, 1] x, int64 axis) => (y) {{ y = DFT<onesided = 1>(x, "", axis) }}', 20)
    predictor, x = Predictor(made.SerializeToString()), noise(1, 6, 5, 1)
    for axis in (0, 1, 2, -2, -4):
        bins = np.fft.rfft(x, axis=axis)
        np.testing.assert_allclose(
            *predictor.run([x, np.array(axis)]), np.concatenate([bins.real, bins.imag], 3), atol=1e-5
        )
    for axis, message in ((3, "cannot be the last"), (-1, "cannot be the last"), (4, "outside")):
        with pytest.raises(InputError, match=message):
            predictor.run([x, np.array(axis)])
