"""Tiny numbers are kept wherever they can decide an answer, and flushed in the products where they only cost time."""

import ctypes
import ctypes.util
import platform
from contextlib import contextmanager

import numpy as np
import pytest

from builders import programs
from builders.graphs import Builder, interpret
from oarlock.ops.base._isa import available
from oarlock.ops.linear.epilogue import Epilogue
from oarlock.ops.linear.matmul import dense, matmul
from oarlock.ops.tensor.elementwise import RELU, Function, unary
from oarlock.ops.tensor.normalize import layer_norm, softmax
from oarlock.runtime import InputError, Predictor
from oarlock.runtime.cpu.denormals import flushing_nodes
from oarlock.runtime.cpu.model import CpuModel
from oarlock.runtime.passes import optimize

TINY = np.float32(1e-40)


@pytest.fixture
def b():
    return Builder()


def apply(b, kind, x):
    return b.op(unary, x, function=Function(kind))


def layer(b, x, weights=None, bias=None):
    weights = np.eye(x.dims[-1]) if weights is None else weights
    bias = None if bias is None else np.full(weights.shape[1], bias, np.float32)
    return b.op(dense, x, b.constant(weights, np.float32), epilogue=Epilogue(bias))


def assert_as_numpy(b, *outputs, rtol=1e-4):
    expected = interpret(b.finish(*outputs), b.feeds)
    assert all(np.isfinite(array).all() and array.any() for array in expected)
    optimize(b.graph)
    for isa in available():
        for got, want in zip(CpuModel(b.graph, isa).run(b.feeds), expected):
            np.testing.assert_allclose(got, want, rtol=rtol, atol=3e-45, err_msg=isa)


@pytest.mark.parametrize(("shape", "axis"), [((3, 4), 1), ((3, 100), 1), ((100, 5), 0)])
def test_the_logarithm_of_a_small_probability(b, shape, axis):
    logits = np.linspace(-95, -1, shape[axis], dtype=np.float32)
    x = b.feed(np.broadcast_to(np.expand_dims(logits, 1 - axis), shape).copy())
    assert_as_numpy(b, b.add(apply(b, "log", b.op(softmax, x, axis=axis)), -1))


@pytest.mark.parametrize("kind", ["exp", "sigmoid"])
def test_powers_go_down_through_the_denormals_to_zero(b, kind):
    x = np.float32([*np.linspace(-112, 88, 4001), -1e4, -np.inf])
    assert_as_numpy(b, apply(b, kind, b.feed(x)), rtol=1e-6)


@pytest.mark.parametrize("kind", ["erf", "tanh", "gelu", "gelu_tanh", "sin", "elu"])
def test_a_function_through_zero_keeps_a_tiny_numbers_digits(b, kind):
    x = np.outer([1, -1], 10.0 ** -np.arange(0.5, 37, 0.25)).astype(np.float32)
    assert_as_numpy(b, b.op(unary, b.feed(x), function=Function(kind, 1.0)), rtol=1e-5)


def test_a_huge_scale_is_not_folded_into_weights(b):
    assert_as_numpy(b, b.mul(layer(b, b.feed(np.full((2, 8), 1e-30, np.float32)), np.eye(8) * 10), 1e38))


def norm_with_scale(b, x, scale):
    uneven = b.mul(x, b.constant(np.arange(8), np.float32))
    return b.op(layer_norm, uneven, b.constant([scale] * 8, np.float32), b.constant([0] * 8, np.float32), epsilon=1e-12)


MAGNIFIERS = {
    "log": lambda b, x: apply(b, "log", x),
    "sqrt": lambda b, x: b.mul(apply(b, "sqrt", x), 1e20),
    "ceil": lambda b, x: apply(b, "ceil", x),
    "quotient": lambda b, x: b.div(x, b.add(x, 1e-38)),
    "comparison": lambda b, x: b.cast(b.binary("less", b.constant(0, np.float32), x), np.float32),
    "huge factor": lambda b, x: b.mul(b.op(unary, x, function=RELU), 1e38),
    "fed factor": lambda b, x: b.mul(x, b.feed(np.float32([1e38]))),
    "huge weights": lambda b, x: layer(b, x, np.eye(8) * 1e38, bias=0.5),
    "huge scale of a norm": lambda b, x: norm_with_scale(b, x, 1e32),
    "fed weights": lambda b, x: b.op(matmul, x, b.feed(np.eye(8, dtype=np.float32) * 1e38)),
    "branch": lambda b, x: b.branch(b.feed([True]), lambda: [apply(b, "log", x)], lambda: [x])[0],
    "loop": lambda b, x: apply(b, "log", b.repeat(b.feed(2), [x], lambda state: [layer(b, state)])[0]),
}


