"""The models of the race: where their files are, what they are fed, and how closely runtimes must agree on them."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import built_models
import ppocr_models
import quantized_models
from loaders import Feeds, Files
from pages import text_batch
from published import PUBLISHED
from workloads import DET, RESNET, Call


class Model(NamedTuple):
    files: Callable[[], Files]  # fetches or builds them the first time
    feeds: Callable[[tuple[int, ...]], Feeds]
    tolerance: float
    source: str | None = None  # the float model that it was quantised from


def ppocr(name: str) -> Model:
    def files() -> Files:
        ppocr_models.fetch()
        return Files(str(ppocr_models.ONNX[name]), str(ppocr_models.PADDLE[name]))

    return Model(files, lambda shape: {"x": text_batch(name, shape[0], *shape[2:])}, ppocr_models.TOLERANCE[name])


def published(name: str) -> Files:
    return Files(PUBLISHED[name].path())


def tokens(shape: tuple[int, ...]) -> Feeds:
    ids = np.random.default_rng(shape).integers(2000, 30000, shape)
    ids[:, 0], ids[:, -1] = 101, 102  # BERT's marks for a sentence's start and end
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def padded_tokens(shape: tuple[int, ...]) -> Feeds:
    """Sequences whose lengths spread evenly from 22 tokens to the whole width."""
    feeds = tokens(shape)
    live = np.arange(shape[1]) < np.linspace(22, shape[1], shape[0]).round()[:, None]
    return feeds | {"input_ids": feeds["input_ids"] * live, "attention_mask": live.astype(np.int64)}


def built(build: Callable[[], bytes], name: str = "") -> Files:
    path = ppocr_models.FOLDER / f"{name or build.__name__}.onnx"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        unfinished = Path(f"{path}.part")
        unfinished.write_bytes(build())
        unfinished.replace(path)
    return Files(str(path))


def noise(shape: tuple[int, ...]) -> Feeds:
    return {"x": np.random.default_rng(shape).standard_normal(shape, np.float32)}


MODELS = {
    **{name: ppocr(name) for name in ppocr_models.PADDLE},
    "MiniLM": Model(partial(published, "MiniLM"), tokens, 1e-4),
    "seeded MiniLM": Model(partial(built, built_models.minilm), lambda shape: {"x": tokens(shape)["input_ids"]}, 1e-4),
    "ResNet-50": Model(partial(built, built_models.resnet50), noise, 1e-4),
    "Relu": Model(partial(built, built_models.relu), noise, 0),
}


def derived(name: str, source: str, convert: Callable[[str], bytes]) -> Model:
    return Model(partial(built, lambda: convert(files(source).onnx), name), MODELS[source].feeds, 0, source)


def qdq(name: str, sample: Call) -> Model:
    return derived(name, sample.model, lambda path: quantized_models.static(path, feeds(sample)))


MODELS |= {
    "MiniLM int8": Model(partial(published, "MiniLM int8"), tokens, 0, "MiniLM"),
    "seeded MiniLM int8": derived("minilm_int8", "seeded MiniLM", quantized_models.dynamic),
    "MiniLM 4-bit": derived("minilm_q4", "MiniLM", quantized_models.four_bits),
    "ResNet-50 QDQ": qdq("resnet50_qdq", RESNET),
    "det QDQ": qdq("det_qdq", DET),
    "reranker": Model(derived("reranker", "MiniLM", quantized_models.with_first_token_head).files, padded_tokens, 1e-4),
}


@cache
def files(model: str) -> Files:
    return MODELS[model].files()


@lru_cache(256)
def feeds(call: Call) -> Feeds:
    return MODELS[call.model].feeds(call.shape)
