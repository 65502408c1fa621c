"""PaddleSlim's forms reach the integer kernels, and keep Paddle's rounding and clamping."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from builders import pir_programs
from builders.programs import Builder
from oarlock.runtime import ModelError, Predictor

F = np.float32
RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (3, 5, 6, 7)).astype(F)
RANGE = F([1.3])  # narrower than X, so that both ends clamp


def run(model, x):
    """The result, and the plan's steps."""
    predictor = Predictor(model.program, model.params)
    plan = predictor.explain()
    assert "[GIL]" not in plan
    return predictor.run([x])[0], [line.partition(" = ")[2].partition("(")[0] for line in plan.splitlines()]


def levels_of(x, scale, bits=8, round_type=1):
    most = 2 ** (bits - 1) - 1
    steps = x.astype(float) * most / scale
    if round_type == 0:
        return np.rint(steps).clip(-most - 1, most)
    return np.trunc(steps + np.copysign(0.5, steps)).clip(-most, most)


def convolved(x, w):
    return np.einsum("nchwij,ocij->nohw", sliding_window_view(x, w.shape[2:], (2, 3)), w)


# The weights' shape, the axis of their outputs, how the op is written, and what it computes.
PRODUCTS = {
    "conv2d": ((9, 5, 3, 2), 0, ("Input", "Filter", "Output"), {}, convolved),
    "mul": ((210, 9), 1, ("X", "Y", "Out"), {}, lambda x, w: x.reshape(3, -1) @ w),
    "matmul_v2": ((7, 9), 1, ("X", "Y", "Out"), {}, np.matmul),
    "matmul": ((9, 7), 0, ("X", "Y", "Out"), {"transpose_Y": True, "alpha": 0.5}, lambda x, w: x @ w.T / 2),
}


class Layer:
    """One product, with real weights, their range for each output, and their levels."""

    def __init__(self, kind, bits=8):
        shape, self.axis, self._slots, self._attrs, self._compute = PRODUCTS[kind]
        self.kind, self.most = kind, 2 ** (bits - 1) - 1
        self.w = np.random.default_rng(shape).standard_normal(shape).astype(F)
        self._ranges = np.abs(self.w).max(tuple(set(range(len(shape))) - {self.axis}), keepdims=True)
        self.levels = levels_of(self.w, self._ranges, bits)
        self.model = Builder().feed("x", [-1, *X.shape[1:]]).weight("range", RANGE)
        self.model.weight("ranges", self._ranges.ravel())

    def multiply(self, x, w, y):
        self.model.op(self.kind, dict(zip(self._slots, (x, w))), {self._slots[2]: y}, **self._attrs)

    def check(self, real_x):
        y, plan = run(self.model.fetch("y"), X)
        want = self._compute(real_x, self.levels * self._ranges / self.most)
        np.testing.assert_allclose(y, want, atol=1e-5 * np.abs(want).max())
        assert sum(step.startswith("integer_") for step in plan) == 1
        assert not {"conv", "dense", "matmul", "dequantize"} & set(plan)


@pytest.mark.parametrize("kind", PRODUCTS)
@pytest.mark.parametrize(("stored", "bits", "round_type"), [("int8", 8, 0), ("float32", 4, 0), ("real", 8, 1)])
def test_linear_quantisers(kind, stored, bits, round_type):
    layer, attrs = Layer(kind, bits), {"bit_length": bits, "round_type": round_type}
    model = layer.model.weight("w", layer.w if stored == "real" else layer.levels.astype(stored))
    model.op("quantize_linear", {"X": "x", "Scale": "range"}, {"Y": "q"}, quant_axis=-1, **attrs)
    model.op("dequantize_linear", {"X": "q", "Scale": "range"}, {"Y": "d"}, quant_axis=-1, **attrs)
    for op in ["quantize_linear"] * (stored == "real") + ["dequantize_linear"]:
        model.op(op, {"X": "w", "Scale": "ranges"}, {"Y": "w"}, quant_axis=layer.axis, **attrs)
    layer.multiply("d", "w", "y")
    layer.check(levels_of(X, RANGE, bits, round_type) * RANGE / layer.most)


def quantise_input(model, op, learned):
    """Gives q and its scale, and returns that scale's value."""
    inputs = {"X": "x", "InScale": "range"} if learned else {"X": "x"}
    model.op(f"{op}{'_moving_average' * learned}_abs_max", inputs, {"Out": "q", "OutScale": "scale"})
    return RANGE if learned else np.abs(X).max()


