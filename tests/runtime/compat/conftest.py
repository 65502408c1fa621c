"""What the shells' tests share: a fresh process, a make-believe GPU, and small models."""

import copy
import textwrap
from types import SimpleNamespace

import pytest

from cases import MODELS, load_case
from oarlock.runtime import build
from oarlock.runtime.compat import _gpu
from processes import run_python


@pytest.fixture
def script(tmp_path):
    """Runs code in a new interpreter, which must end cleanly, and returns what it printed."""

    def run(code, *arguments, path=()):
        return run_python("-c", textwrap.dedent(code), *arguments, cwd=tmp_path, path=path).stdout.strip()

    return run


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(_gpu, "count_gpus", lambda: 0)
    monkeypatch.setattr(_gpu, "_warned", set())


@pytest.fixture
def two_gpus(monkeypatch):
    """The list of what was compiled, and for which device. Each is really compiled for the CPU."""
    compiled, compile_graph = [], build.compile_graph

    def record(graph, device, fraction, *rest):
        compiled.append(SimpleNamespace(graph=copy.copy(graph), device=device, fraction=fraction))
        return compile_graph(graph, "cpu", 0.0, *rest)

    monkeypatch.setattr(_gpu, "count_gpus", lambda: 2)
    monkeypatch.setattr(build, "compile_graph", record)
    return compiled


def _model(*parts):
    folder = MODELS.joinpath(*parts)
    inputs, expected = load_case(folder / "case0.npz")
    return SimpleNamespace(folder=folder, inputs=inputs, expected=expected)


@pytest.fixture(scope="session")
def resnet():
    """Convolutions with batch norm, then a fully connected layer."""
    return _model("paddle2", "resnet")


@pytest.fixture(scope="session")
def two_in_two_out():
    return _model("paddle2", "two_in_two_out")
