"""Quantised ops one at a time. Sums are compared with numpy's, since ONNX Runtime's saturate on some CPUs."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from builders.onnx_models import model, noise, peer, steps
from oarlock.runtime import ModelError, Predictor

pytest.importorskip("onnxruntime", minversion="1.32")

F, U8, I8 = np.float32, np.uint8, np.int8
SIGNS = pytest.mark.parametrize("dtype", [U8, I8])
BOTH_SIGNS = pytest.mark.parametrize(("dtype", "weight_type"), list(itertools.product([U8, I8], repeat=2)))
PER_CHANNEL = pytest.mark.parametrize("per_channel", [False, True])


def levels(dtype, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(256, size=shape, dtype=U8).view(dtype)


def middle(dtype, offset):
    return dtype(offset + 128 * (dtype is U8))


def of_node(node, x, opset=19, **constants):
    """With a batch of any size. An op's name may begin with "ms."."""
    dims = ", ".join(["N", *map(str, x.shape[1:])])
    kind = "float" if x.dtype == F else x.dtype.name
    return model(f"({kind}[{dims}] x) => (y) {{ y = {node.replace('ms.', 'com.microsoft.')} }}", opset, **constants)


def run(made, x):
    """The result, and the plan's steps."""
    predictor = Predictor(made.SerializeToString())
    assert "[GIL]" not in predictor.explain()
    return predictor.run([x])[0], steps(predictor)


def assert_near_peer(made, x, tolerance=1):
    """Bytes may differ by one step, where a tie falls the other way. Returns the plan's steps."""
    (got, plan), (want,) = run(made, x), peer(made.SerializeToString(), optimised=False).run(None, {"x": x})
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got.astype(float), want, atol=tolerance)
    assert got.dtype == F or ((got == want).mean() > 0.9 and len(np.unique(got)) > 4)
    return plan


@BOTH_SIGNS
@PER_CHANNEL
def test_integer_products_are_exact(dtype, weight_type, per_channel):
    x, w, zeros = levels(dtype, 2, 5, 700), levels(weight_type, 700, 19), levels(weight_type, *[19] * per_channel)
    x[0], w[:, 0], w[:, 1] = np.iinfo(dtype).max, np.iinfo(weight_type).max, np.iinfo(weight_type).min
    y, plan = run(of_node("MatMulInteger(x, w, z, zeros)", x, w=w, z=dtype(3), zeros=zeros), x)
    assert y.dtype == np.int32 and np.array_equal(y, (x.astype(int) - 3) @ (w.astype(int) - zeros))
    assert set(plan) - {"look_up"} == {"integer_dense"}


@BOTH_SIGNS
@pytest.mark.parametrize(
    ("attrs", "shape", "filters"),
    [
        ("pads = [1, 2, 0, 1], strides = [2, 1]", (2, 3, 7, 8), (5, 3, 3, 3)),
        ("pads = [1, 1, 1, 1], group = 2", (1, 10, 5, 6), (6, 5, 3, 3)),
        ('auto_pad = "SAME_LOWER", group = 6', (1, 6, 5, 6), (6, 1, 2, 2)),
        ("pads = [3, 1], dilations = [2]", (2, 8, 11), (4, 8, 3)),
        ("pads = [1, 1, 0, 2, 1, 1], strides = [2, 1, 1]", (2, 3, 4, 5, 6), (5, 3, 3, 2, 2)),
    ],
)
def test_integer_convolutions_are_exact(dtype, weight_type, attrs, shape, filters):
    x, w, zeros = levels(dtype, *shape), levels(weight_type, *filters), levels(weight_type, filters[0])
    y, plan = run(of_node(f"ConvInteger<{attrs}>(x, w, z, zeros)", x, w=w, z=dtype(77), zeros=zeros), x)
    real, centred = x.astype(F) - 77, (w.T.astype(F) - zeros).T  # whose sums are too small to round
    (want,) = ReferenceEvaluator(of_node(f"Conv<{attrs}>(x, w)", real, w=centred)).run(None, {"x": real})
    assert y.dtype == np.int32 and np.array_equal(y, want)
    assert "integer_conv" in plan and "conv" not in plan


def test_an_image_of_any_size_is_padded_with_its_zero_point():
    x, w, attrs = levels(I8, 1, 3, 6, 8), levels(I8, 4, 3, 3, 3), 'auto_pad = "SAME_LOWER", strides = [2, 2]'
    y, _ = run(model(f"(int8[1, 3, H, W] x) => (y) {{ y = ConvInteger<{attrs}>(x, w, z) }}", w=w, z=I8(77)), x)
    real = x.astype(F) - 77
    (want,) = ReferenceEvaluator(of_node(f"Conv<{attrs}>(x, w)", real, w=w.astype(F))).run(None, {"x": real})
    assert np.array_equal(y, want)


