"""Prints the text in images with PP-OCR: detect the lines, turn them upright, recognise them.

Five threads share the three predictors.
"""

import argparse
import json
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageStat

from ctc import Reading, decode
from oarlock.runtime import InputError, ModelError, Predictor
from ocr_files import ROLES, SetupError, find_characters, find_model, read_characters
from pictures import PictureError, open_picture
from text_boxes import Box, crop, find_boxes, reading_order

CALLERS = 5
PAGE_STRIDE, PAGE_MARGIN, MAX_SIDE = 32, 16, 1600
PAGE_MEAN, PAGE_STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
LINE_HEIGHT, ANGLE_WIDTH, LEAST_WIDTH = 48, 192, 96
SURE_OF_ANGLE, LEAST_CONFIDENCE = 0.9, 0.5


class Line(NamedTuple):
    box: Box
    reading: Reading


def planes(image: Image.Image, mean: np.ndarray | float = 0.5, std: np.ndarray | float = 0.5) -> np.ndarray:
    """[1, 3, height, width] in BGR order, as the models were trained."""
    return ((np.asarray(image, np.float32)[..., ::-1] / 255 - mean) / std).transpose(2, 0, 1)[None]


def widen(line: np.ndarray, width: int) -> np.ndarray:
    return np.pad(line, [(0, 0), (0, 0), (0, 0), (0, max(0, width - line.shape[-1]))])


def load(path: Path, role: str) -> tuple[Predictor, int]:
    """The model and its number of classes. A trial run shows that it is of the kind that the role needs."""
    predictor = Predictor(path)
    height, rank = {"det": (64, 4), "cls": (LINE_HEIGHT, 2), "rec": (LINE_HEIGHT, 3)}[role]
    try:
        answer = predictor.run([np.zeros((1, 3, height, ANGLE_WIDTH), np.float32)])[0]
    except InputError as error:
        raise SetupError(f"{path} is not a PP-OCR {ROLES[role]}: {error}") from None
    if answer.ndim != rank:
        raise SetupError(f"{path} is not a PP-OCR {ROLES[role]}: its output has rank {answer.ndim}, not {rank}")
    return predictor, answer.shape[-1]


class Pipeline:
    """Holds nothing that changes, so any number of threads may call read()."""

    def __init__(self, models: dict[str, Path], characters: Path, max_side: int = MAX_SIDE) -> None:
        self.detector, _ = load(models["det"], "det")
        self.classifier, _ = load(models["cls"], "cls")
        self.recogniser, classes = load(models["rec"], "rec")
        self.characters = read_characters(characters, classes)
        self.max_side = max_side

    def read(self, path: Path | BinaryIO) -> list[list[Line]]:
        """The picture's rows of text, in reading order."""
        picture = open_picture(path)
        ground = tuple(ImageStat.Stat(picture).median)
        lines = [self.read_line(crop(picture, box, LINE_HEIGHT, ground), box) for box in self.detect(picture, ground)]
        legible = {line.box: line for line in lines if line.reading.confidence >= LEAST_CONFIDENCE}
        return [[legible[box] for box in row] for row in reading_order(list(legible))]

    def detect(self, picture: Image.Image, ground: tuple[int, ...]) -> list[Box]:
        scale = min(1, self.max_side / max(picture.size))
        width, height = (math.ceil(side * scale) for side in picture.size)
        # The detector misses text that touches the edge, and takes only multiples of its stride.
        across, down = (math.ceil((side + 2 * PAGE_MARGIN) / PAGE_STRIDE) * PAGE_STRIDE for side in (width, height))
        page = Image.new("RGB", (across, down), ground)
        page.paste(picture.resize((width, height)), (PAGE_MARGIN, PAGE_MARGIN))
        [probability] = self.detector.run([planes(page, PAGE_MEAN, PAGE_STD)])
        return list(find_boxes(probability[0, 0], scale, PAGE_MARGIN))

    def read_line(self, strip: Image.Image, box: Box) -> Line:
        """Reads the line whichever way up the classifier says, or both ways when it is unsure."""
        pixels = planes(strip)
        upright, inverted = self.classify(pixels)
        candidates = []
        if inverted < SURE_OF_ANGLE:
            candidates.append(Line(box, self.recognise(pixels)))
        if upright < SURE_OF_ANGLE:
            candidates.append(Line(box.flipped(), self.recognise(pixels[..., ::-1, ::-1])))
        return max(candidates, key=lambda line: line.reading)

    def classify(self, pixels: np.ndarray) -> np.ndarray:
        """Windows along the line vote, since a long line squeezed into one is illegible."""
        pixels = widen(pixels, ANGLE_WIDTH)
        width = pixels.shape[-1]
        starts = np.linspace(0, width - ANGLE_WIDTH, math.ceil(width / ANGLE_WIDTH), dtype=int)
        [votes] = self.classifier.run([np.concatenate([pixels[..., x : x + ANGLE_WIDTH] for x in starts])])
        return votes.mean(axis=0)

    def recognise(self, pixels: np.ndarray) -> Reading:
        # A new shape costs nothing, so each line runs at its own width, not padded to a batch's.
        [frames] = self.recogniser.run([widen(pixels, LEAST_WIDTH)])
        return decode(frames[0], self.characters)


def as_records(rows: list[list[Line]]) -> list[dict[str, Any]]:
    return [
        {
            "text": reading.text,
            "confidence": round(reading.confidence, 3),
            "row": number,
            "corners": [[round(corner.real), round(corner.imag)] for corner in box.corners()],
        }
        for number, row in enumerate(rows)
        for box, reading in row
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder with the three models and the character list under it")
    parser.add_argument("images", type=Path, nargs="+")
    for role, name in ROLES.items():
        parser.add_argument(f"--{role}", type=Path, metavar="FOLDER", help=f"the {name}")
    parser.add_argument("--characters", type=Path, metavar="FILE", help="the recogniser's list, one character a line")
    parser.add_argument(
        "--max-side", type=int, default=MAX_SIDE, metavar="N", help="shrink images to detect (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print an object an image, with boxes and confidences")
    arguments = parser.parse_intermixed_args()
    if not arguments.models.is_dir():
        parser.error(f"{arguments.models} is not a folder")
    if arguments.max_side < PAGE_STRIDE:
        parser.error(f"--max-side must be at least {PAGE_STRIDE}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    try:
        models = {role: getattr(arguments, role) or find_model(arguments.models, role) for role in ROLES}
        pipeline = Pipeline(models, arguments.characters or find_characters(arguments.models), arguments.max_side)
    except (SetupError, ModelError) as error:
        print(error, file=sys.stderr)
        return 2

    status = 0
    threads = ThreadPoolExecutor(CALLERS)
    try:
        for path, result in [(path, threads.submit(pipeline.read, path)) for path in arguments.images]:
            try:
                rows = result.result()
            except PictureError as error:
                print(f"{path}: {error}", file=sys.stderr)
                status = 1
                continue
            if arguments.json:
                print(json.dumps({"image": str(path), "lines": as_records(rows)}))
                continue
            if len(arguments.images) > 1:
                print(f"==> {str(path).encode(errors='replace').decode()} <==")
            for row in rows:
                print("\t".join(line.reading.text for line in row))
            if not rows:
                print(f"{path}: no text found", file=sys.stderr)
    finally:
        threads.shutdown(cancel_futures=True)  # so that Ctrl-C need not wait for every image
    return status


if __name__ == "__main__":
    sys.exit(main())
