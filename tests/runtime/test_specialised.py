"""Models that are compiled for a call: inputs of no declared rank, and weights that are fed."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from builders.onnx_models import check, model, noise, peer
from cases import assert_same_outputs
from oarlock.runtime import InputError, ModelError, Predictor, build, load
from oarlock.runtime.compat.onnxruntime import InferenceSession
from oarlock.runtime.variants import MOST_KEPT

X, W, B = noise(3, 4), noise(4, 5), noise(5)
LAYER = "(float[N, 4] x, float[4, 5] w, float[5] b) => (float[N, 5] y) { p = MatMul(x, w)  y = Add(p, b) }"


@pytest.fixture
def builds(monkeypatch):
    """An item for each compilation after a load's own."""
    made, original = [], build._build_variant
    monkeypatch.setattr(build, "_build_variant", lambda *given: made.append(1) or original(*given))
    return made


def described(ports):
    return [(port.name, port.type, port.shape) for port in ports]


def test_each_rank_is_compiled_once(builds):
    made = model("(float[] x) => (float[] y, s) { y = Tanh(x)  s = Shape(x) }")
    loaded = check(made, *({"x": noise(*shape)} for shape in [(2, 3), (5,), (1,), (4, 1), (2, 1, 3), (7,)]))
    assert len(builds) == 3
    assert [(spec.dtype, spec.shape, spec.has_rank) for spec in loaded.outputs] == [
        ("f4", (), False),
        ("i8", (), False),
    ]
    assert pickle.loads(pickle.dumps(loaded)).run([np.float32(0)])[0].shape == ()
    ours, theirs = InferenceSession(made.SerializeToString()), peer(made.SerializeToString())
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    assert ours.run(["y"], {"x": noise(1)})[0].shape == (1,)


def test_few_plans_are_kept():
    loaded = check(model("(float[] a, float[] b) => (y) { y = Add(a, b) }"))
    for m, n in np.ndindex(3, 4):
        assert loaded.run([np.ones([1] * m), np.ones([1] * n)])[0].ndim == max(m, n)
    assert len(loaded._model._models) == MOST_KEPT


@pytest.mark.timeout(60)
def test_threads_share_a_first_compilation(builds):
    loaded = check(model("(float[] x) => (y) { y = Neg(x) }"))
    with ThreadPoolExecutor(8) as threads:
        assert all(np.array_equal(y, -X) for (y,) in threads.map(loaded.run, [X] * 16))
    assert len(builds) == 1


def test_ops_that_need_fixed_sizes_get_those_that_are_fed():
    made = model("(float[] x, float[] w, int64[] s) => (float[] y) { c = Conv(x, w)  y = Reshape(c, s) }")
    feeds = [{"x": noise(1, 2, 5, 5), "w": noise(4, 2, k, k), "s": np.array(s)} for k, s in [(3, [-1]), (2, [8, 2, 4])]]
    check(made, *feeds)


def test_a_rank_that_the_ops_cannot_take_is_an_input_error():
    loaded = check(model("(float[] x) => (y) { y = Softmax<axis = 1>(x) }"))
    for _ in range(2):
        with pytest.raises(InputError, match=r"cannot be fed 'x' of shape \[5\]: Softmax 'y': there is no axis 1"):
            loaded.run(B)
    np.testing.assert_allclose(loaded.run(X)[0].sum(1), 1, 1e-5)


def test_open_ranks_with_guesses_and_strings():
    made = model("(float[] x, string[] s) => (y, t) { y = Squeeze(x)  t = Transpose(s) }")
    check(made, *({"x": noise(*shape), "s": np.full(shape, "a", object)} for shape in [(2, 3), (1, 3), (2, 1, 1)]))


def test_sequences_of_no_declared_rank():
    loaded = check(model("(seq(float[]) s) => (n) { n = SequenceLength(s) }"), {"s": [X, W]}, {"s": [B]})
    assert loaded.run([[]]) == [0]
    with pytest.raises(InputError, match="expected tensors of one rank"):
        loaded.run([[X, B]])


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        ("y = own.Mystery(x)", "unsupported ops: own.Mystery"),
        ("y = Add(x, ghost)", "'ghost', which nothing computes"),
        ('y = Gelu<approximate = "roughly">(x)', "approximate='roughly' is not supported"),
    ],
)
def test_faults_that_no_rank_mends_are_found_at_load(nodes, complaint):
    with pytest.raises(ModelError, match=complaint):
        Predictor(model(f"(float[] x) => (float[] y) {{ {nodes} }}", 20).SerializeToString())


def test_weights_that_are_fed(builds):
    loaded = check(model(LAYER, w=W, b=B), {"x": X})
    constant = check(model(LAYER.replace(", float[4, 5] w, float[5] b", ""), w=W, b=B))
    assert loaded.explain() == constant.explain() and not builds
    assert [spec.name for spec in loaded.inputs + loaded.overridable] == ["x", "w", "b"]
    for fed in ({"b": -B, "w": 2 * W}, {"w": -W}, {}, {"w": 3 * W, "b": B}, {"w": W}):
        assert_same_outputs(loaded.run({"x": X} | fed), [X @ fed.get("w", W) + fed.get("b", B)])
    assert len(builds) == 2
    with pytest.raises(InputError, match=r"input 'w': expected shape \[4, 5\]"):
        loaded.run({"x": X, "w": X})


@pytest.mark.parametrize("version", [3, 4])
def test_a_session_overrides_what_onnx_runtime_does(version):
    made = model(LAYER, w=W, b=B)
    made.ir_version = version
    ours, theirs = InferenceSession(made.SerializeToString()), peer(made.SerializeToString())
    listed = described(theirs.get_overridable_initializers())
    assert described(ours.get_overridable_initializers()) == listed and bool(listed) == (version > 3)
    feed = {"x": X} | {name: noise(*shape) + 1 for name, _, shape in listed}
    assert_same_outputs(ours.run(None, feed), theirs.run(None, feed))


def test_a_large_file_is_read_again_and_must_not_have_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "_MOST_KEPT_PARSED", 0)
    (path := tmp_path / "net.onnx").write_bytes(model(LAYER, w=W, b=B).SerializeToString())
    loaded = Predictor(path)
    assert_same_outputs(loaded.run({"x": X, "b": -B}), [X @ W - B])
    path.write_bytes(model(LAYER, w=W, b=-B).SerializeToString())
    with pytest.raises(InputError, match="has changed since the model was loaded"):
        loaded.run({"x": X, "w": W})
