"""The ops that ONNX Runtime's optimiser writes: their answers, their plans, and what is refused."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from builders.onnx_models import check, model, noise, peer, steps
from cases import assert_same_outputs
from oarlock.runtime import InputError, ModelError, Predictor
from oarlock.runtime.compat import onnxruntime as stand_in

pytest.importorskip("onnxruntime", minversion="1.32")

F, I32 = np.float32, np.int32


def of_node(node, fed, outputs="y", free=0, **constants):
    """The first `free` axes of each input are unknown at load. A "_" is an input or an output that is left out."""
    domain = "" if node.startswith("Simplified") else "com.microsoft."
    text = f"() => ({outputs.replace('_, ', '')}) {{ {outputs} = {domain}{node} }}".replace(" _,", ' "",')
    made = model(text, **constants)
    for name, x in fed.items():
        dims = [None if axis < free else size for axis, size in enumerate(x.shape)]
        made.graph.input.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), dims))
    return made


def agree(node, fed, outputs="y", **constants):
    """With every size unknown, with the first two, and with none. Returns the steps of the last plan."""
    for free in (9, 2, 0):
        predictor = check(of_node(node, fed, outputs, free, **constants), fed)
        assert "[GIL]" not in predictor.explain()
    return steps(predictor)


def several(count, *shape):
    return list(noise(count, *shape))


def levels(dtype, *shape):
    """Small enough that ONNX Runtime's sums saturate on no CPU."""
    return np.random.default_rng(shape).integers(60, size=shape).astype(dtype)


# Products and activations


@pytest.mark.parametrize(
    "activation",
    [
        *(f'"{name}"' for name in ("Relu", "Tanh", "Sigmoid", "HardSwish")),
        '"LeakyRelu", activation_params = [0.3]',
        '"Clip", activation_params = [-0.5, 2.0]',
        '"HardSigmoid", activation_params = [0.3, 0.4]',
    ],
)
@pytest.mark.parametrize("inputs", ["x, w", "x, w, b", "x, w, b, z", "x, w, _, z"])
def test_conv(activation, inputs):
    node = f"FusedConv<pads = [1, 1, 1, 1], group = 2, strides = [1, 2], activation = {activation}>({inputs})"
    plan = agree(node, {"x": noise(2, 4, 5, 6), "z": noise(2, 6, 5, 3)}, w=noise(6, 2, 3, 3), b=noise(6))
    assert "z" in inputs or set(plan) == {"conv", "transpose"}


