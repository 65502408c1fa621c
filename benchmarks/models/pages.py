"""Rendered text as the PP-OCR models take it. On noise they answer "nothing here", and any two runtimes agree."""

import random

import numpy as np
from PIL import Image, ImageDraw, ImageFont

WORDS = ["the", "crew", "Rowed", "down", "river", "at", "06:45", "with", "EIGHT", "oars", "total", "$1,275.00", "No."]


def render(height: int, width: int, font_size: int, rng: random.Random) -> np.ndarray:
    image = Image.new("RGB", (width, height), (250, 245, 235))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(font_size)
    for top in range(font_size // 8, height, 2 * font_size):
        draw.text((4, top), " ".join(rng.choices(WORDS, k=1 + width // (2 * font_size))), (10, 20, 60), font)
    return np.asarray(image.rotate(rng.choice([0, 0, 180])), np.float32).transpose(2, 0, 1) / 127.5 - 1


def text_batch(model: str, batch: int, height: int, width: int) -> np.ndarray:
    """Float32 [batch, 3, height, width]: pages for "det", single lines otherwise. The same on every call."""
    rng = random.Random(f"{batch} {height} {width}")
    images = [render(height, width, 20 if model == "det" else 36, rng) for _ in range(batch)]
    return np.ascontiguousarray(images)
