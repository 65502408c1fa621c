"""The benchmark of many cores runs, and judges its targets rightly. Speed itself is never asserted."""

import json
import sys
from xml.etree import ElementTree

import pytest

from scaling import execute, siblings_last
from scaling_report import Outcome, markdown, read, svg

pytestmark = pytest.mark.timeout(180)


def raced(case, cores, ours, theirs, callers=1, physical=None):
    output = f"| ms | oarlock | ONNX Runtime |\n| --- | ---: | ---: |\n| {case} [1] | {ours} | {theirs} |\n"
    part = "alone" if callers == 1 else "callers"
    return Outcome(part, case, cores, callers, physical or cores, "A <CPU>", "passed", output)


def row(outcomes, title):
    return next(line for line in markdown(outcomes).splitlines() if title in line).strip("| ").split(" | ")[1:]


def test_physical_cores_come_before_their_siblings():
    assert siblings_last({0: "a", 1: "a", 2: "b", 3: "b", 5: "c"}) == [0, 2, 5, 1, 3]


def test_a_job_that_overruns_is_stopped_and_one_that_fails_keeps_its_output():
    assert execute([sys.executable, "-c", "import time; time.sleep(600)"], 0.2)[0] == "out of time"
    assert execute([sys.executable, "-c", "raise SystemExit('why')"], 60) == ("failed", "why\n")


def test_each_target_is_met_missed_or_not_measured():
    outcomes = [raced("det", *each) for each in [(1, 48, 96), (2, 24, 48), (16, 4, 6), (16, 3.2, 6, 16)]]
    outcomes += [raced("rec", 1, 10, 10), raced("rec", 16, 1, 1)]
    assert row(outcomes, "det at batch 1") == ["12.00x", "met"]
    assert row(outcomes, "rec at batch 1") == ["10.00x", "**missed**"]
    assert row(outcomes, "resnet at batch 1") == ["", "not measured"]
    assert row(outcomes, "of linear")[1] == "met"
    assert row([*outcomes, raced("det", 16, 3.4, 6, 64)], "of linear")[1] == "**missed**"
    assert row([*outcomes, raced("det", 16, 3, 6, 64)._replace(status="not reached")], "of linear")[1] == "not measured"
    assert row(outcomes, "no smaller") == ["1.50x against 2.00x, the geometric means of 1 races", "**missed**"]
    assert "`alone` ran without OpenVINO" in markdown(outcomes)
    assert "A <CPU>" in ElementTree.fromstring(svg(outcomes)).itertext()


@pytest.mark.parametrize(
    ("cores", "status", "verdict"),
    [
        (16, "passed", "met"),
        (2, "passed", "not measured"),
        (2, "failed", "**missed**"),
        (16, "out of time", "not measured"),
    ],
)
def test_a_check_counts_only_on_many_cores(cores, status, verdict):
    assert row([Outcome("soak", "", cores, 1, cores, "CPU", status, "")], "The soak")[1] == verdict


def test_the_gpu_is_named_and_judged():
    output = "A GPU. PyTorch 2, cuDNN 9.\n| Case | oarlock | PyTorch | Ratio |\n| det | 1.00 | 1.49 | 1.49x |\n"
    outcomes = [Outcome("gpu-race", "det", 2, 1, 2, "CPU", "passed", output)]
    assert row(outcomes, "det on the GPU") == ["1.49x", "**missed**"]
    assert "A GPU. PyTorch 2" in markdown(outcomes)


def test_a_later_result_replaces_an_earlier_unless_it_never_started(tmp_path):
    first, second = raced("det", 1, 5, 5), raced("det", 1, 4, 5)
    lines = [json.dumps(each._asdict()) for each in (first, second, first._replace(status="not reached"))]
    (tmp_path / "results").write_text("\n".join(lines))
    assert read(tmp_path / "results") == [second]


def test_a_part_is_measured_and_the_docs_are_written_later_from_its_file(run_script, tmp_path):
    page, results = tmp_path / "performance.md", ["--results", tmp_path / "results"]
    page.write_text("Before\n<!-- scaling: begin -->\nstale\n<!-- scaling: end -->\nAfter\n")
    options = ["--parts", "native", "--cores", "1", "--rounds", "1"]
    report = run_script("benchmarks/models/scaling.py", *options, *results).stdout
    assert "| fib(30), ns a task | 1 |" in report
    run_script("benchmarks/models/scaling.py", "--parts", *results, "--docs", tmp_path)
    assert page.read_text("utf-8") == f"Before\n<!-- scaling: begin -->\n\n{report}\n<!-- scaling: end -->\nAfter\n"
