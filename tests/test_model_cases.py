"""Models written by Paddle give the answers that Paddle recorded."""

import pytest

from cases import MODELS, assert_same_outputs, load_case, public_model
from oarlock.runtime import Predictor

ROOT = MODELS.parents[1]
FOLDERS = [*sorted(case.parent for case in MODELS.rglob("case0.npz")), ROOT / "examples" / "line_reader"]


def check_every_case(folder):
    predictor = Predictor(folder)
    cases = sorted(folder.glob("case*.npz"))
    assert cases
    for case in cases:
        inputs, expected = load_case(case)
        assert_same_outputs(predictor.run(inputs), expected, case.name)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_fixture(folder):
    check_every_case(folder)


@pytest.mark.parametrize("name", ["pp_humanseg_v2_lite", "digits_mlp"])
def test_public_model(name):
    check_every_case(public_model(name))
