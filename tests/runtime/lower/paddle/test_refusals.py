"""An op whose inputs and attributes don't fit is refused with the cause, and a bug is not taken for one."""

import re

import numpy as np
import pytest

from builders.programs import Builder
from oarlock.runtime import ModelError, Predictor
from oarlock.runtime.lower.paddle.op import CUSTOM, Lowering


@pytest.mark.parametrize(
    ("kind", "inputs", "output", "attrs", "message"),
    [
        ("unfold", {"X": "x"}, "Y", {}, "input X must have rank 4, got float32[2, 2]"),
        ("lookup_table", {"W": "x", "Ids": "one"}, "Out", {}, "input Ids must have rank 1 or more, got float32[]"),
        ("top_k", {"X": "x"}, "Out", {"k": [1, 1]}, "k must be one number, got 2"),
        ("softplus", {"X": "x"}, "Out", {"beta": 0.0}, "attribute beta=0.0 is not supported"),
        ("shard_index", {"X": "x"}, "Out", {"index_num": 4, "nshards": 0}, "attribute nshards=0 is not supported"),
        ("prior_box", {}, "Boxes", {"min_sizes": [-1.0]}, "attribute min_sizes=[-1.0] is not supported"),
        ("gru_unit", {}, "Hidden", {"activation": 9}, "attribute activation=9 is not supported"),
        ("cross", {"X": "x", "Y": "x"}, "Out", {}, "needs an axis of size 3"),
        ("inverse", {"Input": "x"}, "Output", {}, "its matrix is singular"),
    ],
)
def test_the_message_names_the_op_and_the_cause(kind, inputs, output, attrs, message):
    model = Builder().weight("x", np.ones((2, 2), np.float32)).weight("one", np.ones((), np.float32))
    model.op(kind, inputs, {output: "y"}, **attrs).fetch("y")
    with pytest.raises(ModelError, match=re.escape(f"{kind} 'y': {message}")):
        Predictor(model.program, model.params)


def test_a_bug_in_a_lowering_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setitem(CUSTOM, "relu", Lowering(lambda e, op: op.inputs("X")[1], "Out", ()))
    with pytest.raises(IndexError):
        Predictor(Builder().feed("x", [1]).op("relu", {"X": "x"}, {"Out": "y"}).fetch("y").program)