@pytest.mark.parametrize(
    "activation",
    [
        *(f'"{name}"' for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")),
        *(f'"{name}", activation_alpha = 0.3' for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        '"HardSigmoid", activation_alpha = 0.3, activation_beta = 0.4',
        '"Selu", activation_alpha = 1.3, activation_gamma = 0.7',
    ],
)
def test_gemm(activation):
    node = f"FusedGemm<alpha = 0.5, beta = 2.0, transB = 1, activation = {activation}>(x, w, b)"
    agree(node, {"x": noise(3, 4)}, w=noise(5, 4), b=noise(5))


@pytest.mark.parametrize(
    ("attrs", "a", "b"),
    [
        ("transA = 0", (2, 3, 4), (4, 5)),
        ("transA = 1", (2, 4, 3), (2, 4, 5)),
        ("transB = 1", (2, 3, 4), (5, 4)),
        ("transA = 1, transB = 1", (4,), (5, 4)),
        ("transB = 1", (3, 4), (4,)),
        ("transBatchA = 1", (3, 2, 6, 4), (2, 6, 4, 5)),
        ("transBatchA = 1, transA = 1, transBatchB = 1", (4, 2, 6, 3), (4, 2, 6, 5)),
        ("transBatchB = 1, transB = 1", (2, 3, 4), (5, 2, 4)),
    ],
)
def test_matmul(attrs, a, b):
    agree(f"FusedMatMul<alpha = 0.25, {attrs}>(a, b)", {"a": noise(*a), "b": noise(*b)})


@pytest.mark.parametrize(
    "node", ["Gelu(x)", "FastGelu(x)", "FastGelu(x, b)", "BiasGelu(x, b)", "QuickGelu(x)", "QuickGelu<alpha = 1.0>(x)"]
)
def test_gelus(node):
    agree(node, {"x": 3 * noise(2, 3, 8)}, b=noise(8))


# Norms

SCALE, SHIFT, BIAS = several(3, 8)
AFFINE = {"g": SCALE, "s": SHIFT, "b": BIAS}


@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
@pytest.mark.parametrize(
    "node",
    [
        "SkipLayerNormalization(x, r, g)",
        "SkipLayerNormalization<epsilon = 0.1>(x, r, g, s, b)",
        "SkipLayerNormalization(x, r, g, _, b)",
        "SkipSimplifiedLayerNormalization(x, r, g)",
        "SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, r, g, b)",
    ],
)
def test_norms_with_skips(node, skip):
    agree(node, {"x": noise(2, 3, 8) / 999, "r": noise(*skip)[..., ::-1] / 999}, "y, _, _, total", **AFFINE)


@pytest.mark.parametrize(("attrs", "scale"), [("stash_type = 1", (8,)), ("axis = 1, epsilon = 0.1", (3, 8))])
def test_simplified_norm(attrs, scale):
    agree(f"SimplifiedLayerNormalization<{attrs}>(x, g)", {"x": noise(2, 3, 8) / 99}, g=noise(*scale))


def test_float16_is_computed_in_float32():
    fed = dict(zip("xr", noise(2, 2, 3, 8).astype(np.float16)))
    data = of_node("SkipLayerNormalization(x, r, g)", fed, g=SCALE.astype(np.float16)).SerializeToString()
    (got,), (want,) = Predictor(data).run(fed), peer(data).run(None, fed)
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, want, atol=4e-3)


TOKENS = {"i": I32([[4, 0, 2], [1, 1, 3]]), "t": I32([[0, 1, 1], [0, 0, 1]]), "m": I32([[1, 1, 1], [1, 0, 0]])}
TABLES = {"w": noise(5, 8), "p": noise(4, 8), "k": noise(2, 8), **AFFINE}


@pytest.mark.parametrize(
    "inputs",
    ["i, t, w, p, k, g, s, m", "i, _, w, p, _, g, s", "i, t, w, p, k, g, s, _, t", "i, t, w, p, k, g, s, m, o"],
)
def test_embeddings(inputs):
    agree(f"EmbedLayerNormalization({inputs})", TOKENS, "y, lengths, total", o=I32([[3, 1, 0]]), **TABLES)


def test_embeddings_of_bytes():
    constants = {name: levels(np.uint8, *x.shape) for name, x in TABLES.items()}
    constants |= {f"s{n}": F(0.01 * n + 0.01) for n in range(5)} | {f"z{n}": np.uint8(9 * n) for n in range(5)}
    node = "QEmbedLayerNormalization(i, t, w, p, k, g, s, m, s0, s1, s2, s3, s4, z0, z1, z2, z3, z4)"
    agree(node, TOKENS, "y, lengths", **constants)


# Attention


def masks(seen):
    """For 2 sequences of 3 queries."""
    holes = (noise(2, 3, seen) > -0.5).astype(I32)
    holes[..., 0] = 1
    return {"ends": I32([seen, 2]), "spans": I32([seen, 2, 1, 0]), "keys": holes[:, 0], "pairs": holes}


MASKS = pytest.mark.parametrize("mask", [None, *masks(3)])
MULTI_HEAD_MASKS = pytest.mark.parametrize("mask", [None, "ends", "keys", "pairs"])
PROJECTION = {"w": noise(6, 24) / 2, "b": noise(24)}


def with_mask(fed, mask, seen):
    return ("m", fed | {"m": masks(seen)[mask]}) if mask else ("_", fed)


@MASKS
@pytest.mark.parametrize("attrs", ["", ", unidirectional = 1", ", scale = 0.2, mask_filter_value = -2.0"])
def test_attention(mask, attrs):
    m, fed = with_mask({"x": noise(2, 3, 6), "a": noise(1, 2, 3, 3)}, mask, 3)
    plan = agree(f"Attention<num_heads = 2{attrs}>(x, w, b, {m}, _, a)", fed, **PROJECTION)
    assert (plan.count("dense"), plan.count("attention")) == (1, 1) and "transpose" not in plan


@MASKS
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_with_a_past(mask, causal):
    m, fed = with_mask({"x": noise(2, 3, 6), "p": noise(2, 2, 2, 4, 4)}, mask, 7)
    node = f"Attention<num_heads = 2, unidirectional = {causal}>(x, w, b, {m}, p)"
    assert "attention" in agree(node, fed, "y, present", **PROJECTION)


def test_attention_with_wider_values():
    node = "Attention<num_heads = 2, qkv_hidden_sizes = [6, 6, 12]>(x, w, b)"
    assert "attention" in agree(node, {"x": noise(2, 3, 6)}, **PROJECTION)


@pytest.mark.parametrize("mask", [[[0]], [[1], [0]]])
def test_a_mask_of_one_column_hides_nothing(mask):
    fed = {"x": noise(2, 3, 6), "m": I32(mask)}
    check(of_node("Attention<num_heads = 2>(x, w, b, m)", fed, **PROJECTION), fed)


def test_a_sequence_that_is_all_padding():
    node = "Attention<num_heads = 2, mask_filter_value = -3e38>(x, w, b, m)"
    agree(node, {"x": noise(2, 3, 6), "m": I32([0, 9])}, **PROJECTION)


@MASKS
@pytest.mark.parametrize(("dtype", "columns"), [(np.uint8, ()), (np.int8, (24,))])
def test_attention_of_bytes(mask, dtype, columns):
    m, fed = with_mask({"x": levels(np.uint8, 2, 3, 6), "p": noise(2, 2, 2, 4, 4)}, mask, 7)
    grids = {"s": F(0.03), "z": np.uint8(30), "ws": F(0.01 + abs(noise(*columns, 1)[..., 0]) / 99)}
    constants = {"w": levels(dtype, 6, 24), "b": noise(24), "wz": levels(dtype, *columns, 1)[..., 0], **grids}
    node = f"QAttention<num_heads = 2, unidirectional = 1>(x, w, b, s, ws, {m}, z, wz, p)"
    assert {"integer_dense", "attention"} <= set(agree(node, fed, "y, present", **constants))


@MULTI_HEAD_MASKS
@pytest.mark.parametrize("bias", ["b", "_"])
def test_multi_head_attention(mask, bias):
    fed = {"q": noise(2, 3, 8), "k": noise(2, 5, 8), "v": noise(2, 5, 12), "a": noise(2, 1, 3, 5)}
    m, fed = with_mask(fed, mask, 5)
    assert "attention" in agree(f"MultiHeadAttention<num_heads = 2>(q, k, v, {bias}, {m}, a)", fed, b=noise(28))


@MULTI_HEAD_MASKS
@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention_with_a_past(mask, causal):
    m, fed = with_mask(dict(zip("qkvKV", several(3, 2, 3, 8) + several(2, 2, 2, 4, 4))), mask, 7)
    node = f"MultiHeadAttention<num_heads = 2, unidirectional = {causal}>(q, k, v, b, {m}, _, K, V)"
    assert "attention" in agree(node, fed, "y, keys, values", b=noise(24))


@pytest.mark.parametrize("inputs", ["q, k, v", "q, k, v, b"])
def test_multi_head_attention_to_cached_keys(inputs):
    fed = dict(zip("qkv", [noise(2, 3, 8), *several(2, 2, 2, 5, 4)]))
    agree(f"MultiHeadAttention<num_heads = 2>({inputs})", fed, b=noise(24))


def test_causal_attention_to_more_keys_than_queries():
    fed = dict(zip("qkv", [noise(2, 3, 8), *several(2, 2, 5, 8)]))
    agree("MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, k, v)", fed)


# Decoders


def angles(half):
    return {"cos": np.cos(noise(12, half)), "sin": np.sin(noise(12, half))}


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[5], [[0, 1, 2], [7, 3, 11]]])
@pytest.mark.parametrize(
    ("shape", "half", "attrs"),
    [
        ((2, 3, 16), 4, "num_heads = 2"),
        ((2, 2, 3, 8), 4, "scale = 1.0"),
        ((2, 3, 16), 2, "num_heads = 2, rotary_embedding_dim = 4"),
    ],
)
def test_rotary_embedding(shape, half, attrs, positions, interleaved):
    node = f"RotaryEmbedding<interleaved = {interleaved}, {attrs}>(x, p, cos, sin)"
    agree(node, {"x": noise(*shape), "p": np.array(positions)}, **angles(half))


