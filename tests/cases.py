"""Where the test models are, and how their recorded cases are read."""

import os
from pathlib import Path

import numpy as np
import pytest

from oarlock.runtime import LoDTensor

MODELS = Path(__file__).parent / "models"
LINE_READER = Path(__file__).parents[1] / "examples" / "line_reader"
EFFORT = int(os.environ.get("OARLOCK_TEST_EFFORT", "1"))  # above 1, as in `make check-all`, slow suites run whole


def load_case(path):
    """The inputs by name, and the expected outputs in order."""
    with np.load(path) as case:
        inputs = {}
        for key in case.files:
            kind, _, name = key.partition("/")
            if kind == "in":
                inputs[name] = case[key]
            elif kind == "in_u8":
                inputs[name] = case[key].astype(np.float32) / np.float32(255)
        count = sum(key.startswith("out/") for key in case.files)
        inputs = {name: _with_lod(case, f"in_lod/{name}", array) for name, array in inputs.items()}
        return inputs, [_with_lod(case, f"out_lod/{index}", case[f"out/{index}"]) for index in range(count)]


def _with_lod(case, prefix, array):
    lod = [case[key] for level in range(4) if (key := f"{prefix}/{level}") in case.files]
    return LoDTensor(array, lod) if lod else array


def assert_same_outputs(outputs, expected, label=""):
    for index, (got, want) in enumerate(zip(outputs, expected, strict=True)):
        where = f"{label}, output {index}"
        assert (got.dtype, got.shape) == (want.dtype, want.shape), where
        assert getattr(got, "lod", []) == getattr(want, "lod", []), where
        if want.dtype.kind == "f":
            np.testing.assert_allclose(np.asarray(got), np.asarray(want), rtol=1e-4, atol=1e-4, err_msg=where)
        else:
            np.testing.assert_array_equal(np.asarray(got), np.asarray(want), err_msg=where)


def public_model(name):
    """A published model, which is not ours to ship. Skips the test if it is not on this machine."""
    folder = os.environ.get("OARLOCK_TEST_MODELS")
    if not folder or not Path(folder, name).exists():
        pytest.skip(f"needs {name} in the folder that OARLOCK_TEST_MODELS names")
    return Path(folder, name)
