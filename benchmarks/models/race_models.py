"""The models of the race: where their files are, what they are fed, and how closely runtimes must agree on them."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import built_models
import ppocr_models
from loaders import Feeds, Files
from pages import text_batch
from workloads import Call


class Model(NamedTuple):
    files: Callable[[], Files]  # fetches or builds them the first time
    feeds: Callable[[tuple[int, ...]], Feeds]
    tolerance: float


def ppocr(name: str) -> Model:
    def files() -> Files:
        ppocr_models.fetch()
        return Files(str(ppocr_models.ONNX[name]), str(ppocr_models.PADDLE[name]))

    return Model(files, lambda shape: {"x": text_batch(name, shape[0], *shape[2:])}, ppocr_models.TOLERANCE[name])


def minilm() -> Files:
    from huggingface_hub import hf_hub_download

    return Files(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def tokens(shape: tuple[int, ...]) -> Feeds:
    ids = np.random.default_rng(shape).integers(2000, 30000, shape)
    ids[:, 0], ids[:, -1] = 101, 102  # BERT's marks for a sentence's start and end
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def built(build: Callable[[], bytes]) -> Files:
    path = ppocr_models.FOLDER / f"{build.__name__}.onnx"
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
    "MiniLM": Model(minilm, tokens, 1e-4),
    "ResNet-50": Model(partial(built, built_models.resnet50), noise, 1e-4),
    "Relu": Model(partial(built, built_models.relu), noise, 0),
}


@cache
def files(model: str) -> Files:
    return MODELS[model].files()


@lru_cache(256)
def feeds(call: Call) -> Feeds:
    return MODELS[call.model].feeds(call.shape)
