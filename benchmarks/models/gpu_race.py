"""Races oarlock on a GPU beside the same networks in eager PyTorch with cuDNN, and prints a Markdown report.

Both compute in true float32, at batch 1, from a numpy array on the host to a numpy array on the host.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch

import ppocr_models
import race_models
import torch_built
from oarlock.runtime import Predictor
from pages import text_batch
from report import table
from torch_eager import EagerNetwork
from workloads import RESNET, Call

Run = Callable[[np.ndarray], np.ndarray]


class Race(NamedTuple):
    title: str
    model: Path
    inputs: Callable[[int], list[np.ndarray]]  # of a numbered round
    callers: int = 1
    searches: tuple[bool, ...] = (False, True)  # cuDNN's search pays only where shapes repeat
    eager: Callable[[Path, str, bool, bool], Run] = EagerNetwork


def repeated(name: str, model: Path, x: np.ndarray, callers: int = 1) -> Race:
    return Race(f"{name} {list(x.shape)}" + f", {callers} callers" * (callers > 1), model, lambda _: [x] * 40, callers)


def segmentation() -> Iterator[Race]:
    folder = next((Path(__file__).parents[2] / "tests" / "models").rglob("human_segmentation"))
    yield repeated("human_segmentation", folder, text_batch("det", 1, 449, 581) / 2 + 0.5)
    if public := os.environ.get("OARLOCK_TEST_MODELS"):
        yield repeated("PP-HumanSegV2-Lite", Path(public, "pp_humanseg_v2_lite"), text_batch("det", 1, 144, 256))


def ppocr(name: str, height: int, width: int, callers: int = 1) -> Iterator[Race]:
    ppocr_models.fetch()
    yield repeated(name, ppocr_models.PADDLE[name], text_batch(name, 1, height, width), callers)


def built(call: Call, forward: Callable[..., Any]) -> Iterator[Race]:
    race = repeated(call.model, Path(race_models.files(call.model).onnx), race_models.feeds(call)["x"])
    yield race._replace(eager=partial(torch_built.BuiltNetwork, forward))


def new_widths() -> Iterator[Race]:
    def unseen(turn: int) -> list[np.ndarray]:
        return [text_batch("rec", 1, 48, 83 + turn + 61 * line) for line in range(9)]

    ppocr_models.fetch()
    yield Race("rec, a new width every call", ppocr_models.PADDLE["rec"], unseen, searches=(False,))


CASES: dict[str, Callable[[], Iterator[Race]]] = {
    "segmentation": segmentation,
    "det": partial(ppocr, "det", 640, 640),
    "rec": partial(ppocr, "rec", 48, 320),
    "cls": partial(ppocr, "cls", 48, 192),
    "minilm": partial(built, Call("seeded MiniLM", (1, 128)), torch_built.minilm),
    "resnet": partial(built, RESNET, torch_built.resnet50),
    "callers": partial(ppocr, "det", 640, 640, callers=5),
    "widths": new_widths,
}


def seconds_per_call(run: Run, inputs: list[np.ndarray], threads: ThreadPoolExecutor | None) -> float:
    start = time.perf_counter()
    for _ in (threads.map if threads else map)(run, inputs):
        pass
    return (time.perf_counter() - start) / len(inputs)


def measure(race: Race, device: str, rounds: int) -> tuple[list[float], float]:
    """The median times of oarlock and of each PyTorch setting, and the largest difference between their answers."""
    predictor = Predictor(race.model, device=device)
    settings = [(channels_last, search) for channels_last in (False, True) for search in race.searches]
    runs: list[Run] = [
        lambda x: predictor.run([x])[0],
        *(race.eager(race.model, device, *each) for each in settings),
    ]
    times: list[list[float]] = [[] for _ in runs]
    with ThreadPoolExecutor(race.callers) as threads:
        for turn in range(rounds + 1):
            for index in np.roll(range(len(runs)), turn):
                # PyTorch's settings share caches, so each gets inputs that the others have not seen.
                inputs = race.inputs(turn * len(runs) + index)
                times[index].append(seconds_per_call(runs[index], inputs, threads if race.callers > 1 else None))
    ours, *theirs = (run(inputs[0]) for run in runs)
    return [median(each[1:]) for each in times], float(np.abs(np.array(theirs) - ours).max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0", help="`cpu` only checks that the networks agree")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=7, choices=range(1, 12), help="after one that warms up")
    arguments = parser.parse_args()
    rows, worst = [], 0.0
    for race in (race for case in arguments.cases for race in CASES[case]()):
        print(f"Racing {race.title}", file=sys.stderr)
        (ours, *theirs), difference = measure(race, arguments.device, arguments.rounds)
        best, worst = min(theirs), float(np.maximum(worst, difference))  # keeps a NaN
        rows.append([race.title, f"{ours * 1e3:.2f}", f"{best * 1e3:.2f}", f"{best / ours:.2f}x", f"{difference:.0e}"])
    name = "The CPU" if arguments.device == "cpu" else torch.cuda.get_device_name(arguments.device)
    print(f"{name}. PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}.\n")
    print(table(["Case", "oarlock, ms", "PyTorch, ms", "Ratio", "Largest difference"], rows, "---:"))
    return int(not worst <= max(ppocr_models.TOLERANCE.values()))


if __name__ == "__main__":
    sys.exit(main())
