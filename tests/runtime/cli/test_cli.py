"""The `oarlock` command."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest

from builders.programs import Builder
from cases import MODELS
from oarlock.runtime import Predictor
from oarlock.runtime.capi import get_include
from oarlock.runtime.cli import _c_flags, _info
from oarlock.runtime.formats.onnx.schema import MESSAGES as ONNX
from oarlock.threadpool import ThreadPool

COMMAND = [sys.executable, "-m", "oarlock.runtime.cli"]


def scaling(op="elementwise_mul"):
    builder = Builder().feed("x", [-1, 3], lod_level=1).weight("w", np.ones(3, np.float32))
    return builder.op(op, {"X": "x", "Y": "w"}, {"Out": "y"}, axis=-1).fetch("y")


def test_inspect_describes_a_program(oarlock, tmp_path):
    scaling().save(tmp_path)
    assert json.loads(oarlock("inspect", tmp_path, "--json").out) == {
        "file": str(tmp_path / "model.pdmodel"),
        "format": "Paddle ProgramDesc",
        "weights": {"tensors": 1, "elements": 3, "bytes": 12},
        "ops": {"feed": 1, "elementwise_mul": 1, "fetch": 1},
        "inputs": [{"name": "x", "dtype": "float32", "shape": [None, 3], "lod_level": 1}],
        "outputs": [{"name": "y", "dtype": "float32", "shape": [None, 3], "lod_level": 1}],
        "plan": Predictor(tmp_path).explain().splitlines(),
        "error": None,
    }
    text = oarlock("inspect", tmp_path).out
    assert "  x  float32  [?, 3]  LoD levels: 1\n" in text and "\nPlan\n" in text
    assert text.startswith(oarlock("inspect", tmp_path, "--no-plan").out + "\nPlan\n")


def test_inspect_describes_pir_and_onnx(oarlock, tmp_path):
    facts = json.loads(oarlock("inspect", MODELS / "paddle3/while_if", "--json").out)
    assert facts["format"] == "Paddle PIR" and {"pd_op.while", "pd_op.if"} <= facts["ops"].keys()

    rows = {"tensor": {"dtype": 1, "shape": {"dims": [{"name": b"batch"}]}}}
    graph = {
        "nodes": [{"type": b"Add", "inputs": [b"x", b"w"], "outputs": [b"y"]}],
        "weights": [{"name": b"w", "dtype": 1, "dims": [1], "raw": bytes(4)}],
        "inputs": [{"name": b"x", "type": rows}],
        "outputs": [{"name": b"y", "type": rows}],
    }
    model = ONNX["Model"](ir_version=8, opsets=[{"version": 17}], graph=graph)
    (tmp_path / "a.onnx").write_bytes(model.SerializeToString())
    facts = json.loads(oarlock("inspect", tmp_path / "a.onnx", "--json").out)
    assert (facts["format"], facts["ops"], facts["weights"]["bytes"]) == ("ONNX, opset 17", {"Add": 1}, 4)
    assert facts["inputs"][0]["shape"] == ["batch"]


def test_inspect_says_what_it_can_of_a_model_that_cannot_run(oarlock, tmp_path):
    scaling("odd\x1b[2J").save(tmp_path)
    printed = oarlock("inspect", tmp_path, status=1)
    assert "unsupported ops: odd\\x1b[2J (1)" in printed.err
    assert "Ops (3)" in printed.out and "\x1b" not in printed.out
    facts = json.loads(oarlock("inspect", tmp_path, "--json", status=1).out)
    assert facts["inputs"] is None and "unsupported ops" in facts["error"]


def test_inspect_takes_weights_from_elsewhere(oarlock, tmp_path):
    scaling().save(tmp_path, params="other")
    assert "weights are missing" in oarlock("inspect", tmp_path, status=1).err
    oarlock("inspect", tmp_path, "--params", tmp_path / "other")


@pytest.mark.parametrize(("contents", "cause"), [(None, "is missing"), (b"", "is empty"), (b"<html>", "is a web page")])
def test_inspect_names_a_file_that_is_no_model(oarlock, tmp_path, contents, cause):
    if contents is not None:
        (tmp_path / "file").write_bytes(contents)
    printed = oarlock("inspect", tmp_path / "file", status=1)
    assert printed.out == "" and printed.err.startswith(f"oarlock inspect: {tmp_path / 'file'}: {cause}")


def test_info_shows_what_adopt_would_do_without_doing_it(oarlock):
    finders = list(sys.meta_path)
    libraries = json.loads(oarlock("info", "--json").out)["libraries"]
    assert {"OpenBLAS", "OpenCV", "joblib"} <= {library["name"] for library in libraries}
    assert 'after adopt(): has the back end "oarlock"' in " ".join(oarlock("info").out.split())
    assert sys.meta_path == finders


def test_info_gives_the_pools_size_and_its_reason(oarlock, monkeypatch):
    facts = json.loads(oarlock("info", "--json").out)
    assert facts["threads"] == ThreadPool.GetInstance().num_threads == facts["thread_limits"][facts["limited_by"]]
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.delenv("OARLOCK_NUM_THREADS", raising=False)
    for allowed, quotas, reason in [(64, [], "machine's"), (8, [9], "affinity"), (8, [9, 4], "cgroup")]:
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, allowed=allowed: range(allowed))
        monkeypatch.setattr(_info, "cgroup_limits", lambda _, quotas=quotas: quotas)
        assert reason in oarlock("info").out
    monkeypatch.setenv("OARLOCK_NUM_THREADS", "1")
    monkeypatch.setenv("OARLOCK_ISA", "baseline")
    text = oarlock("info").out
    assert "capped by OARLOCK_NUM_THREADS" in text and "baseline: capped by OARLOCK_ISA" in text
    monkeypatch.setenv("OARLOCK_ISA", "mmx")
    assert "OARLOCK_ISA is 'mmx'" in oarlock("info", status=1).err


def test_c_flags_come_whole_or_in_halves(oarlock, monkeypatch):
    monkeypatch.setattr(_c_flags, "get_include", lambda: f"{get_include()} 2")
    flags = json.loads(oarlock("c-flags", "--json").out)
    assert flags["cflags"] == [f"-I{get_include()} 2"] and "-loarlock" in flags["libs"]
    assert shlex.split(oarlock("c-flags").out) == flags["cflags"] + flags["libs"]
    for half in flags:
        assert shlex.split(oarlock("c-flags", f"--{half}").out) == flags[half]


def test_c_flags_say_when_python_cannot_be_embedded(oarlock, monkeypatch):
    monkeypatch.setattr(_c_flags, "_setting", lambda name: "absent")
    assert "cannot be embedded" in oarlock("c-flags", status=1).err


def test_usage(oarlock):
    assert "inspect" in oarlock("--help").out
    assert "--json" in oarlock("inspect", "--help").out
    assert "COMMAND" in oarlock(status=2).err
    assert "MODEL" in oarlock("inspect", status=2).err
    assert "invalid choice" in oarlock("inspekt", status=2).err


def test_a_closed_pipe_ends_it_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, "c-flags"], stdout=writing, stderr=subprocess.PIPE, timeout=60)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("redirection", "status", "error"), [(">&-", 0, ""), (">/dev/full", 1, "oarlock info: No space left on device\n")]
)
def test_stdout_may_be_closed_or_full(redirection, status, error):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    command = f"{shlex.join(COMMAND)} info {redirection}"
    done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (status, error)


def test_a_malformed_thread_count_is_one_line():
    environment = {**os.environ, "OARLOCK_NUM_THREADS": "many"}
    done = subprocess.run([*COMMAND, "info"], env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert done.stderr == "oarlock: OARLOCK_NUM_THREADS must be a whole number, 1 or more, but it is 'many'\n"
