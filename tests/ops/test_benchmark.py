"""The kernels' benchmark."""

import runpy
import sys

import pytest

from oarlock.ops.tensor.movement import gather


@pytest.fixture
def time_kernels(request, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["kernels.py", "gather", "--isa", "baseline", "--seconds", "0"])
    return runpy.run_path(request.config.rootpath / "benchmarks/kernels/__main__.py")["main"]


def test_prints_a_row_for_each_large_case(time_kernels, capsys):
    time_kernels()
    header, _, row = capsys.readouterr().out.splitlines()[2:]
    assert header == "| baseline | numpy | case |"
    assert row.endswith("| gather 1000x384 334 axis=0 |") and row.count("|") == 4


def test_a_wrong_answer_is_not_timed(time_kernels, monkeypatch):
    monkeypatch.setattr(gather, "reference", lambda x, indices, axis: x.take(indices, axis) + 1)
    with pytest.raises(AssertionError, match="gather 1000x384"):
        time_kernels()