@pytest.mark.parametrize("depth", [0, 1, 256, 257, 1001, 17000])
@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize(("left", "right"), [("2, 3, 4, K", "3, K, 5"), ("K", "2, K, 5"), ("4, K", "K")])
def test_products_of_two_inputs_are_exact_at_any_depth(left, right, is_fixed, depth):
    text = f"(uint8[{left}] a, int8[{right}] b) => (y) {{ y = MatMulInteger(a, b, z, bz) }}"
    made = model(text.replace("K", str(depth)) if is_fixed else text, z=U8(2), bz=I8(126))
    a, b = ([int(dim) for dim in dims.replace("K", str(depth)).split(",")] for dims in (left, right))
    a, b = levels(U8, *a) | 240, (levels(U8, *b) & 15 | 128).view(I8)  # whose sums soon pass 2^24
    predictor = Predictor(made.SerializeToString())
    (y,) = predictor.run([a, b])
    assert y.dtype == np.int32 and np.array_equal(y, (a.astype(int) - 2) @ (b.astype(int) - 126))
    assert "[GIL]" not in predictor.explain()


@pytest.mark.parametrize("domain", ["", "com.microsoft."])
@pytest.mark.parametrize(("scale", "zero"), [(F(2e-5), 30000), (F([2e-5, 1e-3, 1e-4]), [0, 65535, 32768])])
def test_unsigned_shorts(domain, scale, zero):
    text = f"""(float[N, 3, 4] x) => (y) {{
        q = {domain}QuantizeLinear<axis = 1>(x, s, z)  d = {domain}DequantizeLinear<axis = 1>(q, s, z)
        v = {domain}DequantizeLinear(w, t)  y = Add(d, v)
    }}"""
    made = model(text, 21, s=scale, z=np.uint16(zero), t=F(1e-5), w=np.uint16([0, 32767, 32768, 65535]))
    assert_near_peer(made, noise(5, 3, 4), 1e-6)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Abs(w)", r"uint16 \('w'\)"),
        ("DequantizeLinear(w, s, signed)", "'signed' must be zero points of uint16"),
        ("DequantizeLinear(signed, s, z)", r"uint16 \('z'\)"),
    ],
)
def test_unsigned_shorts_are_refused_where_they_do_not_belong(node, message):
    made = of_node(node, noise(2, 2), 21, w=np.uint16([1, 2]), z=np.uint16(1), signed=np.int16(1), s=F(1))
    with pytest.raises(ModelError, match=message):
        Predictor(made.SerializeToString())


def grids(dtype):
    """For an input, a second operand and a result."""
    scales = {"s": F(0.031), "t": F(0.017), "u": F(0.043), "fine": F(1 / 256)}
    return scales | {
        "z": middle(dtype, -9),
        "tz": middle(dtype, 20),
        "uz": middle(dtype, 3),
        "low": middle(dtype, -128),
    }


@SIGNS
@pytest.mark.parametrize(
    ("node", "step"),
    [
        ("QLinearAdd(x, s, z, other, t, tz, u, uz)", "binary"),
        ("QLinearAdd(row, t, tz, x, s, z, u)", "binary"),
        ("QLinearMul(x, s, z, row, t, tz, u, uz)", "binary"),
        ("QLinearMul(x, s, z, tz, t, uz, u, uz)", "look_up"),
        ("QLinearSigmoid(x, s, z, fine, low)", "look_up"),
        ("QLinearLeakyRelu<alpha = 0.2>(x, s, z, u, uz)", "look_up"),
        ("QLinearConcat<axis = -3>(u, uz, x, s, z, other, t, tz, x, u, uz)", "concat"),
        ("QLinearSoftmax<axis = 1, opset = 13>(x, s, z, fine, low)", "softmax"),
        ("QLinearSoftmax<axis = 2, opset = 11>(x, s, z, fine, low)", "softmax"),
        ("QLinearAveragePool<kernel_shape = [3, 2], pads = [1, 0, 1, 1]>(x, s, z, u, uz)", "pool"),
        ("QLinearAveragePool<kernel_shape = [2, 2], strides = [2, 2], channels_last = 1>(x, s, z, u, uz)", "pool"),
        ("QLinearGlobalAveragePool(x, s, z, t, uz)", "reduce"),
        ("QLinearGlobalAveragePool<channels_last = 1>(x, s, z, t, uz)", "reduce"),
        ("QLinearWhere(mask, x, s, z, other, t, tz, u, uz)", "where"),
        ("NhwcMaxPool<kernel_shape = [2, 3], pads = [1, 1, 0, 1]>(x)", "pool"),
    ],
)
def test_layers_between_grids(dtype, node, step):
    x, other = levels(dtype, 2, 8, 5, 6), levels(dtype, 2, 8, 5, 6, seed=1)
    made = of_node(f"ms.{node}", x, other=other, row=levels(dtype, 6), mask=noise(5, 6) > 0, **grids(dtype))
    made.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 2
    plan = assert_near_peer(made, x)
    assert step in plan and ("dequantize" not in plan or step in ("binary", "softmax", "pool", "reduce"))


