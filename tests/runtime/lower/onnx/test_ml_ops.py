"""The ops of ai.onnx.ml give ONNX Runtime's answers, and their strings and dicts reach users or are refused."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from builders.ml_models import FEATURES, MODES, SAMPLES, classifier, ensemble, file_of, machine, ml, regressor, trees
from builders.onnx_models import noise, peer
from oarlock.runtime import InputError, ModelError, Predictor
from oarlock.runtime.compat import inference
from oarlock.runtime.compat.onnxruntime import InferenceSession
from oarlock.runtime.lower.discover import import_modules
from oarlock.runtime.lower.onnx.op import LOWERINGS

ROWS = np.concatenate([noise(150, FEATURES).round(), noise(50, FEATURES), np.zeros((1, FEATURES), np.float32)])
AWKWARD = np.random.default_rng(0).choice(np.float32([-np.inf, -1, -0.0, 1e-45, 1, 2, np.inf, np.nan]), (300, FEATURES))
ANIMALS = ["cat", "émeu", "dog"]


def check(data, x=ROWS):
    """On all the rows, on one, and on none."""
    predictor, session = Predictor(data), peer(data)
    assert "[GIL]" not in predictor.explain()
    for rows in (x[:1], x):
        outputs = predictor.run(rows)
        for got, wanted in zip(outputs, session.run(None, {"x": rows}), strict=True):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=2e-5, strict=True)
            else:
                np.testing.assert_array_equal(got, wanted, strict=True)
    assert [(y.dtype, y.shape) for y in predictor.run(x[:0])] == [(y.dtype, (0, *y.shape[1:])) for y in outputs]


@pytest.mark.parametrize("node", SAMPLES, ids=lambda node: node.op_type)
def test_samples(node):
    check(file_of([node]))


def picking_from(names, dims):
    """As skl2onnx ends the classifiers that have no op of their own, such as a neural network."""
    made = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 3]>
        picking (float[N, {FEATURES}] x) => (string[N] label) <int64[1] flat = {{-1}}> {{
            best = ArgMax<axis = 1>(x)
            row = ai.onnx.ml.ArrayFeatureExtractor(names, best)
            label = Reshape(row, flat)
        }}""")
    made.graph.initializer.add(name="names", data_type=TensorProto.STRING, dims=dims, string_data=names)
    return made.SerializeToString()


def test_labels_that_are_picked_from_a_table_of_strings():
    check(picking_from([f"émeu {i}".encode() for i in range(FEATURES)], [FEATURES]))


@pytest.mark.parametrize(
    ("names", "dims", "message"),
    [([b"cat"], [2], "'names'.*1 string"), ([], [0], "string .'names'"), ([b"cat"], [], "'names' must have rank")],
)
def test_a_bad_table_of_strings(names, dims, message):
    with pytest.raises(ModelError, match=message):
        Predictor(picking_from(names, dims))


def test_no_op_is_left_out():
    import_modules("oarlock.runtime.lower.onnx")
    below = {"TreeEnsemble", "ArrayFeatureExtractor", "CategoryMapper", "ZipMap"}
    lowered = {name.removeprefix("ai.onnx.ml.") for name in LOWERINGS if name.startswith("ai.onnx.ml.")}
    assert lowered == {node.op_type for node in SAMPLES} | below


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_test_of_a_tree_on_awkward_numbers(mode, dtype):
    attrs = trees("target", 2, 30, [mode], splits=[-np.inf, -1, 0, 1, np.inf, np.nan])
    check(file_of([regressor(**attrs)], dtype), AWKWARD.astype(dtype))


@pytest.mark.parametrize("attrs", [{}, {"aggregate_function": 0}, {"aggregate_function": 3}])
def test_trees_that_test_membership(attrs):
    check(file_of([ensemble(**attrs)], version=5), AWKWARD)


def test_the_transforms_have_the_standards_numbers():
    """ONNX Runtime takes 1 for the logistic function."""
    plain, softmax, logistic = (Predictor(file_of([ensemble(post_transform=n)])).run(ROWS)[0] for n in range(3))
    np.testing.assert_allclose(softmax, np.exp(plain) / np.exp(plain).sum(1, keepdims=True), rtol=1e-5)
    np.testing.assert_allclose(logistic, 1 / (1 + np.exp(-plain)), rtol=1e-5)


@pytest.mark.parametrize(("width", "base"), [(2, [0.25, -0.25]), (1, [-0.25])])
def test_the_label_of_two_classes_is_the_likelier(width, base):
    node = classifier([4, 8], width, positive=True, post_transform="LOGISTIC", base_values=base)
    label, chances = Predictor(file_of([node])).run(ROWS)
    assert label.tolist() == np.where(chances[:, 1] > chances[:, 0], 8, 4).tolist()


def test_a_row_has_the_same_bits_in_any_batch():
    predictor = Predictor(file_of([regressor(**trees("target", 2, 101))]))
    assert np.array_equal(predictor.run(ROWS)[0], np.concatenate([predictor.run(row[None])[0] for row in ROWS]))