def test_rotary_embedding_counts_its_heads():
    fed = {"x": noise(2, 3, 16), "p": np.array([2])}
    check(of_node("RotaryEmbedding(x, p, cos, sin)", fed, free=2, **angles(4)), fed)


def decoding(count, room, totals):
    """For 2 sequences, and 4 heads of 16 that share 2."""
    tensors = [noise(2, count, 64), *several(2, 2, count, 32), *several(2, 2, 2, room, 16)]
    return dict(zip("qkvKV", tensors), last=I32(totals) - 1, longest=np.array(max(totals), I32))


def grouped(attrs="", inputs="q, k, v, K, V, last, longest"):
    return f"GroupQueryAttention<num_heads = 4, kv_num_heads = 2{attrs}>({inputs})"


PRESENT = "y, keys, values"


@pytest.mark.parametrize(
    ("count", "room", "totals"),
    [(3, 0, [3, 3]), (1, 4, [5, 5]), (1, 4, [5, 2]), (1, 9, [3, 6]), (3, 9, [3, 3]), (1, 0, [1, 1])],
)
@pytest.mark.parametrize(
    ("attrs", "half"),
    [
        (", scale = 0.1", 0),
        (", local_window_size = 2", 0),
        (", softcap = 1.5", 0),
        (", do_rotary = 1", 8),
        (", do_rotary = 1, rotary_interleaved = 1", 8),
    ],
)
def test_group_query_attention(count, room, totals, attrs, half):
    node = grouped(attrs, "q, k, v, K, V, last, longest" + ", cos, sin" * bool(half))
    plan = agree(node, decoding(count, room, totals), PRESENT, **angles(8))
    assert "attention" in plan or "softcap" in attrs


