import pytest

from oarlock.runtime import Predictor, build


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def lowered(monkeypatch):
    """Grows each time that a model is parsed and lowered."""
    seen, load_graph = [], build.load_graph
    monkeypatch.setattr(build, "load_graph", lambda *given: seen.append(0) or load_graph(*given))
    return seen


@pytest.fixture
def load(folder, lowered):
    """Loads through the cache, and checks that it was a hit, or a miss."""

    def checked(*source, hit, **options):
        before = len(lowered)
        predictor = Predictor(*source, cache=folder, **options)
        assert (len(lowered) == before) == hit
        return predictor

    return checked
