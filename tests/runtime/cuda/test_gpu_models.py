"""Whole models give the CPU's answers on the GPU, alone and from five threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ppocr_models
from cases import MODELS, assert_same_outputs, load_case, public_model
from oarlock.runtime import Predictor
from oarlock.runtime.compile import compile_graph
from pages import text_batch
from tests.runtime.cuda import networks

pytestmark = pytest.mark.timeout(600)
FIXTURES = sorted({case.parent for case in MODELS.rglob("case0.npz")})
SHAPES = {
    "det": [(1, 640, 640), (2, 96, 224), (1, 32, 32)],
    "rec": [(1, 48, 320), (6, 48, 320), (2, 48, 83)],
    "cls": [(1, 48, 192), (7, 48, 192)],
}


def assert_stays_on_the_gpu(lines, inputs):
    assert sum("copy_to_cuda" in line for line in lines) == inputs
    assert "copy_to_cpu" in lines[-1]
    assert not any("float32" in line and "<cpu>" in line for line in lines)


def assert_agrees(run, run_on_cpu, feeds, tolerance=1e-4):
    """Also that five threads, replaying or not, get the bits of the first run."""
    alone = [run(feed) for feed in feeds]
    for outputs, feed in zip(alone, feeds):
        for actual, wanted in zip(outputs, run_on_cpu(feed), strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance, strict=True)
    with ThreadPoolExecutor(5) as threads:
        for outputs, wanted in zip(threads.map(run, feeds * 10), alone * 10):
            np.testing.assert_array_equal(outputs[0], wanted[0])


@pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)
def test_recorded_cases(folder, gpu):
    predictor = Predictor(folder, device=gpu)
    for path in sorted(folder.glob("case*.npz")) * 2:
        inputs, outputs = load_case(path)
        assert_same_outputs(predictor.run(inputs), outputs, path.name)


@pytest.mark.parametrize("name", SHAPES)
def test_pp_ocr(name, gpu):
    if not ppocr_models.PADDLE[name].is_dir():
        pytest.skip("needs the PP-OCR models")
    predictor, on_cpu = Predictor(ppocr_models.PADDLE[name], device=gpu), Predictor(ppocr_models.PADDLE[name])
    assert_stays_on_the_gpu(predictor.explain().splitlines(), 1)
    feeds = [[text_batch(name, *shape)] for shape in SHAPES[name]]
    feeds.append([-feeds[0][0]])  # a replay must read its own input
    assert_agrees(predictor.run, on_cpu.run, feeds, ppocr_models.TOLERANCE[name])


@pytest.mark.parametrize("public", [False, True])
def test_segmentation(public, gpu):
    folder = public_model("pp_humanseg_v2_lite") if public else next(MODELS.rglob("human_segmentation"))
    predictor = Predictor(folder, device=gpu)
    assert_stays_on_the_gpu(predictor.explain().splitlines(), 1)
    assert_agrees(predictor.run, Predictor(folder).run, [load_case(path)[0] for path in folder.glob("case*.npz")])


def test_five_predictors_on_five_threads(gpu):
    folder = next(MODELS.rglob("human_segmentation"))
    inputs, (wanted,) = load_case(folder / "case0.npz")
    predictors = [Predictor(folder, device=gpu, fraction_of_gpu_memory=0.0) for _ in range(5)]
    with ThreadPoolExecutor(5) as threads:
        for outputs in threads.map(lambda predictor: [predictor.run(inputs)[0] for _ in range(10)], predictors):
            np.testing.assert_allclose(outputs, [wanted] * 10, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("build", "feeds"),
    [
        (networks.resnet50, [networks.resnet50_inputs(1), networks.resnet50_inputs(3)]),
        (networks.minilm, [networks.minilm_inputs(1, 128), networks.minilm_inputs(3, 9), networks.minilm_inputs(1, 1)]),
    ],
    ids=["resnet50", "minilm"],
)
def test_generated_networks(build, feeds, gpu):
    graph = build()
    model = compile_graph(graph, gpu)
    assert_stays_on_the_gpu(model.lines, len(feeds[0]))
    assert_agrees(model.run, compile_graph(graph).run, feeds)
