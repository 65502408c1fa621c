"""Which models may join their calls, and that those give each call the bits that it gets alone."""

import numpy as np
import pytest

import ppocr_models
from builders.onnx_models import model, noise
from cases import MODELS
from hub_files import MINILM, hub_file
from oarlock.runtime import InputError, ModelError, Predictor
from oarlock.runtime.build import build
from oarlock.runtime.compile import Options
from oarlock.runtime.load import fetch
from oarlock.runtime.serving.joining import run_joined


def assert_joins(source, draw, calls=3, **options):
    built = build(source, *fetch(source, None), Options(batching=True, **options), None)
    rng = np.random.default_rng(0)
    inputs = [draw(rng) for _ in range(calls)]
    for call, outputs in zip(inputs, run_joined(built.model, inputs, built.facts[-1][1]), strict=True):
        for got, alone in zip(outputs, built.model.run(call), strict=True):
            assert (got.shape, got.tobytes()) == (alone.shape, alone.tobytes())
            assert got.flags.owndata and got.flags.c_contiguous
    return built.model


def floats(*shape):
    return lambda rng: [rng.standard_normal(shape, np.float32)]


def tokens(rows, length, inputs):
    def draw(rng):
        mask = (np.arange(length) < rng.integers(1, length + 1, (rows, 1))).astype(np.int64)
        return [rng.integers(1, 90, (rows, length)), mask, 0 * mask][:inputs]

    return draw


def graph(body, x="float[N, 6]"):
    weights = {"w": noise(6, 6), "zero": [0], "one": [1], "two": [2], "rest": [-1], "first": np.int64(0)}
    return model(f"({x} x) => (float y) {{ {body} }}".replace("(float y)", "(y)"), **weights).SerializeToString()


ROWS = "s = Shape(x) n = Slice(s, zero, one)"
PLACES = f"{ROWS} k = Squeeze(n) u = Constant<value_int = 1>() r = Range(first, k, u)"
BRANCHES = "then_branch = t () => (a) { a = Relu(x) }, else_branch = e () => (b) { b = Neg(x) }"
LOOP = "body = b (int64 i, bool c, float[N, 6] v) => (bool d, float[N, 6] u) { d = Identity(c) u = MatMul(v, w) }"
SAFE = {
    "a product": "p = MatMul(x, w) y = Softmax<axis = 1>(p)",
    "a fold, and back": "s = Constant<value_ints = [-1, 2]>() f = Reshape(x, s) p = Softmax<axis = 1>(f) "
    "t = Shape(x) y = Reshape(p, t)",
    "an output that is folded": "y = Reshape(x, rest)",
    "rows on another axis": "t = Transpose(x) y = Relu(t)",
    "an output in common": "s = Shape(x) y = Slice(s, one, two)",
    "a token for each row": f"{ROWS} t = Concat<axis = 0>(n, one) c = Constant<value_floats = [2.0]>() "
    "e = Expand(c, t) y = Concat<axis = 1>(e, x)",
    "each row by its own index": f"{PLACES} y = Gather(x, r)",
    "a loop of fixed length": f'k = Constant<value_int = 3>() y = Loop(k, "", x) <{LOOP}>',
}
UNSAFE = {
    "y = Softmax<axis = 0>(x)": "Softmax.*works across the rows",
    "m = ReduceMean(x, zero) y = Sub(x, m)": "ReduceMean.*works across the rows",
    "y = CumSum(x, first)": "works across the rows",
    "t = Transpose(x) y = MatMul(x, t)": "MatMul",
    "t = Transpose(x) y = MatMul(t, x)": "MatMul",
    "y = Slice(x, zero, one)": "picks rows",
    "y = Gather(x, zero)": "picks from all the rows",
    "y = Concat<axis = 0>(x, x)": "adds to the rows",
    "y = Add(x, w)": "by its position",
    "s = Constant<value_ints = [-1, 4]>() y = Reshape(x, s)": "cut across",
    "s = Constant<value_ints = [2, -1]>() y = Reshape(x, s)": "Reshape",
    f"{ROWS} t = Concat<axis = 0>(rest, n) y = Reshape(x, t)": "Reshape",
    "t = Transpose(x) y = Reshape(t, rest)": "interleaves",
    f"{ROWS} f = Cast<to = 1>(n) y = Div(x, f)": "number of rows",
    f"{ROWS} y = Identity(n)": "number of rows",
    "y, s, z = DynamicQuantizeLinear(x)": "one range from all the rows",
    f"{PLACES} y = Identity(r)": "number of rows",
    f"{PLACES} y = Gather(w, r)": "by its position",
    f"{PLACES} i = Sub(r, one) y = Gather(x, i)": "by its position",
    f"{PLACES} i = Add(r, rest) y = Gather(x, i)": "by its position",
    f"{PLACES} i = Mul(r, zero) y = Gather(x, i)": "by its position",
    f"{PLACES} f = Reshape(x, rest) y = Gather(f, r)": "by its position",
    f"{PLACES} a = ArgMax<axis = 1, keepdims = 0>(x) i = Add(r, a) y = Gather(x, i)": "by its position",
    "y = NonZero(x)": "NonZero",
    "r = RandomUniformLike(x) y = Add(x, r)": "RandomUniformLike",
    f"{ROWS} c = Equal(n, one) y = If(c) <{BRANCHES}>": "rows decide",
    f'{ROWS} k = Squeeze(n) y = Loop(k, "", x) <{LOOP}>': "Loop",
}


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("name", SAFE)
def test_graphs_that_keep_rows_apart_are_joined(name, rows):
    assert_joins(graph(SAFE[name]), floats(rows, 6))


