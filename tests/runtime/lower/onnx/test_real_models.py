"""Exported and published models match ONNX Runtime on native steps, and PP-OCR has one plan from either format."""

import re
from collections import Counter
from functools import partial

import numpy as np
import onnx
import pytest

import ppocr_models
from builders.onnx_models import noise, peer, steps
from cases import MODELS
from hub_files import hub_file
from oarlock.runtime import Predictor
from published import PUBLISHED


def check_file(path, feeds, tolerance=1e-4, python_steps=0):
    predictor, session = Predictor(path), peer(str(path))
    for feed in feeds:
        for got, want in zip(predictor.run(feed), session.run(None, feed), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)
    assert predictor.explain().count("[GIL]") == python_steps
    return predictor


def tokens(batch, length):
    """Ids, and a mask that pads all but the first sequence."""
    ids = np.random.default_rng(length).integers(1, 100, (batch, length))
    return ids, (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize("name", ["resnet", "vit", "distilbert"])
def test_torch_exports(name, exporter):
    if name == "distilbert":
        feeds = [dict(zip(("ids", "mask"), tokens(*shape))) for shape in ((1, 5), (3, 20))]
    else:
        feeds = [{"image": noise(batch, 3, 32, 32)} for batch in (1, 3)]
    counts = Counter(steps(check_file(MODELS / "onnx_exports" / f"{name}_{exporter}.onnx", feeds)))
    layers, norms = (0, 0) if name == "resnet" else (2, 5)
    assert (counts["attention"], counts["layer_norm"], counts["unary"]) == (layers, norms, 0)
    assert counts["transpose"] == counts["softmax"] == 0


def work(predictor):
    """Each step's op, attributes and kernel. Sizes are left out: the ONNX files fix fewer of them."""
    lines = [line.partition("  #")[0] for line in predictor.explain().splitlines()]
    return [re.sub(r"%\d+|\[[^]]*\]", "", line) for line in lines if not re.search(r"= reshape\(|-> int64\[1\]", line)]


@pytest.mark.skipif(bool(ppocr_models.missing()), reason="needs the PP-OCR models")
@pytest.mark.parametrize(
    ("name", "shape"), [("det", (1, 3, 96, 160)), ("cls", (2, 3, 48, 192)), ("rec", (2, 3, 48, 200))]
)
def test_ppocr(name, shape):
    ours = check_file(ppocr_models.ONNX[name], [{"x": noise(*shape)}], ppocr_models.TOLERANCE[name])
    paddles = Predictor(ppocr_models.PADDLE[name])
    assert work(ours) == work(paddles)
    assert len(steps(ours)) <= len(steps(paddles)) + 3
    assert name != "rec" or len(ours.metadata["character"].splitlines()) == 6623


def sentences():
    for shape in ((1, 8), (3, 40)):
        ids, mask = tokens(*shape)
        yield {"input_ids": ids * 200, "attention_mask": mask, "token_type_ids": ids * 0}


def test_minilm():
    counts = Counter(steps(check_file(hub_file(*PUBLISHED["MiniLM"]), sentences())))
    assert (counts["layer_norm"], counts["unary"], counts["reduce"]) == (13, 0, 0)
    assert counts["attention"] == 6


def test_quantised_minilm_is_as_near_to_the_float_model_as_the_peer():
    """A float's last bit can round an activation to the next integer, and later layers magnify that, so two right
    answers differ by as much as either does from the float model's."""
    path = hub_file(*PUBLISHED["MiniLM int8"])
    runners = Predictor(path).run, partial(peer(path).run, None)
    unquantised = peer(hub_file(*PUBLISHED["MiniLM"]))
    truths = [unquantised.run(None, feed)[0] for feed in sentences()]
    ours, theirs = (
        sum(np.linalg.norm(run(feed)[0] - truth) for feed, truth in zip(sentences(), truths)) for run in runners
    )
    assert ours < 1.25 * theirs


def test_quantised_minilms_integer_products_are_exact():
    """Against numpy, since ONNX Runtime's own sums of bytes saturate on some CPUs."""
    made = onnx.load(hub_file(*PUBLISHED["MiniLM int8"]))
    products = [node for node in made.graph.node if node.op_type == "MatMulInteger"]
    tensors = {weight.name: onnx.numpy_helper.to_array(weight) for weight in made.graph.initializer}
    watched = sorted({name for node in products for name in (*node.input, *node.output)} - tensors.keys())
    made.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, watched))
    *_, feed = sentences()
    tensors |= zip(watched, Predictor(made.SerializeToString()).run(feed)[1:], strict=True)
    assert len(products) >= 36
    for node in products:
        a, b, a_zero, b_zero = (tensors[name].astype(np.float64) for name in node.input)
        np.testing.assert_array_equal(tensors[node.output[0]], (a - a_zero) @ (b - b_zero), node.name)


def test_piper():
    path = hub_file(*PUBLISHED["Piper"])
    ids, mask = tokens(2, 15)
    quiet = {"input": ids, "input_lengths": mask.sum(1), "scales": np.float32([0, 1, 0])}
    predictor = check_file(path, [quiet], 1e-3, python_steps=2)
    decoder = predictor.explain().partition("'/dec/ups.0")[2]
    assert "= conv_transpose(" in decoder
    assert "= transpose(" not in decoder
    noisy = quiet | {"scales": np.float32([0.6, 1, 0])}
    assert not np.array_equal(predictor.run(noisy)[0], predictor.run(noisy)[0])
