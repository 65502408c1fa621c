"""Gives a plan's numbers their labels, where a model's outputs are strings or dicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .compile import Model
from .cpu._executor import RunControl
from .errors import ModelError
from .graph.ports import TensorSpec


class LabelledModel:
    def __init__(self, model: Model, outputs: Sequence[TensorSpec]) -> None:
        self._model, self._labels, self.lines = model, [spec._labels for spec in outputs], model.lines

    def run(self, inputs: list[np.ndarray], control: RunControl | None = None) -> list[Any]:
        results = self._model.run(inputs, control)
        return [labels.applied(y) if labels else y for labels, y in zip(self._labels, results)]


def require_numbers(outputs: Sequence[TensorSpec], interface: str, error: type[Exception] = ModelError) -> None:
    for spec in outputs:
        if spec._labels:
            held = "dicts (from a ZipMap)" if spec._labels.are_keys else "strings"
            raise error(f"output {spec.name!r} holds {held}, but {interface} gives only tensors of numbers")
