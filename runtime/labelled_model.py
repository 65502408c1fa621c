"""Turns a plan's numbers into the outputs that are strings, dicts, lists or None."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from .compile import Model
from .cpu._executor import RunControl
from .errors import ModelError
from .graph.ports import TensorSpec


class LabelledModel:
    def __init__(self, model: Model, outputs: Sequence[TensorSpec]) -> None:
        self._model, self._outputs, self.lines = model, outputs, model.lines

    def run(self, inputs: list[np.ndarray], control: RunControl | None = None) -> list[Any]:
        results = iter(self._model.run(inputs, control))
        return [_output(spec, results) for spec in self._outputs]


def _output(spec: TensorSpec, results: Iterator[np.ndarray]) -> Any:
    if spec._form:
        return spec._form.unpacked(list(islice(results, spec._form.array_count)))
    return spec._labels.applied(next(results)) if spec._labels else next(results)


def require_numbers(ports: Sequence[TensorSpec], interface: str, error: type[Exception] = ModelError) -> None:
    for spec in ports:
        if spec._form:
            raise error(f"{spec.name!r} is a sequence or an optional, but {interface} has only tensors of numbers")
        if spec._labels:
            held = "dicts (from a ZipMap)" if spec._labels.are_keys else "strings"
            raise error(f"output {spec.name!r} holds {held}, but {interface} gives only tensors of numbers")
