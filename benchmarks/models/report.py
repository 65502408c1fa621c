"""The race's results as Markdown."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from statistics import geometric_mean, median
from typing import TYPE_CHECKING, NamedTuple

import cpuinfo
import numpy as np

from contenders import CONTENDERS, THREADS, VARIANTS
from runner_process import Turn
from workloads import GROUPS, HEADLINE, WORKLOADS

if TYPE_CHECKING:
    from under_load import Comparison

PER_SECOND = {"ms": 1e3, "µs": 1e6}


class Result(NamedTuple):
    setting: str
    turns: list[Turn]
    difference: float  # the largest from oarlock's answers; or in a group, the relative error against float32
    agrees: bool

    @property
    def seconds(self) -> float:
        return median(turn.seconds_per_request for turn in self.turns)


@dataclass
class Findings:
    runtimes: list[str]  # oarlock first
    rounds: int
    results: dict[str, dict[str, Result]] = field(default_factory=dict)  # by case, then by runtime or variant
    starts: dict[str, list[float]] = field(default_factory=dict)  # seconds, by runtime
    comparisons: list[Comparison] = field(default_factory=list)


class Measure(NamedTuple):
    title: str
    values: list[float]  # by runtime
    more_is_better: bool = False

    @property
    def ratios(self) -> list[float]:
        """Against each peer. Above 1 favours oarlock."""
        ours, *theirs = self.values
        return [ours / value if self.more_is_better else value / ours for value in theirs]


def measures(findings: Findings, case: str) -> Iterator[Measure]:
    workload, results = WORKLOADS[case], [findings.results[case][runtime] for runtime in findings.runtimes]
    title, unit = workload.title, workload.unit
    if workload.callers == 1:
        yield Measure(f"{title}, {unit}", [result.seconds * PER_SECOND[unit] for result in results])
        return
    latencies = [np.concatenate([turn.latencies for turn in result.turns]) for result in results]
    yield Measure(f"{title}: pages/s", [1 / result.seconds for result in results], more_is_better=True)
    yield Measure(f"{title}: p99 of a page, ms", [float(np.percentile(each, 99)) * 1e3 for each in latencies])
    yield Measure(f"{title}: peak RSS, MB", [result.turns[-1].peak_rss / 1e6 for result in results])


def all_measures(findings: Findings) -> Iterator[Measure]:
    for case in findings.results:
        yield from () if WORKLOADS[case].group else measures(findings, case)
    if findings.starts:
        starts = [median(findings.starts[runtime]) * 1e3 for runtime in findings.runtimes]
        yield Measure("From process start to the first det result, ms", starts)


def table(header: list[str], rows: list[list[str]], rule: str) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] + [rule] * (len(header) - 1), *rows])


def machine() -> str:
    return f"{cpuinfo.get_cpu_info().get('brand_raw', platform.machine())}, {THREADS} logical CPUs"


def figure(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1}f}"


def titles(findings: Findings) -> list[str]:
    return [CONTENDERS[runtime].title for runtime in findings.runtimes]


def release(runtime: str) -> str:
    try:
        return version(runtime)
    except PackageNotFoundError:  # a checkout on the path
        return "from source"


def versions(findings: Findings) -> str:
    return ", ".join(f"{CONTENDERS[runtime].title} {release(runtime)}" for runtime in findings.runtimes)


def markdown(findings: Findings) -> str:
    opening = f"{machine()}. {versions(findings)}, Python {platform.python_version()}."
    sections = [against_peers, means, groups, losses, variants, under_load, settings]
    return "\n\n".join([opening, *(paragraph for section in sections for paragraph in section(findings))])


def against_peers(findings: Findings) -> Iterator[str]:
    rows = [
        [measure.title, *map(figure, measure.values), *(f"{ratio:.2f}x" for ratio in measure.ratios)]
        for measure in all_measures(findings)
    ]
    if rows:
        yield (
            "Float32, with oarlock on its defaults and each peer on its best settings for the case. "
            f"Medians of {findings.rounds} interleaved rounds. A ratio above 1 favours oarlock."
        )
        yield table(["Case", *titles(findings), *(f"Against {title}" for title in titles(findings)[1:])], rows, "---:")


def means(findings: Findings) -> Iterator[str]:
    if len(findings.runtimes) > 1 and all(case in findings.results for case in HEADLINE):
        ratios = [next(measures(findings, case)).ratios for case in HEADLINE]
        each = [f"{geometric_mean(column):.2f}x {peer}" for peer, column in zip(titles(findings)[1:], zip(*ratios))]
        best = geometric_mean(map(min, ratios))
        yield (
            f"The geometric mean of the first {len(HEADLINE)} cases is **{best:.2f}x the best peer** of each: "
            f"{' and '.join(each)}."
        )


def contests(findings: Findings) -> Iterator[tuple[str, str, float]]:
    """Each measure of float32 and each group's times, with each peer that was raced, and the ratio against it."""
    peers = titles(findings)[1:]
    for measure in all_measures(findings):
        yield from ((measure.title, peer, ratio) for peer, ratio in zip(peers, measure.ratios))
    for case, results in findings.results.items():
        if group := WORKLOADS[case].group:
            ours, *theirs = (results[runtime] for runtime in findings.runtimes)
            title = f"{GROUPS[group]}: {WORKLOADS[case].title}, ms"
            yield from ((title, peer, each.seconds / ours.seconds) for peer, each in zip(peers, theirs) if each.agrees)


