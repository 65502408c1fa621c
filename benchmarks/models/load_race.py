"""What it costs a new process to load a model, with and without the cache, beside ONNX Runtime.

    python benchmarks/models/load_race.py [PATH ...] [--rounds 3] [--workers 4] [--seconds 0.3]

A PATH is an ONNX file or a folder of them; the default is some of the race's models. NAME.onnx is fed the arrays of
NAME.npz, or else those that `oarlock bench` makes up. The contenders take turns, and each one's median round counts.
The files are in the page cache. Peak memory is that of the process as the load ends, with its imports.
"""

import argparse
import compileall
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np

import race_models
from oarlock.runtime import Predictor
from oarlock.runtime.cli.bench.sample_inputs import sample_inputs
from report import figure, machine, table
from workloads import CLS, DET, REC, Call

DEFAULTS = DET, REC, CLS, Call("MiniLM", (1, 32)), Call("MiniLM int8", (1, 32))
CONTENDERS = PEER, FRESH, CACHED = "ONNX Runtime", "oarlock", "cached"
MEASURES = "Load, ms", "Start to first result, ms", "Peak memory, MB", "Run, ms", "Workers' proportional set size, MB"


class Case(NamedTuple):
    name: str
    path: str
    feeds: dict[str, Any]


def cases(paths: list[Path]) -> Iterator[Case]:
    for call in () if paths else DEFAULTS:
        yield Case(call.model, race_models.files(call.model).onnx, race_models.feeds(call))
    for path in (file for each in paths for file in (sorted(each.glob("*.onnx")) if each.is_dir() else [each])):
        saved = path.with_suffix(".npz")
        feeds = dict(np.load(saved)) if saved.exists() else sample_inputs(Predictor(path).inputs, {})
        yield Case(path.stem, str(path), feeds)


def start(stack: ExitStack, contender: str, case: Case, scratch: Path, seconds: float) -> tuple[int, list[float]]:
    """The id of a worker that lasts as long as the stack, and all of MEASURES but the last."""
    cache = str(scratch / "cache") if contender == CACHED else ""
    environment = os.environ | {"OARLOCK_CACHE": cache, "ORT_DISABLE_TELEMETRY": "1"}
    runtime = "onnxruntime" if contender == PEER else "oarlock"
    script = Path(__file__).with_name("load_worker.py")
    command = [sys.executable, str(script), runtime, case.path, str(scratch / "feeds"), str(seconds)]
    started = time.monotonic()
    worker = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    stack.enter_context(worker)
    assert worker.stdout
    if not (line := worker.stdout.readline()):
        sys.exit(f"{contender} failed on {case.name}")
    load, answered, peak_kib, run = map(float, line.split())
    return worker.pid, [load * 1e3, (answered - started) * 1e3, peak_kib * 1024 / 1e6, run * 1e3]


def proportional_mb(process: int) -> float:
    lines = Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024 / 1e6


def race(case: Case, arguments: argparse.Namespace) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as name:
        (scratch := Path(name)).joinpath("feeds").write_bytes(pickle.dumps(case.feeds))

        def alone(contender: str, seconds: float) -> list[float]:
            with ExitStack() as stack:
                return start(stack, contender, case, scratch, seconds)[1]

        def together(contender: str) -> float:
            with ExitStack() as stack:
                workers = [start(stack, contender, case, scratch, 0)[0] for _ in range(arguments.workers)]
                return sum(map(proportional_mb, workers))

        alone(CACHED, 0)
        if not any(scratch.glob("cache/*")):
            sys.exit(f"{case.name} was not cached")
        rounds = [[alone(each, arguments.seconds) for each in CONTENDERS] for _ in range(arguments.rounds)]
        return {each: [*map(median, zip(*seen)), together(each)] for each, seen in zip(CONTENDERS, zip(*rounds))}


def report(results: dict[str, dict[str, list[float]]]) -> Iterator[str]:
    """A ratio above 1 is in oarlock's favour."""
    pairs = (PEER, FRESH), (PEER, CACHED), (FRESH, CACHED)
    for index, measure in enumerate(MEASURES):
        found = {name: {each: result[each][index] for each in CONTENDERS} for name, result in results.items()}
        if all(row[CACHED] for row in found.values()):
            ratios = {name: [row[a] / row[b] for a, b in pairs] for name, row in found.items()}
            rows = [[name, *map(figure, found[name].values()), *map("{:.2f}x".format, ratios[name])] for name in found]
            means = [f"{geometric_mean(column):.2f}x" for column in zip(*ratios.values())]
            header = [measure, *CONTENDERS, *(f"{a} / {b}" for a, b in pairs)]
            yield table(header, [*rows, ["Geometric mean", "", "", "", *means]], "---:")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", metavar="PATH", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=4, help="whose memory is summed; 0 leaves that out")
    parser.add_argument("--seconds", type=float, default=0.3, help="of runs in each round; 0 leaves them out")
    parser.add_argument("--scratch", metavar="FOLDER", help="where the cache goes (default: the temporary folder)")
    arguments = parser.parse_args()
    for package in ("threadpool", "ops", "runtime"):  # as pip does, even under PYTHONDONTWRITEBYTECODE
        compileall.compile_dir(Path(__file__).parents[2] / package, quiet=1)
    print(machine(), *report({case.name: race(case, arguments) for case in cases(arguments.paths)}), sep="\n\n")


if __name__ == "__main__":
    main()