@pytest.mark.parametrize("attrs", ["", ", local_window_size = 2"])
def test_a_padded_prompt(attrs):
    """What the padding gives means nothing, but the layers that follow need it to be finite."""
    fed = decoding(5, 0, [5, 2])
    data = of_node(grouped(attrs), fed, PRESENT, free=2).SerializeToString()
    got, want = Predictor(data).run(fed), peer(data).run(None, fed)
    assert np.isfinite(got[0]).all()
    assert_same_outputs([got[0][0], got[0][1, :2], *got[1:]], [want[0][0], want[0][1, :2], *want[1:]])


def test_several_tokens_after_a_past():
    fed = {name: x[:1] if x.ndim else x for name, x in decoding(3, 4, [7, 7]).items()}
    agree(grouped(", do_rotary = 1", "q, k, v, K, V, last, longest, cos, sin"), fed, PRESENT, **angles(8))


def test_packed_projections_with_no_past():
    agree(grouped("", "x, _, _, _, _, last, longest"), decoding(3, 0, [3, 3]) | {"x": noise(2, 3, 128)}, PRESENT)


@pytest.mark.parametrize("leading", [(1, 1), (2, 4)])
def test_group_query_attention_with_a_bias(leading):
    node = grouped("", "q, k, v, K, V, last, longest, _, _, _, a")
    agree(node, decoding(1, 9, [6, 4]) | {"a": noise(*leading, 1, 6)}, PRESENT)


@pytest.mark.parametrize("totals", [[301, 301], [20, 170]])
def test_a_token_after_a_long_cache_copies_it_once(totals):
    node = grouped(", do_rotary = 1", "q, k, v, K, V, last, longest, cos, sin")
    cos, sin = several(2, 301, 8)
    plan = agree(node, decoding(1, 300, totals), PRESENT, cos=cos, sin=sin)
    assert [plan.count(step) for step in ("extend_cache", "rotate_halves", "attention", "concat")] == [2, 2, 1, 0]


