"""Whole trained models give their peers' answers, and never take the GIL."""

import numpy as np
import onnxruntime
import pytest

from cases import LINE_READER, MODELS, load_case, public_model
from oarlock.runtime import Predictor
from pages import text_batch
from ppocr_models import ONNX, TOLERANCE

pytestmark = pytest.mark.timeout(300)

SHAPES = {
    "det": [(1, 640, 640), (1, 32, 32), (1, 32, 928), (1, 736, 64), (2, 96, 160), (3, 224, 352), (1, 960, 544)],
    "cls": [(1, 48, 192), (2, 48, 192), (7, 48, 192), (33, 48, 192), (1, 48, 100), (3, 48, 333), (1, 32, 128)],
    "rec": [(6, 48, 320), (2, 48, 97), (3, 48, 1001), *((1, 48, width) for width in (8, 17, 83, 255, 256, 257, 640))],
}
FOLDERS = {
    "line_reader": lambda: LINE_READER,
    "human_segmentation": lambda: next(MODELS.rglob("human_segmentation")),
    "pp_humanseg_v2_lite": lambda: public_model("pp_humanseg_v2_lite"),
}


@pytest.fixture(scope="module")
def sessions(ppocr):
    return {model: onnxruntime.InferenceSession(path) for model, path in ONNX.items()}


def steps_with_gil(predictor):
    steps = predictor.explain().splitlines()
    assert len(steps) > 5
    return [step for step in steps if "[GIL]" in step]


@pytest.mark.parametrize(("model", "shape"), [(model, shape) for model in SHAPES for shape in SHAPES[model]], ids=str)
def test_ppocr_matches_onnx_runtime(predictors, sessions, model, shape):
    batch = text_batch(model, *shape)
    [expected] = sessions[model].run(None, {"x": batch})
    [actual] = predictors[model].run({"x": batch})
    assert expected.max() > 0.5, "the input shows the model nothing"
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE[model])
    if model == "cls":  # it is so sure that an error shows only in the loser's tiny probability
        np.testing.assert_allclose(actual, expected, rtol=1e-3)


@pytest.mark.parametrize("model", SHAPES)
def test_ppocr_never_takes_the_gil(predictors, model):
    assert steps_with_gil(predictors[model]) == []


@pytest.mark.parametrize("name", FOLDERS)
def test_model_matches_paddle_without_the_gil(name):
    folder = FOLDERS[name]()
    predictor = Predictor(folder)
    assert steps_with_gil(predictor) == []
    paths = sorted(folder.glob("case*.npz"))
    assert paths
    for inputs, expected in map(load_case, paths):
        for actual, wanted in zip(predictor.run(inputs), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)
