"""OrtValue and IOBinding. A test that takes `ort` or `session` holds for the real ONNX Runtime too."""

import gc
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as real
import pytest

from builders.onnx_models import model
from oarlock.runtime.compat import onnxruntime as ours
from oarlock.runtime.compat.onnxruntime._type_helper import TypeHelper

MODEL = """
    <ir_version: 8, opset_import: ["" : 17]>
    g (float[n, 2] x) => (float[n, 2] negated, int64[2] sizes, float[n, 2] same, float[2] fixed, float total)
    <float[2] w = {3, 4}>
    {
        negated = Neg(x)
        sizes = Shape(x)
        same = Identity(x)
        fixed = Identity(w)
        total = ReduceSum<keepdims = 0>(x)
    }
"""
DTYPES = ["float32", "float64", "float16", "int8", "uint8", "int16", "int32", "int64", "bool"]
only_ours = pytest.mark.parametrize("ort", [ours], ids=["ours"])


def load(ort):
    return ort.InferenceSession(onnx.parser.parse_model(MODEL).SerializeToString())


def place(array):
    return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data


@pytest.fixture(params=[ours, real], ids=["ours", "real"])
def ort(request):
    return request.param


@pytest.fixture
def session(ort):
    return load(ort)


@pytest.fixture
def x():
    return np.float32([[1, 2], [3, 4]])


@pytest.fixture
def binding(session, x):
    made = session.io_binding()
    made.bind_cpu_input("x", x)
    return made


@pytest.mark.parametrize("name", ["OrtValue", "IOBinding"])
def test_every_public_name_is_the_originals(name):
    assert {each for each in dir(getattr(ours, name)) if each[0] != "_"} <= set(dir(getattr(real, name)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (2, 3), (0, 3)])
def test_a_value_describes_itself_as_the_original_does(dtype, shape):
    getters = ["shape", "data_type", "element_type", "tensor_size_in_bytes", "device_name", "has_value", "is_tensor"]
    getters += ["is_sparse_tensor", "is_tensor_sequence", "__dlpack_device__"]
    original = real.OrtValue.ortvalue_from_numpy(np.ones(shape, dtype))
    for value in (
        ours.OrtValue.ortvalue_from_numpy(np.ones(shape, dtype)),
        ours.OrtValue.ortvalue_from_shape_and_type(shape, np.dtype(dtype).type),
        ours.OrtValue.ortvalue_from_shape_and_type(shape, original.element_type()),
    ):
        assert [getattr(value, name)() for name in getters] == [getattr(original, name)() for name in getters]


def test_a_value_shares_contiguous_memory_and_copies_the_rest(ort, x):
    shared, copied = ort.OrtValue.ortvalue_from_numpy(x), ort.OrtValue.ortvalue_from_numpy(x.T)
    views = [shared.numpy(), np.asarray(shared), ort.OrtValue.from_dlpack(x).numpy()]
    assert {shared.data_ptr(), *(view.ctypes.data for view in views)} == {x.ctypes.data}
    shared.update_inplace(np.float32([5, 6, 7, 8]))
    assert (x.tolist(), copied.numpy().tolist()) == ([[5, 6], [7, 8]], [[1, 3], [2, 4]])
    shared.update_inplace(copied)
    assert x.tolist() == [[1, 3], [2, 4]]
    assert not np.shares_memory(np.array(shared), x)


def test_a_value_goes_out_through_dlpack(x):
    assert np.shares_memory(np.from_dlpack(ours.OrtValue.ortvalue_from_numpy(x)), x)


def test_values_are_fed_and_returned(ort, session, x):
    feed = {"x": ort.OrtValue.ortvalue_from_numpy(x)}
    sizes, negated = session.run_with_ort_values(["sizes", "negated"], feed)
    assert sizes.numpy().tolist() == [2, 2]
    assert session.run(["negated"], {"x": negated})[0].tolist() == x.tolist()
    assert [value.shape() for value in session.run_with_ort_values(None, feed)] == [[2, 2], [2], [2, 2], [2], []]
    with pytest.raises(Exception, match=r"float") as raised:
        session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(x.astype(float))})
    assert raised.typename == "InvalidArgument"


