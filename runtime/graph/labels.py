"""Outputs that are strings or dicts. A plan computes only numbers, which are given their labels as they leave it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import ModelError

if TYPE_CHECKING:
    from ..compile import Model
    from ..cpu._executor import RunControl
    from .ports import TensorSpec


class Labels(NamedTuple):
    names: np.ndarray  # of Python's strings or integers
    are_keys: bool  # of a dict for each row of the numbers; or else each number is the position of a name

    def applied(self, numbers: np.ndarray) -> Any:
        if self.are_keys:
            keys = self.names.tolist()
            return [dict(zip(keys, row)) for row in numbers.tolist()]
        return self.names[numbers.ravel()].reshape(numbers.shape)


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
