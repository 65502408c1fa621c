"""LoD as callers give and receive it."""

import pickle

import numpy as np
import pytest

from builders.programs import Builder
from cases import MODELS, load_case
from oarlock.runtime import InputError, LoDTensor, Predictor

ROWS = np.arange(10, dtype="float32").reshape(5, 2)


def relu(lod_level):
    model = Builder().feed("x", [-1, 2], lod_level=lod_level).op("relu", {"X": "x"}, {"Out": "y"}).fetch("y")
    return Predictor(model.program)


@pytest.mark.parametrize("lod", [[[0, 2, 2, 5]], [[0, 1, 1, 2], [0, 2, 5]]])
def test_lod_goes_in_and_comes_out(lod):
    predictor = relu(len(lod))
    assert [spec.lod_level for spec in predictor.inputs + predictor.outputs] == [len(lod)] * 2
    given = LoDTensor(ROWS, [np.array(level, np.uint64) for level in lod])
    for (y,) in (predictor.run({"x": given}), predictor.run(given), predictor.submit([given]).result(10)):
        assert pickle.loads(pickle.dumps(y)).lod == lod
        np.testing.assert_array_equal(np.asarray(y), ROWS, strict=True)


def test_lod_that_is_only_handed_on_is_optional():
    assert type(relu(1).run([ROWS])[0]) is np.ndarray
    assert type(relu(0).run([LoDTensor(ROWS, [[0, 5]])])[0]) is np.ndarray


def test_lod_that_a_step_reads_is_required():
    folder = MODELS / "fluid_ops" / "dynamic_rnn"
    inputs, _ = load_case(folder / "case0.npz")
    with pytest.raises(InputError, match="input 'x': expected a LoDTensor with 1 LoD level"):
        Predictor(folder).run(inputs | {"x": np.asarray(inputs["x"])})


def test_a_program_need_not_declare_the_lod_that_it_reads():
    model = Builder().feed("x", [-1, 2]).op("lod_rank_table", {"X": "x"}, {"Out": "table"})
    model.op("max_sequence_len", {"RankTable": "table"}, {"Out": "y"}).fetch("y")
    assert Predictor(model.program).run(LoDTensor(ROWS, [[0, 2, 5]]))[0].tolist() == [3]


@pytest.mark.parametrize(
    ("lod", "message"),
    [
        ([[0, 2, 6]], "from 0 to 5, the number of rows"),
        ([[0, 3, 2, 5]], "offsets that rise"),
        ([[2, 3]], "these look like lengths"),
        ([0, 2, 5], r"a list of lists of integer offsets, such as \[\[0, 5\]\]"),
        ([[0, 2.5, 5]], "integer offsets"),
        ([[]], "integer offsets"),
        ([[0, 3], [0, 2, 5]], "from 0 to 2, the number of sequences in level 1"),
        ([[0, 2], [0, 2, 5]], "1 LoD level.*got 2"),
    ],
)
def test_lod_that_does_not_fit_is_named(lod, message):
    with pytest.raises(InputError, match=f"input 'x': .*{message}"):
        relu(1).run([LoDTensor(ROWS, lod)])
