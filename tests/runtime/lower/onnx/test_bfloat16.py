"""bfloat16, against ONNX Runtime's casts and ml_dtypes' arithmetic."""

import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto, helper

from builders.onnx_models import model, noise, peer
from oarlock.runtime import ModelError, Predictor
from oarlock.runtime.compat.onnxruntime import InferenceSession, OrtValue

X, W = noise(3, 4).astype(bfloat16), noise(4, 4).astype(bfloat16)
ROUND_TRIP = "(float[N] x) => (float[N] y) { h = Cast<to = 16>(x)  y = Cast<to = 1>(h) }"


def load(text, **more):
    return Predictor(model(text, 22, **more).SerializeToString())


def wide(x):
    return x.astype(np.float32)


def test_a_cast_rounds_as_onnx_runtime_does():
    """Every bfloat16, with the floats just beside it and around the tie above it."""
    bits = (np.arange(1 << 16, dtype=np.uint32) << 16)[:, None] + np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    x = bits.ravel().view(np.float32)
    (y,), (want,) = load(ROUND_TRIP).run(x), peer(model(ROUND_TRIP).SerializeToString(), False).run(None, {"x": x})
    is_number = ~np.isnan(x)
    np.testing.assert_array_equal(y.view(np.uint32)[is_number], want.view(np.uint32)[is_number])
    assert np.isnan(y[~is_number]).all()


@pytest.mark.parametrize(
    ("nodes", "want"),
    [
        ("p = MatMul(x, w)  y = Relu(p)", np.maximum(wide(X) @ wide(W), 0).astype(bfloat16)),
        ("p = Mul(x, x)  y = Cast<to = 1>(p)", wide(X * X)),
        ("c = Constant<value_float = 0.3>()  h = CastLike(c, x)  y = Mul(x, h)", X * bfloat16(0.3)),
        ("c = Constant<value = bfloat16 {16256}>()  y = Add(x, c)", X + bfloat16(1)),
        ("s = Shape(x)  y = ConstantOfShape<value = bfloat16[1] {16256}>(s)", np.ones_like(X)),
        ("y = Less(x, x)", X < X),
        ("p = Abs(x)  y = Cast<to = 12>(p)", np.abs(wide(X)).astype(np.uint32)),
        ("y = own.Square(x)", X * X),
    ],
)
def test_types_and_values(nodes, want):
    square = '<domain: "own", opset_import: ["": 22]> Square(p) => (q) { q = Mul(p, p) }'
    predictor = load(f"(bfloat16[N, 4] x) => (y) {{ {nodes} }}", functions=square, w=W)
    assert (predictor.inputs[0].dtype, predictor.outputs[0].dtype) == (X.dtype, want.dtype)
    for x in (X, wide(X)):
        np.testing.assert_array_equal(predictor.run(x)[0], want, strict=True)


def test_through_a_branch():
    sides = "then_branch = t() => (bfloat16[3, 4] p) { p = Mul(x, x) }, else_branch = e() => (q) { q = Neg(x) }"
    predictor = load(f"(bfloat16[3, 4] x, bool c) => (bfloat16[3, 4] y) {{ y = If(c) <{sides}> }}")
    for condition, want in ((True, X * X), (False, -X)):
        np.testing.assert_array_equal(predictor.run([X, condition])[0], want, strict=True)


def test_only_ports_need_ml_dtypes(monkeypatch):
    made = model("(float[2] x) => (y) { f = Cast<to = 1>(w)  y = Add(x, f) }")
    made.graph.initializer.append(helper.make_tensor("w", TensorProto.BFLOAT16, [2], [1.5, -2]))
    ported = model("(bfloat16[2] x) => (y) { y = Neg(x) }").SerializeToString()
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert Predictor(made.SerializeToString()).run(np.float32([1, 1]))[0].tolist() == [2.5, -1]
    with pytest.raises(ModelError, match="'x' is bfloat16, which needs ml_dtypes"):
        Predictor(ported)


def test_a_session_takes_it_as_arrays_and_as_values():
    session = InferenceSession(model("(bfloat16[3, 4] x) => (y) { y = Neg(x) }").SerializeToString())
    assert session.get_inputs()[0].type == session.get_outputs()[0].type == "tensor(bfloat16)"
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], -X, strict=True)
    value = OrtValue.ortvalue_from_numpy_with_onnx_type(X.view(np.uint16), TensorProto.BFLOAT16)
    (y,) = session.run_with_ort_values(None, {"x": value})
    assert y.element_type() == TensorProto.BFLOAT16
    binding, room = session.io_binding(), np.zeros_like(X)
    binding.bind_ortvalue_input("x", y)
    binding.bind_output("y", "cpu", 0, TensorProto.BFLOAT16, X.shape, room.ctypes.data)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(room, X)
