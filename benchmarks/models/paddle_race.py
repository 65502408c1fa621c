"""Races oarlock beside the fastest Paddle that gives each model's recorded answers, and prints a Markdown report."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from contenders import CORES
from report import machine, table

FLUID = Path(__file__).resolve().parents[2] / "tests" / "models" / "fluid"
_KINDS: list[dict[str, Any]] = [
    *(
        {"kind": "inference", "oneDNN": onednn, "passes": passes}
        for onednn, passes in [(False, True), (True, True), (False, False)]
    ),
    {"kind": "native"},
    {"kind": "lite"},
]
SETTINGS = [{**kind, "threads": threads} for kind, threads in product(_KINDS, sorted({1, CORES}))]


class Runner(NamedTuple):
    process: subprocess.Popen
    title: str
    number: int  # among the process's predictors

    def turn(self) -> float:
        return ask(self.process, self.number)


def ask(process: subprocess.Popen, request: Any) -> Any:
    """None if the process fails."""
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):
        process.stdin.write(f"{json.dumps(request)}\n".encode())
    return json.loads(process.stdout.readline() or "null")


def start(python: str, stack: ExitStack, log: Any = subprocess.DEVNULL) -> subprocess.Popen:
    command = [python, str(Path(__file__).with_name("paddle_runner.py"))]
    pipe = subprocess.PIPE
    return stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, bufsize=0))


def trials(python: str, case: Path) -> Iterator[tuple[float, str, dict]]:
    """The time of each setting that works. One that doesn't takes its process with it."""
    with ExitStack() as stack:
        process = None
        for setting in SETTINGS:
            process = process or start(python, stack)
            loaded = ask(process, {"case": str(case), "setting": setting})
            if loaded and (seconds := Runner(process, *loaded).turn()):
                yield seconds, python, setting
            else:
                process = None


def race(case: Path, pythons: list[str], rounds: int) -> tuple[float, float, str]:
    """Our time, the best Paddle's, and what that was. The three best of the trials take part."""
    tried = sorted((trial for python in pythons for trial in trials(python, case)), key=lambda trial: trial[0])
    if not tried:
        sys.exit(f"None of these Paddles runs {case.parent}")
    with ExitStack() as stack:
        runners: list[Runner] = []
        for _, python, setting in [(0, sys.executable, {"kind": "oarlock"}), *tried[:3]]:
            process = start(python, stack) if runners else start(python, stack, log=None)
            title, number = ask(process, {"case": str(case), "setting": setting}) or sys.exit(f"{case} failed")
            words = [title, f"{setting.get('threads')} thread(s)", *(key for key in setting if setting[key] is True)]
            runners.append(Runner(process, ", ".join(words), number))
        times = [median(turns) for turns in zip(*([runner.turn() for runner in runners] for _ in range(rounds)))]
    theirs, title = min(zip(times[1:], (runner.title for runner in runners[1:])))
    return times[0], theirs, title


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", help="interpreters that each have a version of Paddle")
    parser.add_argument("--models", nargs="+", type=Path, help="folders with a case0.npz (default: all that we have)")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    homes = [FLUID, *map(Path, filter(None, [os.environ.get("OARLOCK_TEST_MODELS")]))]
    folders = arguments.models or [case.parent for home in homes for case in sorted(home.glob("*/case0.npz"))]
    rows, ratios = [], []
    for folder in folders:
        print(f"Racing {folder.name}", file=sys.stderr)
        ours, theirs, title = race(folder / "case0.npz", arguments.pythons, arguments.rounds)
        ratios.append(theirs / ours)
        rows.append([f"`{folder.name}`", f"{ours * 1e3:.3g}", f"{theirs * 1e3:.3g}", f"{ratios[-1]:.2f}x", title])
    rows.append(["Geometric mean", "", "", f"{geometric_mean(ratios):.2f}x", ""])
    print(f"{machine()}. Medians of {arguments.rounds} interleaved rounds.\n")
    print(table(["Model", "oarlock, ms", "Paddle, ms", "Ratio", "The fastest Paddle"], rows, "---:"))


if __name__ == "__main__":
    main()
