"""Forms of a file that change nothing in what it computes: the order of nodes, idle parts, and sparse weights."""

import random

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from builders.onnx_models import model, noise
from oarlock.runtime import ModelError, Predictor

X = noise(2, 3)


def answer(made, *inputs):
    return Predictor(made.SerializeToString()).run([X, *inputs])[0]


def shuffle(graph, rng):
    nodes = [*graph.node]
    rng.shuffle(nodes)
    del graph.node[:]
    graph.node.extend(nodes)
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        shuffle(attribute.g, rng)


@pytest.mark.parametrize("seed", range(10))
def test_nodes_in_any_order(seed):
    """Only the innermost graphs read `a`, `b` and `w`, and one of them gives `b` as it is."""
    function = '<domain: "own", opset_import: ["": 18]> Twice(i) => (o) { m = Neg(i)  n = Sub(m, i)  o = Neg(n) }'
    text = """(float[2, 3] x, bool c) => (y) {
        a = Abs(x)  b = Neg(x)  two = Constant<value_int = 2>()
        looped = Loop(two, "", x) <body = trip(int64 i, bool on, h) => (on, next) {
            twice = own.Twice(h)
            picked = If(c) <
                then_branch = t() => (p) { r = Mul(a, twice)  p = Add(r, w) }, else_branch = e() => (b) { }
            >
            next = Add(picked, h)
        }>
        y = Neg(looped)
    }"""
    made, rng = model(text, 18, function, w=np.float32(1)), random.Random(seed)
    shuffle(made.graph, rng)
    shuffle(made.functions[0], rng)
    once = abs(X) * 2 * X + 1 + X
    np.testing.assert_allclose(answer(made, np.array(True)), -(abs(X) * 2 * once + 1 + once), rtol=1e-5)
    np.testing.assert_allclose(answer(made, np.array(False)), X, rtol=1e-5)


def test_a_long_chain_backwards():
    nodes = " ".join(f"t{index + 1} = Identity(t{index})" for index in reversed(range(5000)))
    np.testing.assert_array_equal(answer(model(f"(float[2, 3] t0) => (t5000) {{ {nodes} }}")), X)


def test_a_cycle_through_a_branch():
    text = """(float[2, 3] x, bool c) => (y) {
        t = If(c) <then_branch = t() => (p) { p = Abs(y) }, else_branch = e() => (q) { q = Abs(x) }>  y = Neg(t)
    }"""
    with pytest.raises(ModelError, match="has a cycle"):
        answer(model(text))


def test_what_nothing_reads_may_have_any_type():
    made = model('(float[2, 3] x, string[1] labels) => (y) { note = Constant<value_string = "a">()  y = Neg(x) }')
    made.graph.node[1].attribute.append(helper.make_attribute("__origin", "layer 1"))
    made.graph.initializer.append(helper.make_tensor("labels", TensorProto.STRING, [1], [b"cat"]))
    made.graph.initializer.append(helper.make_tensor("idle", TensorProto.FLOAT8E5M2, [1], [1]))
    np.testing.assert_array_equal(answer(made), -X)
    made.graph.node[1].input[0] = "idle"
    with pytest.raises(ModelError, match=r"unsupported types: float8e5m2 \('idle'\)"):
        answer(made)


def with_sparse(indices, dims=(2, 3), as_constant=False):
    values = numpy_helper.from_array(np.float32([10, 20][: len(indices)]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), dims)
    made = model("(float[2, 3] x) => (y) { y = Add(x, w) }")
    if as_constant:
        made.graph.node.append(helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        made.graph.sparse_initializer.append(sparse)
    return made


@pytest.mark.parametrize("as_constant", [False, True])
@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]], []])
def test_a_sparse_weight(indices, as_constant):
    dense = np.float32([[0, 10, 0], [0, 0, 20]]) * bool(indices)
    np.testing.assert_array_equal(answer(with_sparse(indices, as_constant=as_constant)), X + dense)


@pytest.mark.parametrize(
    ("indices", "dims", "message"),
    [
        ([1, 6], (2, 3), "an index lies outside its shape"),
        ([[0, 3]], (2, 3), "an index lies outside its shape"),
        ([-1], (2, 3), "an index lies outside its shape"),
        ([[0, 1, 2]], (2, 3), "needs one integer index or one row of them"),
        ([1], (2, -3), "its shape is damaged"),
        ([1], (2**20, 2**20), "is limited to .* bytes of sparse tensors"),
    ],
)
def test_a_damaged_sparse_weight(indices, dims, message):
    with pytest.raises(ModelError, match=f"sparse tensor 'w': .*{message}"):
        answer(with_sparse(indices, dims))
