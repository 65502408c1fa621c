"""Turns an image file into a model's input."""

import argparse
import re
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ...graph.feeds import shape_text
from ...graph.ports import TensorSpec

_FORMATS = {".bmp": "BMP", ".gif": "GIF", ".jpeg": "JPEG", ".jpg": "JPEG", ".png": "PNG", ".webp": "WEBP"}
_FORMATS |= {".pgm": "PPM", ".ppm": "PPM", ".tif": "TIFF", ".tiff": "TIFF"}
SUFFIXES = frozenset(_FORMATS)
_BITS_PER_SAMPLE, _PHOTOMETRIC = 258, 262  # TIFF's tags


class ImageOptions(NamedTuple):
    size: tuple[int, int] | None = None  # width and height
    scale: tuple[float, ...] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False


def add_image_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "images", "A pixel, from 0 to 255, becomes (pixel * scale - mean) / std.\nGive one number, or one a channel."
    )
    group.add_argument("--size", metavar="WIDTHxHEIGHT", type=_size, help="default: the model's, or else the image's")
    group.add_argument("--scale", metavar="N[,N,N]", type=_numbers, help="default: 1/255")
    group.add_argument("--mean", metavar="N[,N,N]", type=_numbers, help="default: 0")
    group.add_argument("--std", metavar="N[,N,N]", type=_divisors, help="default: 1")
    group.add_argument("--bgr", action="store_true", help="order the channels as OpenCV does, and not as RGB")


def image_options(arguments: argparse.Namespace) -> ImageOptions:
    return ImageOptions(*(getattr(arguments, name) for name in ImageOptions._fields))


def _size(text: str) -> tuple[int, int]:
    if found := re.fullmatch(r"([1-9]\d{0,4})(?:[xX]([1-9]\d{0,4}))?", text):
        return int(found[1]), int(found[2] or found[1])
    raise argparse.ArgumentTypeError(f"expected WIDTHxHEIGHT, such as 640x480; got {text!r}")


def _numbers(text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(float(Fraction(part)) for part in text.split(","))
    except (ValueError, ArithmeticError):
        numbers = ()
    if len(numbers) not in (1, 3) or max(map(abs, numbers)) > float(np.finfo(np.float32).max):
        raise argparse.ArgumentTypeError(f"expected one number or three, such as 1/255 or 0.5,0.4,0.3; got {text!r}")
    return numbers


def _divisors(text: str) -> tuple[float, ...]:
    if not np.array(numbers := _numbers(text), np.float32).all():
        raise argparse.ArgumentTypeError("cannot divide by 0")
    return numbers


def read_image(path: Path, spec: TensorSpec, options: ImageOptions) -> np.ndarray:
    try:
        from PIL import Image, ImageOps
    except ImportError as error:
        raise ImportError(f"images need Pillow, which the extra [images] installs: {error}") from error
    planar, channels, height, width = _layout(spec)
    with Image.open(path, formats=sorted(set(_FORMATS.values()))) as opened:
        ends = _black_and_white(opened) if opened.mode.startswith(("I", "F")) else None
        opened.load()
        with suppress(SyntaxError):  # EXIF that is not EXIF, which viewers ignore too
            ImageOps.exif_transpose(opened, in_place=True)
        if ends:  # Pillow's own conversion clips at 255
            black, white = ends
            image = Image.fromarray((np.asarray(opened, np.float32) - black) * 255 / (white - black))
        else:
            image = opened.convert("L" if channels == 1 else "RGB")
    image = image.resize(options.size or (width or image.width, height or image.height), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(image))[..., :: -1 if options.bgr else 1]
    if ends:
        pixels = np.repeat(pixels if spec.dtype.kind == "f" else np.rint(pixels).astype(np.uint8), channels, -1)
    given = [numbers for numbers in (options.scale, options.mean, options.std) if numbers]
    if any(len(numbers) > channels for numbers in given):
        raise InputError(f"input {spec.name!r} has one channel, so --scale, --mean and --std take one number")
    if spec.dtype.kind == "f":
        defaults = (options.scale or 1 / 255, options.mean or 0, options.std or 1)
        scale, mean, std = (np.array(numbers, np.float32) for numbers in defaults)
        pixels = (pixels * scale - mean) / std
    elif given:
        raise InputError(f"input {spec.name!r} takes {spec.dtype} pixels, so --scale, --mean and --std don't apply")
    pixels = pixels.transpose(2, 0, 1) if planar else pixels
    return pixels[None] if len(spec.shape) == 4 else pixels


def _black_and_white(image: Any) -> tuple[int, int]:
    """The levels of a grey image of more than 8 bits."""
    tags = getattr(image, "tag_v2", {})
    (bits, *_), is_inverted = tags.get(_BITS_PER_SAMPLE, [16]), tags.get(_PHOTOMETRIC) == 0
    if not image.mode.startswith("I;16") and (image.mode == "F" or tags):
        raise InputError(
            "has signed, 32-bit or float pixels, which don't say what white is: "
            "scale it as the model expects, and save it as .npy"
        )
    return (2**bits - 1, 0) if is_inverted else (0, 2**bits - 1)


def _layout(spec: TensorSpec) -> tuple[bool, int, int | None, int | None]:
    """Whether the channels come first, their number, the height and the width."""
    if not spec.has_rank:
        raise InputError(f"input {spec.name!r} declares no shape to fit an image to: use an .npy file")
    if len(spec.shape) in (3, 4):
        first, middle, last = spec.shape[-3:]
        if first in (1, 3) or (first is None and last not in (1, 3)):
            return True, first or 3, middle, last
        if last in (1, 3):
            return False, last or 3, first, middle
    raise InputError(f"input {spec.name!r}, of shape {shape_text(spec.shape)}, is not an image of 1 or 3 channels")
