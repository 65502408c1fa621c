"""Times a model at each precision, and measures how far its answers then are from float32's."""

import argparse
import math
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from ...choices import PRECISIONS
from ...predictor import Predictor
from .._arrays import storable
from .._output import print_table, progress
from .peers import difference
from .timing import Schedule, measure

_MOST_ROUNDS = 10  # they take turns, so that a change in the machine's load falls on all alike


def compare_precisions(arguments: argparse.Namespace, inputs: dict[str, Any], schedule: Schedule) -> list[Any]:
    rounds = min(schedule.repeats, _MOST_ROUNDS)
    with progress("Precisions", len(PRECISIONS) * rounds) as advance:
        loaded = {name: Predictor(arguments.model, arguments.params, precision=name) for name in PRECISIONS}
        calls: dict[str, Callable[[], list[Any]]] = {name: partial(each.run, inputs) for name, each in loaded.items()}
        outputs = {name: [*map(np.asarray, map(storable, loaded[name].outputs, calls[name]()))] for name in calls}
        turns: dict[str, list[dict[str, Any]]] = {name: [] for name in calls}
        for index in range(rounds):
            # After the first, a turn needs only to bring its weights back into the caches.
            warmup = min(schedule.warmup, 1) if index else schedule.warmup
            turn = Schedule(warmup, len(range(index, schedule.repeats, rounds)), schedule.callers)
            for name, call in calls.items():
                turns[name].append(measure(call, turn))
                advance()
    rates = {name: median(turn["runs_per_second"] for turn in turns[name]) for name in calls}
    return [
        {
            "precision": name,
            "p50_ms": median(turn["latency_ms"]["p50"] for turn in turns[name]),
            "runs_per_second": rates[name],
            "speedup": rates[name] / rates["float32"],
            **errors(outputs[name], outputs["float32"]),
        }
        for name in calls
    ]


def errors(outputs: Sequence[np.ndarray], exact: Sequence[np.ndarray]) -> dict[str, float | None]:
    """Of the worst output of each kind. None where shapes, NaNs or infinities differ, so that no number says it."""
    floats, integers = [0.0], [0.0]
    for y, want in zip(outputs, exact):
        if y.dtype.kind == "f":
            floats.append(difference(y, want))
        else:
            integers.append(np.count_nonzero(y != want) / max(y.size, 1) if y.shape == want.shape else math.inf)
    worst = {"difference": max(floats), "integers_changed": float(max(integers))}
    return {name: error if math.isfinite(error) else None for name, error in worst.items()}


def print_precisions(rows: list[dict[str, Any]]) -> None:
    def shown(number: float | None, form: str) -> str:
        return "unlike" if number is None else format(number, form) if number else "0"

    table = [["Precision", "p50 ms", "runs/s", "speed", "largest error", "integers changed"]]
    for row in rows:
        speeds = f"{row['p50_ms']:.3f}", f"{row['runs_per_second']:,.1f}", f"{row['speedup']:.2f}x"
        table.append(
            [row["precision"], *speeds, shown(row["difference"], ".0e"), shown(row["integers_changed"], ".2%")]
        )
    print_table(table)
    print("Errors are beside float32's outputs, as a share of their largest value. Judge them on real inputs.")