@SIGNS
def test_a_mean_between_grids(dtype):
    """ONNX Runtime declares this op, but has no kernel for it."""
    x, grid = levels(dtype, 2, 8, 5), grids(dtype)
    y, _ = run(of_node("ms.QLinearReduceMean<axes = [1], keepdims = 0>(x, s, z, u, uz)", x, **grid), x)
    want = (x.astype(float) - grid["z"]).mean(1) * grid["s"] / grid["u"] + grid["uz"]
    assert y.dtype == dtype and np.abs(y - want).max() <= 0.501


@SIGNS
@pytest.mark.parametrize(
    ("node", "kernel", "tolerance"),
    [
        ("MaxPool<kernel_shape = [3, 2], pads = [1, 1, 1, 0], strides = [2, 1], ceil_mode = 1>(x)", "pool", 0),
        ('Resize(x, "", twice)', "resize", 0),
        ('Resize<mode = "linear">(x, "", twice)', "resize", 1),
    ],
)
def test_bytes_reach_the_image_kernels(dtype, node, kernel, tolerance):
    x = levels(dtype, 2, 8, 6, 5)
    made = of_node(node, x, twice=F([1, 1, 2, 2]))
    (got, plan), (want,) = run(made, x), peer(made.SerializeToString()).run(None, {"x": x})
    assert got.dtype == dtype and np.abs(got.astype(int) - want).max() <= tolerance
    assert kernel in plan and "gather" not in plan


def weight_grid(weight_type, per_channel, outputs=11):
    shape = [outputs] * per_channel
    return {"ws": (1 + np.abs(noise(*shape, 1))).reshape(shape) / 999, "wz": levels(weight_type, *shape)}


