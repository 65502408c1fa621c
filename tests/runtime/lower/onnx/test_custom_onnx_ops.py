"""Python functions as ONNX ops."""

import numpy as np
import pytest

from builders.onnx_models import model, noise
from oarlock.runtime import InputError, ModelError, Predictor, custom_op
from oarlock.runtime.lower.onnx.op import CUSTOM

X = noise(2, 3)


@pytest.fixture(autouse=True)
def _forget_registrations():
    yield
    CUSTOM.clear()


def load(nodes, outputs="y"):
    return Predictor(model(f"(float[N, 3] x) => ({outputs}) {{ {nodes} }}").SerializeToString())


def test_inputs_attributes_and_results_of_any_size():
    nodes = 'kept, n = own.Above<least = 0.25, note = "unused">(x, , x) y = Neg(kept)'
    with pytest.raises(ModelError, match=r"unsupported ops: own.Above \(1\)"):
        load(nodes)

    @custom_op("own.Above", results=[("float32", [None]), (np.int64, [])])
    def above(x, absent, other, least):
        assert absent is None
        return (x + other)[x > least], (x > least).sum()

    y, n = load(nodes, "y, n").run(X)
    assert np.array_equal(y, -2 * X[X > 0.25])
    assert n == len(y) > 0


def test_it_wins_over_our_own():
    custom_op("Relu", results=[("float32", [None, 3])])(lambda x: x + 1)
    assert np.array_equal(load("y = Relu(x)").run(X)[0], X + 1)


def test_results_must_be_as_registered():
    custom_op("own.Same", results=[("float32", [None])])(lambda x: x)
    with pytest.raises(InputError, match=r"own\.Same"):
        load("y = own.Same(x)").run(X)
    with pytest.raises(ModelError, match="registered with 1 result"):
        load("y, z = own.Same(x)")


@pytest.mark.parametrize("results", [["float32"], [("float32", 2)], [("complex64", [])], [("float32", [1.5])]])
def test_bad_registrations(results):
    with pytest.raises(TypeError):
        custom_op("own.Bad", results=results)(abs)
