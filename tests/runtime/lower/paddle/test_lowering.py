"""What the lowering refuses, and what it makes of variables, sizes and older files."""

import numpy as np
import pytest

from builders.programs import Builder
from oarlock.runtime import ModelError, Predictor
from oarlock.runtime.formats.paddle.program_desc import VarRef
from oarlock.runtime.load import load_graph


def image_model(**options):
    return Builder(**options).feed("x", [-1, 2, -1, -1])


def conv(inputs=(), **attrs):
    model = image_model().weight("w", np.ones((3, 2, 1, 1), "float32"))
    return model.op("conv2d", {"Input": "x", "Filter": "w", **dict(inputs)}, {"Output": "y"}, **attrs).fetch("y")


def one_op(kind, slot="Out", **attrs):
    return image_model().op(kind, {"X": "x"}, {slot: "y"}, **attrs).fetch("y")


def load(model):
    return load_graph(model.program, model.params)


def run(model, *inputs):
    return Predictor(model.program, model.params).run(list(inputs))


def test_unsupported_ops_are_listed_together_before_anything_else(tmp_path):
    model = conv(fuse_relu=True)
    for kind in ("warp", "fold_space", "warp"):
        model.op(kind, {"X": "x"}, {"Out": "z"})
    (tmp_path / "__model__").write_bytes(model.program)
    with pytest.raises(ModelError) as caught:
        load_graph(tmp_path)
    assert str(caught.value) == f"{tmp_path / '__model__'}: unsupported ops: fold_space (1), warp (2)"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (conv(fuse_relu=True), "conv2d 'y': attribute fuse_relu=True is not supported"),
        (conv(Scale_weights=[0.5]), "attribute Scale_weights=[0.5] is not supported"),
        (conv(never_seen=0), "attribute never_seen=0 is not supported"),
        (conv(padding_algorithm="CAUSAL"), "attribute padding_algorithm='CAUSAL' is not supported"),
        (conv(data_format="CHWN"), "attribute data_format='CHWN' is not supported"),
        (conv(strides=[0, 1]), "attribute strides=[0, 1] is not supported"),
        (conv(groups="two"), "attribute groups='two' is not supported"),
        (conv(groups=3), "conv2d 'y': "),
        (conv({"ResidualData": "x"}), "conv2d 'y': input ResidualData is not supported"),
        (conv({"Filter": ""}), "input Filter is missing"),
        (conv({"Input": "ghost"}), "reads 'ghost', which nothing has written"),
        (one_op("pool2d", pooling_type="lp", ksize=[2, 2]), "attribute pooling_type='lp' is not supported"),
        (one_op("pool2d", pooling_type="max"), "attribute ksize is missing"),
        (one_op("bilinear_interp_v2", interp_method="area"), "attribute interp_method='area' is not supported"),
        (one_op("dropout", is_test=False), "attribute is_test=False is not supported"),
        (one_op("softmax", axis=4), "axis 4 is out of range for rank 4"),
        (one_op("softmax", axis=VarRef("x")), "axis must be one number that is known at load"),
        (one_op("cast", out_dtype=23), "attribute out_dtype=23 is not supported"),
        (one_op("split", axis=1, sections=[1]), "split 'y': axis 1 must have size 1, got float32[?, 2, ?, ?]"),
        (image_model().feed("z", [1]).fetch("x"), "a position (col) of its own"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_file_and_the_cause(tmp_path, model, message):
    with pytest.raises(ModelError) as caught:
        load_graph(model.save(tmp_path))
    assert str(caught.value).startswith(f"{tmp_path / 'model.pdmodel'}: ")
    assert message in str(caught.value)


def test_neutral_and_idle_attributes_are_accepted():
    model = conv({"ResidualData": ""}, fuse_relu=0, Scale_weights=[1.0], use_cudnn=True, data_format="AnyLayout")
    assert [node.op.name for node in load(model).main.nodes] == ["transpose", "conv", "transpose"]


def test_a_secondary_output_is_an_error_only_if_read():
    model = image_model().op("dropout", {"X": "x"}, {"Out": "y", "Mask": "mask"}, is_test=1).fetch("y")
    assert load(model).output_names == ["y"]
    with pytest.raises(ModelError, match="fetches 'mask', the Mask output of dropout, which is not supported"):
        load(model.fetch("mask", col=1))


def test_ports_are_ordered_by_column():
    graph = load(Builder().feed("b", [2], col=1).feed("a", [1], col=0).fetch("a", col=1).fetch("b", col=0))
    assert (graph.input_names, graph.output_names) == (["a", "b"], ["b", "a"])
    assert graph.main.results == graph.main.params[::-1]


def test_overwritten_variables_are_renamed():
    model = Builder().feed("x", [1]).op("assign", {"X": "x"}, {"Out": "before"})
    model.op("scale", {"X": "x"}, {"Out": "x"}, scale=10.0).op("sum", {"X": "x before"}, {"Out": "x"}).fetch("x")
    assert run(model, np.array([2], "float32")) == [22]


def test_sizes_keep_their_names_through_shape_arithmetic():
    model = image_model().op("shape", {"Input": "x"}, {"Out": "shape"})
    for name, start in (("n", 0), ("c", 1), ("w", 3)):
        model.op("slice", {"Input": "shape"}, {"Out": name}, axes=[0], starts=[start], ends=[start + 1])
    model.op("fill_constant", {}, {"Out": "rest"}, shape=[1], dtype=2, value=-1.0)
    model.op("fill_constant", {}, {"Out": "two"}, shape=[1], dtype=2, value=2.0)
    model.op("elementwise_div", {"X": "c", "Y": "two"}, {"Out": "half"})
    graph = load(model.op("reshape2", {"X": "x", "ShapeTensor": "n two half w rest"}, {"Out": "y"}).fetch("y"))
    batch, _, rows, cols = graph.main.params[0].dims
    assert graph.main.results[0].dims == (batch, 2, 1, cols, rows)


@pytest.mark.parametrize(
    ("kind", "attrs"),
    [("flatten2", {}), ("reshape2", {"shape": [0, -1]}), ("flatten_contiguous_range", {"stop_axis": -1})],
)
def test_flattening_a_batch_of_none(kind, attrs):
    assert run(one_op(kind, **attrs), np.zeros((0, 2, 3, 5), "float32"))[0].shape == (0, 30)


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [({"is_test": 1}, [0, 2]), ({"is_test": 0, "use_global_stats": 1}, [0, 2]), ({"trainable_statistics": 1}, [-1, 1])],
)
def test_which_statistics_batch_norm_uses(attrs, expected):
    model = Builder().feed("x", [-1, 1]).weight("one", np.ones(1, "float32"))
    model.op("batch_norm", {"X": "x", "Mean": "one", "Variance": "one"}, {"Y": "y", "MeanOut": "one"}, **attrs)
    np.testing.assert_allclose(run(model.fetch("y"), np.array([[1], [3]], "float32"))[0].ravel(), expected, atol=1e-4)


