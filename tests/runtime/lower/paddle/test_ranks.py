"""Ranks and dtypes that a file declares, and ranks that only a run decides."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from builders import pir_programs
from builders.programs import Builder
from oarlock.runtime import InputError, LoDTensor, Predictor
from oarlock.runtime import build as loading

SCALARS = {
    "slice": ({"Input": "x"}, {"axes": [0], "starts": [1], "ends": [2], "decrease_axis": [0]}, 6),
    "reduce_max": ({"X": "x"}, {}, 7),
    "dot": ({"X": "x", "Y": "x"}, {}, 110),
    "arg_max": ({"X": "x"}, {}, 2),
    "squared_l2_norm": ({"X": "x"}, {}, 110),
    "isfinite": ({"X": "x"}, {}, True),
}


def load(model):
    return Predictor(model.program, model.params)


def counted(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("kind", SCALARS)
@pytest.mark.parametrize(("version", "dims"), [(1_008_005, [1]), (2_004_002, []), (2_005_002, []), (2_006_002, [1])])
def test_a_scalar_has_its_declared_rank(kind, version, dims):
    inputs, attrs, expected = SCALARS[kind]
    model = Builder(version).feed("x", [3]).declare("y", dims).op(kind, inputs, {"Out": "y"}, **attrs)
    (y,) = load(model.fetch("y")).run([np.float32([5, 6, 7])])
    assert (list(y.shape), y.item()) == (dims, expected)


@pytest.mark.parametrize(("version", "shape"), [(2_005_002, (1,)), (2_006_002, ())])
def test_an_undeclared_slice_goes_by_the_version(version, shape):
    inputs, attrs, _ = SCALARS["slice"]
    model = Builder(version).feed("x", [3]).op("slice", inputs, {"Out": "y"}, **attrs)
    assert load(model.fetch("y")).outputs[0].shape == shape


@pytest.mark.parametrize("version", [2_000_000, 2_006_002])
@pytest.mark.parametrize(("dims", "dtype"), [([2], "int32"), ([2, 1], "int64")])
def test_declarations_outrank_the_version(version, dims, dtype):
    model = Builder(version).feed("x", [2, 3], dtype="int32").declare("dots", dims).declare("sums", [3], dtype)
    model.op("dot", {"X": "x", "Y": "x"}, {"Out": "dots"}).op("reduce_sum", {"X": "x"}, {"Out": "sums"})
    dots, sums = load(model.fetch("dots").fetch("sums", 1)).run([np.ones((2, 3), np.int32)])
    assert (list(dots.shape), sums.dtype, sums.tolist()) == (dims, dtype, [2, 2, 2])


def test_a_computed_shape_has_its_declared_length():
    model = Builder().feed("x", [6]).feed("sizes", [-1], 1, dtype="int32").declare("shape", [2], "int32")
    model.op("assign", {"X": "sizes"}, {"Out": "shape"}).op("reshape2", {"X": "x", "Shape": "shape"}, {"Out": "y"})
    assert load(model.fetch("y")).run([counted(6), np.int32([3, 2])])[0].shape == (3, 2)


def test_random_integers_are_int64_by_default():
    model = Builder().op("randint", {}, {"Out": "y"}, shape=[2], low=4, high=5).fetch("y")
    (y,) = load(model).run([])
    assert (y.dtype, y.tolist()) == (np.int64, [4, 4])


def two_heads(declared=(-1, 2), axes=(2, 3)):
    """As MTCNN's first network, which is trained on crops that leave one pixel and run on whole images."""
    model = Builder(2_001_000).feed("x", [-1, 2, -1, -1]).declare("a", declared).declare("b", declared)
    model.op("scale", {"X": "x"}, {"Out": "twice"}, scale=2.0)
    for source, name in (("x", "a"), ("twice", "b")):
        model.op("squeeze2", {"X": source}, {"Out": name}, axes=list(axes))
    return model.op("concat", {"X": "a b"}, {"Out": "y"}, axis=-1).fetch("y")


def assert_squeezes(predictor, shape, axes):
    x = counted(*shape)
    a = x.squeeze(tuple(axis for axis in axes or range(4) if shape[axis] == 1))
    np.testing.assert_array_equal(predictor.run([x])[0], np.concatenate([a, 2 * a], -1), strict=True)


SHAPES = [(1, 2, 5, 7), (3, 2, 1, 1), (1, 2, 1, 4), (1, 2, 4, 1), (0, 2, 1, 3), (2, 2, 0, 1), (1, 2, 1, 1)]


@pytest.mark.parametrize(("declared", "axes"), [((-1, 2), (2, 3)), ((-1, 2, -1, -1), (-1, 2)), ((-1, 2, -1, -1), ())])
def test_squeeze_drops_only_sizes_of_one(declared, axes):
    predictor = load(two_heads(declared, axes))
    assert len(predictor.outputs[0].shape) == len(declared)
    for shape in SHAPES:
        for each in (predictor, predictor, pickle.loads(pickle.dumps(predictor))):
            assert_squeezes(each, shape, axes)


