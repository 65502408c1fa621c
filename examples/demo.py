"""Reads lines of text from five threads on one predictor, and shows how the pool shared the work."""

import argparse
import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ctc import decode
from line_strips import find_lines, strips
from oarlock.runtime import Predictor
from oarlock.threadpool import ThreadPool
from pictures import PictureError, open_picture

MODEL = Path(__file__).parent / "line_reader"
ALPHABET = (MODEL / "alphabet.txt").read_text().rstrip("\n")
CALLERS = 5
BATCH = 8
SECONDS = 1.0
HEAD_START = 0.03  # capitals that are drawn too small read, confidently, as lower case
SAMPLES = [
    "Many threads share one pool",
    "Invoice #2048: $1,275.00",
    "The crew rowed down the river",
    "Departs 06:45 from Pier 9",
    "No thread setting to tune",
    "Battery at 87% (charging)",
]


def render(text: str, size: int = 22) -> Image.Image:
    font = ImageFont.load_default(size)
    image = Image.new("RGB", (round(font.getlength(text)) + 2 * size, 2 * size), "white")
    ImageDraw.Draw(image).text((size, size), text, "black", font, anchor="lm")
    return image


def read_line(predictor: Predictor, ink: np.ndarray) -> str:
    likeliest, *others = (decode(predictor.run([strip])[0][0], ALPHABET) for strip in strips(ink))
    rival = max(others)
    return rival.text if rival.confidence > likeliest.confidence + HEAD_START else likeliest.text


def read(predictor: Predictor, source: Path | Image.Image) -> str:
    lines = find_lines(open_picture(source) if isinstance(source, Path) else source)
    text = "\n".join(read_line(predictor, ink) for ink in lines).strip()
    if not text:
        raise PictureError("no text found")
    return text


def sample_batches() -> list[np.ndarray]:
    return [strips(find_lines(render(text))[0])[0].repeat(BATCH, axis=0) for text in SAMPLES]


def work_done() -> dict[str, np.ndarray]:
    """The chunks of parallel loops run so far, and the seconds spent busy, by who did it."""
    stats = ThreadPool.GetInstance().stats()
    counters = {"callers": stats["callers"], **{worker["name"]: worker for worker in stats["workers"]}}
    return {name: np.array([counts["chunks"], counts["busy_seconds"]]) for name, counts in counters.items()}


def measure(predictor: Predictor, batches: list[np.ndarray], callers: int) -> list[str]:
    """A row of the table: the throughput of that many calling threads, and who computed it."""

    def call_until(deadline: float) -> int:
        in_time = itertools.takewhile(lambda _: time.perf_counter() < deadline, itertools.cycle(batches))
        return sum(len(predictor.run([batch])[0]) for batch in in_time)

    before, start = work_done(), time.perf_counter()
    with ThreadPoolExecutor(callers) as threads:
        lines = sum(threads.map(call_until, [start + SECONDS] * callers))
    rate = lines / (time.perf_counter() - start)
    shares = {name: after - before.get(name, 0) for name, after in work_done().items()}
    chunks, seconds = zip(*shares.values())
    columns = [shares, (f"{count:,.0f}" for count in chunks), (f"{busy:.2f} s" for busy in seconds)]
    return [str(callers), f"{rate:,.0f}", *("\n".join(column) for column in columns)]


def sharing_table(predictor: Predictor) -> Table:
    cores = ThreadPool.GetInstance().stats()["cores"]
    numbers = [Column(name, justify="right") for name in ("Calling threads", "Lines a second", "Chunks", "Busy")]
    title = f"One predictor, sample lines, {cores} {'core' if cores == 1 else 'cores'}"
    caption = "Callers compute too; helpers join in when a core is free."
    table = Table(*numbers[:2], "Computed by", *numbers[2:], title=title, caption=caption, box=box.ROUNDED)
    batches = sample_batches()
    for callers in (1, CALLERS):
        table.add_row(*measure(predictor, batches, callers), end_section=True)
    return table


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="*", type=Path, help="pictures of printed lines (default: rendered samples)")
    images = parser.parse_args().images
    sources = [(str(path), path) for path in images] or [(text, render(text)) for text in SAMPLES]

    predictor = Predictor(MODEL)
    with ThreadPoolExecutor(CALLERS) as threads:
        results = [(name, threads.submit(read, predictor, source)) for name, source in sources]

    headers = ("Image" if images else "Rendered", "Read as")
    table = Table(*(Column(header, overflow="fold") for header in headers), box=box.ROUNDED)
    for name, result in results:
        try:
            # Text, so that brackets in a file's name are not taken for markup.
            table.add_row(Text(name.encode(errors="replace").decode()), Text(result.result(), "bold"))
        except PictureError as error:
            print(f"{name}: {error}", file=sys.stderr)
    if table.rows:
        console = Console()
        console.print(table)
        console.print(sharing_table(predictor))
    return int(table.row_count < len(sources))


if __name__ == "__main__":
    sys.exit(main())
