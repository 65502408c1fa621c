"""Cuts a picture of level text into the strips that the line reader was trained on."""

import numpy as np
from PIL import Image
from scipy import ndimage

HEIGHT, BASELINE, MARGIN = 32, 23, 4
GROUND, CONTRAST = 0.9, 0.8
TALL_LETTER, SHORT_LETTER = 16, 12  # the height of "b" and of "x" at the middle of the trained sizes
LEAST_CONTRAST = 24  # grey levels; anything fainter is taken for a blank page
LEAST_ROWS = 5


def find_lines(picture: Image.Image) -> list[np.ndarray]:
    """Each line's ink, from 0 to 1, cropped to its bounds. The commonest shade is the ground, dark or light."""
    grey = np.asarray(picture.convert("L"), np.float32)
    ink = grey - np.median(grey)
    if -ink.min() > ink.max():
        ink = -ink
    if ink.max() < LEAST_CONTRAST:
        return []
    ink = ink.clip(0) / ink.max()
    marked = ink > 0.35
    lines = []
    for rows in bands(marked.any(axis=1)):
        columns = np.flatnonzero(marked[rows].any(axis=0))
        lines.append(ink[rows, columns[0] : columns[-1] + 1])
    return lines


def bands(inked: np.ndarray) -> list[slice]:
    """The runs of inked rows. A thin run just above a thick one is the dots of its i's."""
    found: list[slice] = []
    for (rows,) in ndimage.find_objects(ndimage.label(inked)[0]):
        reach = 0.6 * (rows.stop - rows.start)
        if found and rows.start - found[-1].start <= reach:
            rows = slice(found.pop().start, rows.stop)
        found.append(rows)
    return [rows for rows in found if rows.stop - rows.start >= LEAST_ROWS]


def strips(ink: np.ndarray) -> list[np.ndarray]:
    """The line as [1, 1, HEIGHT, width] inputs, one for each guess at its size and baseline, the likeliest first."""
    weight = ink.sum(axis=1)
    # Only descenders lie under the baseline, so the ink usually thins out there.
    baseline = max(np.flatnonzero(weight >= 0.45 * np.percentile(weight, 75))[-1] + 1, 0.6 * len(ink))
    heavy_descenders = 0.78 * len(ink)
    guesses = [
        (baseline, TALL_LETTER),
        (baseline, SHORT_LETTER),  # "summer"
        (heavy_descenders, TALL_LETTER),  # "going"
    ]
    return [place(ink, above, letter) for above, letter in guesses]


def place(ink: np.ndarray, above: float, letter: int) -> np.ndarray:
    """Scales the ink so that its rows above the baseline come to a letter's height."""
    height, width = (max(1, round(size * letter / above)) for size in ink.shape)
    line = Image.fromarray(ink).resize((width, height), Image.Resampling.BICUBIC)
    strip = Image.new("F", (width + 4 * MARGIN, HEIGHT))
    strip.paste(line, (MARGIN, BASELINE - letter))
    return GROUND - CONTRAST * np.asarray(strip)[None, None]
