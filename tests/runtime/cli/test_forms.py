"""`run`, `bench` and `inspect` on ports that are not plain arrays of a declared rank."""

import json

import numpy as np
import pytest
from onnx import helper

from builders.ml_models import ml
from builders.onnx_models import model, noise
from oarlock.runtime.cli import main


@pytest.fixture
def command(tmp_path, capsys):
    def run(name, made, *words):
        (path := tmp_path / "net.onnx").write_bytes(made.SerializeToString())
        status = main([name, str(path), *map(str, words), "--json"])
        out, err = capsys.readouterr()
        return err + out if status else json.loads(out)

    return run


def pipeline():
    made = model("(string[N, 1] colour, float[N, 1] size) => (y) { y = Identity(size) }")
    made.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    made.graph.node.extend(
        [
            ml("LabelEncoder", "colour", "code", keys_strings=["dark, red", "#fff"], values_floats=[1.0, 2.0]),
            helper.make_node("Concat", ["code", "y"], ["row"], axis=1),
            ml("ZipMap", "row", "scores", classlabels_strings=["z", "a"]),
        ]
    )
    made.graph.output[0].name = "scores"
    made.graph.output.add(name="colour")
    return made


def test_a_table_of_categories(command, tmp_path):
    (table := tmp_path / "rows.csv").write_text('colour,size\n"dark, red",3\n#fff,4\n007,5\n')
    command("run", pipeline(), table, "-o", tmp_path / "out")
    with np.load(tmp_path / "out/rows.csv.npz") as saved:
        assert saved["scores"].tolist() == [[1, 3], [2, 4], [0, 5]]
        assert saved["colour"].tolist() == [["dark, red"], ["#fff"], ["007"]]
    table.write_text("1,2\n")
    assert "the first line must name the columns 'colour', 'size'" in command("run", pipeline(), table)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("colour,size\nred,1\ncrème,2\n".encode("cp1252"), "line 3 has a character that is not UTF-8"),
        (b"colour,size\nred,n/a\n", "line 2, column 2: expected a number"),
        (b"colour,size\nred,1\ndark, red,2\n", "line 3 has 3 cell(s), but the header has 2"),
        (b"colour,size\n", "holds no rows"),
    ],
)
def test_a_bad_table_of_categories(data, message, command, tmp_path):
    (table := tmp_path / "rows.csv").write_bytes(data)
    assert message in command("run", pipeline(), table)


@pytest.mark.parametrize(
    ("inputs", "text", "expected"),
    [
        ("string[N] s", 's\na\n""\n\nb\n', {"s": ["a", "", "b"]}),
        ("string[N] s, float[N] x", "s,x\n\u2212,\u22123\n", {"s": ["\u2212"], "x": [-3]}),
    ],
)
def test_strings_are_read_as_they_are_written(inputs, text, expected, command, tmp_path):
    (table := tmp_path / "rows.csv").write_text(text, "utf-8")
    command("run", model(f"({inputs}) => ({inputs}) {{ }}"), table, "-o", tmp_path / "out")
    with np.load(tmp_path / "out/rows.csv.npz") as saved:
        assert {name: saved[name].tolist() for name in expected} == expected


def test_bench_compares_strings_and_dicts(command):
    made = pipeline()
    made.graph.output[1].CopyFrom(made.graph.input[0])
    facts = command("bench", made, "--repeats", 1, "--no-profile", "--against", "onnxruntime")
    assert facts["runtimes"][1]["difference"] == 0


def test_open_ranks_fed_weights_and_rarer_numbers(command, tmp_path):
    text = "(bfloat16[] x, uint32[1] n) => (y, m) { y = Neg(x)  m = Add(n, n) }"
    made = model(text, n=np.uint32([1]))
    assert command("inspect", made)["inputs"][0]["shape"] is None
    assert "declares no rank" in command("bench", made)
    np.savez(rows := tmp_path / "rows.npz", x=np.round(noise(2, 3)), n=np.uint32([2**30]))
    command("run", made, rows, "-o", tmp_path / "out")
    with np.load(tmp_path / "out/rows.npz.npz") as saved:
        np.testing.assert_array_equal(saved["y"], -np.round(noise(2, 3)), strict=True)
        np.testing.assert_array_equal(saved["m"], np.uint32([2**31]), strict=True)
    assert command("bench", made, "--input", rows, "--repeats", 1)["profile"]["steps"]


def test_sequences_are_refused(command):
    made = model("(seq(float[2]) s) => (n) { n = SequenceLength(s) }")
    assert "'s' holds a sequence or an optional" in command("bench", made)
