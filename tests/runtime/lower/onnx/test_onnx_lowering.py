"""What the node tests leave out: unknown sizes, constant weights, old opsets, and the combinations that models use."""

import itertools

import numpy as np
import pytest

from builders.onnx_models import check, model, noise, steps
from oarlock.runtime import InputError, Predictor

# 1.23, the last for Python 3.10, pools, breaks ties and broadcasts a norm's scale differently.
pytest.importorskip("onnxruntime", minversion="1.32")


def check_node(node, shapes, opset=19, outputs="y", **weights):
    """On an input x of each shape: with only its channels fixed, and then with all of the first shape fixed."""
    unknown = ", ".join(str(n) if axis == 1 else f"d{axis}" for axis, n in enumerate(shapes[0]))
    feeds = [{"x": noise(*shape)} for shape in shapes]
    for dims, some in ((str(list(shapes[0]))[1:-1], feeds[:1]), (unknown, feeds)):
        made = model(f"(float[{dims}] x) => ({outputs}) {{ {outputs} = {node} }}", opset, **weights)
        predictor = check(made, *some)
    assert "[GIL]" not in predictor.explain()
    return predictor


def images(rank):
    return [(2, 4, *(9, 8, 7)[:rank]), (1, 4, *(10, 11, 6)[:rank])]


