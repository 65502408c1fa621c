"""The benchmark runs and its arithmetic is right. Speed itself is never asserted."""

from xml.etree import ElementTree

import pytest

from chart import svg
from report import Findings, Result, markdown
from runner_process import Turn
from workloads import GROUPS, HEADLINE, WORKLOADS

pytestmark = pytest.mark.timeout(180)
RUNTIMES = ["oarlock", "onnxruntime", "openvino"]


@pytest.fixture
def named_cpu(monkeypatch):
    for module in ("report", "chart"):
        monkeypatch.setattr(f"{module}.machine", lambda: "A <CPU>")


def taking(seconds):
    return Result("tuned", [Turn(seconds, [seconds], 0)], 0.0, True)


def test_a_short_race_agrees_and_rewrites_only_the_marked_part_of_the_docs(ppocr, run_script, tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("Before\n<!-- race: begin -->\nstale\n<!-- race: end -->\nAfter\n")
    options = ["--cases", "cls", "one-op", "--runtimes", "onnxruntime", "--rounds", "1", "--docs", tmp_path]
    report = run_script("benchmarks/models/race.py", *options).stdout
    for row in ["| cls [1,3,48,192], ms |", "| A model of one op, µs |", "| cls [1,3,48,192], from the ONNX file |"]:
        assert row in report
    assert page.read_text("utf-8") == f"Before\n<!-- race: begin -->\n\n{report}\n<!-- race: end -->\nAfter\n"
    assert "cls [1,3,48,192]" in ElementTree.parse(tmp_path / "race.svg").getroot().itertext()


def test_a_short_race_of_decoders_agrees_in_both_ways(run_script):
    options = ["--layers", "1", "--prompts", "20", "--tokens", "2", "--rounds", "1"]
    rows = run_script("benchmarks/models/decoder_race.py", *options).stdout.splitlines()[-2:]
    assert [(row.split(" | ")[:2], row.count(" / ")) for row in rows] == [
        (["| float32", "20"], 2),
        (["| 4 bits", "20"], 2),
    ]


def test_unmarked_docs_are_refused_before_the_race(run_script, tmp_path):
    refusal = run_script("benchmarks/models/race.py", "--runtimes", "oarlock", "--docs", tmp_path, status=2).stderr
    assert "needs the lines" in refusal and "Racing" not in refusal


def test_ratios_above_one_favour_oarlock_and_losses_are_listed(named_cpu):
    ours = Result("defaults", [Turn(seconds, [0.2], 100_000_000) for seconds in (0.05, 0.04, 9.0)], 0.0, True)
    theirs = Result("tuned", [Turn(0.1, [0.6], 50_000_000)], 1e-6, True)
    report = markdown(Findings(RUNTIMES[:2], 3, {"callers": {"oarlock": ours, "onnxruntime": theirs}}))
    assert "pages/s | 20.0 | 10.0 | 2.00x |" in report
    assert "p99 of a page, ms | 200.0 | 600.0 | 3.00x |" in report
    assert "peak RSS, MB | 100.0 | 50.0 | 0.50x |" in report
    assert "loses here:\n\n- Five callers, det + cls + rec: peak RSS, MB: 0.50x against ONNX Runtime\n\n" in report
    assert "geometric mean" not in report


def test_the_mean_is_against_whichever_peer_is_best_at_each_case(named_cpu):
    results = {case: dict(zip(RUNTIMES, map(taking, [1, 2, 4]))) for case in HEADLINE}
    results["det"] = dict(zip(RUNTIMES, map(taking, [1, 2 * 2**7, 2])))
    findings = Findings(RUNTIMES, 1, results)
    assert "**2.00x the best peer** of each: 4.00x ONNX Runtime and 3.62x OpenVINO." in markdown(findings)
    bars = [int(bar.get("width")) for bar in ElementTree.fromstring(svg(findings)) if bar.tag.endswith("rect")]
    assert bars[-3:] == [100, 200, 400]


def test_a_peer_whose_quantised_answer_is_wrong_is_not_raced(named_cpu):
    wrong = Result("tuned", [Turn(0.5, [0.5], 0)], 0.9, False)
    report = markdown(Findings(RUNTIMES, 1, {"resnet-qdq": dict(zip(RUNTIMES, [taking(1), wrong, taking(3)]))}))
    assert "| (500.0; 0.9; 0) | 3000.0; 0; 0 | 3.00x |" in report and "**3.00x the best peer**" in report
    assert "loses on none" in report


@pytest.mark.parametrize("group", GROUPS)
def test_losses_outside_float32_are_listed(named_cpu, group):
    case = next(case for case, workload in WORKLOADS.items() if workload.group == group)
    results = {"cls": dict(zip(RUNTIMES, map(taking, [1, 2, 2]))), case: dict(zip(RUNTIMES, map(taking, [2, 3, 1])))}
    report = markdown(Findings(RUNTIMES, 1, results))
    assert f"loses here:\n\n- {GROUPS[group]}: {WORKLOADS[case].title}, ms: 0.50x against OpenVINO\n\n" in report
