"""Races oarlock on a GPU beside the same networks in eager PyTorch with cuDNN, and prints a Markdown report.

Both compute in true float32, at batch 1, from a numpy array on the host to a numpy array on the host.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import torch

import ppocr_models
from oarlock.runtime import Predictor
from pages import text_batch
from report import table
from torch_eager import EagerNetwork

Run = Callable[[np.ndarray], np.ndarray]


class Race(NamedTuple):
    title: str
    folder: Path
    inputs: Callable[[int], list[np.ndarray]]  # of a numbered round
    callers: int = 1
    searches: tuple[bool, ...] = (False, True)  # cuDNN's search pays only where shapes repeat


def repeated(name: str, folder: Path, x: np.ndarray, callers: int = 1) -> Race:
    return Race(f"{name} {list(x.shape)}" + f", {callers} callers" * (callers > 1), folder, lambda _: [x] * 40, callers)


def races() -> Iterator[Race]:
    segmentation = next((Path(__file__).parents[2] / "tests" / "models").rglob("human_segmentation"))
    yield repeated("human_segmentation", segmentation, text_batch("det", 1, 449, 581) / 2 + 0.5)
    if public := os.environ.get("OARLOCK_TEST_MODELS"):
        yield repeated("PP-HumanSegV2-Lite", Path(public, "pp_humanseg_v2_lite"), text_batch("det", 1, 144, 256))
    for name, size in [("det", (640, 640)), ("rec", (48, 320)), ("cls", (48, 192))]:
        yield repeated(name, ppocr_models.PADDLE[name], text_batch(name, 1, *size))
    yield repeated("det", ppocr_models.PADDLE["det"], text_batch("det", 1, 640, 640), callers=5)

    def unseen(turn: int) -> list[np.ndarray]:
        return [text_batch("rec", 1, 48, 83 + turn + 61 * line) for line in range(9)]

    yield Race("rec, a new width every call", ppocr_models.PADDLE["rec"], unseen, searches=(False,))


def seconds_per_call(run: Run, inputs: list[np.ndarray], threads: ThreadPoolExecutor | None) -> float:
    start = time.perf_counter()
    for _ in (threads.map if threads else map)(run, inputs):
        pass
    return (time.perf_counter() - start) / len(inputs)


def measure(race: Race, device: str, rounds: int) -> tuple[list[float], float]:
    """The median times of oarlock and of each PyTorch setting, and the largest difference between their answers."""
    predictor = Predictor(race.folder, device=device)
    settings = [(channels_last, search) for channels_last in (False, True) for search in race.searches]
    runs: list[Run] = [
        lambda x: predictor.run([x])[0],
        *(EagerNetwork(race.folder, device, *each) for each in settings),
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
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--rounds", type=int, default=7, choices=range(1, 12), help="after one that warms up")
    arguments = parser.parse_args()
    rows, worst = [], 0.0
    for race in races():
        print(f"Racing {race.title}", file=sys.stderr)
        (ours, *theirs), difference = measure(race, arguments.device, arguments.rounds)
        best, worst = min(theirs), max(worst, difference)
        rows.append([race.title, f"{ours * 1e3:.2f}", f"{best * 1e3:.2f}", f"{best / ours:.1f}x", f"{difference:.0e}"])
    name = torch.cuda.get_device_name(arguments.device)
    print(f"{name}. PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}.\n")
    print(table(["Case", "oarlock, ms", "PyTorch, ms", "Ratio", "Largest difference"], rows, "---:"))
    return int(not worst <= max(ppocr_models.TOLERANCE.values()))


if __name__ == "__main__":
    sys.exit(main())
