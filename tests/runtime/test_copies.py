"""A copy or a pickle of a predictor runs the model that was loaded, or refuses."""

import copy
import os
import pickle
import shutil

import numpy as np
import onnx
import pytest

from builders.programs import Builder
from cases import MODELS
from oarlock.runtime import ModelError, Predictor
from oarlock.runtime.formats import fingerprints

X = np.ones(300, np.float32)


def save(folder, layout, addend):
    """Always with the same sizes and modification times."""
    if layout in ("inside", "external"):
        text = '<ir_version: 8, opset_import: ["": 17]> g (float[300] x) => (float[300] y) { y = Add(x, w) }'
        (model := onnx.parser.parse_model(text)).graph.initializer.append(onnx.numpy_helper.from_array(X * addend, "w"))
        (folder / "w.bin").unlink(missing_ok=True)
        onnx.save(model, folder / "model.onnx", save_as_external_data=layout == "external", location="w.bin")
    else:
        model = Builder().feed("x", [300]).weight("w", X * addend)
        model.op("elementwise_add", {"X": "x", "Y": "w"}, {"Out": "y"}).fetch("y")
        model.save(folder, **({"params": None} if layout == "apart" else {}))
    for file in folder.iterdir():
        os.utime(file, (0, 0))
    return folder


def added(predictor):
    return predictor.run([X])[0][0] - 1


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(fingerprints, "CHEAP_BYTES", 0)


@pytest.mark.parametrize("layout", ["inside", "external", "combined", "apart"])
def test_a_replacement_is_never_run(tmp_path, layout, size):
    early, late = Predictor(save(tmp_path, layout, 1)), Predictor(tmp_path)
    before = pickle.dumps(early)
    save(tmp_path, layout, 2)
    assert [added(copier(late)) for copier in (copy.copy, copy.deepcopy, Predictor.clone)] == [1, 1, 1]
    for data in (before, pickle.dumps(late), pickle.dumps(pickle.loads(before))):
        with pytest.raises(ModelError, match="has changed since the model was loaded"):
            added(pickle.loads(data))


def test_the_same_bytes_serve_as_on_another_machine(tmp_path, size):
    data = pickle.dumps(Predictor(save(tmp_path, "external", 1)))
    shutil.rmtree(tmp_path)
    tmp_path.mkdir()
    save(tmp_path, "external", 1)
    assert added(pickle.loads(data)) == 1


def test_files_are_hashed_once_and_not_at_load(tmp_path, monkeypatch):
    hashed, digest = [], fingerprints._digest
    monkeypatch.setattr(fingerprints, "_digest", lambda blocks: hashed.append(b"".join(blocks)) or digest(hashed[-1:]))
    predictor = Predictor(MODELS / "fluid/mobilenet_ssd")
    assert not hashed
    assert pickle.dumps(predictor) == pickle.dumps(predictor) and len(hashed) == len(predictor._recipe.files)
    assert sum(map(len, hashed)) > fingerprints.CHEAP_BYTES
