"""Python functions as Paddle ops."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from builders.programs import Builder
from manual import examples
from oarlock.runtime import InputError, ModelError, Predictor, custom_op
from oarlock.runtime.lower.paddle.op import CUSTOM

X = np.arange(6, dtype="float32").reshape(2, 3) - 2


@pytest.fixture(autouse=True)
def _forget_registrations():
    yield
    CUSTOM.clear()


def load(kind="mine"):
    model = Builder().feed("x", [-1, 3]).weight("w", np.ones(3, "float32"))
    model.declare("kept", [-1]).declare("count", [], "int64")
    model.op(kind, {"Bias": "w", "X": "x"}, {"Count": "count", "Out": "kept"}, least=0.5, note="unused")
    model.op("scale", {"X": "kept"}, {"Out": "y"}, scale=2.0).fetch("y").fetch("count", 1)
    return Predictor(model.program, model.params)


def register(function):
    custom_op("mine", inputs=["X", "Bias"], outputs=["Out", "Count"])(function)


def keep_above(x, bias, least):
    x += bias
    return x[x > least], (x > least).sum()


@pytest.mark.timeout(30)
def test_results_may_have_any_size_and_come_from_any_thread():
    register(keep_above)
    predictor = load()
    assert "keep_above" in predictor.explain() and "[GIL]" in predictor.explain()
    with ThreadPoolExecutor(5) as callers:
        for shift, (y, count) in zip(range(-5, 5), callers.map(predictor.run, [[X + i] for i in range(-5, 5)])):
            expected = keep_above(X + shift, 1, 0.5)
            np.testing.assert_array_equal(y, expected[0] * 2, strict=True)
            assert count == expected[1]


def test_the_function_cannot_change_the_callers_array():
    register(keep_above)
    x = X.copy()
    load().run([x])
    np.testing.assert_array_equal(x, X)


def test_slots_come_in_the_files_order_and_a_registration_replaces_our_op():
    custom_op("relu")(lambda bias, x, **attrs: (len(attrs), (x * bias).ravel()))
    y, count = load("relu").run([X])
    assert (y.tolist(), count) == ((X.ravel() * 2).tolist(), 2)


def test_an_unregistered_op_is_refused():
    with pytest.raises(ModelError, match=r"unsupported ops: mine \(1\)"):
        load()


def test_wrong_slot_names_are_refused():
    custom_op("mine", inputs=["X", "Y"])(keep_above)
    with pytest.raises(ModelError, match=r"has the slots \['Bias', 'X'\]"):
        load()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, bias: 1 / 0, "division by zero"),
        (lambda x, bias: x, "gave 1 result"),
        (lambda x, bias: (x, 1), r"differ: \[2, 3\] and \[\?\]"),
        (lambda x, bias: (bias, 1.5), "Cannot cast"),
    ],
)
def test_a_faulty_function_is_named(function, message):
    register(function)
    with pytest.raises(InputError, match=f"mine 'kept': .*{message}"):
        load().run([X])


def test_the_functions_exception_is_the_cause():
    register(lambda x, bias: {}["missing"])
    with pytest.raises(InputError) as caught:
        load().run([X])
    assert isinstance(caught.value.__cause__, KeyError)


def test_the_documented_example():
    [code] = [block for block in examples("formats.md", "python") if "@custom_op" in block]
    exec(code, {})
    model = Builder().feed("x", [-1, 2, 1, 3]).declare("y", [-1, 2])
    model.op("scaled_gap", {"X": "x"}, {"Out": "y"}, scale=2.0).fetch("y")
    assert Predictor(model.program).run([X.reshape(1, 2, 1, 3)])[0].tolist() == [[-2, 4]]
