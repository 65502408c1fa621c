"""Ops along an empty axis. The answers are Paddle 3.3.1's."""

from math import inf, nan

import numpy as np
import pytest

from builders import pir_programs
from builders.programs import Builder
from oarlock.runtime import InputError, Predictor

NOTHING = np.zeros((2, 0), np.float32)
CASES = [
    ("arg_max", {"axis": 1}, {"Out": [0, 0]}),
    ("arg_min", {"flatten": True}, {"Out": 0}),
    ("top_k_v2", {"k": 2}, {"Out": [[nan, nan]] * 2, "Indices": [[0, 0]] * 2}),
    ("reduce_amax", {"dim": [1]}, {"Out": [0, 0]}),
    ("reduce_amin", {"dim": [0, 1]}, {"Out": 0}),
    ("p_norm", {"porder": inf}, {"Out": [0, 0]}),
    ("p_norm", {"porder": -inf}, {"Out": [0, 0]}),
    ("p_norm", {"porder": -1.0}, {"Out": [0, 0]}),
    ("logsumexp", {"axis": [1]}, {"Out": [-inf, -inf]}),
    ("log_softmax", {}, {"Out": NOTHING}),
]


def assert_answers(model, inputs, expected):
    for got, want in zip(Predictor(model.program, model.params).run(inputs), expected, strict=True):
        assert got.shape == np.shape(want)
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dims", [[2, 0], [-1, -1]])
@pytest.mark.parametrize(("kind", "attrs", "expected"), CASES)
def test_summaries_of_nothing(kind, attrs, expected, dims):
    model = Builder(3_003_000).feed("x", dims).op(kind, {"X": "x"}, {slot: slot for slot in expected}, **attrs)
    for col, slot in enumerate(expected):
        model.fetch(slot, col)
    assert_answers(model, [NOTHING], expected.values())


@pytest.mark.parametrize(("kind", "expected"), [("1.median", [nan, nan]), ("1.amax", [0, 0])])
def test_pir_summaries_of_nothing(kind, expected):
    model = pir_programs.Builder()
    assert_answers(model.fetch(model.op(kind, model.data("x", [-1, -1]), axis=[1])), [NOTHING], [expected])


def test_too_few_for_top_k_is_still_an_error():
    model = Builder().feed("x", [-1]).op("top_k_v2", {"X": "x"}, {"Out": "y"}, k=2).fetch("y")
    with pytest.raises(InputError, match="cannot pick 2 of 1"):
        Predictor(model.program).run([np.ones(1)])


@pytest.mark.parametrize(("table", "expected"), [([], [0, 0]), ([3], [0, 1])])
def test_searching_an_empty_table(table, expected):
    model = Builder().feed("table", [-1]).weight("values", np.float32([1, 5]))
    model.op("searchsorted", {"SortedSequence": "table", "Values": "values"}, {"Out": "y"}).fetch("y")
    assert_answers(model, [np.float32(table)], [expected])


@pytest.mark.parametrize(
    ("shape", "sizes", "expected"),
    [((0, 4), [0, -1], (0, 4)), ((0, 4), [2, 0], (2, 0)), ((4, 0), [0, 2], (0, 2)), ((2, 3), [0, -1], (2, 3))],
)
def test_reshaping_by_a_computed_zero(shape, sizes, expected):
    model = Builder(3_003_000).feed("x", [-1, -1]).feed("sizes", [2], 1, dtype="int64")
    model.op("reshape2", {"X": "x", "Shape": "sizes"}, {"Out": "y"}).fetch("y")
    assert_answers(model, [np.zeros(shape), np.array(sizes)], [np.zeros(expected)])
