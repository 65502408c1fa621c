"""A model file can send any operand or attribute to any op. What comes back is the right answer or a clear refusal.

.ci/sanitize runs this where a stray read or write is fatal too. OARLOCK_TEST_SEED draws other cases.
"""

import os
import random
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest

from oarlock.ops.base._kernel import DTYPES
from oarlock.ops.base.registry import Case, case
from oarlock.ops.image.window import Window
from oarlock.runtime.cpu.model import CpuModel
from oarlock.runtime.errors import InputError, ModelError
from oarlock.runtime.graph.ir import Graph
from tests.ops.harness import ALL_OPS, assert_matches, case_label, expected
from tests.ops.random_cases import DRAWN_OPS, draw_cases
from tests.ops.random_cases.awkward import FLOATS, INTEGERS

SEED = int(os.environ.get("OARLOCK_TEST_SEED", 0))


def spoil_data(x, rng):
    x = x.copy()
    for _ in range(rng.randint(1, 3) if x.size else 0):
        at = rng.randrange(x.size)
        near = [int(x.flat[at]) + step for step in (-1, 1)] * 4 if -999 < x.flat[at].item() < 999 else []
        x.flat[at] = np.array(rng.choice(FLOATS if x.dtype.kind == "f" else INTEGERS + near)).astype(x.dtype)
    return x


def spoil_shape(x, rng):
    shape, at = list(x.shape), rng.randint(0, max(x.ndim - 1, 0))
    size = shape[at] if shape else 1
    choices = [[], [0], [1], [size + 1], [max(size - 1, 0)], [size, 1], [2, size], [size] + [1] * (8 - x.ndim)]
    shape[at : at + 1] = rng.choice(choices)
    return np.resize(x, shape) if x.size else np.zeros(shape, x.dtype)


def spoil_attribute(value, rng):
    if is_dataclass(value):
        name = rng.choice(fields(value)).name
        return replace(value, **{name: spoil_attribute(getattr(value, name), rng)})
    if hasattr(value, "_fields"):
        name = rng.choice(value._fields)
        return value._replace(**{name: spoil_attribute(getattr(value, name), rng)})
    if isinstance(value, tuple) and value:
        at = rng.randrange(len(value))
        return (*value[:at], spoil_attribute(value[at], rng), *value[at + 1 :])
    if isinstance(value, np.ndarray):
        return spoil_shape(value, rng)
    if isinstance(value, bool):
        return not value
    if isinstance(value, (int, float)):
        return rng.choice(INTEGERS if isinstance(value, int) else FLOATS)
    return value  # names come from the lowerings, not from files


def spoil(drawn, rng):
    inputs, attrs = list(drawn.inputs), dict(drawn.attrs)
    at = rng.randrange(len(inputs))
    match rng.choice(["data", "data", "shape", "shape", "empty", "dtype", "dtypes", "count", "attribute", "attribute"]):
        case "data":
            inputs[at] = spoil_data(inputs[at], rng)
        case "empty" if inputs[at].ndim:  # every axis of one length, so that the operands still agree
            size = rng.choice(inputs[at].shape)
            inputs = [np.asarray(x[tuple(slice(0 if n == size else n) for n in x.shape)]) for x in inputs]
        case "dtype":
            inputs[at] = inputs[at].astype(rng.choice(DTYPES))
        case "dtypes":
            old, new = inputs[at].dtype, rng.choice(DTYPES)
            inputs = [x.astype(new) if x.dtype == old else x for x in inputs]
        case "count":
            inputs = rng.choice([inputs[:-1] or inputs, [*inputs, inputs[at]]])
        case "attribute" if attrs:
            name = rng.choice(list(attrs))
            attrs[name] = spoil_attribute(attrs[name], rng)
        case _:
            inputs[at] = spoil_shape(inputs[at], rng)
    return Case(tuple(inputs), attrs)


def run(op, drawn, known):
    """`known` is how much of the operands the load sees: "ranks", "sizes", or their "data", which folds the op."""
    graph, feeds, operands = Graph(), [], []
    for index, x in enumerate(drawn.inputs):
        if known == "data" or index in op.weights:
            operands.append(graph.constant(x))
        else:
            operands.append(graph.input(f"x{index}", x.dtype, x.shape if known == "sizes" else [-1] * x.ndim))
            feeds.append(x.copy())
    y = graph.add(op, *operands, **drawn.attrs)
    graph.output("y", y)
    (actual,) = CpuModel(graph).run(feeds)
    assert (actual.dtype, actual.ndim) == (y.dtype, y.rank)
    assert all(promised in (size, min(promised, -1)) for promised, size in zip(y.dims, actual.shape))
    return actual


def run_or_refuse(op, drawn, known):
    with suppress(ModelError, InputError, MemoryError):
        return run(op, drawn, known)


def floats_in(value):
    if is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in fields(value))
    if isinstance(value, tuple):
        return [part for item in value for part in floats_in(item)]
    return [value] if isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype.kind == "f") else []