@pytest.mark.parametrize("kind", PRODUCTS)
@pytest.mark.parametrize(("learned", "stored"), [(True, "float32"), (True, "int8"), (False, "float32")])
def test_frozen_models(kind, learned, stored):
    layer = Layer(kind)
    scale = quantise_input(layer.model.weight("w", layer.levels.astype(stored)), "fake_quantize", learned)
    layer.multiply("q", "w", "sums")
    inputs, attrs = {"X": "sums", "Scales": "ranges scale"}, {"x_num_col_dims": 3 if "matmul" in kind else 1}
    layer.model.op("fake_channel_wise_dequantize_max_abs", inputs, {"Out": "y"}, quant_bits=[8, 8], **attrs)
    layer.check(levels_of(X, scale) * scale / 127)


@pytest.mark.parametrize("kind", PRODUCTS)
@pytest.mark.parametrize("learned", [True, False])
def test_models_as_they_were_trained(kind, learned):
    layer = Layer(kind)
    scale = quantise_input(layer.model.weight("w", layer.w), "fake_quantize_dequantize", learned)
    layer.model.op("fake_channel_wise_quantize_dequantize_abs_max", {"X": "w"}, {"Out": "w"}, quant_axis=layer.axis)
    layer.multiply("q", "w", "y")
    layer.check(levels_of(X, scale) * scale / 127)


def test_pir_layers_pass_bytes_to_each_other():
    model, levels = pir_programs.Builder(), RNG.integers(-127, 128, (7, 7), np.int8)
    y, want, scale = model.data("x", [-1, 5, 6, 7]), X, model.weight("range", RANGE)
    steps = RNG.uniform(0.2, 0.6, 7).astype(F)
    w = model.op("1.dequantize_linear", model.weight("w", levels), model.weight("ranges", steps), quant_axis=1)
    for _ in range(2):
        y = model.op(
            "1.dequantize_linear", model.op("1.quantize_linear", y, scale, quant_axis=-1), scale, quant_axis=-1
        )
        y = model.op("1.relu", model.op("1.matmul", y, w))
        want = np.maximum(levels_of(want, RANGE, round_type=0) * RANGE / 127 @ (levels * steps / 127), 0)
    y, plan = run(model.fetch(y), X)
    np.testing.assert_allclose(y, want, atol=1e-5)
    assert list(filter(None, plan)) == ["quantize", "integer_dense", "integer_dense"]


@pytest.mark.parametrize("round_type", [0, 1])
@pytest.mark.parametrize(("scale", "bits"), [(127, 8), (2, 8), (0.75, 8), (3.5, 4), (1, 2), (5, 12)])
def test_halves_and_ends(scale, bits, round_type):
    x = (np.arange(-600, 600) * 2.0 ** np.floor(np.log2(scale) - 7)).astype(F)
    model = Builder().feed("x", [-1]).weight("s", F([scale]))
    model.op("quantize_linear", {"X": "x", "Scale": "s"}, {"Y": "y"}, bit_length=bits, round_type=round_type)
    y, plan = run(model.fetch("y"), x)
    assert np.array_equal(y, levels_of(x, scale, bits, round_type))
    assert ("quantize" in plan) == (bits <= 8)


@pytest.mark.parametrize("w", [F([[0.5, 1], [2, 3]]), F([[200, 1], [2, 3]]), F([[np.nan, 1], [2, 3]])])
def test_weights_that_are_not_levels_stay_floats(w):
    model, x = Builder().feed("x", [-1, 2]).weight("range", RANGE).weight("w", w), F([[0.3, -0.7]])
    quantise_input(model, "fake_quantize", learned=True)
    y, plan = run(model.op("mul", {"X": "q", "Y": "w"}, {"Out": "y"}).fetch("y"), x)
    np.testing.assert_allclose(y, levels_of(x, RANGE) @ w)
    assert "dense" in plan


@pytest.mark.parametrize("op", ["quantize_linear", "dequantize_linear"])
@pytest.mark.parametrize("scale", [F([np.nan]), F([1, np.inf, 1]), F([1, 2]), F([]), np.int32([1])])
def test_a_bad_scale_is_named(op, scale):
    model = Builder().feed("x", [-1, 3]).weight("bad", scale)
    model.op(op, {"X": "x", "Scale": "bad"}, {"Y": "y"}, quant_axis=1).fetch("y")
    with pytest.raises(ModelError, match="the scale 'bad' must"):
        Predictor(model.program, model.params)