def window_attrs(rank):
    strides, pads = f"strides = {[2, 3, 1][:rank]}", f"pads = {[1, 0, 1][:rank] + [2, 1, 0][:rank]}"
    modes = [f'{strides}, auto_pad = "{mode}"' for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")]
    return [pads, f"{strides}, {pads}", f"{strides}, {pads}, dilations = {[2, 1, 2][:rank]}", *modes]


WINDOWS = [(rank, attrs) for rank in (1, 2, 3) for attrs in window_attrs(rank)]


@pytest.mark.parametrize(("rank", "attrs"), [(rank, window_attrs(rank)[form]) for rank in (1, 2, 3) for form in (1, 2)])
def test_lp_pools(rank, attrs):
    check_node(f"LpPool<p = 3, kernel_shape = {[3] * rank}, {attrs}>(x)", images(rank))
    check_node(f"GlobalLpPool<p = {rank}>(x)", images(rank))


def test_patches_are_summed_into_an_image_of_any_size():
    node = "Col2Im<pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]>(x, sides, patch)"
    made = model(f"(float[N, 12, L] x, int64[2] sides) => (y) {{ y = {node} }}", patch=[3, 2])
    feeds = [{"x": noise(2, 12, count), "sides": np.array(sides)} for count, sides in ((9, [4, 4]), (20, [7, 6]))]
    predictor = check(made, *feeds)
    assert "[GIL]" not in predictor.explain()
    with pytest.raises(InputError):
        predictor.run(feeds[0] | {"sides": np.array([4, 5])})


@pytest.mark.parametrize("node", ["HannWindow", "HammingWindow<periodic = 0>", "BlackmanWindow<output_datatype = 11>"])
def test_windows_of_any_length(node):
    predictor = check(model(f"(int64 n) => (y) {{ y = {node}(n) }}"), *({"n": np.array(n)} for n in (2, 7, 400)))
    assert "[GIL]" not in predictor.explain()


def test_mel_filters():
    text = "(int64 n, int64 length, int64 rate, float low, float high) => (y) {"
    made = model(text + "y = MelWeightMatrix(n, length, rate, low, high) }")
    settings = [(80, 400, 16000, 0, 8000), (64, 512, 16000, 125, 7500), (128, 2048, 44100, 20, 20000)]
    names, dtypes = ("n", "length", "rate", "low", "high"), "qqqff"
    predictor = check(made, *(dict(zip(names, map(np.array, numbers, dtypes))) for numbers in settings))
    assert "[GIL]" not in predictor.explain()


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64"])
@pytest.mark.parametrize(("direction", "shift"), [("LEFT", np.left_shift), ("RIGHT", np.right_shift)])
def test_shifts_of_every_length(dtype, direction, shift):
    x = np.array([[np.iinfo(dtype).min], [np.iinfo(dtype).max], [-77], [5]]).astype(dtype)
    text = f'({dtype}[4, 1] x, {dtype}[N] n) => (y) {{ y = BitShift<direction = "{direction}">(x, n) }}'
    predictor, bits = Predictor(model(text).SerializeToString()), np.arange(-2, 67).astype(dtype)
    assert np.array_equal(predictor.run([x, bits])[0], shift(x, bits)) and "[GIL]" not in predictor.explain()


@pytest.mark.parametrize(("rank", "attrs"), WINDOWS)
def test_convolutions(rank, attrs):
    sides = (3, 4, 2)[:rank]
    check_node(f"Conv<{attrs}, group = 2>(x, w, b)", images(rank), w=noise(6, 2, *sides), b=noise(6))
    for extra in ("", f", output_padding = {[1, 2, 0][:rank]}")[: 1 + ("strides" in attrs and "SAME" not in attrs)]:
        node = f"ConvTranspose<{attrs}{extra}, group = 2>(x, w, b)"
        check_node(node, images(rank), w=noise(4, 3, *sides), b=noise(6))


@pytest.mark.parametrize(("rank", "attrs"), WINDOWS)
def test_pools(rank, attrs):
    for ceil in (0, 1)[: 1 + ("auto_pad" not in attrs)]:
        common = f"{attrs}, kernel_shape = {[3, 3, 2][:rank]}, ceil_mode = {ceil}"
        for outputs in ("y", "y, places"):
            check_node(f"MaxPool<{common}>(x)", images(rank), outputs=outputs)
        for counted in (0, 1)[: 2 - (ceil and "dilations" in attrs)]:
            check_node(f"AveragePool<{common}, count_include_pad = {counted}>(x)", images(rank))


@pytest.mark.parametrize("mapping", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("method", ["linear", "cubic", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_resize(mapping, method):
    mode = f'mode = "{method}"' if method in ("linear", "cubic") else f'nearest_mode = "{method}"'
    head, shapes = f'Resize<{mode}, coordinate_transformation_mode = "{mapping}">', [(2, 4, 9, 5), (1, 4, 5, 9)]
    for scales in ([2, 4], [1, 2], [1.5, 0.75], [0.25, 0.25]):
        check_node(f'{head}(x, "", s)', shapes, s=np.float32([1, 1, *scales]))
    for sizes in ([18, 36], [4, 1]):
        check_node(f'{head[:-1]}, axes = [2, 3]>(x, "", "", s)', shapes, s=sizes)


@pytest.mark.parametrize("mapping", ["asymmetric", "half_pixel", "align_corners"])
@pytest.mark.parametrize("rounding", ["floor", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_breaks_ties_as_onnx_runtime_does(mapping, rounding):
    attrs = f'coordinate_transformation_mode = "{mapping}", nearest_mode = "{rounding}"'
    text = f'(float[1, 2, 3, W] x, int64[4] sizes) => (y) {{ y = Resize<{attrs}>(x, "", "", sizes) }}'
    widths = [(2, 82), (14, 4), (14, 19), (14, 39), (20, 6), (7, 38), (4, 75), (14, 1), (5, 15)]
    check(model(text), *({"x": noise(1, 2, 3, old), "sizes": np.array([1, 2, 6, new])} for old, new in widths))


def test_a_resize_to_another_tensors_size_is_one_step():
    text = """(float[N, 3, H, W] x, float[N, 3, A, B] like) => (y) {
        own = Shape<end = 2>(x)  wanted = Shape<start = 2>(like)  sizes = Concat<axis = 0>(own, wanted)
        y = Resize<mode = "linear">(x, "", "", sizes)
    }"""
    feeds = [{"x": noise(2, 3, 4, 5), "like": noise(2, 3, *sides)} for sides in ((7, 9), (1, 9), (3, 1))]
    assert steps(check(model(text), *feeds)).count("resize") == 1


@pytest.mark.parametrize(
    ("node", "opset", "weights"),
    [
        ("Softmax(x)", 11, {}),
        ("LogSoftmax<axis = 2>(x)", 11, {}),
        ("Clip<min = -0.5, max = 0.25>(x)", 9, {}),
        ("Slice<starts = [1], ends = [-1], axes = [2]>(x)", 9, {}),
        ("Slice(x, a, b, c, d)", 13, {"a": [-99, -2], "b": [-999, 0], "c": [2, 3], "d": [-1, -2]}),
        ("Slice(x, a, b, c, d)", 13, {"a": [-1, 3], "b": [2**63 - 1, 2**31 - 1], "c": [2, 3], "d": [-1, -2]}),
        ("Pad<pads = [0, 0, 1, -1, 0, 0, 2, 3], value = 2.0>(x)", 9, {}),
        *((f'Pad<mode = "{mode}">(x, p)', 19, {"p": [0, 0, 2, 1, 0, 0, 0, 3]}) for mode in ("reflect", "edge", "wrap")),
        ('Upsample<mode = "linear">(x, s)', 9, {"s": np.float32([1, 1, 2, 1.5])}),
        ("Resize(x, s)", 10, {"s": np.float32([1, 1, 2, 3])}),
        ("Resize(x, s)", 10, {"s": np.float32([1, 0.5, 0.75, 0.4])}),
        ("Resize(x, s)", 10, {"s": np.float32([1, 1, 1.7, 0.6])}),
        ("Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)", 7, {}),
        ("ReduceSum(x, a)", 13, {"a": [3, 1, -1]}),
        ("ReduceMean<axes = [0, -1], keepdims = 0>(x)", 11, {}),
        ("GroupNormalization<num_groups = 2>(x, s, t)", 21, {"s": noise(4), "t": noise(4) * 2}),
        ("LayerNormalization<axis = 2>(x, s)", 17, {"s": np.float32([2])}),
        ("Reshape(x, s)", 13, {"s": [0, -1, 2]}),
        ("Expand(x, s)", 13, {"s": [3, 1, 4, 1, 1]}),
        ("Gather<axis = 2>(x, i)", 13, {"i": -2}),
        ('Einsum<equation = "nchw,oc->nohw">(x, w)', 13, {"w": noise(5, 4)}),
        ('Einsum<equation = "...ij,...kj->...ik">(x, x)', 13, {}),
        ('Einsum<equation = "nchw,och->now">(x, w)', 13, {"w": noise(5, 4, 1)}),
        ("Trilu<upper = 0>(x)", 14, {}),
    ],
)
def test_node(node, opset, weights):
    check_node(node, images(2), opset, **weights)


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_recurrent_layers(op, gates, direction):
    count, outputs = 1 + (direction == "bidirectional"), "y, h, c" if op == "LSTM" else "y, h"
    weights = {"w": noise(count, gates * 5, 3), "r": noise(count, gates * 5, 5) / 2, "b": noise(count, gates * 10)}
    feed = {"x": noise(6, 2, 3), "n": np.int32([4, 6]), "first": noise(count, 2, 5)}
    names = {"RNN": ["LeakyRelu"], "GRU": ["HardSigmoid", "Relu"], "LSTM": ["HardSigmoid", "Tanh", "Tanh"]}[op] * count
    custom = f", activations = {names}, activation_alpha = {[0.3] * count}, activation_beta = {[0.4] * count}"
    for extra in ("", custom.replace("'", '"'), ", linear_before_reset = 1" if op == "GRU" else ", clip = 0.7"):
        text = f"""(float[T, N, 3] x, int32[N] n, float[{count}, N, 5] first) => ({outputs}) {{
            {outputs} = {op}<hidden_size = 5, direction = "{direction}"{extra}>(x, w, r, b, n, first)
        }}"""
        assert "[GIL]" not in check(model(text, **weights), feed).explain()


def test_shape_arithmetic_folds():
    text = """(float[N, 6, T] x) => (y) {
        shape = Shape(x)  n = Gather(shape, zero)  c = Gather(shape, one)  half = Div(c, two)
        n1 = Unsqueeze(n, zeros)  half1 = Unsqueeze(half, zeros)  joined = Concat<axis = 0>(n1, half1, rest)
        narrow = Cast<to = 6>(joined)  wide = Cast<to = 7>(narrow)
        open = Equal(wide, nine)  target = Where(open, one, wide)
        y = Reshape(x, target)
    }"""
    made = model(text, zero=0, one=1, two=2, nine=-9, zeros=[0], rest=[2, -1])
    predictor = check(made, {"x": noise(2, 6, 5)}, {"x": noise(1, 6, 3)})
    assert steps(predictor) == ["size", "size", "reshape"]
    assert predictor.outputs[0].shape == (None, 3, 2, None)


def test_a_table_cut_to_the_inputs_length_leaves_the_heads_known():
    text = """(float[N, L, 6] x) => (y) {
        length = Shape<start = 1, end = 2>(x)  positions = Slice(table, zero, length, zero)  sum = Add(x, positions)
        lead = Shape<end = 2>(x)  sizes = Concat<axis = 0>(lead, heads)  y = Reshape(sum, sizes)
    }"""
    made = model(text, table=noise(4, 6), zero=[0], heads=[-1, 3])
    predictor = check(made, *({"x": noise(2, length, 6)} for length in (1, 3, 4)))
    assert predictor.outputs[0].shape == (None, None, 2, 3)
    with pytest.raises(InputError, match="Add 'sum'"):
        predictor.run([noise(2, 5, 6)])


def test_convolutions_along_one_axis_keep_their_layout():
    text = """(float[N, 8, T] x) => (y) {
        a = ConvTranspose<strides = [2], pads = [1, 1]>(x, up, b)  c = LeakyRelu(a)
        d = Conv<pads = [2, 2], dilations = [2]>(c, w, b)  e = Add(d, a)
        f = Conv<strides = [2]>(e, w, b)  y = Tanh(f)
    }"""
    made = model(text, up=noise(8, 8, 4) / 4, w=noise(8, 8, 3) / 4, b=noise(8))
    moving = [step for step in steps(check(made, {"x": noise(2, 8, 11)})) if step not in ("size", "reshape")]
    assert moving == ["transpose", "conv_transpose", "unary", "conv", "conv", "transpose"]


def test_a_loop_with_a_growing_value_a_branch_and_scan_outputs():
    text = """(float[N] x, int64 most, float limit) => (last, sums) {
        last, sums = Loop(most, yes, x) <body = trip(int64 i, bool on, float[M] row) => (again, longer, total) {
            parity = Mod(i, two)  odd = Cast<to = 9>(parity)
            piece = If(odd) <then_branch = t() => (p) { p = Abs(row) }, else_branch = e() => (q) { q = Mul(x, x) }>
            longer = Concat<axis = 0>(row, piece)
            total = ReduceSum<keepdims = 0>(longer)
            again = Less(total, limit)
        }>
    }"""
    limits = itertools.product((1, 5), (4, 1e9))
    feeds = [{"x": noise(3), "most": np.array(most), "limit": np.array(limit, np.float32)} for most, limit in limits]
    predictor = check(model(text, yes=True, two=2), *feeds)
    last, sums = predictor.run(feeds[0] | {"most": np.array(0)})
    assert (last.tolist(), sums.shape) == (noise(3).tolist(), (0,))


def test_weights_that_a_loop_only_carries_stay_constant():
    text = """(float[N, 3] x, int64 most) => (same, y) {
        same, y = Loop(most, "", w, x) <body = trip(int64 i, bool on, float[3, 3] a, float[N, 3] h) => (go, b, next) {
            go = Identity(on)  b = Identity(a)  next = MatMul(h, a)
        }>
    }"""
    assert "dense" in steps(check(model(text, w=noise(3, 3)), {"x": noise(2, 3), "most": np.array(3)}))


def test_a_branch_on_a_fixed_size_may_change_the_rank():
    text = """(float[N, 1] x) => (y) {
        width = Shape<start = 1>(x)  single = Equal(width, ones)
        y = If(single) <then_branch = t() => (p) { p = Squeeze(x, ones) }, else_branch = e() => (q) { q = Abs(x) }>
    }"""
    assert Predictor(model(text, ones=[1]).SerializeToString()).run([noise(4, 1)])[0].shape == (4,)


def test_pytorchs_squeeze_of_an_unknown_size():
    text = """(float[N, H, W] x) => (y) {
        shape = Shape(x)  rows = Gather(shape, ones)  single = Equal(rows, ones)
        y = If(single) <then_branch = t() => (p) { p = Squeeze(x, ones) }, else_branch = e() => (q) { q = Identity(x) }>
    }"""
    predictor = check(model(text, ones=[1]), {"x": noise(2, 1, 3)}, {"x": noise(1, 1, 1)})
    with pytest.raises(InputError, match="Squeeze 'p'"):
        predictor.run([noise(2, 2, 3)])


@pytest.mark.parametrize("node", ["ReduceSum<keepdims = 0>(x)", "ReduceSum<keepdims = 0>(x, ones)"])
def test_branches_of_different_ranks(node):
    text = f"""(float[N, M] x, bool c) => (y) {{
        y = If(c) <then_branch = t() => (p) {{ p = {node} }}, else_branch = e() => (q) {{ q = Abs(x) }}>
    }}"""
    check(model(text, ones=[1]), *({"x": noise(2, 3), "c": np.array(c)} for c in (True, False)))


EITHER_RANK = """
    one = Squeeze(x)
    t = If(c) <then_branch = t() => (p) { p = Neg(x) }, else_branch = e() => (q) { q = Abs(one) }>
"""


@pytest.mark.parametrize(
    ("nodes", "shows"),
    [
        ("y = Identity(t)", True),
        ("u = Mul(t, one)  y = Unsqueeze(u, zero)", True),
        ("s = Shape(t)  y = Size(s)", True),
        ("y = If(c) <then_branch = a() => (f) { f = Abs(x) }, else_branch = b() => (g) { g = Neg(t) }>", True),
        ("y = If(c) <then_branch = a() => (f) { f = Neg(t) }, else_branch = b() => (g) { g = Abs(x) }>", False),
        ("u = Neg(t)  y = Add(u, x)", False),
        ("y = ReduceSum<keepdims = 0>(t)", False),
    ],
)
def test_a_scalar_from_one_branch_never_gives_another_shape(nodes, shows):
    made = model(f"(float[1] x, bool c) => (y) {{ {EITHER_RANK} {nodes} }}", zero=[0])
    vector, scalar = ({"x": noise(1), "c": np.array(c)} for c in (True, False))
    predictor = check(made, vector, *[scalar] * (not shows))
    if shows:
        with pytest.raises(InputError, match="output 'y': ranks are fixed at load"):
            predictor.run(scalar)


def test_a_vector_that_a_loop_makes_a_scalar():
    text = """(float[1] x, int64 most) => (y) {
        last, y = Loop(most, "", x, none) <body = trip(int64 i, bool on, kept, rank) => (go, next, seen) {
            go = Identity(on)  next = ReduceSum<keepdims = 0>(kept)  sizes = Shape(kept)  seen = Size(sizes)
        }>
    }"""
    predictor = check(model(text, none=np.int64(0)), {"x": noise(1), "most": np.array(1)})
    with pytest.raises(InputError, match="ranks are fixed at load"):
        predictor.run([noise(1), np.array(2)])


def test_a_scalar_that_a_loop_makes_a_vector():
    text = """(float[N] x, int64 most) => (y) {
        y = Loop(most, "", nought) <body = trip(int64 i, bool on, sum) => (go, next) {
            go = Identity(on)  next = Add(sum, x)
        }>
    }"""
    predictor = check(model(text, nought=np.float32(0)), *({"x": noise(3), "most": np.array(n)} for n in (1, 2)))
    with pytest.raises(InputError, match="ranks are fixed at load"):
        predictor.run([noise(3), np.array(0)])


@pytest.mark.parametrize("dtype", ["float16", "float", "double"])
@pytest.mark.parametrize("bounds", ["", ", one", ', "", one'])
def test_a_bound_that_clip_lacks_is_the_last_finite_number(dtype, bounds):
    x = np.array([-np.inf, 0, np.nan, np.inf], {"float": "float32"}.get(dtype, dtype))
    made = model(f"({dtype}[4] x, {dtype} one) => (y) {{ y = Clip(x{bounds}) }}")
    last = np.finfo(x.dtype).max
    expected = x.clip(1 if bounds == ", one" else -last, 1 if '""' in bounds else last)
    (y,) = Predictor(made.SerializeToString()).run([x, np.ones((), x.dtype)])
    np.testing.assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize(("node", "opset"), [("Clip<min = 0.0>(x)", 6), ("Clip(x)", 11), ("Clip(x, low)", 13)])
def test_clip_by_constants_gives_no_infinity(node, opset):
    made = model(f"(float[2] x) => (y) {{ y = {node} }}", opset, low=np.float32(0))
    check(made, {"x": np.float32([-np.inf, np.inf])})


@pytest.mark.parametrize(("opset", "row"), [(9, [0, 0, 0]), (11, [0, 0, 1])])
def test_one_hot_counts_back_from_opset_11(opset, row):
    made = model("(int64[2] x) => (y) { y = OneHot(x, depth, values) }", opset, depth=3, values=[0, 1])
    assert Predictor(made.SerializeToString()).run([np.array([-1, 1])])[0].tolist() == [row, [0, 1, 0]]


def test_float16_overflows_where_that_is_tested():
    check(model("(float16[2] x) => (y) { a = Mul(x, x)  y = IsInf(a) }", 20), {"x": np.float16([3, 300])})


def test_the_norms_of_large_integers():
    text = "(int64[2] x) => (a, b) { a = ReduceL1(x)  b = ReduceL2(x) }"
    a, b = Predictor(model(text).SerializeToString()).run([np.array([-(2**60), 1])])
    assert (a.item(), b.item()) == (2**60 + 1, 2**60)


def test_functions_take_attributes_and_call_each_other():
    functions = """
        <domain: "own", opset_import: ["": 18]> Leak <slope: float = 0.5> (a) => (b) {
            b = LeakyRelu<alpha: float = @slope>(a)
        }
        <domain: "own", opset_import: ["": 18, "own": 1]> Twice <first> (a) => (b) {
            x = own.Leak<slope: float = @first>(a)  b = own.Leak(x)
        }"""
    made = model("(float[2] x) => (y) { y = own.Twice<first = 0.25>(x) }", 18, functions)
    assert Predictor(made.SerializeToString()).run([np.float32([-8, 8])])[0].tolist() == [-1, 8]


def test_float16_is_computed_in_float32():
    text = "(float16[N, 8] x) => (y) { a = MatMul(x, w)  b = Relu(a)  y = Softmax(b) }"
    x, w = noise(3, 8).astype(np.float16), noise(8, 8).astype(np.float16)
    predictor = Predictor(model(text, w=w).SerializeToString())
    powers = np.exp(np.maximum(x.astype(np.float32) @ w.astype(np.float32), 0))
    np.testing.assert_allclose(
        predictor.run([x])[0], (powers / powers.sum(1)[:, None]).astype(np.float16), rtol=1e-3, strict=True
    )
    assert steps(predictor) == ["cast", "dense", "softmax", "cast"]


def test_random_numbers_are_drawn_on_each_run():
    made = model("() => (y) { y = RandomNormal<shape = [100, 100], mean = 3.0, scale = 2.0, seed = 1.0>() }")
    first, second = (Predictor(made.SerializeToString()) for _ in range(2))
    (a,), (b,) = first.run([]), first.run([])
    np.testing.assert_allclose([a.mean(), a.std(), np.corrcoef(a.ravel(), b.ravel())[0, 1]], [3, 2, 0], atol=0.1)
    np.testing.assert_array_equal(second.run([])[0], a)


def test_bernoulli_draws_ones_with_the_given_chances():
    made = model("(float[N, 3] x) => (y) { y = Bernoulli<seed = 1.0, dtype = 6>(x) }")
    (y,) = Predictor(made.SerializeToString()).run([np.tile(np.float32([0, 0.2, 1]), (10_000, 1))])
    assert y.dtype == np.int32 and not y[:, 0].any() and y[:, 2].all() and abs(y[:, 1].mean() - 0.2) < 0.02


def test_a_scalar_chosen_by_a_constant_condition():
    check(model("(int64 n) => (y) { y = Where(no, n, one) }", no=False, one=1), {"n": np.array(5)})


def test_another_domains_op_needs_no_standard_opset():
    made = model("(float[2] x) => (y) { y = com.microsoft.Gelu(x) }")
    del made.opset_import[0]
    (y,) = Predictor(made.SerializeToString()).run([np.float32([0, 1])])
    np.testing.assert_allclose(y, [0, 0.8413447], atol=1e-6)


def test_integer_products_are_exact_past_float32s_range():
    a, b = (
        np.random.default_rng(n).integers(200, 256, shape, np.uint8) for n, shape in enumerate([(3, 900), (900, 5)])
    )
    made = model("(uint8[N, 900] a) => (y) { y = MatMulInteger(a, b, zero) }", b=b, zero=np.uint8(1))
    assert Predictor(made.SerializeToString()).run([a])[0].tolist() == ((a.astype(int) - 1) @ b).tolist()


def test_quantised_convolutions():
    text = """(float[N, 4, H, W] x) => (qdq, linear) {
        q = QuantizeLinear(x, step, middle)  d = DequantizeLinear(q, step, middle)
        real = DequantizeLinear<axis = 0>(w, steps, zeros)  qdq = Conv<pads = [1, 1, 1, 1]>(d, real)
        linear = QLinearConv<pads = [1, 1, 1, 1]>(q, step, middle, w, steps, zeros, step, middle, bias)
    }"""
    weights = {"step": np.float32(1 / 32), "middle": np.uint8(120), "w": (noise(3, 4, 3, 3) * 15).astype(np.int8)}
    weights |= {"steps": np.float32([2, 3, 5]) / 256, "zeros": np.int8([0, 0, 0]), "bias": np.int32([90, 0, -700])}
    check(model(text, **weights), {"x": noise(2, 4, 5, 6)})


def test_detection_ops_on_unknown_sizes():
    text = """(float[1, 3, H, W] x, float[1, B, 4] boxes, float[1, 2, B] scores) => (kept, mean, peak) {
        kept = NonMaxSuppression(boxes, scores, most, overlap)
        which = Gather<axis = 1>(kept, two)  images = Gather<axis = 1>(kept, zero)
        all = Gather(boxes, zero)  regions = Gather(all, which)
        mean = RoiAlign<output_height = 2, output_width = 3>(x, regions, images)
        peak = RoiAlign<mode = "max", sampling_ratio = 2, output_width = 2>(x, regions, images)
    }"""
    corners = np.abs(noise(1, 20, 2)) * 3
    feed = {"x": noise(1, 3, 8, 9), "boxes": np.dstack([corners, corners + 4]), "scores": noise(1, 2, 20)}
    check(model(text, most=[2**63 - 1], overlap=np.float32([0.3]), two=2, zero=0), feed)


def test_suppression_with_its_limits_from_the_run():
    text = """(float[2, N, 4] boxes, float[2, 3, N] scores, int64[1] most, float[1] overlap, float[1] least) => (y) {
        y = NonMaxSuppression(boxes, scores, most, overlap, least)
    }"""
    found = {"boxes": noise(2, 12, 4), "scores": noise(2, 3, 12)}
    limits = itertools.product([0, 1, 3, 2**63 - 1], [0, 0.2, 1], [-9, 0.5, 9])
    feeds = [
        found | {"most": np.array([n]), "overlap": np.float32([o]), "least": np.float32([s])} for n, o, s in limits
    ]
    assert "[GIL]" not in check(model(text), *feeds).explain()


def test_an_empty_sequence_ends_in_zeros():
    text = '(float[T, N, 3] x, int32[N] n) => (y, h, c) { y, h, c = LSTM<hidden_size = 2>(x, w, r, "", n, s, s) }'
    made = model(text, w=noise(1, 8, 3), r=noise(1, 8, 2), s=noise(1, 3, 2))
    check(made, {"x": noise(4, 3, 3), "n": np.int32([2, 0, 4])})


@pytest.mark.parametrize("batch", [0, 1])
def test_reversing_sequences_of_unknown_sizes(batch):
    node = f"ReverseSequence<batch_axis = {batch}, time_axis = {1 - batch}>(x, n)"
    feed = {"x": noise(3, 5, 2).swapaxes(0, batch).copy(), "n": np.array([5, 1, 3])}
    predictor = check(model(f"(float[A, B, 2] x, int64[N] n) => (y) {{ y = {node} }}"), feed)
    with pytest.raises(InputError, match="ReverseSequence"):
        predictor.run({**feed, "n": np.array([6, 1, 3])})


def test_the_sign_of_nan_is_nan():
    predictor = Predictor(model("(float[N] x) => (y) { y = Sign(x) }").SerializeToString())
    np.testing.assert_array_equal(predictor.run([np.float32([-2, 0, np.nan, 3])])[0], [-1, 0, np.nan, 1])


def test_a_mean_of_integers_is_rounded_once():
    text = "(int64[2, 2, 2] x) => (y) { y = ReduceMean<axes = [0, 2]>(x) }"
    check(model(text, 13), {"x": np.array([[[1, 2], [1, 0]], [[0, 1], [0, 3]]])})
