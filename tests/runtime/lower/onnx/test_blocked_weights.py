"""Weights of 2, 4 and 8 bits in blocks: ONNX Runtime's answers, with the weights still packed."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from oarlock.ops.base._isa import available, chosen
from oarlock.ops.linear.matmul import dense
from oarlock.runtime import InputError, ModelError, Predictor
from oarlock.runtime.cpu.model import CpuModel
from oarlock.runtime.load import load_graph
from oarlock.runtime.passes import optimize
from tests.builders.onnx_models import noise, peer, steps

MICROSOFT = ("MatMulNBits", "MatMulBnb4", "GatherBlockQuantized")


def node(kind, inputs, output="y", **attrs):
    """A dash stands for an input that is left out."""
    names = [name.strip("-") for name in inputs.split()]
    return helper.make_node(kind, names, [output], domain="com.microsoft" * (kind in MICROSOFT), **attrs)


def file_of(nodes, feed, **weights):
    """Each input's first size is left open."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), ["n", *x.shape[1:]][: x.ndim])
        for name, x in feed.items()
    ]
    stored = [w if isinstance(w, TensorProto) else numpy_helper.from_array(np.asarray(w)) for w in weights.values()]
    for name, tensor in zip(weights, stored):
        tensor.name = name
    graph = helper.make_graph(nodes, "main", inputs, [onnx.ValueInfoProto(name="y")], stored)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()


def check(nodes, feed, **weights):
    data = file_of(nodes, feed, **weights)
    predictor = Predictor(data)
    (got,), (wanted,) = predictor.run(feed), peer(data).run(None, feed)
    tolerance = 4e-3 if wanted.dtype == np.float16 else 2e-5
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max(), strict=True)
    assert all(" = cast(" in line for line in predictor.explain().splitlines() if "[GIL]" in line)
    return predictor


def is_one_packed_product(predictor):
    return [step for step in steps(predictor) if step != "cast"] == ["dense"] and "blocked_dense" in predictor.explain()


