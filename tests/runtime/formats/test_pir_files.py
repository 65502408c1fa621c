"""PIR programs are found among other JSON files, however they were saved, and a bad one is named with its fault."""

import json

import numpy as np
import pytest

from builders import programs
from builders.pir_programs import Builder, affine
from oarlock.runtime import ModelError, Predictor


def assert_is_affine(*sources):
    (y,) = Predictor(*sources).run({"x": np.array([[1, 2]], "float32")})
    assert y.tolist() == [[7, 10, 13]]


def refusal(*sources):
    with pytest.raises(ModelError) as caught:
        Predictor(*sources)
    return str(caught.value)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_every_way_to_name_a_model(tmp_path, version):
    model = affine(version)
    folder = model.save(tmp_path / "模型", "v1.2")
    for config in (folder / "config.json", tmp_path / "index.json"):
        config.write_text('{"Global": {"model_name": "det"}}')
    program, params = folder / "v1.2.json", folder / "v1.2.pdiparams"
    for sources in [(folder,), (tmp_path,), (program,), (folder / "v1.2",), (program, params), (model.program, params)]:
        assert_is_affine(*sources)
    assert_is_affine(model.program, model.params)
    assert_is_affine(program.rename(folder / "graph.bin"), params)
    assert "pass them as the second argument" in refusal(model.program)


def test_one_model_in_both_formats(tmp_path):
    programs.affine().save(affine().save(tmp_path), "inference.pdmodel", "inference.pdiparams")
    for source in (tmp_path, tmp_path / "inference"):
        assert Predictor(source).outputs[0].name == "out0"
    (tmp_path / "inference.json").write_text('{"threshold": 0.5}')
    for source in (tmp_path, tmp_path / "inference"):
        assert Predictor(source).outputs[0].name == "y"


def test_several_models_are_listed(tmp_path):
    programs.affine().save(affine().save(affine().save(tmp_path, "det"), "rec"))
    assert refusal(tmp_path).endswith("name one: det.json, model.pdmodel, rec.json")


def test_model_without_weights(tmp_path):
    model = Builder()
    model.fetch(model.op("1.relu", model.data("x", [2])))
    assert Predictor(model.save(tmp_path)).run([np.array([-1, 1], "float32")])[0].tolist() == [0, 1]


def test_missing_weights(tmp_path):
    (affine().save(tmp_path) / "inference.pdiparams").unlink()
    assert "weights are missing: expected inference.pdiparams" in refusal(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_saved_again_by_an_editor(tmp_path, encoding, newline):
    model = affine()
    text = "\n" + json.dumps(dict(reversed(model.document.items())), indent=2) + "\n"
    (model.save(tmp_path) / "inference.json").write_text(text, encoding, newline=newline)
    assert_is_affine(tmp_path)


def test_a_program_desc_may_begin_like_json():
    """A block of 123 bytes is stored after a newline and a brace."""
    program = programs.Builder().feed("xy", [1, 1, 1]).fetch("xy").program
    assert program.startswith(b"\n{")
    assert Predictor(program).inputs[0].name == "xy"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + data, "overlong"),
        (lambda data: b"", "empty"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: b'{"Global": {}}', "JSON, but not a Paddle program"),
        (lambda data: b'{"a":' * 1_000_000, "nested too deeply"),
        (lambda data: data.replace(b'"version":4', b'"version":5'), "PIR version 5"),
        (lambda data: data.replace(b'"ops"', b'"oops"'), "it lacks 'ops'"),
        (lambda data: data.replace(b'{"%":2,', b'{"%":1,'), "value 1 is defined twice"),
        (lambda data: data.replace(b'{"%":3}', b'{"%":"3"}'), "op '1.matmul' is not laid out as PIR"),
        (lambda data: data.replace(b'{"%":3}', b'{"%":9}'), "pd_op.matmul %4: reads '%9', which nothing has written"),
        (lambda data: data.replace(b"1.add", b"1.add_grad"), "training program"),
        (lambda data: data.replace(b"1.fetch", b"0.shadow_output"), "training program"),
        (lambda data: data.replace(b"1.add", b"1.eig").replace(b"1.mat", b"3."), "custom_op.mul (1), pd_op.eig (1)"),
        (lambda data: data.replace(b"transpose_y", b"fused"), "pd_op.matmul %4: attribute fused=False"),
    ],
)
def test_damaged_program(tmp_path, damage, cause):
    model = affine()
    (model.save(tmp_path) / "inference.json").write_bytes(damage(model.program))
    path, _, message = refusal(tmp_path).partition(": ")
    assert path == str(tmp_path / "inference.json")
    assert cause in message


def test_absurdly_nested_branches():
    model, ops = affine(), []
    for _ in range(40):
        ops = [{"#": "1.if", "I": [], "O": [], "A": [], "regions": [{"blocks": [{"args": [], "ops": ops}]}]}]
    model.ops += ops
    assert "nested more than 32 deep" in refusal(model.program, model.params)


def test_weights_that_are_not_stored():
    model = Builder()
    stored = model.weight("b", np.ones(2, "float32"))
    absent = model.weight("a", np.ones(2, "float32"), stored=False)
    assert Predictor(model.fetch(stored).program, model.params).run([])[0].tolist() == [1, 1]
    assert "the weight 'a', which is not stored" in refusal(model.fetch(absent).program, model.params)