@pytest.mark.parametrize(
    "nodes",
    [
        [ml("Scaler", offset=[2.0], scale=[0.5])],
        [ml("ArrayFeatureExtractor", "x picks")],
        [ml("Imputer", imputed_value_int64s=[9], replaced_value_int64=-1)],
        [ml("LabelEncoder", keys_int64s=[1], values_floats=[0.5])],
        [ml("LabelEncoder", keys_int64s=[1, -1, 0], values_strings=ANIMALS)],
        [
            ml("CategoryMapper", "x", "names", cats_int64s=[1, -1, 0], cats_strings=ANIMALS, default_string="cow"),
            ml("CategoryMapper", "names", cats_int64s=[5, 6], cats_strings=["cow", "dog"]),
        ],
    ],
    ids=lambda nodes: nodes[0].op_type,
)
def test_integer_rows(nodes):
    check(file_of(nodes, "int64", picks=[3, 0, 0]), ROWS.astype(np.int64))


def test_nan_is_imputed_and_encoded():
    check(file_of([ml("Imputer", imputed_value_floats=[3.0], replaced_value_float=np.nan)]), AWKWARD)
    check(file_of([ml("LabelEncoder", keys_floats=[1.0, np.nan, -1.0], values_int64s=[1, 2, 3])], version=4), AWKWARD)


def test_an_unknown_category_may_be_an_error():
    data = file_of([ml("OneHotEncoder", cats_int64s=[1, -1, 0], zeros=0)])
    check(data, ROWS.clip(-1, 1))
    with pytest.raises(InputError, match="none of the categories"):
        Predictor(data).run(ROWS)


def zipped(labels):
    """A classifier as skl2onnx writes it."""
    is_text = isinstance(labels[0], str)
    key, names = (TensorProto.STRING, "strings") if is_text else (TensorProto.INT64, "int64s")
    row = helper.make_map_type_proto(key, helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    chances = helper.make_value_info("chances", helper.make_sequence_type_proto(row))
    nodes = [classifier(labels, 3), helper.make_node("Identity", ["label"], ["best"])]
    nodes.append(ml("ZipMap", "y", "chances", **{f"classlabels_{names}": labels}))
    return file_of(nodes, outputs=[helper.make_tensor_value_info("best", key, ["n"]), chances])


@pytest.mark.parametrize("labels", [ANIMALS, [7, -2, 4]])
def test_labels_and_dicts(labels):
    data = zipped(labels)
    predictor, ours, theirs = Predictor(data), InferenceSession(data), peer(data)
    best, chances = theirs.run(None, {"x": ROWS})
    copied = pickle.loads(pickle.dumps(predictor))
    for got in (copied.run(ROWS), predictor.submit(ROWS).result(60), ours.run(None, {"x": ROWS})):
        np.testing.assert_array_equal(got[0], best, strict=True)
        assert got[1] == [pytest.approx(row, abs=1e-5) for row in chances]
    assert predictor.run(ROWS[:0])[1] == []
    assert [(y.type, y.shape) for y in ours.get_outputs()] == [(y.type, y.shape) for y in theirs.get_outputs()]


def test_interfaces_of_numbers_refuse_them(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(zipped(ANIMALS))
    with pytest.raises(ModelError, match="'best' holds strings"):
        inference.create_predictor(inference.Config(str(tmp_path)))
    with pytest.raises(RuntimeError, match="'chances' holds dicts"):
        InferenceSession(path).run_with_ort_values(["chances"], {"x": ROWS})


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        ([regressor(nodes_truenodeids=[1, 0, 5, 0, 0, 0, 0] * 5)], "has a cycle"),
        ([regressor(nodes_truenodeids=[0] * 35, nodes_falsenodeids=[0] * 35)], "has a cycle"),
        ([regressor(nodes_truenodeids=[7] * 35)], "a node that its tree lacks"),
        ([regressor(nodes_nodeids=[0] * 35)], "have one id"),
        ([regressor(nodes_featureids=[-1] * 35)], "features must be from 0"),
        ([regressor(nodes_featureids=[4] * 35)], "read 5 features, but a row has 4"),
        ([regressor(nodes_values=[1.0])], "nodes_values must list 35"),
        ([regressor(n_targets=1)], "targets must be from 0 to 0"),
        ([regressor(post_transform="PROBIT")], "post_transform='PROBIT' is not supported"),
        ([ensemble(nodes_trueleafs=[0, 0, 1, 1])], "has a cycle"),
        ([ensemble(nodes_truenodeids=[1, 0, 2, 6])], "does not exist"),
        ([ensemble(tree_roots=[4])], "tree_roots"),
        ([machine("RBF", [2, 3], prob_a=[1.0])], "a prob_a and a prob_b for each pair"),
        ([classifier(ANIMALS, 3), helper.make_node("Neg", ["label"], ["z"])], r"unsupported types: string \('label'\)"),
    ],
)
def test_faults_are_named_at_load(nodes, complaint):
    with pytest.raises(ModelError, match=complaint):
        Predictor(file_of(nodes))
