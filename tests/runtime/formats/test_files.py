"""Models are found under their usual names, and a bad file is named along with its fault."""

import os
import pickle
import struct

import numpy as np
import pytest

from builders.programs import Builder, affine, record
from cases import MODELS
from oarlock.runtime.errors import ModelError
from oarlock.runtime.load import load_graph


def assert_is_affine(graph):
    constants = [value.const.tolist() for value in graph.main.reads() if value.const is not None]
    assert constants == [[[0, 1, 2], [3, 4, 5]], [1, 1, 1]]


def refusal(*sources):
    with pytest.raises(ModelError) as caught:
        load_graph(*sources)
    return str(caught.value)


@pytest.mark.parametrize(
    ("program", "params"),
    [
        ("inference.pdmodel", "inference.pdiparams"),
        ("v1.2.pdmodel", "v1.2.pdiparams"),
        ("__model__", "__params__"),
        ("model", "params"),
        ("__model__", None),
    ],
)
def test_usual_names(tmp_path, program, params):
    folder = affine().save(tmp_path / "模型", program, params)
    for sources in [
        (folder,),
        (str(folder),),
        (tmp_path,),
        (folder / program,),
        (folder / program, folder / (params or "")),
    ]:
        assert_is_affine(load_graph(*sources))


def test_prefix(tmp_path):
    assert_is_affine(load_graph(affine().save(tmp_path) / "model"))


def test_bytes(tmp_path):
    model = affine()
    assert_is_affine(load_graph(model.program, model.params))
    assert_is_affine(load_graph(memoryview(model.program), model.save(tmp_path) / "model.pdiparams"))
    assert "pass them as the second argument" in refusal(model.program)
    assert refusal(model.program, model.params[:-4]).startswith("the weights in memory: is truncated")


def test_model_without_weights():
    program = Builder().feed("x", [1]).fetch("x").program
    assert load_graph(program).output_names == load_graph(program, b"").output_names == ["x"]
    assert "overlong" in refusal(program, affine().params)


def test_several_models_are_listed(tmp_path):
    for name in ("det", "rec"):
        affine().save(tmp_path / name)
        affine().save(tmp_path / "flat", f"{name}.pdmodel", f"{name}.pdiparams")
    assert refusal(tmp_path / "flat").endswith("name one: det.pdmodel, rec.pdmodel")
    assert "det/model.pdmodel, flat/det.pdmodel, flat/rec.pdmodel, rec/model.pdmodel" in refusal(tmp_path)


def test_missing_files(tmp_path):
    assert refusal(tmp_path / "absent") == f"{tmp_path / 'absent'}: is missing"
    assert refusal(tmp_path).startswith(f"{tmp_path}: holds no model")
    assert "cannot be read" in refusal("nul\0name")
    affine().save(tmp_path, params="model.pdparams")
    assert "weights are missing: expected model.pdiparams" in refusal(tmp_path)
    assert "model.pdparams is a training checkpoint" in refusal(tmp_path)
    affine().save(tmp_path, params=None)
    (tmp_path / "fc_2.w").unlink()
    assert refusal(tmp_path) == f"{tmp_path / 'fc_2.w'}: is missing"


@pytest.mark.parametrize("name", ["model.pdmodel", "model.pdiparams"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-4], "truncated"),
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"", "empty"),
        (lambda data: data + data, "overlong"),
        (lambda data: data + b"\x78\x01", "overlong"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (lambda data: pickle.dumps({"w": 1}), "training checkpoint"),
    ],
)
def test_damaged_file(tmp_path, name, damage, cause):
    for file in (MODELS / "paddle2" / "two_in_two_out").glob("model.*"):
        (tmp_path / file.name).write_bytes(damage(file.read_bytes()) if file.name == name else file.read_bytes())
    path, _, message = refusal(tmp_path).partition(": ")
    assert path == str(tmp_path / name)
    assert cause in message


def test_every_truncation_of_the_weights():
    model = affine()
    for length in range(1, len(model.params)):
        assert "is truncated" in refusal(model.program, model.params[:length])


@pytest.mark.parametrize("stored", [np.zeros((3, 2), "float32"), np.zeros((2, 3), "int32"), np.zeros(6, "float32")])
def test_weights_of_another_model(stored):
    model = affine()
    model.weights["fc_2.w"] = stored
    expected = f"'fc_2.w' is declared float32[2, 3], but stored as {stored.dtype}{list(stored.shape)}"
    assert refusal(model.program, model.params).endswith(expected)


def test_swapped_arguments():
    model = affine()
    assert "not a Paddle program" in refusal(model.params, model.program)
    assert "not a Paddle weights file" in refusal(model.program, model.program)


@pytest.mark.parametrize(
    ("name", "data", "verdict"),
    [
        ("model.onnx", b"\x08\x07\x12\x07pytorch", "ONNX"),
        ("__model__", b"\x08\x08\x3a\x00", "ONNX"),
        ("model.nb", b"\x02\x00v2.12\x00" + bytes(40), "Paddle-Lite"),
        ("model.pdparams", pickle.dumps({}), "training checkpoint"),
        ("model", b"PK\x03\x04", "archive"),
        ("model.pdmodel", b"\n<!DOCTYPE html>", "web page"),
    ],
)
def test_other_formats_are_named(tmp_path, name, data, verdict):
    (tmp_path / name).write_bytes(data)
    (tmp_path / "model.pdiparams").touch()
    for source in (tmp_path, tmp_path / name, data):
        assert verdict in refusal(source).rpartition(str(tmp_path))[2]


def test_training_programs():
    assert "training program, with gradient ops" in refusal(affine().op("relu_grad", {}, {}).program)
    assert "no outputs" in refusal(Builder().op("relu", {"X": "x"}, {"Out": "y"}).program)


def test_weight_names_stay_in_the_folder(tmp_path):
    assert_is_affine(load_graph(affine("scope/b").save(tmp_path / "nested", params=None)))
    for name in ("../outside", "a/../../outside", str(tmp_path / "outside")):
        folder = affine(name).save(tmp_path / "model", params=None)
        assert (tmp_path / "outside").exists()
        assert "leads out of the model's folder" in refusal(folder)


@pytest.mark.parametrize("name", ["model.pdmodel", "model.pdiparams"])
def test_a_fifo_is_not_waited_for(tmp_path, name):
    affine().save(tmp_path)
    (tmp_path / name).unlink()
    os.mkfifo(tmp_path / name)
    assert refusal(tmp_path) == f"{tmp_path / name}: is not a regular file"


def test_declared_sizes_are_not_allocated():
    vast = np.broadcast_to(np.float32(0), (2**20, 2**20))
    model = Builder().weight("w", vast).fetch("w")
    header = record(vast[:0, :0])[:16] + struct.pack("<i", 10) + b"\x08\x05" + b"\x10\x80\x80\x40" * 2
    assert f"lacks at least {2**42:,} bytes" in refusal(model.program, header)
    filled = Builder().op("fill_constant", {}, {"Out": "y"}, shape=[2**16, 2**16], value=1.0).fetch("y")
    assert load_graph(filled.program).main.results[0].const is None


@pytest.mark.parametrize("params", [None, "model.pdiparams"])
def test_weights_without_a_program_are_called_a_checkpoint(tmp_path, params):
    (affine().save(tmp_path, params=params) / "model.pdmodel").unlink()
    for path in (tmp_path, next(tmp_path.iterdir())):
        with pytest.raises(ModelError, match=r"holds only weights, as a checkpoint does.*save_inference_model"):
            load_graph(path)