def random_bytes(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(256, size=shape, dtype=np.uint8)


def scales_of(*shape, dtype=np.float32):
    return (noise(*shape) / 16).astype(dtype)


def integers(kind, *shape):
    if kind in ("int8", "uint8"):
        return random_bytes(*shape).view(kind)
    data = random_bytes((int(np.prod(shape)) + 1) // 2).tobytes()
    return TensorProto(data_type=getattr(TensorProto, kind.upper()), dims=shape, raw_data=data)


def n_bits(depth, outputs, bits=4, block=32, name="", dtype=np.float32, seed=0):
    """The attributes and the weights of a MatMulNBits."""
    blocks = -(-depth // block)
    weights = {
        f"w{name}": random_bytes(outputs, blocks, block * bits // 8, seed=seed),
        f"s{name}": np.roll(scales_of(outputs, blocks, dtype=dtype), seed),
    }
    return {"K": depth, "N": outputs, "bits": bits, "block_size": block}, weights


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "bits, zeros", [(4, None), (4, "packed"), (4, "float"), (8, None), (8, "packed"), (2, "packed")]
)
@pytest.mark.parametrize("depth, block", [(64, 32), (77, 16), (40, 256), (900, 128)])
def test_matmul_n_bits(depth, block, bits, zeros, dtype):
    attrs, weights = n_bits(depth, 21, bits, block, dtype=dtype)
    blocks = weights["s"].shape[1]
    if zeros:
        floats = (8 + noise(21, blocks)).astype(dtype)
        weights["z"] = random_bytes(21, -(-blocks * bits // 8)) if zeros == "packed" else floats
    product = node("MatMulNBits", "x w s z - b" if zeros else "x w s - - b", **attrs)
    for x in (noise(1, depth), noise(2, 9, depth)):
        assert is_one_packed_product(check([product], {"x": x.astype(dtype)}, b=noise(21).astype(dtype), **weights))


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize("depth, stays_packed", [(128, True), (96, True), (24, True), (20, False), (33, False)])
def test_matmul_bnb4(depth, stays_packed, quant_type):
    weights = {"w": random_bytes((depth * 19 + 1) // 2), "s": scales_of(-(-depth * 19 // 64))}
    attrs = {"K": depth, "N": 19, "block_size": 64, "quant_type": quant_type}
    predictor = check([node("MatMulBnb4", "x w s", **attrs)], {"x": noise(5, depth)}, **weights)
    assert is_one_packed_product(predictor) == stays_packed
    # ONNX Runtime's kernel transposes the weights whatever transB says, so that form is held to the other.
    (matrix,), feed = predictor.run({"x": np.eye(depth, dtype=np.float32)}), {"x": noise(5, 19)}
    backward = Predictor(file_of([node("MatMulBnb4", "x w s", transB=0, **attrs)], feed, **weights))
    np.testing.assert_allclose(backward.run(feed)[0], feed["x"] @ matrix.T, atol=1e-5)


def dequantizer(kind, shape, axis, block, dtype=np.float32, has_zeros=True):
    """Makes "t". A block of 0 gives each index of the axis a scale, and no axis gives one to all."""
    cut = [-(-n // block) if at == axis else n for at, n in enumerate(shape)] if block else shape[axis:][:1]
    cut = [] if axis is None else cut
    weights = {"w": integers(kind, *shape), "s": scales_of(*cut, dtype=dtype) if cut else dtype(0.1)}
    weights |= {"z": integers(kind, *cut)} if has_zeros else {}
    return node("DequantizeLinear", " ".join(weights), "t", axis=axis or 0, block_size=block), weights


@pytest.mark.parametrize("kind", ["int4", "uint4", "int8", "uint8"])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    "axis, block, stays_packed",
    [(0, 16, True), (0, 99, True), (1, 0, True), (None, 0, True), (0, 5, False), (1, 8, False)],
)
def test_dequantized_weights_of_a_product(axis, block, stays_packed, has_zeros, kind):
    """The Mul keeps ONNX Runtime from making a MatMulNBits of them, which would round x."""
    feed = {"x": noise(7, 45)}
    first, weights = dequantizer(kind, (45, 19), axis, block, has_zeros=has_zeros)
    data = file_of([first, node("MatMul", "x t")], feed, **weights)
    (table,) = peer(file_of([first, node("Mul", "t one")], {}, one=np.float32(1), **weights)).run(None, {})
    np.testing.assert_allclose(Predictor(data).run(feed)[0], feed["x"] @ table, atol=2e-5 * np.abs(table).max() * 8)
    assert is_one_packed_product(Predictor(data)) == stays_packed

    first, weights = dequantizer(kind, (19, 45), None if axis is None else 1 - axis, block, has_zeros=has_zeros)
    data = file_of([first, node("Gemm", "x t b", transB=1, alpha=0.5)], feed, b=noise(19), **weights)
    (table,) = peer(file_of([first, node("Mul", "t one")], {}, one=np.float32(1), **weights)).run(None, {})
    wanted = feed["x"] @ table.T / 2 + noise(19)
    np.testing.assert_allclose(Predictor(data).run(feed)[0], wanted, atol=2e-5 * np.abs(wanted).max())
    assert is_one_packed_product(Predictor(data)) == stays_packed


def test_dequantized_weights_of_half_precision():
    first, weights = dequantizer("int4", (64, 18), 0, 32, np.float16)
    feed = {"x": noise(3, 64).astype(np.float16)}
    (table,) = Predictor(file_of([first, node("Identity", "t")], {}, **weights)).run({})
    np.testing.assert_array_equal(table, peer(file_of([first, node("Identity", "t")], {}, **weights)).run(None, {})[0])
    predictor = Predictor(file_of([first, node("MatMul", "x t")], feed, **weights))
    np.testing.assert_allclose(predictor.run(feed)[0], feed["x"] @ table, atol=0.01, strict=True)
    assert is_one_packed_product(predictor)


@pytest.mark.parametrize("kind", ["int4", "uint4", "int8"])
@pytest.mark.parametrize("axis, block", [(0, 4), (1, 2), (2, 8), (2, 7), (1, 0), (None, 0)])
def test_dequantized_table(axis, block, kind):
    first, weights = dequantizer(kind, (9, 5, 21), axis, block)
    for along in range(3):
        for ids in (np.array([[4, 0, -1], [2, 2, -5]]), np.array(3)):
            predictor = check([first, node("Gather", "t ids", axis=along)], {"ids": ids}, **weights)
            assert "float32[9, 5, 21]" not in predictor.explain() or (kind, block) == ("int8", 0)
    with pytest.raises(InputError, match="index 21"):
        predictor.run({"ids": np.array(21)})
    check([first, node("Add", "t x")], {"x": noise(1, 1, 21)}, **weights)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("kind, bits", [("int4", 4), ("uint4", 4), ("uint8", 2), ("uint8", 4), ("uint8", 8)])
def test_gather_block_quantized(kind, bits, has_zeros, dtype):
    by_hand = kind == "uint8"
    for along, cut in [(0, 1)] if by_hand else [(0, 1), (0, 0), (1, 0), (-1, -1)]:
        shape = (37, 3) if cut else (3, 40)
        weights = {"w": integers(kind, 37, 40 * bits // 8 if by_hand else 40), "s": scales_of(*shape, dtype=dtype)}
        weights |= {"z": integers(kind, *((37, -(-3 * bits // 8)) if by_hand else shape))} if has_zeros else {}
        attrs = {"bits": bits, "block_size": 16, "gather_axis": along, "quantize_axis": cut}
        gather = node("GatherBlockQuantized", "w ids s" + " z" * has_zeros, **attrs)
        predictor = check([gather], {"ids": np.int32([[36, 0, -2], [17, 99, -99]])}, **weights)
        assert "float32[37, 40]" not in predictor.explain()


def test_nibbles_in_a_list_and_in_another_file(tmp_path):
    listed = helper.make_tensor("w", TensorProto.INT4, [3], [-8, 7, -1])
    data = file_of([node("DequantizeLinear", "w s")], {}, w=listed, s=np.float32(2))
    assert Predictor(data).run({})[0].tolist() == [-16, 14, -2]
    first, weights = dequantizer("uint4", (33, 5), 0, 16)
    data = file_of([first, node("Identity", "t")], {}, **weights)
    onnx.save(onnx.load_from_string(data), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    np.testing.assert_array_equal(Predictor(tmp_path / "m.onnx").run({})[0], peer(data).run(None, {})[0])


def encoder_layer(**changes):
    """Attention, a residual, and a GELU. `changes` are to the values' product."""
    nodes, weights = [], {"heads": np.array([0, 0, 2, 16]), "whole": np.array([0, 0, 32]), "quarter": np.float32(0.25)}
    for seed, (name, x) in enumerate({"q": "x", "k": "x", "v": "x", "o": "mixed", "f": "sum"}.items()):
        attrs, own = n_bits(32, 32, **{"block": 16, **(changes if name == "v" else {})}, name=name, seed=seed)
        weights |= own | {f"b{name}": np.roll(noise(32), seed)}
        nodes += [node("MatMulNBits", f"{x} w{name} s{name}" + " z" * (name == "k"), f"{name}0", **attrs)]
        nodes += [node("Add", f"{name}0 b{name}", name)]
    for name, order in {"q": (0, 2, 1, 3), "k": (0, 2, 3, 1), "v": (0, 2, 1, 3)}.items():
        nodes += [node("Reshape", f"{name} heads", f"{name}1"), node("Transpose", f"{name}1", f"{name}2", perm=order)]
    nodes += [node("Mul", "q2 quarter", "q3"), node("MatMul", "q3 k2", "scores"), node("Softmax", "scores", "p")]
    nodes += [node("MatMul", "p v2", "m0"), node("Transpose", "m0", "m1", perm=(0, 2, 1, 3))]
    nodes += [node("Reshape", "m1 whole", "mixed"), node("Add", "o x", "sum"), node("Gelu", "f")]
    return check(nodes, {"x": noise(2, 5, 32)}, z=random_bytes(32, 1), **weights)


def test_the_passes_fuse_round_packed_products():
    working = [step for step in steps(encoder_layer()) if step not in ("size", "reshape")]
    assert working == ["dense", "attention", "dense", "dense"]


@pytest.mark.parametrize("changes", [{"block": 32}, {"bits": 8}])
def test_projections_that_are_cut_differently_stay_apart(changes):
    assert steps(encoder_layer(**changes)).count("dense") == 5


@pytest.mark.parametrize("isa", available())
@pytest.mark.parametrize("bits, level", [(4, 0), (8, 0), (4, 4)])
def test_a_row_does_not_depend_on_the_others(bits, level, isa):
    attrs, weights = n_bits(1003, 70, bits)
    attrs["accuracy_level"] = level
    nodes = [node("MatMulNBits", "x w s z - b", "t", **attrs), node("Add", "t r", "u"), node("Gelu", "u")]
    x, r = noise(230, 1003), noise(230, 70)
    graph = load_graph(file_of(nodes, {"x": x, "r": r}, z=random_bytes(70, 4 * bits), b=noise(70), **weights))
    optimize(graph)
    model = CpuModel(graph, isa)
    (whole,) = model.run([x, r])
    for rows in (1, 2, 3, 25):
        np.testing.assert_array_equal(model.run([x[-rows:], r[-rows:]])[0], whole[-rows:])


@pytest.mark.parametrize("bits, block, rounds", [(4, 32, True), (4, 512, False), (8, 32, False)])
def test_the_input_is_rounded_only_where_that_is_allowed(bits, block, rounds):
    attrs, weights = n_bits(600, 20, bits, block)
    feed = {"x": noise(4, 600)}
    plain, allowed = (
        file_of([node("MatMulNBits", "x w s", accuracy_level=n, **attrs)], feed, **weights) for n in (3, 4)
    )
    (exact,) = Predictor(plain).run(feed)
    for predictor in (Predictor(allowed), Predictor(plain, precision="int8")):
        error = np.linalg.norm(predictor.run(feed)[0] - exact) / np.linalg.norm(exact)
        assert 1e-3 < error < 1e-2 if rounds and chosen().speed("blocked_int8") > 1 else error == 0


@pytest.mark.parametrize("level", [0, 4])
def test_what_is_not_finite_stays_in_its_row(level):
    attrs, weights = n_bits(64, 20)
    x = noise(6, 64)
    x[0, 3], x[1, 63], x[2], x[3] = np.nan, -np.inf, 0, 1e-42
    (y,) = Predictor(file_of([node("MatMulNBits", "x w s", accuracy_level=level, **attrs)], {"x": x}, **weights)).run(
        [x]
    )
    assert (
        np.isnan(y[0]).all()
        and not np.isfinite(y[1]).any()
        and np.abs(y[2:4]).max() < 1e-38
        and np.isfinite(y[4:]).all()
    )


def test_a_gpu_gets_floats():
    attrs, weights = n_bits(40, 9)
    feed = {"x": noise(3, 40)}
    data = file_of([node("MatMulNBits", "x w s", "t", **attrs), node("Mul", "t g")], feed, g=noise(9), **weights)
    optimize(graph := load_graph(data), on_cpu=False)
    assert [(each.op, each.inputs[1].dtype) for each in graph.main.nodes] == [(dense, np.float32)]
    np.testing.assert_allclose(CpuModel(graph).run([feed["x"]])[0], peer(data).run(None, feed)[0], atol=1e-5)


def large_forms():
    """Each with the bytes of its codes. Three products share the first's."""
    x, ids = {"x": noise(1, 1024)}, {"ids": np.array([1])}
    attrs, weights = n_bits(1024, 1024)
    chain = [node("MatMulNBits", f"{a} w s", b, **attrs) for a, b in ("xa", "ab", "by")]
    yield file_of(chain, x, **weights), 2**19
    bnb = node("MatMulBnb4", "x w s", K=1024, N=1024, block_size=64, quant_type=1)
    yield file_of([bnb], x, w=random_bytes(2**19), s=scales_of(2**14)), 2**19
    for kind, axis, block, size in (("int4", 0, 32, 2**19), ("uint8", 0, 64, 2**20), ("int8", 1, 0, 2**20)):
        first, weights = dequantizer(kind, (1024, 1024), axis, block, has_zeros=bool(block))
        yield file_of([first, node("MatMul", "x t")], x, **weights), size
    first, weights = dequantizer("int4", (1024, 1024), 1, 32)
    yield file_of([first, node("Gather", "t ids")], ids, **weights), 2**19


@pytest.mark.parametrize("data, code_bytes", list(large_forms()), ids=lambda _: "")
def test_weights_are_never_floats(data, code_bytes):
    Predictor(data)  # for its imports
    tracemalloc.start()
    try:
        predictor = Predictor(data)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert predictor.inputs and code_bytes < kept < 1.5 * code_bytes and peak < 4 * 2**20


ATTRS, WEIGHTS = n_bits(40, 3)
BNB = {"K": 40, "N": 3, "block_size": 64, "quant_type": 0}
NIBBLES = {"w": integers("int4", 40, 3), "s": scales_of(3, 3)}


@pytest.mark.parametrize(
    "kind, inputs, attrs, weights, complaint",
    [
        ("MatMulNBits", "x w s", {"block_size": 24}, {}, "block_size must be a power of 2 from 16"),
        ("MatMulNBits", "x w s", {"bits": 3}, {}, "bits must be 2, 4 or 8, got 3"),
        ("MatMulNBits", "x w s", {"N": 2**30}, {}, r"'w' must be uint8 codes of shape \[1073741824, 2, 16\]"),
        ("MatMulNBits", "x w s", {"K": 41}, {}, "matrices don't multiply"),
        ("MatMulNBits", "x w s", {"weight_prepacked": 1}, {}, "weight_prepacked=1 is not supported"),
        (
            "MatMulNBits",
            "x w s",
            {},
            {"s": scales_of(3, 1)},
            r"'s' must be float32 or float16 scales of shape \[3, 2\]",
        ),
        ("MatMulNBits", "x w s", {}, {"s": np.full((3, 2), np.inf, "f")}, "'s' must hold finite scales"),
        ("MatMulNBits", "x w s z", {}, {"z": random_bytes(3, 2)}, r"'z' must be uint8 zero points of shape \[3, 1\]"),
        ("MatMulNBits", "x w s z", {}, {"z": np.full((3, 2), np.nan, "f")}, "'z' must hold finite zero points"),
        ("MatMulNBits", "x w s - g", {}, {"g": np.zeros(40, np.int32)}, "g_idx is not supported"),
        ("MatMulNBits", "x w s - - b", {}, {"b": noise(1)}, r"'b' must have the shape \[3\]"),
        ("MatMulNBits", "x w x", {}, {}, "'x' must be known at load"),
        ("MatMulBnb4", "x w s", BNB, {"w": random_bytes(60)}, r"'s' must be float32 or float16 scales of shape \[2\]"),
        ("MatMulBnb4", "x w s", BNB | {"quant_type": 2}, {}, "quant_type must be from 0 to 1"),
        ("DequantizeLinear", "w s", {"axis": 0, "block_size": 8}, NIBBLES, r"'s' must be .* of shape \[5, 3\]"),
        ("DequantizeLinear", "w s", {"axis": 0, "block_size": -1}, NIBBLES, "block_size must be from 0"),
        (
            "DequantizeLinear",
            "w s z",
            {"axis": 0, "block_size": 16},
            NIBBLES | {"z": integers("uint4", 3, 3)},
            r"'z' must be zero points of the codes' type, one for each scale, got uint4\[3, 3\]",
        ),
        ("GatherBlockQuantized", "w x s", {"block_size": 16}, NIBBLES, r"'s' must be .* of shape \[40, 1\]"),
        ("QuantizeLinear", "x s w", {}, NIBBLES, r"unsupported types: int4 \('w'\), other than as the codes"),
        ("Identity", "w", {}, {"w": TensorProto(data_type=22, dims=[5], raw_data=b"ab")}, "takes 3 bytes, but 2"),
    ],
)
def test_a_bad_file_is_refused_by_name(kind, inputs, attrs, weights, complaint):
    attrs = ATTRS | attrs if kind == "MatMulNBits" else attrs
    with pytest.raises(ModelError, match=complaint):
        Predictor(file_of([node(kind, inputs, **attrs)], {"x": noise(2, 40)}, **WEIGHTS | weights))
