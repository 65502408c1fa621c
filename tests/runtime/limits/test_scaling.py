"""A load's work and memory grow linearly. They are counted, since a clock is too noisy to tell."""

import gc
import sys
import tracemalloc
from itertools import count

import numpy as np
import pytest
from onnx import helper

from builders.dialects import Desc, Onnx, Pir
from load_scaling import FORMATS, SHAPES, write_model
from oarlock.runtime import Predictor


def calls(model):
    """Of functions, Python's and built in."""
    counter = count()
    sys.setprofile(lambda *_: next(counter))
    try:
        Predictor(model)
    finally:
        sys.setprofile(None)
    return next(counter)


def peak_bytes(model):
    gc.collect()
    tracemalloc.start()
    try:
        Predictor(model)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_linear(make):
    small, middle, large = map(make, (5, 15, 35))
    Predictor(small)  # which imports what it needs
    first, second = np.diff([calls(model) for model in (small, middle, large)])
    assert 1.9 < second / first < 2.1
    # A second try, in case one of the interpreter's own tables grew during the first.
    assert any(peak_bytes(large) < 1.2 * 35 / 5 * peak_bytes(small) for _ in range(2))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("format", FORMATS)
def test_networks(tmp_path, format, shape):
    assert_linear(lambda blocks: write_model(tmp_path, format, shape, blocks, channels=8))


def fan(m, n):
    x = m.input(-1, 4)
    return m.concat(*(m.mul(x, m.fill(4, value=2 + index)) for index in range(n)))


def branches(m, n):
    def side(kind):
        return helper.make_graph([helper.make_node(kind, [x], ["y"])], kind, [], [helper.ValueInfoProto(name="y")])

    condition = m.op("Cast", x := m.input(1), to=9)
    for _ in range(n):
        x = m.op("Tanh", m.op("If", condition, then_branch=side("Abs"), else_branch=side("Neg")))
    return x


def sliced_sizes(m, n):
    x = m.op("cast", {"X": m.input(4)}, out_dtype=3)
    for index in range(n):
        x = m.op("cast", {"X": x}, out_dtype=2 + index % 2)
        x = m.op("slice", {"Input": x}, axes=[0], starts=[0], ends=[4])
    return x


@pytest.mark.parametrize(("dialect", "build"), [(Pir, fan), (Onnx, branches), (Desc, sliced_sizes)])
def test_other_graphs(dialect, build):
    assert_linear(lambda n: (model := dialect()).finish(build(model, n)))
