"""The files that are known to run: who wrote each, what it is fed, and what counts as ONNX Runtime's answer."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import converted_models
import quantized_models
import race_models
from loaders import Feeds
from pages import text_batch
from published import PUBLISHED
from workloads import DET, Call


class Known(NamedTuple):
    origin: str
    path: Callable[[], str]  # fetches or writes the file the first time
    feeds: Callable[[], Feeds]
    tolerance: float = 1e-3  # of the norm of each of ONNX Runtime's outputs
    # Rounding to 8 bits is chaotic, so the answer need only be about as near to this float file's as the peer's is.
    unquantised: str | None = None
    inner: tuple[str, ...] = ()  # the tensors to compare, where the last stage magnifies rounding


def sound(rows: int, samples: int) -> np.ndarray:
    """A rising note with overtones, at 16 kHz."""
    seconds = np.arange(rows * samples).reshape(rows, samples) / 16000
    phase = 2 * np.pi * (120 + 30 * seconds) * seconds
    return np.sum([np.sin(n * phase) / (5 * n) for n in range(1, 12)], 0).astype(np.float32)


def noise(*shape: int) -> np.ndarray:
    return race_models.noise(shape)["x"]


def page(height: int, width: int) -> np.ndarray:
    return text_batch("det", 1, height, width)


def phonemes(count: int) -> np.ndarray:
    return np.random.default_rng(count).integers(16, 100, (1, count))


def at_rest(*shape: int) -> np.ndarray:
    return np.zeros(shape, np.float32)


def sentences() -> Feeds:
    return race_models.padded_tokens((2, 64))


def photo() -> Feeds:
    return {"images": (page(320, 320) + 1) / 2}


def raced(model: str, *shape: int) -> Callable[[], Feeds]:
    return partial(race_models.feeds, Call(model, shape))


_FEEDS: dict[str, Callable[[], Feeds]] = {
    "PP-OCR det": raced("det", *DET.shape),
    "PP-OCR cls": raced("cls", 1, 3, 48, 192),
    "PP-OCR rec": raced("rec", 1, 3, 48, 320),
    "MiniLM": sentences,
    "MiniLM int8": sentences,
    "Piper": lambda: {"input": phonemes(60), "input_lengths": np.array([60]), "scales": np.array([0, 1, 0], "f")},
    "Kokoro": lambda: {"input_ids": phonemes(16), "style": noise(1, 256) / 10, "speed": np.ones(1, np.float32)},
    "Silero VAD": lambda: {"input": sound(1, 576), "state": at_rest(2, 1, 128), "sr": np.array(16000)},
    "Silero VAD, batched": lambda: {"input": sound(32, 576), "h": at_rest(1, 1, 128), "c": at_rest(1, 1, 128)},
    "Wake word spectrogram": lambda: {"input": sound(1, 1760) * 2**15 + noise(1, 1760) * 100},
    "Wake word embedding": lambda: {"input_1": noise(1, 76, 32, 1) + 8},
    "Magika": lambda: {"bytes": np.fromfile(Path(__file__).parents[2] / "LICENSE", np.uint8, 2048)[None].astype("i")},
    "Captcha reader": lambda: {"input1": text_batch("rec", 1, 64, 192)[:, :1]},
    "YOLOv8": photo,
    "Page layout": lambda: {"image": page(800, 608)},
    "Table structure": lambda: {"x": page(488, 488)},
}
KNOWN = {name: Known(str(file), file.path, _FEEDS[name]) for name, file in PUBLISHED.items()}
KNOWN["MiniLM int8"] = KNOWN["MiniLM int8"]._replace(unquantised="MiniLM")
KNOWN["Kokoro"] = KNOWN["Kokoro"]._replace(
    inner=("/decoder/decoder/decode.3/Div_4_output_0", "/decoder/decoder/Unsqueeze_output_0")
)


def converted(name: str, source: str, convert: Callable[[str], bytes]) -> Callable[[], str]:
    return lambda: race_models.built(lambda: convert(KNOWN[source].path()), name).onnx


_OPTIMISER, _QUANTISER = "ONNX Runtime's optimiser", "ONNX Runtime's quantiser"
KNOWN |= {
    "MiniLM optimised": Known(_OPTIMISER, converted("minilm_fused", "MiniLM", converted_models.optimised), sentences),
    "YOLOv8 optimised": Known(_OPTIMISER, converted("yolo_fused", "YOLOv8", converted_models.optimised), photo),
    "MiniLM float16": Known(_OPTIMISER, converted("minilm_fp16", "MiniLM", converted_models.halved), sentences, 1e-2),
    "MiniLM 4-bit": Known(_QUANTISER, lambda: race_models.files("MiniLM 4-bit").onnx, sentences),
    "YOLOv8 QDQ": Known(
        _QUANTISER,
        converted("yolo_qdq", "YOLOv8", lambda path: quantized_models.static(path, photo())),
        photo,
        unquantised="YOLOv8",
    ),
    "Random forest": Known(
        "`skl2onnx`",
        lambda: race_models.built(lambda: converted_models.forest(noise(1000, 16)), "forest").onnx,
        lambda: {"X": noise(256, 16)},
    ),
}
