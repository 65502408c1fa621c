"""Races oarlock beside ONNX Runtime and OpenVINO on PP-OCR, MiniLM and ResNet-50, and prints a Markdown report.

Each runtime has its own process. They take turns, so that a change in the machine's speed falls on all alike.
"""

import argparse
import compileall
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import race_models
from chart import svg
from contenders import CONTENDERS, VARIANTS
from loaders import Loader
from report import Findings, Result, markdown
from runner_process import Turn
from runners import Runner, interleave, steps
from under_load import COMPARISONS
from workloads import WORKLOADS, Workload

TRIALS = 2  # the first also warms the runtime up
CASES = [*WORKLOADS, "start", *COMPARISONS]
BEGIN, END = "<!-- race: begin -->", "<!-- race: end -->"


def entrant(runner: Runner, workload: Workload) -> Callable[[int], Turn]:
    return lambda number: runner.turn(workload.requests(number), workload.callers)


def best_runner(workload: Workload, settings: dict[str, Loader], stack: ExitStack) -> Runner:
    runners = [stack.enter_context(closing(Runner(*each, workload.requests(0)[0]))) for each in settings.items()]
    trials = dict(zip(runners, interleave([entrant(runner, workload) for runner in runners], range(TRIALS))))
    best, *others = sorted(runners, key=lambda runner: min(turn.seconds_per_request for turn in trials[runner]))
    for runner in others:
        runner.close()
    return best


def race(workload: Workload, runtimes: list[str], rounds: int) -> dict[str, Result]:
    """By the name of a runtime, or of a variant of oarlock."""
    settings = {runtime: CONTENDERS[runtime].settings(workload) for runtime in runtimes}
    settings |= {name: {VARIANTS[name].title: VARIANTS[name].load} for name in workload.variants}
    with ExitStack() as stack:
        runners = [best_runner(workload, each, stack) for each in settings.values()]
        turns = interleave([entrant(runner, workload) for runner in runners], range(TRIALS, TRIALS + rounds))
        answers = [runner.answers() for runner in runners]

    results = {}
    for name, runner, its_turns, its_answers in zip(settings, runners, turns, answers):
        gaps = [float(np.abs(answer - expected).max()) for answer, expected in zip(its_answers, answers[0])]
        least = VARIANTS[name].tolerance if name in VARIANTS else 0.0
        limits = [max(least, race_models.MODELS[call.model].tolerance) for call in runner.sample]
        agrees = all(gap <= limit for gap, limit in zip(gaps, limits))
        results[name] = Result(runner.setting, its_turns, max(gaps), agrees)
    return results


def race_to_start(runtimes: list[str], rounds: int) -> dict[str, list[float]]:
    """Seconds from starting a process to holding its first detection, with the files in the system's cache."""
    workload = replace(WORKLOADS["det"], fixed=None)
    sample = workload.requests(0)[0]
    steps(sample)  # rendered before any clock starts
    for folder in ("threadpool", "ops", "runtime"):  # as pip has done for the peers, and does not for a checkout
        compileall.compile_dir(Path(__file__).parents[2] / folder, quiet=1)

    def seconds(setting: tuple[str, Loader], turn: int = 0) -> float:
        start = time.perf_counter()
        with closing(Runner(*setting, sample)) as runner:
            runner.answers()
            return time.perf_counter() - start

    best = [min(CONTENDERS[runtime].settings(workload).items(), key=seconds) for runtime in runtimes]
    return dict(zip(runtimes, interleave([partial(seconds, setting) for setting in best], range(rounds))))


def measure(cases: list[str], runtimes: list[str], rounds: int) -> Findings:
    findings = Findings(runtimes, rounds)
    for case in cases:
        print(f"Racing {case}", file=sys.stderr)
        if case in WORKLOADS:
            findings.results[case] = race(WORKLOADS[case], runtimes, rounds)
        elif case in COMPARISONS:
            findings.comparisons += COMPARISONS[case](rounds)
        else:
            findings.starts = race_to_start(runtimes, 3 * rounds)  # each is one short sample
    return findings


def is_marked(page: Path) -> bool:
    return page.is_file() and END in page.read_text("utf-8").partition(BEGIN)[2]


def publish(findings: Findings, docs: Path) -> None:
    page = docs / "performance.md"
    before, _, rest = page.read_text("utf-8").partition(BEGIN)
    page.write_text(f"{before}{BEGIN}\n\n{markdown(findings)}\n\n{END}{rest.partition(END)[2]}", "utf-8")
    (docs / "race.svg").write_text(svg(findings), "utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--runtimes", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="besides oarlock")
    parser.add_argument("--rounds", type=int, default=7, help="timed turns for each runtime (default: 7)")
    parser.add_argument("--docs", type=Path, help="a folder whose performance.md and race.svg get the results")
    arguments = parser.parse_args()
    runtimes = list(dict.fromkeys(["oarlock", *arguments.runtimes]))
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if absent := [runtime for runtime in runtimes if not find_spec(runtime)]:
        parser.error(f"not installed: {', '.join(absent)}. Use `make bench`, or choose with --runtimes")
    if arguments.docs and not is_marked(arguments.docs / "performance.md"):
        parser.error(f"{arguments.docs / 'performance.md'} needs the lines {BEGIN} and {END} around its tables")

    findings = measure(list(dict.fromkeys(arguments.cases)), runtimes, arguments.rounds)
    print(markdown(findings))
    wrong = [(case, name) for case, each in findings.results.items() for name in each if not each[name].agrees]
    for case, name in wrong:
        print(f"{case}: the answers of {name} and oarlock disagree", file=sys.stderr)
    if arguments.docs and not wrong:
        publish(findings, arguments.docs)
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