@BOTH_SIGNS
@PER_CHANNEL
@pytest.mark.parametrize(("flip_a", "flip_b", "to_bytes"), [(0, 0, True), (0, 1, False), (1, 1, True)])
def test_gemm(dtype, weight_type, per_channel, flip_a, flip_b, to_bytes):
    a, b, c = levels(dtype, 6, 40), levels(weight_type, 40, 11), (noise(11) * 9999).astype(np.int32)
    x, grid = a.T.copy() if flip_a else a, grids(dtype) | weight_grid(weight_type, per_channel)
    node = f"ms.QGemm<alpha = 0.5, transA = {flip_a}, transB = {flip_b}>(x, s, z, w, ws, wz, c{', u, uz' * to_bytes})"
    y, plan = run(of_node(node, x, w=b.T if flip_b else b, c=c, **grid), x)
    want = ((a.astype(int) - grid["z"]) @ (b.astype(int) - grid["wz"]) + c) * 0.5 * grid["s"] * grid["ws"]
    if to_bytes:
        want = np.clip(want / grid["u"] + grid["uz"], np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert y.dtype == (dtype if to_bytes else F) and np.abs(y - want).max() <= (0.501 if to_bytes else 1e-5)
    assert set(plan) - {"look_up", "transpose"} == {"integer_dense"}


@BOTH_SIGNS
@PER_CHANNEL
def test_products_that_give_floats(dtype, weight_type, per_channel):
    x, w, grid = levels(dtype, 2, 3, 40), levels(weight_type, 40, 11), weight_grid(weight_type, per_channel)
    real, constants = (w.astype(int) - grid["wz"]) * grid["ws"], {"w": w, "b": noise(11), **grid, **grids(dtype)}
    y, plan = run(of_node("ms.MatMulIntegerToFloat(x, w, s, ws, z, wz, b)", x, **constants), x)
    np.testing.assert_allclose(y, (x.astype(int) - constants["z"]) * constants["s"] @ real + noise(11), atol=1e-5)
    assert set(plan) - {"look_up"} == {"integer_dense"}

    x = (x.astype(F) - middle(dtype, -9)) / 32  # on the grid that its range gives
    x.flat[:2] = -119 / 32, 136 / 32
    y, plan = run(of_node("ms.DynamicQuantizeMatMul(x, w, ws, wz, b)", x, **constants), x)
    np.testing.assert_allclose(y, x @ real + noise(11), atol=1e-5)
    assert plan[-1] == "integer_dense"


@pytest.mark.parametrize("dtype", [U8, I8, np.int16])
def test_the_other_domains_quantisers(dtype):
    x, grid = noise(2, 3, 4), {"s": F([0.01, 0.02, 0.03]), "z": np.array([1, 50, 100], dtype)}
    assert_near_peer(of_node("ms.QuantizeLinear<axis = 1>(x, s, z)", x, **grid), x, 0)
    x = levels(U8, 2, 3, 4).astype(dtype)
    assert_near_peer(of_node("ms.DequantizeLinear<axis = 1>(x, s, z)", x, **grid), x, 1e-6)


@pytest.mark.parametrize(
    ("axis", "lines", "integer_products", "float_products"),
    [
        (1, "y = Gemm<alpha = 0.5, beta = 2.0>(d, real, b)", 1, 0),
        (0, "y = Gemm<transB = 1>(d, real, b)", 1, 0),
        (1, "y = Gemm<transA = 1>(d, real)", 1, 0),
        (0, "turned = Transpose(real)  y = MatMul(d, turned)", 1, 0),
        (0, "y = MatMul(d, real)", 0, 1),  # its scales vary along the sums
        (1, "a = MatMul(d, real)  c = MatMul(x, real)  y = Add(a, c)", 1, 1),
        (1, "a = MatMul(d, real)  turned = Transpose(real)  y = Mul(a, turned)", 1, 0),
        (1, "a = MatMul(d, real)  c = Gather(real, rows)  y = Add(a, c)", 1, 0),
        (
            1,
            """least = ReduceMin<keepdims = 0>(x)  c = Less(least, s)
            y = If<then_branch = g () => (float[8, 8] p) { p = MatMul(d, real) },
                   else_branch = h () => (float[8, 8] n) { n = Identity(real) }>(c)""",
            1,
            0,
        ),
    ],
)
def test_stored_weights_however_they_are_read(axis, lines, integer_products, float_products):
    text = f"""(float[8, 8] x) => (y) {{
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  real = DequantizeLinear<axis = {axis}>(w, ws, wz)
        {lines}
    }}"""
    constants = {"w": levels(I8, 8, 8), "b": noise(8), "rows": [3], **grids(I8), **weight_grid(I8, True, 8)}
    for x in (noise(8, 8), np.abs(noise(8, 8)) + 1):
        plan = assert_near_peer(model(text, **constants), x, 1e-5)
    assert (plan.count("integer_dense"), plan.count("dense")) == (integer_products, float_products)


# In each, `s` is a scale and `z` a zero point.
_WITH_GRIDS = [
    "QuantizeLinear(real, s, z)",
    "DequantizeLinear(x, s, z)",
    "DequantizeLinear(w, s, z)",
    "MatMulInteger(x, w, z)",
    "MatMulInteger(x, w, tz, z)",
    "ConvInteger(x, filters, z)",
    "ConvInteger(x, filters, tz, z)",
    *(
        node.format(*("s, z" if index == bad else "t, tz" for index in range(node.count("{}"))))
        for node in (
            "QLinearMatMul(x, {}, w, {}, {})",
            "QLinearConv(x, {}, filters, {}, {})",
            "ms.QLinearAdd(x, {}, x, {}, {})",
            "ms.QLinearSigmoid(x, {}, {})",
            "ms.QLinearConcat<axis = 0>({}, x, {})",
            "ms.QGemm(w, {}, w, {}, bias, {})",
        )
        for bad in range(node.count("{}"))
    ),
    "ms.DynamicQuantizeMatMul(real, w, s, z)",
    "ms.MatMulIntegerToFloat(x, w, s, t, z, tz)",
    "ms.MatMulIntegerToFloat(x, w, t, s, tz, z)",
]


@pytest.mark.parametrize("node", _WITH_GRIDS)
def test_a_bad_scale_or_zero_point_is_named(node):
    x = levels(U8, 1, 4, 4)
    good = {"w": x[0], "filters": x.reshape(4, 4, 1), "real": noise(1, 4, 4), "bias": np.int32([0] * 4), **grids(U8)}
    Predictor(of_node(node, x, **good).SerializeToString())
    faults = [("z", bad) for bad in (U8([1, 2, 3]), U8([]), levels(U8, 2, 2), F(1))]
    if " s," in node or "(s," in node:
        faults += [("s", bad) for bad in (F(np.nan), F(np.inf), F([1, 2, 3]), F([]), np.ones((2, 2), F), np.int64(1))]
    for name, bad in faults:
        with pytest.raises(ModelError, match=f"input '{name}' must"):
            Predictor(of_node(node, x, **good | {name: bad}).SerializeToString())
