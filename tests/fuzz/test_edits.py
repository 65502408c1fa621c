"""The fuzzer's edits, without its guidance or the sanitizers: a model is refused or runs, in every format."""

import random
from collections import Counter

import numpy as np
import pytest

from cases import MODELS, load_case
from fuzz.dynamic_seeds import dynamic_seeds
from fuzz.edits import Editor
from fuzz.fused_seeds import fused_seeds
from fuzz.ml_seeds import ml_seeds
from fuzz.quantized_seeds import quantized_seeds
from fuzz.readers import read_paddle
from fuzz.seeds import cut_up, exported_onnx_models, recorded_models
from fuzz.sketch import clone, encode, feeds_of
from fuzz.trial import INPUT_REFUSED, RAN, REFUSED, load, short_of_memory, try_out
from fuzz.written_seeds import written_seeds

SOURCES = {
    "paddle": lambda: cut_up(recorded_models(MODELS / "paddle2_ops")),
    "pir": lambda: cut_up(recorded_models(MODELS / "paddle3")),
    "onnx": lambda: cut_up(exported_onnx_models()),
    "quantized": quantized_seeds,
    "fused": fused_seeds,
    "ml": ml_seeds,
    "dynamic": dynamic_seeds,
}


@pytest.mark.parametrize("form", SOURCES)
def test_an_edited_model_is_refused_or_runs(form):
    seeds, rng, outcomes = list(SOURCES[form]()), random.Random(form), Counter()
    editor = Editor(seeds, rng)
    for _ in range(1000):
        sketch = clone(rng.choice(seeds))
        editor.edit(sketch)
        try:
            with short_of_memory():
                outcomes[try_out(sketch)] += 1
        except Exception as error:
            raise AssertionError(encode(sketch).decode()) from error
    assert outcomes[RAN] > 200 and outcomes[REFUSED] > 200 and outcomes[INPUT_REFUSED]


@pytest.mark.parametrize(
    "seed",
    [*written_seeds(), *quantized_seeds(), *fused_seeds(), *dynamic_seeds()],
    ids=lambda seed: seed["graph"]["ops"][-1]["type"],
)
def test_a_written_seed_runs(seed):
    (y,) = load(seed).run(feeds_of(seed))
    assert np.asarray(y).size


def test_a_sketch_keeps_the_meaning_of_its_model():
    folder = MODELS / "fluid_ops" / "conditional_block"
    feeds, expected = load_case(folder / "case0.npz")
    for got, want in zip(load(read_paddle(folder / "__model__")).run(feeds), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=0.01)  # it keeps three digits of each weight
