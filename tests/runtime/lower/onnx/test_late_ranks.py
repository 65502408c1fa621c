"""Ranks that a run decides."""

import numpy as np
import pytest

from builders.onnx_models import check, model, noise
from oarlock.runtime import InputError, ModelError, Predictor

pytest.importorskip("onnxruntime", minversion="1.32")

EITHER = "If(c) <then_branch = p () => (a) { a = Neg(x) }, else_branch = q () => (b) { b = Unsqueeze(x, zero) }>"


def made(nodes):
    return model(f"(float[N, 1, M] x, bool c) => (y) {{ {nodes} }}", zero=[0])


def feed(rows=2, columns=3, holds=True):
    return {"x": noise(rows, 1, columns), "c": np.array(holds)}


@pytest.mark.parametrize("then", ["Relu(t)", "Shape(t)", "Size(s)"])
def test_a_squeeze_with_no_axes(then):
    feeds = [feed(*sizes) for sizes in ((2, 3), (1, 3), (1, 3), (1, 1), (4, 1), (2, 3))]
    check(made(f"t = Squeeze(x) s = Shape(t) y = {then}"), *feeds)


@pytest.mark.parametrize("then", ["Relu(t)", "Size(s)", "Squeeze(t)"])
def test_branches_of_different_ranks(then):
    feeds = [feed(rows, 3, holds) for rows in (2, 1) for holds in (True, False, False, True)]
    check(made(f"t = {EITHER} s = Shape(t) y = {then}"), *feeds)


@pytest.mark.parametrize(("first", "order"), [("Squeeze(x)", [1, 0]), (EITHER, [2, 1, 0])])
def test_a_rank_that_later_ops_cannot_take(first, order):
    predictor = check(made(f"t = {first} y = Transpose<perm = {order}>(t)"), feed())
    with pytest.raises(InputError, match="later ops cannot take"):
        predictor.run(feed(1, 3, False))


@pytest.mark.parametrize(("inner", "message"), [("Squeeze(x)", "needs its axes listed"), (EITHER, "of one rank")])
def test_inside_a_branch_they_are_refused(inner, message):
    nodes = f"y = If(c) <then_branch = r () => (g) {{ g = {inner} }}, else_branch = s () => (h) {{ h = Abs(x) }}>"
    with pytest.raises(ModelError, match=message):
        Predictor(made(nodes).SerializeToString())
