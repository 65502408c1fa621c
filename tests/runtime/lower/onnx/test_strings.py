"""Strings as categories and labels, and dicts of features, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, parser

from builders.ml_models import ml
from builders.onnx_models import check, noise, peer
from cases import assert_same_outputs
from oarlock.runtime import InputError, ModelError, Predictor
from oarlock.runtime.compat.onnxruntime import InferenceSession

A = np.array([["cat", "émeu"], ["", "yak"], ["dog", "cat"], ["gnu", "gnu"]], object)
B = np.array([["cat", "yak"], ["dog", "yak"], ["ant", "bee"], ["", "gnu"]], object)
KNOWN = '["dog", "cat", "émeu", ""]'
WORDS = 'Constant<value = string[2] {"yak", "cat"}>()'


def graph(text, functions=""):
    opsets = '["": 21, "ai.onnx.ml": 4, "own": 1]'
    return parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> main {text} {functions}")


def of_both(nodes, functions=""):
    constants = "<int64[1] one = {1}, int64[1] flat = {-1}>"
    return graph(f"(string[N, 2] a, string[N, 2] b) => (y) {constants} {{ {nodes} }}", functions)


@pytest.mark.parametrize(
    "nodes",
    [
        f"y = ai.onnx.ml.OneHotEncoder<cats_strings = {KNOWN}>(a)",
        f"y = ai.onnx.ml.LabelEncoder<keys_strings = {KNOWN}, values_int64s = [4, 3, 2, 1], default_int64 = -7>(a)",
        f'y = ai.onnx.ml.LabelEncoder<keys_strings = {KNOWN}, values_strings = ["cat", "x", "x", "yak"]>(a)',
        'y = ai.onnx.ml.LabelEncoder<keys_tensor = string[1] {"cat"}, values_tensor = string[1] {"p"},'
        ' default_tensor = string[1] {"q"}>(b)',
        f"y = ai.onnx.ml.CategoryMapper<cats_strings = {KNOWN}, cats_int64s = [4, 3, 2, 1]>(b)",
        "y = Equal(a, b)",
        "y = Identity(b)",
        "y = Shape(b)",
        f"w = {WORDS}  y = Equal(a, w)",
        f"w = {WORDS}  same = Equal(a, b)  y = Where(same, w, b)",
        'w = Constant<value_strings = ["gnu", "cat"]>()  y = Equal(w, b)',
        "c = Concat<axis = 1>(a, b)  t = Transpose(c)  y = Reshape(t, flat)",
        "c = Gather<axis = 1>(a, one)  d = ai.onnx.ml.ArrayFeatureExtractor(b, one)  y = Concat<axis = 0>(c, d)",
    ],
)
def test_known_and_unknown_strings(nodes):
    check(of_both(nodes), {"a": A, "b": B}, {"a": B.astype(str), "b": A[::-1]})


def test_a_function_may_give_strings():
    function = '<domain: "own", opset_import: ["": 21]> Joined(p, q) => (r) { r = Concat<axis = 0>(p, q) }'
    check(of_both("y = own.Joined(a, b)", function), {"a": A, "b": B})


@pytest.mark.parametrize(
    "keys", [[5, 3, 4, 9], [-(2**63), 1 - 2**63], [2**63 - 1, 2**63 - 3], [-(2**63), 4, 2**63 - 1]]
)
def test_integer_keys_close_together_and_far_apart(keys):
    made = graph("(int64[N] x) => (y) { y = ai.onnx.ml.LabelEncoder(x) }")
    made.graph.node[0].CopyFrom(ml("LabelEncoder", keys_int64s=keys, values_strings=list(map(str, keys))))
    check(made, {"x": np.array([*keys, 0, 6, 10, -(2**63), 2**63 - 2, 2**63 - 1])})


def test_an_unknown_category_may_be_an_error():
    predictor = check(of_both(f"y = ai.onnx.ml.OneHotEncoder<cats_strings = {KNOWN}, zeros = 0>(a)"))
    assert predictor.run([A[:1], B[:1]])[0].sum() == 2
    with pytest.raises(InputError, match="none of the categories"):
        predictor.run([A, B])


def test_what_is_fed_must_be_strings_of_the_declared_shape():
    predictor = check(of_both("y = Equal(a, b)"))
    assert predictor.run([A[:0], B[:0]])[0].shape == (0, 2)
    assert predictor.submit([A.tolist(), B]).result(60)[0].sum() == 3
    for wrong, complaint in [(noise(4, 2), "got float"), ([["a", None]], "got NoneType"), (A[0], "expected rank 2")]:
        with pytest.raises(InputError, match=f"input 'a'.*{complaint}"):
            predictor.run([wrong, B])


def test_a_session_takes_any_object_as_its_text():
    data = of_both("y = Concat<axis = 0>(a, b)").SerializeToString()
    ours, theirs = InferenceSession(data), peer(data)
    feed = {"a": np.array([[np.nan, 3], [None, "x"]], object), "b": [["p", "q"]]}
    assert_same_outputs(ours.run(None, feed), theirs.run(None, feed))
    assert [(x.type, x.shape) for x in ours.get_inputs()] == [(x.type, x.shape) for x in theirs.get_inputs()]


@pytest.mark.parametrize("nodes", ["y = Cast<to = 1>(a)", "y = Less(a, b)", "y = Equal(a, one)", "y = Optional(a)"])
def test_other_uses_are_refused(nodes):
    with pytest.raises(ModelError, match=r"unsupported types: string \('a'\)"):
        Predictor(of_both(nodes).SerializeToString())


@pytest.mark.parametrize(
    ("key", "vocabulary", "unknown"),
    [
        (TensorProto.STRING, {"string_vocabulary": ["u", "w", "v"]}, "?"),
        (TensorProto.INT64, {"int64_vocabulary": [7, -2, 900]}, 1),
    ],
)
def test_a_dict_of_features(key, vocabulary, unknown):
    made, (keys,) = graph("(float x) => (y) { y = Neg(x) }"), vocabulary.values()
    made.graph.node[0].CopyFrom(ml("DictVectorizer", **vocabulary))
    made.graph.input[0].type.CopyFrom(helper.make_map_type_proto(key, helper.make_tensor_type_proto(1, [])))
    feed = {"x": {keys[2]: 1.5, unknown: 9.0, keys[0]: -2.0}}
    predictor, data = check(made, feed), made.SerializeToString()
    assert predictor.run([{}])[0].tolist() == [[0, 0, 0]]
    assert InferenceSession(data).run(None, feed)[0].tolist() == [[-2, 0, 1.5]]
    assert InferenceSession(data).get_inputs()[0].type == peer(data).get_inputs()[0].type
    for wrong in ([1.0], {keys[0]: "many"}, {0.5: 1.0}):
        with pytest.raises(InputError, match="input 'x': expected"):
            predictor.run([wrong])