def test_the_spare_room_of_a_cache_is_never_read():
    fed = decoding(1, 9, [3, 3])
    fed["K"][:, :, 2:] = fed["V"][:, :, 2:] = np.nan
    assert all(np.isfinite(y).all() for y in Predictor(of_node(grouped(), fed, PRESENT).SerializeToString()).run(fed))


def in_one_buffer(runtime, made, fed):
    """The first output, of a run in which K and V are also the next two."""
    session = runtime.InferenceSession(made.SerializeToString())
    binding, names = session.io_binding(), [port.name for port in session.get_outputs()]
    values = {name: runtime.OrtValue.ortvalue_from_numpy(x) for name, x in fed.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output(names[0])
    for name, past in zip(names[1:], "KV"):
        binding.bind_ortvalue_output(name, values[past])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[0]


@pytest.mark.parametrize("free", [0, 9])
@pytest.mark.parametrize("attrs", ["", ", local_window_size = 2", ", softcap = 1.5"])
@pytest.mark.parametrize(("count", "totals"), [(3, [3, 3]), (1, [5, 5]), (1, [20, 170]), (1, [200, 200])])
def test_a_shared_cache_is_written_in_place_and_its_spare_room_is_left_alone(count, totals, attrs, free):
    fed, theirs = decoding(count, 200, totals), decoding(count, 200, totals)
    for sequence, total in enumerate(totals):
        fed["K"][sequence, :, total - count :] = fed["V"][sequence, :, total - count :] = np.nan
    made = of_node(grouped(attrs), fed, PRESENT, free)
    assert_same_outputs([in_one_buffer(stand_in, made, fed)], [in_one_buffer(onnxruntime, made, theirs)])
    for name in "KV":
        assert np.isnan(fed[name][:, :, max(totals) :]).all()
        for sequence, total in enumerate(totals):
            assert np.array_equal(fed[name][sequence, :, :total], theirs[name][sequence, :, :total])


def test_a_shared_cache_that_something_else_reads_is_not_overwritten_first():
    fed = decoding(1, 9, [5, 5])
    made = of_node(grouped(), fed, PRESENT, free=2)
    made.graph.node.append(helper.make_node("Neg", ["K"], ["negated"]))
    made.graph.output[0].name, want = "negated", -fed["K"]
    assert np.array_equal(in_one_buffer(stand_in, made, fed), want)
    assert np.array_equal(fed["K"][:, :, 4].ravel(), fed["k"].ravel())


@pytest.mark.parametrize("free", [0, 2])
def test_attention_reads_a_cache_where_it_lies(free):
    made = of_node(grouped(), decoding(1, 9, [5, 5]), PRESENT, free)
    for past in made.graph.input[3:5] if free else ():
        past.type.tensor_type.shape.dim[2].Clear()
    plan = steps(check(made, decoding(1, 9, [5, 5])))
    assert "attention" in plan and "slice" not in plan


def test_group_query_attention_of_no_sequences():
    fed = {name: x[:0] if x.ndim else x for name, x in decoding(1, 4, [5, 5]).items()}
    results = check(of_node(grouped(), fed, PRESENT, free=1)).run(fed)
    assert [y.shape for y in results] == [(0, 1, 64), (0, 2, 5, 16), (0, 2, 5, 16)]


# Whole files

ENCODER = """(float[N, T, 8] x) => (y) {
    a = MatMul(x, w)  b = Add(a, bias)  q = Reshape(b, apart)  h = Transpose<perm = [0, 2, 1, 3]>(q)
    k = Transpose<perm = [0, 2, 3, 1]>(q)  s = MatMul(h, k)  t = Div(s, two)  p = Softmax(t)  o = MatMul(p, h)
    j = Transpose<perm = [0, 2, 1, 3]>(o)  f = Reshape(j, joined)  r = Add(f, x)  n = LayerNormalization(r, bias, bias)
    c = MatMul(n, w)  d = Add(c, bias)  u = Div(d, root)  v = Erf(u)  g = Add(v, one)  m = Mul(d, g)  y = Mul(m, half)
}"""
CONVOLUTIONS = """(float[N, 4, 6, 6] x) => (y) {
    a = Conv(x, filters)  b = Relu(a)  c = Conv(b, filters)  d = Sigmoid(c)  e = Mul(c, d)
    f = GlobalAveragePool(e)  g = Flatten(f)  h = Gemm(g, head, bias)  y = Tanh(h)
}"""


@pytest.mark.parametrize(
    ("text", "shape", "written"),
    [
        (ENCODER, (2, 3, 8), {"FusedMatMul", "BiasGelu"}),
        (CONVOLUTIONS, (2, 4, 6, 6), {"FusedConv", "QuickGelu", "FusedGemm"}),
    ],
    ids=["encoder", "convolutions"],
)
def test_an_optimised_file_has_the_plan_of_its_source(text, shape, written, tmp_path):
    weights = {"w": noise(8, 8), "bias": noise(8), "filters": noise(4, 4, 3, 3), "head": noise(4, 8)}
    numbers = {"two": F(2), "root": F(2**0.5), "one": F(1), "half": F(0.5), "apart": [0, 0, 2, 4], "joined": [0, 0, 8]}
    source, options = model(text, **weights, **numbers), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimised.onnx"), 4
    onnxruntime.InferenceSession(source.SerializeToString(), options)
    optimised = onnx.load(options.optimized_model_filepath)
    assert written <= {node.op_type for node in optimised.graph.node}
    assert steps(check(optimised, {"x": noise(*shape)})) == steps(check(source))


# Faults

OPERANDS = {"x": noise(2, 3, 6), "image": noise(1, 2, 3, 3), "rows": noise(3, 6), "n": I32([1, 2, 3]), **TOKENS}
OPERANDS |= {**decoding(1, 4, [5, 5]), "wide": noise(2, 3, 8)}
CONSTANTS = {**PROJECTION, **angles(8), "f": noise(2, 2, 1, 1), "g": SCALE, "e": noise(5, 8), "one": noise(1)}


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('FusedConv<activation = "Gelu">(image, f)', "activation='Gelu' is not supported"),
        ('FusedConv<activation = "Clip">(image, f)', "activation_params must list 2"),
        ('FusedConv<activation = "Relu">(image, f, _, x)', "'x' must have rank 4"),
        ('FusedConv<activation = "Relu">(image)', "input 1 is missing"),
        ("FusedGemm(rows, w)", "activation is missing"),
        ('FusedGemm<activation = "ScaledTanh">(rows, w)', "activation='ScaledTanh' is not supported"),
        ('FusedGemm<activation = "Elu">(rows, w)', "activation_alpha is missing"),
        ('FusedGemm<activation = "Relu", activation_beta = 1.0>(rows, w)', "activation_beta=1.0 is not supported"),
        ("FusedMatMul<transBatchA = 1>(rows, w)", "'rows' must have rank from 3"),
        ("FusedMatMul<transB = 1, alpha = 0.5>(i, t)", "'i' must hold floats"),
        ("BiasGelu(x, one)", "'one' must have size 6 on axis 0"),
        ("BiasGelu(x)", "input 1 is missing"),
        ("SkipLayerNormalization(x, x, g)", "'g' must have size 6"),
        ("SkipLayerNormalization(x, wide, g)", "'wide' must have size 6"),
        ("SkipSimplifiedLayerNormalization(wide, wide, g, g, g)", "'g' is not supported"),
        ("EmbedLayerNormalization(i, t, e, e, _, g, g)", "input 4 is missing"),
        ("EmbedLayerNormalization(i, _, e, w, _, g, g)", "'w' must have size 8"),
        ("EmbedLayerNormalization(rows, _, e, e, _, g, g)", "indices must be integers"),
        ("QEmbedLayerNormalization(i, _, e, e, _, g, g)", "'e' must be int8 or uint8"),
        ("Attention(x, w, b)", "num_heads is missing"),
        ("Attention<num_heads = 0>(x, w, b)", "num_heads must be from 1"),
        ("Attention<num_heads = 3>(x, w, b)", "does not divide"),
        ("Attention<num_heads = 2, do_rotary = 1>(x, w, b)", "do_rotary=1 is not supported"),
        ("Attention<num_heads = 2, past_present_share_buffer = 1>(x, w, b)", "past_present_share_buffer=1"),
        ("Attention<num_heads = 2, qkv_hidden_sizes = [8, 8]>(x, w, b)", "qkv_hidden_sizes must"),
        ("Attention<num_heads = 2>(x, w, b, n)", "'n' must have one or two numbers for each sequence"),
        ("Attention<num_heads = 2>(x, w, b, rows)", "'rows' must hold integers"),
        ("Attention<num_heads = 2>(x, w, b, image)", "'image' must have rank from 1 to 3"),
        ("Attention<num_heads = 4>(x, w, b, _, _, image)", "'image' must have the batch and the heads"),
        ("Attention<num_heads = 2>(x, w, b, _, _, _, n)", "'n' is not supported"),
        ("QAttention<num_heads = 2>(x, w, b, one, one)", "'x' must be int8 or uint8"),
        ("MultiHeadAttention<num_heads = 2>(x)", "input 1 is missing"),
        ("MultiHeadAttention<num_heads = 2>(x, wide, x)", "'wide' must have size 6"),
        ("MultiHeadAttention<num_heads = 2>(x, x, x, b)", "'b' must have size 18"),
        ("MultiHeadAttention<num_heads = 2>(x, x, x, _, _, _, _, _, n)", "'n' is not supported"),
        ("RotaryEmbedding<scale = 2.0>(q, last, cos, sin)", "scale=2.0 is not supported"),
        ("RotaryEmbedding<is_packed_batching = 1>(q, last, cos, sin)", "is_packed_batching=1"),
        ("RotaryEmbedding(q, i, cos, sin)", "'i' must have size 1"),
        ("RotaryEmbedding(q, longest, cos, w)", "'w' must have size 8"),
        ("GroupQueryAttention<num_heads = 4, kv_num_heads = 3>(q, k, v, K, V, last, longest)", "a multiple"),
        (grouped(", smooth_softmax = 1"), "smooth_softmax=1 is not supported"),
        (grouped(", qk_output = 1"), "unsupported attributes: .*qk_output"),
        (grouped(", local_window_size = 0"), "local_window_size must be from 1"),
        (grouped(", do_rotary = 1"), "input 7 is missing"),
        (grouped(", do_rotary = 1", "q, k, v, K, V, last, longest, w, w"), "'w' must have at most half"),
        (grouped("", "q, k, v, K, image, last, longest"), "'image' must have size 2"),
        (grouped("", "q, k, v, K, V, last, longest, _, _, i"), "'i' is not supported"),
        (grouped("", "q, k, v, K, V, last, longest, _, _, _, _, g"), "'g' is not supported"),
    ],
)
def test_what_is_malformed_or_unsupported_is_refused_at_load(node, message):
    with pytest.raises(ModelError, match=message):
        Predictor(of_node(node, OPERANDS, **CONSTANTS).SerializeToString())