@pytest.mark.parametrize("body", UNSAFE)
def test_others_are_refused_with_the_reason(body):
    Predictor(graph(body))
    with pytest.raises(ModelError, match=f"batching cannot join.*{UNSAFE[body]}"):
        Predictor(graph(body), batching=True)


def test_ports_that_cannot_be_stacked_are_refused():
    with pytest.raises(ModelError, match=r"'x' is float32\[1, 6\], and so has no open first axis"):
        Predictor(graph("y = Relu(x)", "float[1, 6]"), batching=True)
    with pytest.raises(ModelError, match="LoD"):
        Predictor(MODELS / "fluid/step_rnn", batching=True)
    with pytest.raises(ValueError, match="for the CPU"):
        Predictor(graph("y = Relu(x)"), device="cuda", batching=True)


@pytest.mark.parametrize("precision", ["float32", "float16", "int16", "int8"])
@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("onnx_exports/resnet_dynamo.onnx", floats(1, 3, 32, 32)),
        ("paddle3/mobilenet_v3", floats(2, 3, 40, 56)),
        ("onnx_exports/vit_script.onnx", floats(1, 3, 32, 32)),
        ("onnx_exports/distilbert_dynamo.onnx", tokens(2, 9, 2)),
        ("onnx_exports/distilbert_script.onnx", tokens(1, 9, 2)),
        ("paddle3/transformer_encoder", tokens(2, 9, 2)),
    ],
)
def test_exported_models_are_joined(name, draw, precision):
    assert_joins(MODELS / name, draw, precision=precision)


@pytest.mark.parametrize("files", [ppocr_models.PADDLE, ppocr_models.ONNX], ids=["paddle", "onnx"])
@pytest.mark.parametrize(("role", "size"), [("det", (96, 160)), ("cls", (48, 192)), ("rec", (48, 100))])
@pytest.mark.skipif(bool(ppocr_models.missing()), reason="run benchmarks/models/ppocr_models.py")
def test_ppocr_is_joined(files, role, size):
    assert_joins(files[role], floats(1, 3, *size))


def test_minilm_is_joined():
    assert_joins(hub_file(MINILM, "onnx/model.onnx"), tokens(1, 7, 3), calls=9)


def test_layers_that_skip_pads_are_joined():
    from quantized_models import with_first_token_head

    joined = assert_joins(with_first_token_head(hub_file(MINILM, "onnx/model.onnx")), tokens(2, 12, 3))
    assert any("pack_rows" in line for line in joined.lines)


def test_an_index_past_a_calls_own_rows_does_not_read_its_neighbours():
    source = graph(f"{PLACES} i = Add(r, one) y = Gather(x, i)")
    built = build(source, *fetch(source, None), Options(batching=True), None)
    with pytest.raises(InputError):
        run_joined(built.model, [[noise(2, 6)]] * 3, built.facts[-1][1])
