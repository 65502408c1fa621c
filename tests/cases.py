"""Where the test models are, and how their recorded cases are read."""

import os
from pathlib import Path

import numpy as np
import pytest

MODELS = Path(__file__).parent / "models"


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
        return inputs, [case[f"out/{index}"] for index in range(count)]


def public_model(name):
    """A published model, which is not ours to ship. Skips the test if it is not on this machine."""
    folder = os.environ.get("OARLOCK_TEST_MODELS")
    if not folder or not Path(folder, name).exists():
        pytest.skip(f"needs {name} in the folder that OARLOCK_TEST_MODELS names")
    return Path(folder, name)
