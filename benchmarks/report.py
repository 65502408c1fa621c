"""The race's results as Markdown."""

import platform
from collections.abc import Iterator
from importlib.metadata import version
from statistics import median
from typing import NamedTuple

import cpuinfo
import numpy as np

from contenders import CONTENDERS, THREADS
from lanes import Turn
from workloads import WORKLOADS


class Result(NamedTuple):
    setting: str
    turns: list[Turn]
    difference: float  # the largest, from the first runtime's answers
    agrees: bool


Results = dict[str, dict[str, Result]]  # by case, then by runtime


def figures(case: str, result: Result) -> Iterator[tuple[str, float, float]]:
    """Each measure's name, its value, and its cost, of which less is better."""
    title = WORKLOADS[case].title
    seconds = median(turn.seconds_per_request for turn in result.turns)
    if WORKLOADS[case].callers == 1:
        yield f"{title}, ms", seconds * 1e3, seconds
        return
    p99 = float(np.percentile([latency for turn in result.turns for latency in turn.latencies], 99))
    peak = result.turns[-1].peak_rss
    yield f"{title}: pages/s", 1 / seconds, seconds
    yield f"{title}: p99 of a page, ms", p99 * 1e3, p99
    yield f"{title}: peak RSS, MB", peak / 1e6, peak


def table(header: list[str], rows: list[list[str]], rule: str) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] + [rule] * (len(header) - 1), *rows])


def machine() -> str:
    return f"{cpuinfo.get_cpu_info().get('brand_raw', platform.machine())}, {THREADS} logical CPUs"


def markdown(results: Results, runtimes: list[str], rounds: int) -> str:
    titles = [CONTENDERS[runtime].title for runtime in runtimes]
    measures, settings = [], []
    for case, by_runtime in results.items():
        for row in zip(*(figures(case, by_runtime[runtime]) for runtime in runtimes)):
            names, values, costs = zip(*row)
            ratios = [f"{cost / costs[0]:.2f}x" for cost in costs[1:]]
            measures.append([names[0], *(f"{value:.{2 if value < 10 else 1}f}" for value in values), *ratios])
        cells = [
            f"{result.setting} (±{spread(result):.0%}{f'; {result.difference:.0e}' if index else ''})"
            for index, result in enumerate(by_runtime[runtime] for runtime in runtimes)
        ]
        settings.append([WORKLOADS[case].title, *cells])

    versions = ", ".join(f"{title} {version(runtime)}" for title, runtime in zip(titles, runtimes))
    return "\n\n".join(
        [
            f"{machine()}. {versions}, Python {platform.python_version()}.",
            f"Float32. Medians of {rounds} interleaved rounds. A ratio above 1 favours {titles[0]}.",
            table(["Case", *titles, *(f"Against {title}" for title in titles[1:])], measures, "---:"),
            f"The settings kept, with half the range of the rounds and the largest difference from {titles[0]}:",
            table(["Case", *titles], settings, "---"),
        ]
    )


def spread(result: Result) -> float:
    seconds = [turn.seconds_per_request for turn in result.turns]
    return (max(seconds) - min(seconds)) / 2 / median(seconds)