def test_threads_may_need_different_ranks():
    predictor = load(two_heads())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda shape: assert_squeezes(predictor, shape, (2, 3)), SHAPES * 30, timeout=60))


def test_a_variant_is_compiled_once_and_then_tried_first(monkeypatch):
    predictor, compiled, compile_graph = load(two_heads()), [], loading.compile_graph
    monkeypatch.setattr(loading, "compile_graph", lambda *given: compiled.append(0) or compile_graph(*given))
    for shape in [(1, 2, 5, 7), (1, 2, 1, 1), (1, 2, 3, 3), (1, 2, 4, 4)]:
        assert_squeezes(predictor, shape, (2, 3))
    monkeypatch.setattr(predictor._model._first, "run", None)
    assert_squeezes(predictor, (1, 2, 6, 6), (2, 3))
    assert len(compiled) == 1


def test_only_the_shape_of_a_squeezed_tensor_is_read():
    model = Builder().feed("x", [2, -1]).op("squeeze2", {"X": "x"}, {"Out": "flat"}, axes=[1])
    predictor = load(model.op("shape", {"Input": "flat"}, {"Out": "y"}).fetch("y"))
    assert [predictor.run([counted(2, n)])[0].tolist() for n in (1, 3)] == [[2], [2, 3]]


def test_pir_squeeze():
    model = pir_programs.Builder()
    x, axes = model.data("x", [-1, -1]), model.weight("axes", np.array([1]))
    predictor = load(model.fetch(model.op("1.squeeze", x, axes)))
    assert [predictor.run([counted(2, n)])[0].shape for n in (1, 3)] == [(2,), (2, 3)]


def test_a_rank_that_later_ops_cannot_take():
    model = Builder().feed("x", [-1, 2, -1]).op("squeeze2", {"X": "x"}, {"Out": "flat"}, axes=[2])
    predictor = load(model.op("transpose2", {"X": "flat"}, {"Out": "y"}, axis=[1, 0]).fetch("y"))
    for _ in range(3):
        with pytest.raises(InputError, match="squeeze2 'flat'"):
            predictor.run([counted(3, 2, 4)])
    assert predictor.run([counted(3, 2, 1)])[0].shape == (2, 3)


def test_a_rank_that_changes_in_a_loop_is_an_error_and_no_hang():
    model = Builder().feed("x", [-1]).feed("on", [1], 1, dtype=bool).feed("y", [1], 2)
    model.op("while", {"Condition": "on"}, {}, sub_block=1).fetch("y")
    model.block = model.message.blocks.add(index=1, parent=0)
    model.declare("z", []).op("squeeze2", {"X": "x"}, {"Out": "z"}, axes=[0]).op("mean", {"X": "z"}, {"Out": "y"})
    model.op("concat", {"X": "x x"}, {"Out": "x"})
    with pytest.raises(InputError, match="one turn of a loop to the next"):
        load(model).run([counted(1), np.array([True]), counted(1)], timeout=60)


def test_a_branch_gives_its_marker_in_its_own_rank():
    """As Paddle 1's Mask R-CNN does with its boxes, where it has no masks."""
    model = Builder(1_008_005).feed("boxes", [-1, -1], lod_level=1).feed("masks", [-1, -1, 2, 2], 1)
    model.feed("none", [1], 2, dtype=bool)
    model.op("conditional_block", {"Cond": "none"}, {"Out": "masks"}, sub_block=1, is_scalar_condition=True)
    model.op("scale", {"X": "masks"}, {"Out": "y"}).fetch("y").fetch("boxes", 1)
    model.block = model.message.blocks.add(index=1, parent=0)
    predictor, masks = load(model.op("assign", {"X": "boxes"}, {"Out": "masks"})), counted(3, 1, 2, 2)
    for boxes in (np.float32([[-1]]), counted(0, 6), counted(2, 6)):
        for none, expected in ((True, boxes), (False, masks)):
            y, same = predictor.run([LoDTensor(boxes, [[0, len(boxes)]]), masks, np.array([none])])
            np.testing.assert_array_equal(np.asarray(y), expected, strict=True)
            assert same.lod == [[0, len(boxes)]]


def test_cross_takes_the_first_axis_of_three():
    model = Builder().feed("x", [-1, 3]).feed("y", [-1, 3], 1).op("cross", {"X": "x", "Y": "y"}, {"Out": "z"})
    predictor = load(model.fetch("z"))
    for rows, axis in ((2, 1), (3, 0)):
        x = counted(rows, 3)
        np.testing.assert_array_equal(predictor.run([x, x * x])[0], np.cross(x, x * x, axis=axis))
