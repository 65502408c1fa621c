"""Sentence embeddings from a BERT-like ONNX model, such as MiniLM."""

from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

from oarlock.runtime import Predictor

MOST_TOKENS = 256  # where sentence-transformers cuts a text for MiniLM


class Embedder:
    """`source` is a repository of the hub, or a folder, with onnx/model.onnx and tokenizer.json.

    `options` are for the Predictor.
    """

    def __init__(self, source: str, **options: Any) -> None:
        local = Path(source).is_dir()
        self.model = Predictor(f"{'' if local else 'hf://'}{source}/onnx/model.onnx", **options)
        vocabulary = f"{source}/tokenizer.json" if local else hf_hub_download(source, "tokenizer.json")
        tokenizer = Tokenizer.from_file(vocabulary)
        # A new shape costs nothing, so each text runs at its own length, not padded to a batch's.
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MOST_TOKENS)
        self.tokenizer = tokenizer.compile()

    def feeds(self, text: str) -> dict[str, np.ndarray]:
        ids = np.array([self.tokenizer.encode(text).ids], np.int64)
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return {spec.name: feeds[spec.name] for spec in self.model.inputs}

    def embed(self, text: str) -> np.ndarray:
        return pooled(self.model.run(self.feeds(text)))


def pooled(outputs: list[np.ndarray]) -> np.ndarray:
    """The mean of the tokens' vectors, scaled to length 1, so that a dot product is a cosine."""
    mean = outputs[0][0].mean(axis=0)
    return mean / np.linalg.norm(mean)
