"""Weights in half precision."""

import numpy as np
import pytest

from builders.programs import Builder
from cases import MODELS, load_case
from oarlock.runtime import Predictor

RANDOM = np.random.default_rng(0)


def embed_and_project(table, w, precision):
    model = Builder().feed("ids", [-1], dtype="int64").weight("table", table).weight("w", w)
    model.op("lookup_table_v2", {"W": "table", "Ids": "ids"}, {"Out": "rows"})
    model.op("matmul_v2", {"X": "rows", "Y": "w"}, {"Out": "y"}).fetch("y")
    return Predictor(model.program, model.params, precision=precision)


def test_weights_are_rounded_and_sums_are_not():
    table, w = RANDOM.standard_normal((2, 300, 300), np.float32)
    predictor = embed_and_project(table, w, "float16")
    assert predictor.explain().count("float16[300, 300]") == 2 and "[GIL]" not in predictor.explain()
    rounded = table.astype("f2").astype(float) @ w.astype("f2")
    np.testing.assert_allclose(predictor.run([np.arange(300)])[0], rounded, atol=1e-4)
    assert np.abs(rounded - table @ w).max() > 1e-2
    assert "float16" not in embed_and_project(table, w, "float32").explain()


@pytest.mark.parametrize("scale", [1e5, 1e-7])
def test_weights_outside_its_range_stay_whole(scale):
    table, w = RANDOM.standard_normal((2, 50, 50), np.float32) * np.float32(scale)
    assert "float16" not in embed_and_project(table, w, "float16").explain()


@pytest.mark.parametrize("name", ["resnet", "mobilenet_v3", "unet", "transformer_encoder"])
def test_networks_stay_close(name):
    predictor = Predictor(MODELS / "paddle2" / name, precision="float16")
    inputs, expected = load_case(MODELS / "paddle2" / name / "case0.npz")
    assert "float16" in predictor.explain()
    for got, want in zip(predictor.run(inputs), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=5e-3 * np.abs(want).max())


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="precision is 'int4'; expected one of float32, float16, int16, int8"):
        Predictor(MODELS / "paddle2" / "resnet", precision="int4")
