"""`oarlock compile`."""

import json

from oarlock.runtime import Predictor, build


def test_it_fills_the_cache(oarlock, doubler, tmp_path, monkeypatch):
    model, folder = doubler(), tmp_path / "cache"
    assert oarlock("compile", model, "--cache", folder).out.startswith("wrote ")
    monkeypatch.setattr(build, "load_graph", None)
    monkeypatch.setenv("OARLOCK_CACHE", str(folder))
    (entry,) = folder.iterdir()
    facts = json.loads(oarlock("compile", model, "--json").out)
    assert facts == {"entry": str(entry), "bytes": entry.stat().st_size, "was_cached": True}
    assert Predictor(model).run({"x": [[1.0, 2.0, 3.0]]})[0].tolist() == [[2, 4, 6]]


def test_it_fails_if_nothing_is_cached(oarlock, doubler, tmp_path, monkeypatch):
    assert "--cache or OARLOCK_CACHE" in oarlock("compile", doubler(), status=1).err
    assert "is missing" in oarlock("compile", tmp_path / "absent", "--cache", tmp_path, status=1).err
    monkeypatch.setenv("OARLOCK_CACHE_MB", "0")
    assert "OARLOCK_CACHE_MB allows 0" in oarlock("compile", doubler(), "--cache", tmp_path, status=1).err


def test_it_serves_a_predictor_that_joins_its_calls(oarlock, doubler, tmp_path, monkeypatch):
    oarlock("compile", model := doubler(), "--batching", "--cache", folder := tmp_path / "cache")
    monkeypatch.setattr(build, "load_graph", None)
    assert Predictor(model, cache=folder, batching=True).run({"x": [[1.0, 2.0, 3.0]]})[0].tolist() == [[2, 4, 6]]
