"""`oarlock run`."""

import json
import os
import pty
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import ExifTags, Image

from builders.programs import Builder
from cases import MODELS
from oarlock.runtime import InputError, Predictor
from oarlock.runtime.cli.inputs.text import read_table, to_array
from oarlock.runtime.graph.ports import TensorSpec

COMMAND = [sys.executable, "-m", "oarlock.runtime.cli", "run"]
ROWS = np.array([[1.5, -2, 3], [4, 5, 0.25]], np.float32)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(tmp_path, contents, shape=(None, 3), dtype=np.float32):
    (tmp_path / "x.txt").write_bytes(contents.encode())
    return to_array(read_table(tmp_path / "x.txt").rows, TensorSpec("x", np.dtype(dtype), shape))


@pytest.mark.parametrize(
    "contents",
    [
        "1.5 -2 3\n4 5 .25",
        "1.5, -2, 3, 4, 5, 2.5e-1\n",
        "1.5\n-2\n3\n4\n5\n0.25\n",
        "\ufeffExport of 2024\r\n\r\na,b,c\r\n1.5,\N{MINUS SIGN}2,+3,\r\n,,\r\n4,5,0.25,\r\n",
        "1,5;-2;3\r4;5;0,25",
        "1,5\t-2\t3\n4\t5\t0,25",
        '"1,5","-2","3"\n"4","5","0,25"',
        "# saved by numpy\n  1.5\t-2  3  # first\n4 5 0.25",
        "[[1.5, -2, 3], [4, 5, 0.25]]",
        "[[ 1.5 -2.\n   3. ]\n [ 4. 5. 0.25]]",
    ],
)
def test_text_as_people_save_it(tmp_path, contents):
    np.testing.assert_array_equal(text(tmp_path, contents), ROWS)


@pytest.mark.parametrize(
    "contents, message",
    [
        ("", "no numbers"),
        ("1,2,3\n4,,6", "line 2, column 2"),
        ("1 2 3\n4 5", "line 2 has 2"),
        ("1,5\n2,5\n3,5", "3 line.* of 2 number"),
        ("1,234;2;3", "ambiguous"),
        ("1,5 2,5 3,5", "'5 2'"),
        ("N/A,N/A,N/A\n1,2,3", "line 1"),
        ("1,2,3\n#N/A,2,3", "line 2"),
        ("x 2 3\n1 2 3", "line 1"),
        ("1 2 3 4", "don't fit"),
        ("0,1,2\n1.5,-2.0,3e-05", "line 1 may be column names"),
        ("1\0 \0", "UTF-16"),
    ],
)
def test_doubtful_text_is_refused(tmp_path, contents, message):
    with pytest.raises(InputError, match=message):
        text(tmp_path, contents)


def test_data_may_start_with_a_count(tmp_path):
    for contents in ("0,1,2\n3,4,5", "0.0,1,2\n3.0,4.0,5.0"):
        assert text(tmp_path, contents).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_integers_in_text_are_exact(tmp_path):
    assert text(tmp_path, "9007199254740993 1.0e+00", (None, None), np.int64).tolist() == [[2**53 + 1, 1]]
    for bad in ("1.5", "nan", "1e999999999"):
        with pytest.raises(InputError, match="whole number"):
            text(tmp_path, bad, (None,), np.int64)


def test_bad_files_are_reported_and_the_rest_finish(oarlock, doubler, tmp_path):
    (folder := tmp_path / "in" / "deeper").mkdir(parents=True)
    np.save("in/a.npy", ROWS)
    np.savez("in/b.npz", ROWS)
    np.savetxt(folder / "a.csv", ROWS, delimiter=",")
    np.save("in/wide.npy", np.ones((2, 4)))
    np.save("in/pickle.npy", np.array([{}]))
    for name in ("cut.npz", "cut.png", "notes.md", ".hidden.npy"):
        (folder / name).write_bytes(b"PK\x03\x04")
    printed = oarlock("run", doubler(), "in", "absent.npy", "-o", "in/out", status=1, errors=5)
    assert "3 done, 0 skipped, 5 failed" in printed.out and "3 -4 6 8 10 0.5" in printed.out
    assert "in/wide.npy: input 'x': expected shape [?, 3]" in printed.err and "absent.npy: is missing" in printed.err
    written = sorted(path for path in (tmp_path / "in/out").rglob("*") if path.is_file())
    assert [path.name for path in written] == ["a.npy.npz", "b.npz.npz", "a.csv.npz"]
    for path in written:
        np.testing.assert_array_equal(np.load(path)["y"], 2 * ROWS)


def test_a_second_run_repeats_only_what_changed(oarlock, doubler, tmp_path):
    def statuses(*options):
        facts = json.loads(oarlock("run", model, "a.npy", "b.npy", "-o", "out", "--json", *options).out)
        return [result["status"] for result in facts["results"]]

    model = doubler()
    np.save("a.npy", ROWS)
    np.save("b.npy", ROWS)
    assert statuses() == ["done", "done"] and statuses() == ["skipped", "skipped"]
    np.save("b.npy", ROWS[:1])
    assert statuses() == ["skipped", "done"]
    os.truncate("out/a.npy.npz", 50)
    assert statuses() == ["done", "skipped"]
    doubler(factor=3.0)
    assert statuses() == ["done", "done"] == statuses("--precision", "float16")
    np.testing.assert_array_equal(np.load("out/a.npy.npz")["y"], 3 * ROWS)