@pytest.mark.parametrize("rows", [1, 20_000])
@pytest.mark.parametrize("name", MAGNIFIERS)
def test_products_keep_what_a_later_step_magnifies(b, name, rows):
    x = layer(b, b.op(unary, layer(b, b.feed(np.full((rows, 8), TINY))), function=RELU))
    assert_as_numpy(b, layer(b, MAGNIFIERS[name](b, x), bias=0.25))


def test_gains_that_are_huge_only_together(b):
    x = b.feed(np.full((2, 8), TINY))
    for _ in range(5):
        x = apply(b, "abs", layer(b, x, np.eye(8) * 1e7))
    assert_as_numpy(b, layer(b, x, np.eye(8) * 1e7, bias=0.5))


def test_denormal_weights_are_kept_before_a_logarithm(b):
    assert_as_numpy(b, apply(b, "log", layer(b, b.feed(np.ones((2, 8), np.float32)), np.eye(8) * 1e-40)))


def test_outputs_and_folded_constants_keep_them(b):
    x = b.feed(np.full((2, 8), TINY))
    assert_as_numpy(b, b.mul(x, 2), layer(b, x), b.div(x, b.mul(b.constant([TINY] * 8), 4)))


def test_the_layers_before_a_bias_flush(b):
    first = layer(b, b.input(2, 8))
    second = layer(b, b.add(b.op(unary, first, function=RELU), first), bias=1)
    b.finish(apply(b, "log", second))
    assert flushing_nodes(b.graph) == {first.node}


@pytest.mark.parametrize("rows", [1, 20_000])
def test_denormal_weights_are_flushed_where_nothing_magnifies_them(b, rows):
    model = b.compile(layer(b, b.feed(np.ones((rows, 8), np.float32)), np.eye(8) * 1e-40))
    assert not model.run(b.feeds)[0].view(np.int32).any()


def keeps_denormals():
    return bool((np.array([TINY]) * np.float32(2)).view(np.int32)[0])


def test_the_callers_mode_is_restored(b):
    flushed = layer(b, b.feed(np.ones((20_000, 8), np.float32)), np.eye(8) * 1e-40)
    model = b.compile(flushed, b.div(1, b.feed([1])))
    model.run(b.feeds)
    assert keeps_denormals()
    with pytest.raises(InputError):
        model.run([b.feeds[0], np.array([0])])
    assert keeps_denormals()


@contextmanager
def flushing_thread():
    """As a library that was built with -ffast-math leaves it."""
    libm, usual = ctypes.CDLL(ctypes.util.find_library("m")), (ctypes.c_uint32 * 8)()
    libm.fegetenv(usual)
    libm.fesetenv((ctypes.c_uint32 * 8)(*usual[:7], usual[7] | 0x8040))
    try:
        yield
    finally:
        libm.fesetenv(usual)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets the x86 control register")
@pytest.mark.parametrize("count", [5, 1_000_000])
def test_a_caller_that_flushes_gets_the_same_answer(b, count):
    model = b.compile(apply(b, "log", b.feed(np.full(count, TINY))))
    with flushing_thread():
        (y,) = model.run(b.feeds)
        assert not keeps_denormals()
    np.testing.assert_allclose(y, np.log(TINY), rtol=1e-6)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets the x86 control register")
def test_a_thread_that_flushes_loads_the_same_constants():
    model = programs.Builder().feed("x", [1]).weight("w", np.float32([1e-20]))
    model.op("elementwise_mul", {"X": "w", "Y": "w"}, {"Out": "tiny"})
    model.op("elementwise_div", {"X": "x", "Y": "tiny"}, {"Out": "y"}).fetch("y")
    with flushing_thread():
        predictor = Predictor(model.program, model.params)
        assert not keeps_denormals()
    np.testing.assert_allclose(predictor.run([np.array([TINY])])[0], 1, rtol=1e-4)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets the x86 control register")
def test_a_numpy_step_keeps_them_for_a_caller_that_flushes(b):
    model = b.compile(b.op(matmul, b.feed(np.array([[1e-310]])), b.feed(np.array([[2.0]]))))
    with flushing_thread():
        (y,) = model.run(b.feeds)
        assert not keeps_denormals()
    assert y.item() == 2 * 1e-310


def test_a_numpy_step_keeps_them(b):
    model = b.compile(b.op(matmul, b.feed(np.array([[1e-310]])), b.feed(np.array([[2.0]]))))
    assert "[GIL]" in model.lines[0] and model.run(b.feeds)[0].item() == 2 * 1e-310
