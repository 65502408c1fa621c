"""Axes and steps that arrive in a run."""

import itertools

import numpy as np
import pytest

from builders.onnx_models import check, model, noise
from oarlock.runtime import InputError

pytest.importorskip("onnxruntime", minversion="1.32")


def check_axes(node, x, *lists, **weights):
    made = model(f"(float[A, {x.shape[1]}, C] x, int64[{len(lists[0])}] k) => (y) {{ y = {node} }}", **weights)
    predictor = check(made, *({"x": x, "k": np.array(axes)} for axes in lists))
    assert "[GIL]" not in predictor.explain()
    return predictor


@pytest.mark.parametrize("keeps", [0, 1])
@pytest.mark.parametrize("kind", ["Sum", "Mean", "Max", "Prod", "L1", "L2", "LogSumExp"])
def test_reductions(kind, keeps):
    check_axes(f"Reduce{kind}<keepdims = {keeps}>(x, k)", noise(2, 3, 4), [0, 1], [-1, 0], [1, 2])


def test_running_sums():
    check_axes("CumSum<reverse = 1>(x, k)", noise(2, 3, 4), [0], [1], [-1])


def test_axes_come_and_go():
    check_axes("Unsqueeze(x, k)", noise(2, 3, 4), [0, 1], [-1, 2], [3, 0])
    predictor = check_axes("Squeeze(x, k)", noise(1, 1, 1), [0, 1], [-1, 0])
    assert predictor.run([noise(1, 1, 4), np.array([1, 0])])[0].shape == (4,)
    for axes, message in (([0, 3], "outside"), ([-4, 0], "outside"), ([0, -3], "twice"), ([0, 2], "size 1")):
        with pytest.raises(InputError, match=message):
            predictor.run([noise(1, 1, 4), np.array(axes)])


@pytest.mark.parametrize("steps", ["", ", s"])
def test_slices_of_any_axes(steps):
    bounds = {"a": [1, -1], "b": [9, 0 if steps else 9], "s": [2, -1]}
    check_axes(f"Slice(x, a, b, k{steps})", noise(5, 3, 4), [0, 1], [-1, 0], **bounds)


def test_slices_by_any_step():
    made = model("(float[N] x, int64[1] a, int64[1] b, int64[1] s) => (y) { y = Slice(x, a, b, k, s) }", k=[0])
    bounds = (-(2**63), -9, -2, 0, 3, 7, 2**63 - 1)
    cases = itertools.product((0, 7), bounds, bounds, (-3, -1, 1, 2, 99))
    feeds = [{"x": noise(n), "a": np.array([a]), "b": np.array([b]), "s": np.array([s])} for n, a, b, s in cases]
    with pytest.raises(InputError, match="a step is 0"):
        check(made, *feeds).run(feeds[-1] | {"s": np.array([0])})


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_padding_of_any_axes(mode):
    check_axes(f'Pad<mode = "{mode}">(x, p, , k)', noise(3, 3, 4), [0, 1], [-1, 0], p=[1, 0, 2, 1])
