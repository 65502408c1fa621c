"""Naming an ONNX model, its external data and declarations, and the errors for those that are wrong."""

import numpy as np
import onnx
import pytest

from builders.onnx_models import model, noise
from oarlock.ops.tensor.elementwise import FUNCTIONS
from oarlock.runtime import InputError, ModelError, Predictor
from oarlock.runtime.lower.discover import import_modules
from oarlock.runtime.lower.onnx.model import LOWERINGS

import_modules("oarlock.runtime.lower.onnx")  # a load imports only the families that it needs

X, W = noise(2, 3), noise(3, 4)


def linear():
    return model("(float[batch, 3] x) => (float[batch, 4] y) { y = MatMul(x, w) }", w=W)


def assert_linear(source):
    np.testing.assert_allclose(Predictor(source).run([X])[0], X @ W, atol=1e-6)


def refusal(source, *rest):
    with pytest.raises(ModelError) as raised:
        Predictor(source.SerializeToString() if isinstance(source, onnx.ModelProto) else source, *rest)
    return str(raised.value)


def save_apart(path, location="weights.bin"):
    """With the weights in a file of their own, which the model calls `location`."""
    onnx.save(linear(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    made = onnx.load(path, load_external_data=False)
    made.graph.initializer[0].external_data[0].value = location
    path.write_bytes(made.SerializeToString())
    return path


@pytest.mark.parametrize("name", ["net.onnx", "__model__", "sub/net.onnx"])
def test_a_file_a_folder_a_prefix_or_bytes(tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(linear().SerializeToString())
    for source in (path, tmp_path, path.with_suffix(""), path.read_bytes()):
        assert_linear(source)


def test_a_folder_of_several_models_and_a_second_argument(tmp_path):
    for name in ("a.onnx", "b.onnx"):
        onnx.save(linear(), tmp_path / name)
    assert "several models, so name one: a.onnx, b.onnx" in refusal(tmp_path)
    assert "leave out the second argument" in refusal(tmp_path / "a.onnx", tmp_path / "b.onnx")


def test_external_data(tmp_path):
    path, weights = save_apart(tmp_path / "net.onnx"), tmp_path / "weights.bin"
    assert_linear(path)
    assert "must be loaded by its path" in refusal(path.read_bytes())
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "tensor 'w': its external data, 'weights.bin', is cut short" in refusal(path)
    weights.unlink()
    assert refusal(path) == f"{path}: tensor 'w': its external data, 'weights.bin', is missing"


@pytest.mark.parametrize("location", ["../outside.bin", "{}/outside.bin", "link.bin"])
def test_external_data_stays_in_the_folder(tmp_path, location):
    (tmp_path / "net").mkdir()
    (tmp_path / "outside.bin").write_bytes(W.tobytes())
    (tmp_path / "net" / "link.bin").symlink_to(tmp_path / "outside.bin")
    assert "out of the model's folder" in refusal(save_apart(tmp_path / "net" / "net.onnx", location.format(tmp_path)))


def test_a_cache_made_of_links(tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    save_apart(tmp_path / "blobs" / "1f", "net.onnx_data")
    (tmp_path / "snapshot" / "net.onnx").symlink_to("../blobs/1f")
    (tmp_path / "snapshot" / "net.onnx_data").symlink_to("../blobs/weights.bin")
    assert_linear(tmp_path / "snapshot")


def test_ports_and_metadata():
    made = model("(float[batch, 3] x, float[3, 4] w) => (float[1, 7] y) { y = MatMul(x, w) }", w=W)
    onnx.helper.set_model_props(made, {"character": "一\n丁"})
    predictor = Predictor(made.SerializeToString())
    (x,), (y,) = predictor.inputs, predictor.outputs
    assert (x.name, x.shape, x.dim_names, y.shape) == ("x", (None, 3), ("batch", None), (None, 4))
    assert predictor.metadata == {"character": "一\n丁"}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64", "bool"])
def test_weights_stored_as_lists(dtype):
    array = np.array([-3, 0, 100]).astype(dtype)
    made = model("() => (float[3] y) { y = Identity(w) }")
    made.graph.initializer.append(
        onnx.helper.make_tensor("w", onnx.helper.np_dtype_to_tensor_dtype(array.dtype), [3], array)
    )
    np.testing.assert_array_equal(Predictor(made.SerializeToString()).run([])[0], array, strict=True)


def test_all_that_is_unsupported_is_named_at_once():
    text = """(float[2] x, complex64[1] s, bool c) => (float[2] y) {
        a = own.Pair(x)  b = own.Pair(x)  d = own.Mystery(x)  f = Relu<colour = 1>(x)  h = Cast<to = 17>(x)
        y = If(c) <then_branch = t() => (float[2] p) { p = own.F(x) }, else_branch = e() => (float[2] q) { q = Abs(x) }>
    }"""
    assert refusal(model(text)).endswith(
        "unsupported ops: own.F (1), own.Mystery (1), own.Pair (2); unsupported attributes: Relu.colour (1); "
        "unsupported types: complex64 ('s'), float8e4m3fn ('h')"
    )


@pytest.mark.parametrize(
    ("nodes", "opset", "message"),
    [
        ("y = Abs(x)", 999, "uses opset 999"),
        ("y = PRelu(x, x)", 6, "PRelu of opset 6 (1)"),
        ("y = Abs(z)", 18, "Abs 'y': reads 'z', which nothing computes"),
        ("z = Abs(x)", 18, "nothing computes the output 'y'"),
        ("y, z = Abs(x)", 18, "Abs 'y': output 'z' is not supported"),
        ("y = Abs(x, n)", 18, "Abs 'y': input 'n' is not supported"),
        ("k = NonZero(n) y = ReduceSum(x, k)", 18, "ReduceSum 'y': input 'k' must be known at load"),
        ('[pick] y = Gelu<approximate = "fast">(x)', 20, "Gelu 'y' (node 'pick'): attribute approximate='fast'"),
        ("y = GroupNormalization<num_groups = 0>(x, x, x)", 21, "attribute num_groups must be from 1 to"),
        ("y = Trilu(n)", 18, "Trilu 'y': input 'n' must have rank from 2 to 8, got int64[1]"),
        ("y, i = TopK(x, x)", 18, "TopK 'y': input 'x' must be one number"),
        ("y = Unsqueeze<axes = [0, 0]>(x)", 11, "name one axis twice"),
        ("y = Abs(t)  t = Neg(u)  u = Neg(t)", 18, "Neg 't': depends on its own result, so the graph has a cycle"),
        ("y = Abs(t)  t = Neg(x)  t = Abs(x)", 18, "two values have that name"),
        ("y = Abs(y)", 18, "reads 'y', which nothing computes"),
        ("y = Softmax<axis = 2>(x)", 18, "there is no axis 2 in a tensor of rank 2"),
    ],
)
def test_a_fault_names_its_node(nodes, opset, message):
    assert message in refusal(model(f"(float[N, 3] x, int64[1] n) => (float[N] y) {{ {nodes} }}", opset))


def test_a_bug_in_a_lowering_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setitem(LOWERINGS, "MatMul", LOWERINGS["MatMul"]._replace(translate=lambda e, op: op.inputs()[2]))
    with pytest.raises(IndexError):
        Predictor(linear().SerializeToString())


def test_a_function_that_calls_itself():
    function = '<domain: "own", opset_import: ["": 18, "own": 1]> Again(a) => (b) { b = own.Again(a) }'
    assert "limited to 32 levels" in refusal(model("(float[2] x) => (float[2] y) { y = own.Again(x) }", 18, function))


def test_every_truncation_is_refused():
    data = model("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=noise(2))
    del data.opset_import[1:]
    data = data.SerializeToString()
    for length in range(len(data)):
        assert refusal(data[:length])


@pytest.mark.parametrize(
    ("nodes", "index"),
    [("y = Gather(x, i)", [[3, 0]]), ("y = Gather(x, i)", [[-4, 0]]), ("y = GatherND(x, i)", [[0, 3]])],
)
def test_a_bad_index_is_an_input_error(nodes, index):
    made = model(f"(float[N, M] x, int64[1, 2] i) => (float[N] y) {{ {nodes} }}")
    with pytest.raises(InputError, match=r"Gather(ND)? 'y'.*outside \[0, 3\)"):
        Predictor(made.SerializeToString()).run([noise(3, 3), np.array(index)])


def test_arithmetic_on_sizes_may_be_thousands_of_steps_deep():
    made = model(
        "(int32[1, 1, 2, 3] x) => (int32[] y) { y = MaxPool<kernel_shape = [255, 2], pads = [127, 0, 127, 0]>(x) }"
    )
    (y,) = Predictor(made.SerializeToString()).run([np.array([[[[1, 5, 2], [4, 0, 7]]]], np.int32)])
    assert y.tolist() == [[[[5, 7], [5, 7]]]]


def test_a_bug_in_folding_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "tanh", lambda x, a, b: x.reshape(7))
    made = model("(float[2] x) => (float[2] y) { t = Tanh(w)  y = Add(x, t) }", w=np.ones(2, np.float32))
    with pytest.raises(ValueError, match="cannot reshape") as caught:
        Predictor(made.SerializeToString())
    assert not isinstance(caught.value, ModelError)
