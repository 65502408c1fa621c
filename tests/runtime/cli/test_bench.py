"""`oarlock bench`."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from builders.programs import Builder
from cases import MODELS
from oarlock.runtime import Predictor
from oarlock.runtime.choices import PRECISIONS
from oarlock.runtime.cli.bench import command as bench_command
from oarlock.runtime.cli.bench import timing
from oarlock.runtime.cli.bench.peers import difference
from oarlock.runtime.cli.bench.precisions import errors
from oarlock.runtime.cli.bench.timing import Schedule, measure

BRIEFLY = ["--warmup", 1, "--repeats", 3, "--no-profile"]
RESNET = MODELS / "onnx_exports/resnet_script.onnx"


def shapes(model):
    for spec in Predictor(model).inputs:
        yield f"--shape={spec.name}=" + "x".join(
            str(size or (32 if axis else 1)) for axis, size in enumerate(spec.shape)
        )


def test_figures_profile_and_trace(oarlock, doubler, tmp_path):
    options = ["--repeats", 4, "--callers", 2, "--trace", tmp_path / "run.json", "--precision", "float16"]
    facts = json.loads(oarlock("bench", doubler(), *options, "--json").out)
    (ours,) = facts["runtimes"]
    assert facts["inputs"] == {"x": [1, 3]} and ours["runs_per_second"] > 0 and ours["peak_memory_bytes"] > 1e6
    assert list(ours["latency_ms"].values()) == sorted(ours["latency_ms"].values())
    steps = facts["profile"]["steps"]
    assert len(steps) == len(Predictor(doubler()).explain().splitlines())
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    assert sum(event.get("cat") == "step" for event in events) == 8 * len(steps)
    assert "GFLOP/s" in oarlock("bench", doubler(), "--repeats", 1).out


def test_the_profile_of_a_model_whose_ranks_depend_on_its_input(oarlock, tmp_path):
    model = Builder().feed("x", [2, -1]).declare("y", [2]).op("squeeze2", {"X": "x"}, {"Out": "y"}, axes=[1])
    model.fetch("y").save(tmp_path)
    facts = json.loads(oarlock("bench", tmp_path, "--shape=2x3", "--repeats", 1, "--json").out)
    assert facts["profile"]["steps"]


def test_each_precision_is_shown_beside_its_error(oarlock, tmp_path):
    rng, model = np.random.default_rng(0), Builder().feed("x", [-1, 256])
    model.weight("w", rng.standard_normal((256, 256), np.float32)).op("mul", {"X": "x", "Y": "w"}, {"Out": "y"})
    model.fetch("y").save(tmp_path)
    np.save(tmp_path / "x.npy", x := rng.standard_normal((4, 256), np.float32))
    command = "bench", tmp_path, "--input", tmp_path / "x.npy", *BRIEFLY
    rows = json.loads(oarlock(*command, "--precisions", "--json").out)["precisions"]
    assert [row["precision"] for row in rows] == list(PRECISIONS) == list(bench_command.TOLERANCES)
    (exact,) = Predictor(tmp_path).run([x])
    for row in rows:
        (y,) = Predictor(tmp_path, precision=row["precision"]).run([x])
        assert row["difference"] == pytest.approx(np.abs(y - exact).max() / np.abs(exact).max())
        assert row["speedup"] == row["runs_per_second"] / rows[0]["runs_per_second"] and row["p50_ms"] > 0
    assert rows[1]["difference"] > 0 == rows[0]["difference"]
    assert "largest error" in oarlock(*command, "--precisions").out
    assert "--precisions" in oarlock(*command).out
    assert "is for the CPU" in oarlock(*command, "--precisions", "--device", "cuda", status=1).err


def test_errors_of_integers_and_of_unlike_outputs():
    labels, scores = np.arange(4), np.float32([1, 2])
    assert errors([labels.clip(1), scores + 1], [labels, scores]) == {"difference": 0.5, "integers_changed": 0.25}
    assert errors([labels[1:], scores * np.nan], [labels, scores]) == {"difference": None, "integers_changed": None}


def test_a_bad_path_for_the_trace_is_found_before_the_timing(oarlock, doubler, tmp_path):
    printed = oarlock("bench", doubler(), "--repeats", 10**12, "--trace", tmp_path / "absent/run.json", status=1)
    assert printed.err.endswith("absent/run.json: No such file or directory\n")


def test_shapes(oarlock, doubler, tmp_path):
    model = doubler([-1, 3, -1])
    assert "--shape x=1x3xN" in oarlock("bench", model, status=1).err
    for shape in ("2x3X5", "x=2,3,5"):
        assert "x [2, 3, 5]" in oarlock("bench", model, "--shape", shape, *BRIEFLY).out
    for shape, message in [("2x4x5", "fits no input"), ("z=1", "names 'z'"), ("x=1x4x1", "expected shape")]:
        assert message in oarlock("bench", model, "--shape", shape, status=1).err
    np.save(tmp_path / "a.npy", np.ones((4, 3, 2)))
    assert "x [4, 3, 2]" in oarlock("bench", model, "--input", tmp_path / "a.npy", *BRIEFLY).out


@pytest.mark.parametrize("option", ["--repeats=0", "--callers=-1", "--shape=big", "--against=tvm", "--precision=int4"])
def test_bad_options(oarlock, option):
    assert option.partition("=")[0] in oarlock("bench", "model", option, status=2).err


def test_warm_up_is_not_timed_and_an_error_stops_every_caller(monkeypatch):
    seconds, clock = [1, 2, 3, 500], SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(timing, "time", clock)
    latency = measure(lambda: setattr(clock, "now", clock.now + seconds.pop()), Schedule(1, 3, 1))["latency_ms"]
    assert (latency["min"], latency["max"], seconds) == (1000, 3000, [])
    with pytest.raises(IndexError):
        measure([1].pop, Schedule(1, 3, 2))


def test_a_peer_is_raced(oarlock, doubler):
    pytest.importorskip("onnxruntime")
    assert "answers agree" in oarlock("bench", RESNET, *shapes(RESNET), "--against", "onnxruntime", *BRIEFLY).out
    printed = oarlock("bench", doubler(), "--against", "onnxruntime", *BRIEFLY, status=1)
    assert "onnxruntime: cannot run" in printed.err and "p50" in printed.out


def test_other_answers_fail_the_race(oarlock, doubler, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr(bench_command, "run_peer", lambda name, race: ({}, [race.inputs["x"] * 2.01]))
    assert "'y' differs" in oarlock("bench", doubler(), "--against", "onnxruntime", *BRIEFLY, status=1).err


def test_difference():
    floats = np.array([np.nan, np.inf, 4, 1])
    assert difference(floats, floats) == 0 and difference(floats + np.array([0, 0, 0, 1]), floats) == 0.25
    assert difference(floats, floats[::-1]) == difference(floats, floats[None]) == np.inf
    assert difference(np.array([10**6]), np.array([10**6 + 1])) == np.inf
    assert difference(np.array(True), np.array(True)) == 0
