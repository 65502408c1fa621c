"""Traces five predictors at work on the one pool, and draws sharing.svg. Run it on a quiet machine.

It needs the models that benchmarks/models/ppocr_models.py fetches.
"""

import argparse
import json
import runpy
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.runtime import Predictor
from oarlock.threadpool import Async, ThreadPool, trace

HERE = Path(__file__).parent
JOBS = {  # a title, and its model, input shape and colour
    "detect, page": ("det", (1, 3, 640, 640), "#0072b2"),
    "detect, label": ("det", (1, 3, 224, 320), "#56b4e9"),
    "classify": ("cls", (6, 3, 48, 192), "#009e73"),
    "read one line": ("rec", (1, 3, 48, 320), "#e69f00"),
    "read six lines": ("rec", (6, 3, 48, 320), "#cc79a7"),
}
COLOURS = {title: colour for title, (_, _, colour) in JOBS.items()} | {"helping with a step": "#999999"}
LEFT, WIDTH, TOP, ROW = 90, 790, 64, 20  # pixels
Span = tuple[float, float, str]  # its start and end in microseconds, and a key of COLOURS


def record(path: Path, seconds: float) -> None:
    """Each predictor runs again and again, in a task that has its title for a name."""
    models = runpy.run_path(str(HERE.parent / "benchmarks/models/ppocr_models.py"))["PADDLE"]
    noise = np.random.default_rng(0)
    tasks = []
    for title, (model, shape, _) in JOBS.items():
        predictor, image = Predictor(models[model]), noise.uniform(-1, 1, shape).astype(np.float32)
        predictor.run(image)

        def task(end: float, predictor: Predictor = predictor, image: np.ndarray = image) -> None:
            while time.monotonic() < end:
                predictor.run(image)

        task.__qualname__ = title
        tasks.append(task)
    with trace(path):
        end = time.monotonic() + seconds
        for future in [Async(task, end) for task in tasks]:
            future.result(timeout=600)  # with a timeout, this thread leaves the tasks to the workers
        time.sleep(0.05)  # a task's span is recorded after its result is set


def tracks(events: list[dict[str, Any]]) -> dict[str, list[Span]]:
    """Each thread's steps, under the title of the task around them, and the loops that it helped with."""
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    spans: dict[tuple[int, str], list[Span]] = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            spans[event["tid"], event["cat"]].append((event["ts"], event["ts"] + event["dur"], event["name"]))
    found: dict[str, list[Span]] = defaultdict(list)
    for thread, name in names.items():
        tasks = [span for span in spans[thread, "task"] if span[2] in JOBS]
        for category in ("loop", "step"):
            for start, end, _ in spans[thread, category]:
                title = next((title for first, last, title in tasks if first <= start <= last), None)
                if (category == "step") == bool(title):
                    found[name].append((start, end, title or "helping with a step"))
    return {name: sorted(found[name]) for name in sorted(found, key=lambda name: (name[0] != "w", len(name), name))}


def bars(spans: list[Span], window: float) -> list[Span]:
    """In pixels, with neighbours of one colour joined."""
    joined: list[Span] = []
    for start, end, title in spans:
        left, right = start / window * WIDTH, min(end / window, 1) * WIDTH
        if joined and joined[-1][2] == title and left - joined[-1][1] < 0.3:
            left = joined.pop()[0]
        if left < WIDTH:
            joined.append((left, right, title))
    return joined


def draw(threads: dict[str, list[Span]], milliseconds: int, cores: int) -> str:
    threads = {name: spans for name, spans in threads.items() if spans[0][0] < milliseconds * 1e3}
    bottom = TOP + ROW * len(threads)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {LEFT + WIDTH + 30} {bottom + 28}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="22" font-size="15">Five predictors on one pool of {cores} cores</text>',
    ]
    for index, (title, colour) in enumerate(COLOURS.items()):
        x = LEFT + index * 128
        parts.append(f'<rect x="{x}" y="36" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{x + 17}" y="46">{title}</text>')
    for index, (name, spans) in enumerate(threads.items()):
        y = TOP + index * ROW
        parts.append(f'<text x="{LEFT - 8}" y="{y + 12}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{LEFT}" y="{y}" width="{WIDTH}" height="{ROW - 4}" fill="#f3f3f3"/>')
        for left, right, title in bars(spans, milliseconds * 1e3):
            size = f'width="{right - left:.2f}" height="{ROW - 4}"'
            parts.append(f'<rect x="{LEFT + left:.2f}" y="{y}" {size} fill="{COLOURS[title]}"/>')
    for tick in range(6):
        label = f"{milliseconds * tick / 5:g} ms"
        parts.append(f'<text x="{LEFT + WIDTH * tick / 5}" y="{bottom + 14}" text-anchor="middle">{label}</text>')
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--milliseconds", type=int, default=100, help="the time to show (default: 100)")
    parser.add_argument("--output", type=Path, default=HERE / "reference" / "sharing.svg")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        record(path := Path(scratch, "trace.json"), arguments.milliseconds / 1e3)
        threads = tracks(json.loads(path.read_text())["traceEvents"])
    arguments.output.write_text(draw(threads, arguments.milliseconds, ThreadPool.GetInstance().num_threads))


if __name__ == "__main__":
    main()
