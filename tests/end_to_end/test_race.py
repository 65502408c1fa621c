"""The benchmark runs and its arithmetic is right. Speed itself is never asserted."""

import pytest

from lanes import Turn
from report import Result, markdown

pytestmark = pytest.mark.timeout(180)


def test_a_short_race_agrees_and_prints_a_row(ppocr, run_script):
    options = ["--cases", "cls", "--runtimes", "oarlock", "onnxruntime", "--rounds", "1"]
    assert "| cls [1,3,48,192], ms |" in run_script("benchmarks/race.py", *options).stdout


def test_ratios_above_one_favour_the_first_runtime():
    ours = Result("defaults", [Turn(seconds, [0.2], 100_000_000) for seconds in (0.05, 0.04, 9.0)], 0.0, True)
    theirs = Result("tuned", [Turn(0.1, [0.6], 50_000_000)], 1e-6, True)
    report = markdown({"callers": {"oarlock": ours, "onnxruntime": theirs}}, ["oarlock", "onnxruntime"], 3)
    assert "pages/s | 20.0 | 10.0 | 2.00x |" in report
    assert "p99 of a page, ms | 200.0 | 600.0 | 3.00x |" in report
    assert "peak RSS, MB | 100.0 | 50.0 | 0.50x |" in report