def losses(findings: Findings) -> Iterator[str]:
    raced = list(contests(findings))
    if lost := [f"- {title}: {ratio:.2f}x against {peer}" for title, peer, ratio in raced if ratio < 1]:
        yield "oarlock loses here:"
        yield "\n".join(lost)
    elif raced:
        yield "oarlock loses on none of these."


def groups(findings: Findings) -> Iterator[str]:
    """A peer whose answer is wrong is shown in brackets, and is not raced."""
    for group, heading in GROUPS.items():
        rows, ratios = [], []
        for case, results in findings.results.items():
            ours, *peers = everyone = [results[runtime] for runtime in findings.runtimes]
            right = [peer.seconds for peer in peers if peer.agrees]
            if WORKLOADS[case].group == group and right:
                ratios.append(min(right) / ours.seconds)
                rows.append([WORKLOADS[case].title, *map(_time_error_memory, everyone), f"{ratios[-1]:.2f}x"])
        if rows:
            yield (
                f"{heading}: ms; the error against float32, as a share of its norm; and peak RSS in MB. "
                f"The geometric mean is **{geometric_mean(ratios):.2f}x the best peer**."
            )
            yield table(["Case", *titles(findings), "Against the best"], rows, "---:")


def _time_error_memory(result: Result) -> str:
    text = f"{figure(result.seconds * 1e3)}; {result.difference:.2g}; {result.turns[-1].peak_rss / 1e6:.0f}"
    return text if result.agrees else f"({text})"


def variants(findings: Findings) -> Iterator[str]:
    rows = []
    for name in VARIANTS:
        for case, results in findings.results.items():
            if result := results.get(name):
                ratio = result.seconds / results["oarlock"].seconds
                cells = [figure(result.seconds * 1e3), f"{ratio:.2f}x", f"{result.difference:.0e}"]
                rows.append([f"{WORKLOADS[case].title}, {result.setting}", *cells])
    if rows:
        yield "oarlock off its defaults, in the same rounds. Above, it reads PP-OCR from Paddle's files."
        yield table(["Case", "ms", "Time, against the defaults", "Largest difference"], rows, "---:")


def under_load(findings: Findings) -> Iterator[str]:
    rows = [
        [title, figure(value), f"{basis}: {figure(basis_value)}", f"{value / basis_value:.0%}"]
        for title, value, basis, basis_value in findings.comparisons
    ]
    if rows:
        yield "oarlock under load:"
        yield table(["Case", "Measured", "Compared with", "Share"], rows, "---:")


def settings(findings: Findings) -> Iterator[str]:
    rows = []
    for case, results in findings.results.items():
        if WORKLOADS[case].group:
            continue
        cells = [
            f"{result.setting} (±{spread(result):.0%}{f'; {result.difference:.0e}' if index else ''})"
            for index, result in enumerate(results[runtime] for runtime in findings.runtimes)
        ]
        rows.append([WORKLOADS[case].title, *cells])
    if rows:
        yield "The settings kept, with half the range of the rounds and the largest difference from oarlock:"
        yield table(["Case", *titles(findings)], rows, "---")


def spread(result: Result) -> float:
    seconds = [turn.seconds_per_request for turn in result.turns]
    return (max(seconds) - min(seconds)) / 2 / median(seconds)
