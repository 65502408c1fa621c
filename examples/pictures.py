"""A user's image file as the upright, opaque RGB picture that a viewer shows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError


class PictureError(Exception):
    """A file cannot be read. The message is the cause, in one line."""


def open_picture(path: Path | BinaryIO) -> Image.Image:
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith(("I", "F")):
                image = to_eight_bits(image, getattr(file, "tag_v2", {}))
        return flatten(image.convert("RGBA")) if image.has_transparency_data else image.convert("RGB")
    except UnidentifiedImageError:
        raise PictureError("not an image, or not in a format that Pillow reads") from None
    except OSError as error:
        raise PictureError(error.strerror or str(error)) from None
    except (ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise PictureError(str(error)) from None


def to_eight_bits(image: Image.Image, tiff_tags: Mapping[int, Any]) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit scan white."""
    if not image.mode.startswith("I;16") and (image.mode == "F" or tiff_tags):
        raise PictureError("its pixels are signed, 32-bit or floats, which don't say what white is")
    levels, (bits, *_) = np.asarray(image), tiff_tags.get(ExifTags.Base.BitsPerSample, [16])
    grey = Image.fromarray(np.rint(levels * (255 / (2**bits - 1))).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(levels != image.info["transparency"]))
    return ImageOps.invert(grey) if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0 else grey


def flatten(image: Image.Image) -> Image.Image:
    """Fills what is transparent with a ground that keeps the text visible."""
    visible = image.crop(image.getbbox())
    alpha, grey = np.asarray(visible.getchannel("A")), np.asarray(visible.convert("L"))
    solid = alpha >= alpha.max() / 2
    level = int(np.median(grey[solid]))
    # A solid shape is a label, whose own ground should go on. Anything sparser is bare ink.
    ground = level if solid.mean() > 0.7 else 0 if level > 127 else 255
    return Image.alpha_composite(Image.new("RGBA", image.size, (ground, ground, ground)), image).convert("RGB")