def test_each_run_reads_and_writes_the_callers_memory(ort, session, x):
    binding, negated, total = ort.IOBinding(session), np.zeros_like(x), np.zeros((), np.float32)
    sizes = np.zeros(2, np.int64)
    binding.bind_input("x", *place(x))
    binding.bind_output("negated", *place(negated))
    binding.bind_output("total", "cpu", 0, onnx.TensorProto.FLOAT, [], total.ctypes.data)
    binding.bind_ortvalue_output("sizes", ort.OrtValue.ortvalue_from_numpy(sizes))
    for _ in range(2):
        x += 1
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert (negated.tolist(), total, sizes.tolist()) == ((-x).tolist(), x.sum(), [2, 2])
    assert binding.get_outputs()[0].data_ptr() == negated.ctypes.data
    assert not np.shares_memory(binding.copy_outputs_to_cpu()[0], negated)


def test_an_output_with_no_buffer_keeps_its_first_until_it_is_bound_again(session, binding, x):
    for name in ("same", "fixed", "negated", "same"):
        binding.bind_output(name)
    session.run_with_iobinding(binding)
    same, fixed, negated = (value.numpy() for value in binding.get_outputs())
    assert not np.shares_memory(same, x)
    x += 1
    session.run_with_iobinding(binding)
    assert (same.tolist(), fixed.tolist(), negated.tolist()) == (x.tolist(), [3, 4], (-x).tolist())
    binding.bind_cpu_input("x", x[:1])
    with pytest.raises(RuntimeError, match=r"shape|bind it again"):
        session.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    binding.bind_output("negated")
    session.run_with_iobinding(binding)
    assert [each.tolist() for each in binding.copy_outputs_to_cpu()] == [[[-2, -3]]]
    assert negated.tolist() == (-x).tolist()


def test_an_output_becomes_the_next_input(session, binding, x):
    for _ in range(3):
        binding.bind_output("negated")
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("x", binding.get_outputs()[0])
        gc.collect()
    assert binding.copy_outputs_to_cpu()[0].tolist() == (-x).tolist()


def test_an_initialiser_that_is_also_an_input_may_be_bound(ort):
    made = model("(float[N] x, float[1] w) => (float[N] y) { y = Add(x, w) }", w=np.float32([1]))
    session, w, y = ort.InferenceSession(made.SerializeToString()), np.float32([5]), np.zeros(2, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", np.float32([1, 2]))
    binding.bind_output("y", *place(y))
    session.run_with_iobinding(binding)
    assert y.tolist() == [2, 3]
    binding.bind_input("w", *place(w))
    for addend in (5, 7):
        w[0] = addend
        session.run_with_iobinding(binding)
        assert y.tolist() == [1 + addend, 2 + addend]


@only_ours
def test_an_output_that_is_listed_twice_may_be_bound(ort):
    made = model("(float[N] x) => (y, y, z) { y = Neg(x)  z = Abs(x) }")
    session, (y, z) = ort.InferenceSession(made.SerializeToString()), np.zeros((2, 2), np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", np.float32([1, -2]))
    binding.bind_output("z", *place(z))
    binding.bind_output("y", *place(y))
    session.run_with_iobinding(binding)
    assert (y.tolist(), z.tolist()) == ([-1, 2], [1, 2])


def test_an_empty_input_needs_no_address(session, binding):
    binding.bind_input("x", "cpu", 0, np.float32, [0, 2], 0)
    binding.bind_output("sizes")
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [0, 2]


@only_ours
def test_an_output_may_overwrite_an_input(session, binding, x):
    binding.bind_output("negated", *place(x))
    binding.bind_output("same")
    session.run_with_iobinding(binding)
    assert (x.tolist(), binding.copy_outputs_to_cpu()[1].tolist()) == ([[-1, -2], [-3, -4]], [[1, 2], [3, 4]])


@pytest.mark.parametrize(("shape", "dtype"), [((1, 2), "f4"), ((3, 2), "f4"), ((4,), "f4"), ((2, 2), "i4")])
def test_a_buffer_that_does_not_fit_is_refused(ort, session, binding, shape, dtype):
    fitting, unfit = np.zeros(2, np.int64), np.zeros(shape, dtype)
    binding.bind_output("sizes", *place(fitting))
    binding.bind_output("negated", *place(unfit))
    with pytest.raises(RuntimeError, match=r"'negated' is float32 \[2, 2\], but its buffer" if ort is ours else None):
        session.run_with_iobinding(binding)
    assert not unfit.any()


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        ("b.bind_cpu_input('z', x)", RuntimeError, "unknown input 'z'"),
        ("b.bind_cpu_input('x', x.tolist())", RuntimeError, "expected a numpy array"),
        ("b.bind_cpu_input('x', x.astype(float)); run(b)", RuntimeError, "'x': expected float32"),
        ("b.clear_binding_inputs(); run(b)", RuntimeError, r"\['x'\] are missing"),
        ("b.clear_binding_outputs(); run(b)", RuntimeError, "no output is bound"),
        ("b.bind_output('z'); run(b)", RuntimeError, "unknown output 'z'"),
        ("b.bind_output('same', buffer_ptr=x.ctypes.data)", ValueError, "needs an element_type and a shape"),
        ("b.bind_output('same', 'cpu', 0, 1, [2, 2], 0)", RuntimeError, "0 is not the address"),
        ("b.bind_output('same', 'cpu', 0, 1, [-1, 2], x.ctypes.data)", RuntimeError, "negative size"),
        ("b.bind_output('same', 'cpu', 0, 99, [2, 2], x.ctypes.data)", RuntimeError, "99 are not supported"),
        ("load(ort).run_with_iobinding(b)", ValueError, "another session"),
        ("o = ort.RunOptions(); o.terminate = True; run(b, o)", RuntimeError, "terminate"),
        ("ort.OrtValue.ortvalue_from_numpy(x * 1j)", RuntimeError, "complex64 are not supported"),
        ("ort.OrtValue.from_dlpack(x.T)", RuntimeError, "not contiguous"),
        ("ort.OrtValue.ortvalue_from_numpy(x).update_inplace(x[0])", RuntimeError, "expected 4 element"),
        ("ort.OrtValue.ortvalue_from_numpy(x).update_inplace([1])", TypeError, "got list"),
    ],
)
def test_mistakes_raise_the_originals_classes(ort, session, binding, x, mistake, error, message):
    binding.bind_output("negated")
    with pytest.raises(error, match=message if ort is ours else None):
        exec(mistake, {"b": binding, "run": session.run_with_iobinding, "x": x, "ort": ort, "load": load})


