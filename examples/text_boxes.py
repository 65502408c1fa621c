"""The geometry of OCR: rotated boxes from a detector's map, their crops, and their reading order.

A point is the complex number x + yj, with y downwards, so that to rotate is to multiply.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import ConvexHull

# PaddleOCR's defaults for its DB detectors.
PIXEL_THRESHOLD, BOX_THRESHOLD, LEAST_SIDE = 0.3, 0.6, 3
GROWTH = 2.0  # at PaddleOCR's 1.5, the recogniser loses more of the spaces in small English print


class Box(NamedTuple):
    centre: complex
    direction: complex  # of reading; a unit vector
    length: float
    height: float

    def flipped(self) -> "Box":
        return self._replace(direction=-self.direction)

    def corners(self) -> list[complex]:
        """Clockwise from the text's own top left."""
        signs = [(-1, -1), (1, -1), (1, 1), (-1, 1)]
        return [self.centre + self.direction * complex(x * self.length, y * self.height) / 2 for x, y in signs]


def find_boxes(probability: np.ndarray, scale: float, margin: int) -> Iterator[Box]:
    """The boxes in a picture that was scaled, and then given a margin, to make this map."""
    labels, _ = ndimage.label(probability > PIXEL_THRESHOLD, np.ones((3, 3)))
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        blob = labels[rows, columns] == label
        if probability[rows, columns][blob].mean() < BOX_THRESHOLD:
            continue
        y, x = np.nonzero(blob & ~ndimage.binary_erosion(blob))
        outline = (x + columns.start - margin) + 1j * (y + rows.start - margin)
        centre, direction, length, height = smallest_box(np.add.outer(outline, [0, 1, 1j, 1 + 1j]).ravel())
        if min(length, height) > LEAST_SIDE:
            # The detector is trained to mark a shrunken core of each line.
            growth = GROWTH * length * height / (length + height)
            yield Box(centre / scale, direction, (length + growth) / scale, (height + growth) / scale)


def smallest_box(points: np.ndarray) -> Box:
    """The rectangle of least area has a side along an edge of the convex hull."""
    hull = points[ConvexHull(np.column_stack([points.real, points.imag])).vertices]
    angles = np.angle(hull - np.roll(hull, 1))
    directions = np.exp(1j * ((angles + np.pi / 4) % (np.pi / 2) - np.pi / 4))  # each within 45 degrees of level
    turned = hull / directions[:, None]
    low, high = (extreme(turned.real, axis=1) + 1j * extreme(turned.imag, axis=1) for extreme in (np.min, np.max))
    sizes = high - low
    best = np.argmin(sizes.real * sizes.imag)
    direction, size = complex(directions[best]), complex(sizes[best])
    centre = complex(low[best] + high[best]) / 2 * direction
    if size.imag > 1.5 * size.real:
        return Box(centre, direction * 1j, size.imag, size.real)
    return Box(centre, direction, size.real, size.imag)


def crop(picture: Image.Image, box: Box, height: int, ground: tuple[int, ...]) -> Image.Image:
    """The box's contents, level and of that height."""
    origin, along = box.corners()[0], box.direction
    matrix = (along.real, -along.imag, origin.real, along.imag, along.real, origin.imag)
    size = (max(1, round(box.length)), max(1, round(box.height)))
    # Turned at full size first, since only resize() filters when it shrinks.
    level = picture.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC, fillcolor=ground)
    return level.resize((max(1, round(height * box.length / box.height)), height), Image.Resampling.BILINEAR)


def reading_order(boxes: list[Box]) -> list[list[Box]]:
    """Rows from top to bottom, each from left to right, with the page turned the way that most of its text runs."""
    if not boxes:
        return []
    directions, lengths = np.array([box.direction for box in boxes]), np.array([box.length for box in boxes])
    alike = np.abs(np.angle(directions[:, None] / directions)) < np.radians(10)
    majority = alike[np.argmax(alike @ lengths)]
    page = np.exp(1j * np.angle(directions[majority] @ lengths[majority]))
    place = {box: box.centre / page for box in boxes}

    rows: list[list[Box]] = []
    for box in sorted(boxes, key=lambda box: place[box].imag):
        if rows and place[box].imag - place[rows[-1][0]].imag < min(box.height, rows[-1][0].height) / 2:
            rows[-1].append(box)
        else:
            rows.append([box])
    return [sorted(row, key=lambda box: place[box].real) for row in rows]
