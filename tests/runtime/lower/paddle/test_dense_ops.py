"""What comparing with Paddle cannot show: bad indices, random numbers, and files that Paddle writes but can't run."""

import numpy as np
import pytest

from builders.programs import Builder
from oarlock.runtime import InputError, ModelError, Predictor

X = np.arange(6, dtype="float32").reshape(2, 3)


def load(model):
    return Predictor(model.program, model.params)


@pytest.mark.parametrize("index", [-1, 3, 2**62])
@pytest.mark.parametrize(
    ("kind", "inputs", "output", "shape", "attrs"),
    [
        ("gather", {"X": "x", "Index": "i"}, "Out", [2], {}),
        ("index_select", {"X": "x", "Index": "i"}, "Out", [2], {"dim": 1}),
        ("gather_nd", {"X": "x", "Index": "i"}, "Out", [1, 2], {}),
        ("index_sample", {"X": "x", "Index": "i"}, "Out", [2, 1], {}),
        ("take_along_axis", {"Input": "x", "Index": "i"}, "Result", [2, 1], {"Axis": 1}),
        ("put_along_axis", {"Input": "x", "Index": "i", "Value": "x"}, "Result", [2, 3], {"Axis": 1}),
        ("scatter", {"X": "x", "Ids": "i", "Updates": "x"}, "Out", [2], {}),
        ("scatter_nd_add", {"X": "x", "Index": "i", "Updates": "x"}, "Out", [2, 3, 2], {}),
        ("multiplex", {"X": "x x", "Ids": "i"}, "Out", [2, 1], {}),
        ("lookup_table_v2", {"W": "x", "Ids": "i"}, "Out", [2], {"padding_idx": 1}),
        ("one_hot_v2", {"X": "i"}, "Out", [2], {"depth": 3}),
        ("cross_entropy", {"X": "x", "Label": "i"}, "Y", [2, 1], {}),
    ],
    ids=lambda value: value if isinstance(value, str) and value.islower() else "",
)
def test_an_index_out_of_range_names_the_op(kind, inputs, output, shape, attrs, index):
    model = Builder().feed("x", [-1, 3]).feed("i", shape, col=1, dtype="int64")
    predictor, indices = load(model.op(kind, inputs, {output: "y"}, **attrs).fetch("y")), np.zeros(shape, "int64")
    assert "GIL" not in predictor.explain()
    predictor.run([X, indices])
    indices.flat[-1] = index
    with pytest.raises(InputError, match=f"{kind} 'y': index {index} is outside"):
        predictor.run([X, indices])


def test_an_axis_that_is_an_input():
    model = Builder().feed("x", [2, 3]).feed("axis", [1], col=1, dtype="int32")
    predictor = load(model.op("split", {"X": "x", "AxisTensor": "axis"}, {"Out": "a b c"}, num=3).fetch("c"))
    assert predictor.run([X, np.array([-1], "int32")])[0].tolist() == [[2], [5]]
    for axis in (0, 2):
        with pytest.raises(InputError, match="split 'a'"):
            predictor.run([X, np.array([axis], "int32")])


def test_more_than_there_are():
    predictor = load(Builder().feed("x", [2, -1]).op("top_k", {"X": "x"}, {"Out": "y"}, k=4).fetch("y"))
    with pytest.raises(InputError, match="top_k 'y': cannot pick 4 of 3 elements"):
        predictor.run([X])


def test_weights_stored_as_integers_with_their_scales():
    model = Builder().feed("x", [-1, 3]).weight("w", np.array([[1, -2], [0, 4], [127, 0]], "int8"))
    model.op("mul", {"X": "x", "Y": "w"}, {"Out": "y"}, w_quant_scale=[0.5, 0.25]).fetch("y")
    assert load(model).run([X])[0].tolist() == [[127, 1], [319, 2.5]]


@pytest.mark.parametrize(
    ("kind", "attrs", "mean", "spread"),
    [
        ("gaussian_random", {"mean": 3.0, "std": 2.0}, 3, 2),
        ("uniform_random", {"min": 1.0, "max": 7.0}, 4, 3**0.5),
        ("randint", {"low": 2, "high": 4, "dtype": 3}, 2.5, 0.5),
    ],
)
def test_random_numbers(kind, attrs, mean, spread):
    def two_runs(seed):
        predictor = load(Builder().op(kind, {}, {"Out": "y"}, shape=[100, 100], seed=seed, **attrs).fetch("y"))
        return predictor.run([])[0], predictor.run([])[0]

    first, second = two_runs(5)
    assert np.array_equal(first, second) and not np.array_equal(*two_runs(0))
    np.testing.assert_allclose([first.mean(), first.std()], [mean, spread], atol=0.1)


def test_debugging_ops_change_nothing():
    model = Builder().feed("x", [-1, 3]).op("print", {"In": "x"}, {"Out": "y"}, message="x", first_n=-1)
    model.op("is_empty", {"X": "y"}, {"Out": "empty"}).op("assert", {"Cond": "empty"}, {}, summarize=-1)
    assert np.array_equal(load(model.fetch("y")).run([X])[0], X)


@pytest.mark.parametrize(("equation", "count"), [("ij,kj", 2), ("ij,ij,ik->kj", 3), ("...j->j...", 1), ("ii->i", 1)])
def test_equations_that_paddle_splits_or_lacks(equation, count):
    model, square = Builder().feed("x", [-1, -1]), X.T @ (X + 1)
    model.op("einsum", {"Operands": "x " * count}, {"Out": "y"}, equation=equation).fetch("y")
    np.testing.assert_allclose(load(model).run([square])[0], np.einsum(equation, *[square] * count), strict=True)


@pytest.mark.parametrize("equation", ["i->i", "ij->k", "ij->ii", "ij,jk->ik", "i1->i"])
def test_equations_that_do_not_fit(equation):
    model = Builder().feed("x", [2, 3]).op("einsum", {"Operands": "x"}, {"Out": "y"}, equation=equation).fetch("y")
    with pytest.raises(ModelError, match=r"einsum 'y': the equation .* does not fit"):
        load(model)