@only_ours
@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        ("b.bind_input('x', 'cuda', 0, 1, [2, 2], x.ctypes.data)", RuntimeError, "input 'x' .* device 'cuda'"),
        ("b.bind_output('same', 'cuda')", RuntimeError, "output 'same' .* device 'cuda'"),
        ("Value.ortvalue_from_numpy(x, 'cuda')", RuntimeError, "device 'cuda'"),
        ("Value.ortvalue_from_shape_and_type([2], 1, 'dml')", RuntimeError, "device 'dml'"),
        ("Value.ortvalue_from_shape_and_type([2**25, 2**25], 1)", MemoryError, "an OrtValue"),
        ("Value.from_dlpack([1])", TypeError, "has __dlpack__"),
        ("Value.ortvalue_from_numpy(x).update_inplace(x.view('i4'))", RuntimeError, "of float32, got 4 of int32"),
        ("x.setflags(False); b.bind_ortvalue_output('same', Value.ortvalue_from_numpy(x))", RuntimeError, "read-only"),
        ("b.bind_ortvalue_output('same', x)", TypeError, "expected an OrtValue"),
        ("b.bind_output('same'); b.copy_outputs_to_cpu()", RuntimeError, r"\['same'\] have no value"),
    ],
)
def test_what_cannot_be_done_safely_is_refused(binding, x, mistake, error, message):
    with pytest.raises(error, match=message):
        exec(mistake, {"b": binding, "x": x, "Value": ours.OrtValue})


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_ports_type_is_translated(dtype, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(**{name: f"torch.{name}" for name in DTYPES}))
    name = real.OrtValue.ortvalue_from_numpy(np.ones(1, dtype)).data_type()
    assert np.dtype(TypeHelper.ort_type_to_numpy_type(name)) == dtype
    assert TypeHelper.ort_type_to_torch_type(name) == f"torch.{dtype}"
    with pytest.raises(ValueError, match="unknown type"):
        TypeHelper.ort_type_to_numpy_type(f"seq({name})")


def test_what_optimum_imports_and_reads_is_there(script, tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    code = """
        from oarlock.runtime import compat
        compat.install()
        from onnxruntime import InferenceSession, IOBinding
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        session = InferenceSession("model.onnx")
        print(session._model_path, TypeHelper.ort_type_to_numpy_type(session.get_inputs()[0].type).__name__)
    """
    assert script(code) == f"{tmp_path / 'model.onnx'} float32"