def test_the_old_embedding_drops_the_last_axis_of_its_ids():
    model = Builder(1_008_005).feed("ids", [-1, 1], dtype="int64").weight("w", np.array([[1], [2], [3]], "float32"))
    model.op("lookup_table", {"Ids": "ids", "W": "w"}, {"Out": "y"}, padding_idx=1, is_sparse=True).fetch("y")
    assert run(model, np.array([[2], [1], [0]]))[0].tolist() == [[3], [0], [1]]


def test_an_attribute_may_name_a_variable():
    model = image_model().op("fill_constant", {}, {"Out": "axis"}, shape=[1], dtype=3, value=1.0)
    graph = load(model.op("concat", {"X": "x x"}, {"Out": "y"}, axis=VarRef("axis")).fetch("y"))
    assert graph.main.results[0].dims[1] == 4


@pytest.mark.parametrize(
    ("version", "remainder", "quotient", "sum_dims"),
    [(0, -1, -3, (1,)), (1_008_005, -1, -3, (1,)), (2_004_000, 1, -3, (1,)), (2_006_002, 1, -4, ())],
)
def test_the_exporters_generation_decides(version, remainder, quotient, sum_dims):
    model = Builder(version).weight("a", np.array([-7])).weight("b", np.array([2]))
    model.op("elementwise_mod", {"X": "a", "Y": "b"}, {"Out": "r"}).fetch("r", 0)
    model.op("elementwise_floordiv", {"X": "a", "Y": "b"}, {"Out": "q"}).fetch("q", 1)
    r, q, total = load(model.op("reduce_sum", {"X": "a"}, {"Out": "s"}).fetch("s", 2)).main.results
    assert (r.const.item(), q.const.item(), total.dims) == (remainder, quotient, sum_dims)