def extremes(drawn):
    """Counts the huge and the infinite, and NaN twice."""
    floats = map(np.float64, floats_in((*drawn.inputs, *drawn.attrs.values())))
    return sum(np.sum(~(np.abs(x) < 1e6)) + np.sum(np.isnan(x)) for x in floats)


def compare(op, drawn, actual, is_tame):
    if not actual.size:
        with suppress(ValueError, IndexError):  # numpy has no answer for some of these
            assert expected(op, drawn).shape == actual.shape
        return
    reference = expected(op, drawn)
    if not is_tame:  # the order of operations decides what overflows, and how far NaN spreads
        assert actual.shape[1:] == reference.shape[1:]
    elif actual.dtype.kind == "f":
        tolerance = 0.05 if actual.dtype == np.float16 else 2e-3
        assert actual.shape == reference.shape
        np.testing.assert_allclose(actual, reference.astype(actual.dtype), rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, reference.astype(actual.dtype), strict=True)


@pytest.mark.parametrize("name", DRAWN_OPS)
def test_spoiled_case(name):
    op, rng, refused = ALL_OPS[name], random.Random(f"{name} {SEED}"), set()
    for valid in draw_cases(name, 50, SEED + 1):
        for _ in range(6):
            with np.errstate(all="ignore"):
                drawn, known = spoil(valid, rng), rng.choice(["ranks", "sizes", "data"])
                drawn = spoil(drawn, rng) if rng.random() < 0.2 else drawn
                try:
                    actual = run_or_refuse(op, drawn, known)
                    if actual is not None:
                        compare(op, drawn, actual, extremes(drawn) <= extremes(valid))
                    refused.add(actual is None)
                except Exception as error:
                    dtypes = [x.dtype.name for x in drawn.inputs]
                    raise AssertionError(f"{case_label(op, drawn)} of {dtypes}, with {known} known") from error
    assert refused == {False, True}


@pytest.mark.parametrize("known", ["ranks", "data"])
@pytest.mark.parametrize("dtype, unfit", [("int64", -(2**63)), ("int32", -(2**31)), ("int16", 0), ("uint8", 0)])
def test_floats_that_fit_no_integer(dtype, unfit, known):
    drawn = case(np.array([np.nan, np.inf, -np.inf, 1e30, 7.9], np.float32), dtype=np.dtype(dtype))
    assert run(ALL_OPS["cast"], drawn, known).tolist() == [unfit] * 4 + [7]


def test_log_gamma_beyond_the_largest_float():
    assert run(ALL_OPS["elementary"], case(np.array([1e308, -3, 2]), kind="lgamma"), "data").tolist() == [
        np.inf
    ] * 2 + [0]


def folded(name, *arrays, **attrs):
    graph, drawn = Graph(), case(*arrays)
    return graph.add(ALL_OPS[name], *map(graph.constant, drawn.inputs), **attrs).const


def test_folding_goes_by_the_size_that_the_data_gives():
    one, many = np.ones(1, np.float32), np.array([0, 2**30])
    assert folded("repeat_sequences", one, np.array([0, 1]), np.array([0, 3])).tolist() == [1, 1, 1]
    assert folded("repeat_sequences", one, np.array([0, 1]), many) is None
    assert folded("repeat_sequences", one[:0], np.array([0, 0]), many).shape == (0,)
    assert folded("repeat_offsets", np.array([0, 1]), many) is None
    assert folded("take_ranges", np.ones(2**15), np.zeros(2**15, np.int64), np.full(2**15, 2**15)) is None


def test_folding_makes_nothing_huge_on_the_way():
    window = Window((1, 1), (60000, 60000), ((60000, 60000), (60000, 60000)))
    assert folded("pool", np.ones((1, 1, 1, 1), np.float32), window=window, kind="mean").sum() == 1
    assert folded("top_k", np.ones((0, 2**31 - 1)), 2**31 - 1, axis=1).shape == (0, 2**31 - 1)
    assert folded("neighbours", np.ones(1), np.array([0, 1]), np.full(1, 5.0), start=-(2**31), count=1) == 5


def test_folding_cannot_double_a_constant_for_ever():
    graph = Graph()
    x = graph.constant(np.zeros(2**20, bool))
    for _ in range(10):
        x = graph.add(ALL_OPS["concat"], x, x, axis=0)
    assert x.const is None and x.dims == (2**30,)


def test_folding_refuses_a_bad_index():
    operands = np.ones((1, 2, 2, 1), np.float32), np.array([-1]), np.ones((1, 4), np.float32)
    with pytest.raises(ModelError, match="image -1 of a batch of 1"):
        folded("roi_align", *operands, bins=(1, 1), scale=1.0, samples=1, centred=False)


@pytest.mark.parametrize("name", DRAWN_OPS)
def test_folding_gives_the_reference(name):
    for drawn in draw_cases(name, 5):
        assert_matches(run(ALL_OPS[name], drawn, "data"), expected(ALL_OPS[name], drawn), name)
