"""Races oarlock beside ONNX Runtime and OpenVINO on the PP-OCR models, and prints a Markdown report.

Each runtime has its own process. They take turns, so that a change in the machine's speed falls on all alike.
"""

import argparse
import sys
from contextlib import ExitStack, closing
from importlib.util import find_spec

import numpy as np

import ppocr_models
from contenders import CONTENDERS
from lanes import Lane, Turn
from report import Result, markdown
from workloads import WORKLOADS

TRIALS = 2  # the first also warms the runtime up


def interleave(lanes: list[Lane], numbers: range) -> dict[Lane, list[Turn]]:
    """Gives every lane each numbered turn, rotating who goes first."""
    turns: dict[Lane, list[Turn]] = {lane: [] for lane in lanes}
    for number in numbers:
        first = number % len(lanes)
        for lane in lanes[first:] + lanes[:first]:
            turns[lane].append(lane.turn(number))
    return turns


def best_lane(case: str, runtime: str, stack: ExitStack) -> Lane:
    settings = CONTENDERS[runtime].settings(WORKLOADS[case])
    lanes = [stack.enter_context(closing(Lane(case, runtime, setting))) for setting in settings]
    trials = interleave(lanes, range(TRIALS))
    best, *others = sorted(lanes, key=lambda lane: min(turn.seconds_per_request for turn in trials[lane]))
    for lane in others:
        lane.close()
    return best


def race(case: str, runtimes: list[str], rounds: int) -> dict[str, Result]:
    with ExitStack() as stack:
        lanes = [best_lane(case, runtime, stack) for runtime in runtimes]
        turns = interleave(lanes, range(TRIALS, TRIALS + rounds))
        answers = [lane.answers() for lane in lanes]

    results = {}
    for runtime, lane, answer in zip(runtimes, lanes, answers):
        gaps = {call.model: float(np.abs(answer[call] - expected).max()) for call, expected in answers[0].items()}
        agrees = all(gap <= ppocr_models.TOLERANCE[model] for model, gap in gaps.items())
        results[runtime] = Result(lane.setting, turns[lane], max(gaps.values()), agrees)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--runtimes", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--rounds", type=int, default=7, help="timed turns for each runtime (default: 7)")
    arguments = parser.parse_args()
    runtimes = list(dict.fromkeys(arguments.runtimes))
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if absent := [runtime for runtime in runtimes if not find_spec(runtime)]:
        parser.error(f"not installed: {', '.join(absent)}. Use `make bench`, or choose with --runtimes")

    ppocr_models.fetch()
    results = {}
    for case in arguments.cases:
        print(f"Racing {WORKLOADS[case].title}", file=sys.stderr)
        results[case] = race(case, runtimes, arguments.rounds)
    print(markdown(results, runtimes, arguments.rounds))

    wrong = [(case, runtime) for case in results for runtime in runtimes if not results[case][runtime].agrees]
    for case, runtime in wrong:
        print(f"{case}: the answers of {runtime} and {runtimes[0]} disagree", file=sys.stderr)
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