def test_a_failed_write_leaves_nothing(oarlock, doubler, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    np.save("a.npy", ROWS)
    monkeypatch.setattr(os, "fsync", full)
    assert "cannot write out/a.npy.npz: No space" in oarlock("run", doubler(), "a.npy", "-o", "out", status=1).err
    assert os.listdir("out") == []


def test_an_unwritable_folder_is_one_error(oarlock, doubler, monkeypatch):
    np.save("a.npy", ROWS)
    np.save("b.npy", ROWS)
    assert "a.npy: is a file" in oarlock("run", doubler(), "b.npy", "-o", "a.npy", status=1).err
    assert oarlock("run", doubler(), "b.npy", "-o", "a.npy/x", status=1).err.endswith(": a.npy/x: Not a directory\n")
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere
    assert "out: the folder cannot" in oarlock("run", doubler(), "a.npy", "b.npy", "-o", "out", status=1).err


def test_a_namesake_of_the_same_size_and_age_is_not_done(oarlock, doubler):
    model = doubler()
    for factor, folder in enumerate(["train", "test"]):
        os.mkdir(folder)
        np.save(f"{folder}/0.npy", factor * ROWS)
        os.utime(f"{folder}/0.npy", (0, 0))
        oarlock("run", model, folder, "-o", "out")
        np.testing.assert_array_equal(np.load("out/0.npy.npz")["y"], 2 * factor * ROWS)


@pytest.mark.parametrize("weights", ["model.pdiparams", "w", "elsewhere.bin"])
def test_new_weights_are_noticed_and_other_neighbours_are_not(oarlock, tmp_path, weights):
    def is_skipped():
        return json.loads(oarlock("run", program, "a.npy", "-o", "out", "--json").out)["skipped"] == 1

    if weights.endswith(".bin"):
        onnx, program = pytest.importorskip("onnx"), "model.onnx"
        header = '<ir_version: 8, opset_import: ["": 17]>'
        model = onnx.parser.parse_model(header + "g (float[n, 3] x) => (float[n, 3] y) {y = Mul(x, w)}")
        model.graph.initializer.append(onnx.numpy_helper.from_array(ROWS[0], "w"))
        onnx.save(model, program, save_as_external_data=True, location=weights, size_threshold=0)
    else:
        builder, program = Builder().feed("x", [-1, 3]).weight("w", ROWS[0]), "model.pdmodel"
        builder.op("elementwise_mul", {"X": "x", "Y": "w"}, {"Out": "y"}, axis=-1).fetch("y").save(tmp_path)
        os.rename("model.pdiparams", weights)
    np.save("a.npy", ROWS)
    assert not is_skipped()
    (tmp_path / "model.log").touch()
    assert is_skipped()
    os.utime(weights, (0, 0))
    assert not is_skipped()


def test_arguments_as_people_type_them(oarlock, doubler):
    for name in ("a.npy", "b.npy", "-1.npy"):
        np.save(name, ROWS)
    model = doubler()
    assert json.loads(oarlock("run", model, "a.npy", "--json", "b.npy", "--mean", "-1,0,1").out)["done"] == 2
    assert oarlock("run", model, "--", "-1.npy").out.startswith("-1.npy")
    assert oarlock("run", model, "a.npy", "--scheduler", "").out.startswith("a.npy")  # as from an unset variable
    for empty in ([""], ["a.npy", "-o", ""]):
        assert "is empty" in oarlock("run", model, *empty, status=2).err
    assert "--\\x1b[2J (see `oarlock run --help`)" in oarlock("run", model, "a.npy", "--\x1b[2J", status=2).err


def test_any_name_can_be_printed_in_any_encoding(doubler):
    os.mkdir("in")
    for name in ("é", "[red]\n\x1b", os.fsdecode(b"\xff")):
        np.save(f"in/{name}.npy", ROWS)
    environment = {**os.environ, "PYTHONIOENCODING": "ascii", "PYTHONUTF8": "1"}
    printed = subprocess.check_output([*COMMAND, doubler(), "in"], env=environment, timeout=60).decode()
    assert printed.splitlines()[:6:2] == [r"in/[red]\n\x1b.npy", r"in/\xe9.npy", r"in/\udcff.npy"]


def test_a_spreadsheet_is_named_as_such(oarlock, doubler):
    with zipfile.ZipFile("a.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    assert "save it as CSV" in oarlock("run", doubler(), "a.xlsx", status=1).err


def test_an_interrupted_run_is_quiet_and_a_second_finishes_it(oarlock, doubler, tmp_path):
    os.mkdir("in")
    for n in range(500):
        np.save(f"in/{n}{'_' * 200}.npy", ROWS)  # so that the report overfills the pipe, and the run cannot end
    model = doubler()
    with subprocess.Popen([*COMMAND, model, "in", "-o", "out"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGINT)
        assert run.communicate(timeout=60)[1] == b"" and run.returncode == 130
    written = os.listdir("out")
    assert 0 < len(written) < 500 and all(name.endswith(".npz") for name in written)
    assert f"{500 - len(written)} done, {len(written)} skipped" in oarlock("run", model, "in", "-o", "out").out


def test_mistakes_about_folders(oarlock, doubler):
    os.mkdir("empty")
    assert "holds no inputs" in oarlock("run", doubler(), "empty", status=1).err
    assert "also the --output" in oarlock("run", doubler(), "empty", "-o", "empty", status=1).err
    assert "both go to" in oarlock("run", doubler(), "a/x.npy", "b/x.npy", "-o", "out", status=1).err


def test_lod_goes_in_and_out(oarlock, doubler):
    np.savez("a.npz", **{"x": ROWS, "x.lod0": [0, 1, 2]})
    assert "2 sequence(s)" in oarlock("run", doubler(lod_level=1), "a.npz", "-o", "out").out
    assert np.load("out/a.npz.npz")["y.lod0"].tolist() == [0, 1, 2]


def test_several_inputs_come_by_name(oarlock):
    predictor = Predictor(model := MODELS / "paddle2/two_in_two_out")
    inputs = {spec.name: np.ones([size or 2 for size in spec.shape], spec.dtype) for spec in predictor.inputs}
    np.savez("a.npz", **dict(reversed(inputs.items())))
    np.save("b.npy", ROWS)
    assert "give an .npz" in oarlock("run", model, "a.npz", "b.npy", "-o", "out", status=1).err
    for spec, expected in zip(predictor.outputs, predictor.run(inputs), strict=True):
        np.testing.assert_array_equal(np.load("out/a.npz.npz")[spec.name], expected)


def test_json_has_no_nan(oarlock, doubler):
    np.save("a.npy", np.array([[1, np.nan, np.inf]]))
    (result,) = json.loads(oarlock("run", doubler(), "a.npy", "--json").out)["results"]
    assert result["outputs"][0]["values"] == [2, None, None] and result["outputs"][0]["mean"] is None


def test_images(oarlock, doubler):
    def output(shape, *options):
        oarlock("run", doubler(shape), "a.png", "-o", "out", *options)
        return np.load("out/a.png.npz")["y"] / 2

    Image.new("RGBA", (5, 4), (255, 51, 0, 255)).save("a.png")
    planes = output([-1, 3, -1, -1])
    assert planes.shape == (1, 3, 4, 5) and np.allclose(planes[0, :, 0, 0], [1, 0.2, 0])
    pixels = output([1, -1, -1, 3], "--size", "8x2", "--scale", "1", "--mean", "1,2,3", "--std", "2", "--bgr")
    assert pixels.shape == (1, 2, 8, 3) and np.allclose(pixels, [-0.5, 24.5, 126])
    assert output([-1, 1, 6, 7]).shape == (1, 1, 6, 7)
    assert "not an image" in oarlock("run", doubler(), "a.png", status=1).err
    assert "WIDTHxHEIGHT" in oarlock("run", doubler(), "a.png", "--size", "0x3", status=2).err
    for option in ("--scale=1e39", "--std=1e-60", "--mean=1,2"):
        assert option.partition("=")[0] in oarlock("run", doubler(), "a.png", option, status=2).err


def test_images_are_upright_and_their_metadata_is_no_error(oarlock, doubler, recwarn):
    pixels = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)
    upright, turns = Image.fromarray(pixels), Image.Transpose
    stored = [turns.FLIP_LEFT_RIGHT, turns.ROTATE_180, turns.FLIP_TOP_BOTTOM, turns.TRANSPOSE, turns.ROTATE_90]
    os.mkdir("in")
    for orientation, turn in enumerate([*stored, turns.TRANSVERSE, turns.ROTATE_270], 2):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        for suffix in ("png", "tif", "webp"):
            upright.transpose(turn).save(f"in/{orientation}.{suffix}", exif=exif, lossless=True)
    upright.save("in/bad_exif.png", exif=b"Exif\0\0not TIFF")
    upright.quantize(24).save("in/palette.png", transparency=bytes(range(24)))
    upright.convert("CMYK").save("in/cmyk.tif")
    assert "24 done" in oarlock("run", doubler([1, -1, -1, 3]), "in", "-o", "out", "--scale", "1/2").out
    for name in os.listdir("out"):
        np.testing.assert_array_equal(np.load(f"out/{name}")["y"], [pixels], name)
    assert not [warning for warning in recwarn if "PIL" in warning.filename]


def test_a_terminal_gets_a_bar_and_stdout_stays_clean(doubler):
    np.save("a.npy", ROWS)
    screen, terminal = pty.openpty()
    command = [*COMMAND, doubler(), "a.npy"]
    environment = {**os.environ, "TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment, timeout=60, check=True)
    os.close(terminal)
    assert b"Running" in os.read(screen, 4096) and done.stdout.startswith(b"a.npy\n")
    os.close(screen)
