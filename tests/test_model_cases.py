"""Models written by Paddle give the answers that Paddle recorded."""

import numpy as np
import pytest

from cases import MODELS, load_case, public_model
from oarlock.runtime import Predictor

ROOT = MODELS.parents[1]
FOLDERS = [*sorted(case.parent for case in MODELS.rglob("case0.npz")), ROOT / "examples" / "line_reader"]


def check_every_case(folder):
    predictor = Predictor(folder)
    cases = sorted(folder.glob("case*.npz"))
    assert cases
    for case in cases:
        inputs, expected = load_case(case)
        for index, (got, want) in enumerate(zip(predictor.run(inputs), expected, strict=True)):
            where = f"{case.name}, output {index}"
            assert (got.dtype, got.shape) == (want.dtype, want.shape), where
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, err_msg=where)
            else:
                np.testing.assert_array_equal(got, want, err_msg=where)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_fixture(folder):
    check_every_case(folder)


@pytest.mark.parametrize("name", ["pp_humanseg_v2_lite", "digits_mlp"])
def test_public_model(name):
    check_every_case(public_model(name))
