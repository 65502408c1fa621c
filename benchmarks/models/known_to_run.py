"""The manual's table of the ONNX files that are known to run: their answers, steps on the GIL and speed.

    python benchmarks/models/known_to_run.py [--models NAME ...] [--rounds 3] [--page docs/reference/onnx.md]

The first run downloads about 700 MB. ONNX Runtime is timed on one thread and on all, and the faster counts. The
runtimes take turns, and each one's median run counts. With `--rounds 0` nothing is timed. A wrong answer fails it.
"""

import argparse
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx

from known_models import KNOWN, Known
from oarlock.runtime import Predictor
from quiet import go_quiet
from report import machine, release, table

TURN = 0.1  # seconds
DIFFERS = "**No**"
MARKED = re.compile(r"(?<=<!-- known: begin -->\n).*(?=<!-- known: end -->)", re.DOTALL)


def peer(model: str | bytes, threads: int = 1) -> Any:
    import onnxruntime  # after loaders has switched its telemetry off

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def distance(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The worst output's, as a share of its norm."""
    if [(x.dtype, x.shape) for x in outputs] != [(x.dtype, x.shape) for x in expected]:
        return np.inf
    pairs = [(a.astype(float), b.astype(float)) for a, b in zip(outputs, expected)]
    return float(np.max([np.linalg.norm(a - b) / (np.linalg.norm(b) or 1) for a, b in pairs]))


def with_outputs(path: str, names: Sequence[str]) -> bytes:
    model = onnx.load(path)
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    return model.SerializeToString()


def agreement(known: Known, predictor: Predictor, session: Any) -> str:
    if known.inner:
        cut = with_outputs(known.path(), known.inner)
        predictor, session = Predictor(cut), peer(cut)
    feeds = known.feeds()
    ours, theirs = predictor.run(feeds), session.run(None, feeds)
    if known.unquantised:
        exact = peer(KNOWN[known.unquantised].path()).run(None, feeds)
        own, other = distance(ours, exact), distance(theirs, exact)
        return f"{'Yes' if own <= 1.25 * other else DIFFERS}: {own:.2g} from float32, against its {other:.2g}"
    apart = distance(ours, theirs)
    where = ", before the vocoder" if known.inner else ""
    return f"{'Yes' if apart <= known.tolerance else DIFFERS}: {apart:.1g} apart{where}"


def speed_ratio(runs: Sequence[Callable[[], object]], rounds: int) -> float:
    """Of the first to the best of the others."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for run, own in zip(runs, times):
            go_quiet()
            run()
            marks = [time.perf_counter()]
            while marks[-1] < marks[0] + TURN:
                run()
                marks.append(time.perf_counter())
            own.extend(np.diff(marks))
    ours, *theirs = map(median, times)
    return min(theirs) / ours


def row(name: str, rounds: int) -> list[str]:
    print(name, file=sys.stderr)
    known, speed = KNOWN[name], "not timed"
    predictor, session = Predictor(known.path()), peer(known.path())
    verdict = agreement(known, predictor, session)
    if rounds:
        feeds, sessions = known.feeds(), (session, peer(known.path(), len(os.sched_getaffinity(0))))
        runs = [partial(predictor.run, feeds), *(partial(each.run, None, feeds) for each in sessions)]
        speed = f"{speed_ratio(runs, rounds):.2f}x"
    return [name, known.origin, verdict, str(predictor.explain().count("[GIL]")), speed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=KNOWN, default=KNOWN, metavar="NAME")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--page", type=Path, help="whose marked part is replaced by the table")
    args = parser.parse_args()
    if args.page and not MARKED.search(args.page.read_text("utf-8")):
        parser.error(f"{args.page} needs the lines <!-- known: begin --> and <!-- known: end -->")
    rows = [row(name, args.rounds) for name in args.models]
    header = ["Model", "From", "Agrees with ONNX Runtime", "Steps on the GIL", "Speed"]
    text = f"{table(header, rows, '---')}\n\nBeside ONNX Runtime {release('onnxruntime')}, on {machine()}.\n"
    print(text)
    if args.page:
        args.page.write_text(MARKED.sub(lambda _: f"\n{text}\n", args.page.read_text("utf-8")), "utf-8")
    sys.exit(DIFFERS in text)


if __name__ == "__main__":
    main()
