"""Small networks in each form that ONNX Runtime's quantiser and optimiser write."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from builders.onnx_models import model, noise, peer, steps
from oarlock.runtime import Predictor

onnxruntime = pytest.importorskip("onnxruntime", minversion="1.32")
quantization = pytest.importorskip("onnxruntime.quantization")


def weights(**shapes):
    """Scaled so that activations stay near 1. A matrix's inputs are its rows."""
    depths = {name: shape[0] if len(shape) < 3 else np.prod(shape[1:]) for name, shape in shapes.items()}
    return {name: noise(*shape) / np.float32(depths[name]) ** 0.5 for name, shape in shapes.items()}


def classifier():
    text = """(float[N, 3, H, W] x) => (float[N, 10] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  b = Relu(a)
        c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
        d = Conv<pads = [1, 1, 1, 1], group = 2>(c, w2, b1)  e = Add(d, c)
        f = Conv<pads = [1, 1, 1, 1], group = 16>(e, w3, b1)  g = Relu(f)  h = Conv(g, w4)
        i = GlobalAveragePool(h)  j = Flatten(i)  y = Gemm(j, w5, b5)
    }"""
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 8, 3, 3), "w3": (16, 1, 3, 3), "w4": (24, 16, 1, 1), "w5": (24, 10)}
    return model(text, **weights(**shapes, b1=(16,), b5=(10,))), (2, 3, 12, 10)


def detector():
    text = """(float[N, 8, H, W] x) => (float[N, 6, P, Q] y) {
        a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w1)  s = Sigmoid(a)  b = Mul(a, s)
        c, d = Split<axis = 1, num_outputs = 2>(b)
        e = Conv(c, w2)  f = LeakyRelu<alpha = 0.1>(e)  g = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(d)
        h = Concat<axis = 1>(f, g, d)  i = Resize(h, "", twice)  j = Pad(i, margins)  y = Conv(j, w3)
    }"""
    fixed = {"twice": np.float32([1, 1, 2, 2]), "margins": [0, 0, 1, 0, 0, 0, 0, 1]}
    return model(text, **weights(w1=(16, 8, 3, 3), w2=(12, 8, 1, 1), w3=(6, 28, 2, 2)), **fixed), (2, 8, 10, 12)


def audio():
    text = """(float[N, 5, T] x) => (float[N, 7, U] y) {
        a = Conv<pads = [2, 2]>(x, w1, b1)  b = Relu(a)  c = Conv<strides = [2], dilations = [2]>(b, w2, b1)
        d = MaxPool<kernel_shape = [2]>(c)  y = Conv(d, w3)
    }"""
    return model(text, **weights(w1=(12, 5, 5), b1=(12,), w2=(12, 12, 3), w3=(7, 12, 1))), (2, 5, 30)


def perceptron():
    text = """(float[N, T, 20] x) => (float[N, T, 9] y) {
        a = MatMul(x, w1)  b = Add(a, b1)  c = Relu(b)  d = MatMul(c, w2)  e = MatMul(d, w2)  f = MatMul(e, w3)
        y = Softmax(f)
    }"""
    return model(text, **weights(w1=(20, 33), b1=(33,), w2=(33, 33), w3=(33, 9))), (2, 7, 20)


def recurrent():
    text = """(float[T, N, 12] x) => (float[T, 2, N, 8] y) {
        y = LSTM<hidden_size = 8, direction = "bidirectional">(x, w, r, b)
    }"""
    return model(text, w=noise(2, 32, 12) / 4, r=noise(2, 32, 8) / 4, b=noise(2, 64) / 4), (6, 2, 12)


def quantized(folder, network, form, signed, per_channel):
    """The file's path, and inputs. Its weights have 7 bits, or ONNX Runtime's sums would saturate on some CPUs."""
    (made, shape), path = network(), folder / "quantized.onnx"
    kind = quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8
    options, feeds = {"per_channel": per_channel, "reduce_range": True, "weight_type": kind}, {"x": noise(*shape)}
    onnx.save(made, source := folder / "float.onnx")
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, **options)
    else:
        batches = iter([feeds])
        reader = SimpleNamespace(get_next=lambda: next(batches, None))
        form = quantization.QuantFormat[form]
        quantization.quantize_static(source, path, reader, form, activation_type=kind, **options)
    return path, feeds


def plan_that_agrees(path, feeds):
    """A tie that falls the other way moves a few later numbers by a step or so."""
    predictor = Predictor(path)
    (got,), (want,) = predictor.run(feeds), peer(path, optimised=False).run(None, feeds)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert np.linalg.norm(got - want) < 0.01 * np.linalg.norm(want)
    assert "[GIL]" not in predictor.explain()
    return Counter(steps(predictor))


# Each one's integer products, the steps that need floats, and tables.
NETWORKS = {classifier: (5, 1, 0), detector: (3, 0, 2), audio: (3, 0, 0), perceptron: (4, 2, 0)}
KINDS = pytest.mark.parametrize(("signed", "per_channel"), [(False, False), (True, True)])


def products(plan):
    return plan["integer_conv"] + plan["integer_dense"], plan["conv"] + plan["dense"] + plan["matmul"]


@KINDS
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("network", NETWORKS)
def test_static_networks_stay_in_bytes(tmp_path, network, form, signed, per_channel):
    plan = plan_that_agrees(*quantized(tmp_path, network, form, signed, per_channel))
    in_integers, others, tables = NETWORKS[network]
    assert products(plan) == (in_integers, 0)
    assert max(plan["quantize"], plan["dequantize"]) <= 1 + others
    assert plan["look_up"] <= tables and not plan["cast"]


@KINDS
@pytest.mark.parametrize("network", NETWORKS)
def test_dynamic_networks_scale_their_sums_in_the_products(tmp_path, network, signed, per_channel):
    path, feeds = quantized(tmp_path, network, "dynamic", signed, per_channel)
    plan = plan_that_agrees(path, feeds)
    assert products(plan) == (NETWORKS[network][0], 0)
    assert "sums" not in Predictor(path).explain() and not plan["dequantize"]


@KINDS
def test_a_dynamic_lstm_multiplies_integers(tmp_path, signed, per_channel):
    plan = plan_that_agrees(*quantized(tmp_path, recurrent, "dynamic", signed, per_channel))
    assert products(plan) == (1, 0) and plan["recur_padded"] == 1


@pytest.mark.parametrize(
    ("network", "form", "written"),
    [(classifier, "QDQ", "QGemm"), (detector, "QDQ", "QLinearMul"), (perceptron, "dynamic", "DynamicQuantizeMatMul")],
)
def test_what_the_optimiser_makes_of_them(tmp_path, network, form, written):
    path, feeds = quantized(tmp_path, network, form, signed=False, per_channel=False)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(optimised := tmp_path / "optimised.onnx"), 4
    onnxruntime.InferenceSession(path, options)
    assert written in {node.op_type for node in onnx.load(optimised).graph.node}
    assert products(plan_that_agrees(optimised, feeds)) == (NETWORKS[network][0], 0)