def test_the_statistics_for_training_are_refused():
    made = of_node("SkipLayerNormalization(wide, wide, g)", OPERANDS, "y, mean", g=SCALE)
    with pytest.raises(ModelError, match="mean and inv_std_var are not supported"):
        Predictor(made.SerializeToString())


@pytest.mark.parametrize(
    ("node", "changed"),
    [
        (grouped(), {"last": I32([4, 5])}),
        (grouped(), {"last": I32([4, -1])}),
        (grouped(), {"last": I32([6, 6]), "longest": np.array(7, I32)}),
        ("Attention<num_heads = 2>(x, w, b, n)", {}),
        ("Attention<num_heads = 2>(x, w, b, n)", {"n": I32([3] * 8)}),
        ("Attention<num_heads = 2>(x, w, b, m)", {"m": I32([[1, 1], [1, 0]])}),
        ("EmbedLayerNormalization(i, _, e, e, _, g, g)", {"i": I32([[-1]])}),
        ("EmbedLayerNormalization(i, _, e, e, _, g, g)", {"i": I32([[0] * 6])}),
        ("RotaryEmbedding(q, longest, cos, sin)", {"longest": np.array(12, I32)}),
    ],
)
def test_lengths_and_positions_that_do_not_fit_are_refused_in_a_run(node, changed):
    predictor = Predictor(of_node(node, OPERANDS, free=2, **CONSTANTS).SerializeToString())
    with pytest.raises(InputError):
        predictor.run(OPERANDS | changed)