@pytest.mark.parametrize(
    ("version", "kind", "inputs", "attrs", "expected"),
    [
        (3_000_000, "round", {}, {"decimals": 0}, [[-2, 1, 3]]),
        (3_001_000, "round", {}, {"decimals": 0}, [[-2, 0, 2]]),
        (3_000_000, "thresholded_relu", {}, {"threshold": 1.0, "value": 7.0}, [[7, 7, 2.5]]),
        (3_000_000, "scale", {"BiasTensor": "w"}, {"scale": 2.0, "bias": 9.0}, [[-2, 2, 6]]),
        (3_000_000, "repeat_interleave", {}, {"Repeats": 2, "dim": 0, "output_size": -1}, [[-1.5, 0.5, 2.5]] * 2),
        (1_008_005, "flip", {}, {"dims": [1]}, [[2.5, 0.5, -1.5]]),
        (1_008_005, "roll", {}, {"dims": [1], "shifts": [1]}, [[2.5, -1.5, 0.5]]),
    ],
)
def test_attributes_of_the_oldest_and_newest_programs(version, kind, inputs, attrs, expected):
    model = Builder(version).feed("x", [-1, 3]).weight("w", np.ones(1, "float32"))
    model.op(kind, {"X": "x", **inputs}, {"Out": "y"}, **attrs).op("delete_var", {"X": "x"}, {}).fetch("y")
    assert Predictor(model.program, model.params).run([np.array([[-1.5, 0.5, 2.5]])])[0].tolist() == expected


def test_divergence_from_a_target_of_logarithms():
    model = Builder(3_000_000).feed("x", [2]).weight("t", np.log([0.25, 0.75], dtype="float32"))
    model.op("kldiv_loss", {"X": "x", "Target": "t"}, {"Loss": "y"}, reduction="none", log_target=True).fetch("y")
    (y,) = Predictor(model.program, model.params).run([np.log([0.5, 0.5])])
    np.testing.assert_allclose(y, [0.25 * np.log(0.5), 0.75 * np.log(1.5)], rtol=1e-5)


def two_in_an_array():
    model = Builder().feed("x", [-1]).op("scale", {"X": "x"}, {"Out": "twice"}, scale=2.0)
    for index, name in enumerate(["x", "twice"]):
        model.weight(f"i{index}", np.array([index]))
        model.op("write_to_array", {"X": name, "I": f"i{index}"}, {"Out": "list"})
    return model


def test_a_tensor_array_is_reversed_but_not_fetched():
    model = two_in_an_array().op("reverse", {"X": "list"}, {"Out": "back"}, axis=[0])
    model.op("concat", {"X": "back"}, {"Out": "y"}).fetch("y")
    assert Predictor(model.program, model.params).run([np.array([1.0, 3.0])])[0].tolist() == [2, 6, 1, 3]
    model = two_in_an_array().fetch("list")
    with pytest.raises(ModelError, match="'list', which is a tensor array: stack or concatenate"):
        Predictor(model.program, model.params)
