"""Passes uint16, uint32 and uint64 to and from a plan, which has only signed integers of those widths."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .compile import Model
from .cpu._executor import RunControl
from .errors import ModelError
from .graph.ports import TensorSpec, is_wide_unsigned, signed


class UnsignedModel:
    def __init__(self, model: Model, outputs: Sequence[TensorSpec]) -> None:
        self._model, self._dtypes, self.lines = model, [spec.dtype for spec in outputs], model.lines

    def run(self, inputs: list[np.ndarray], control: RunControl | None = None) -> list[Any]:
        bits = [x.view(signed(x.dtype)) if is_wide_unsigned(x.dtype) else x for x in inputs]
        results = self._model.run(bits, control)
        return [y.astype(dtype) if is_wide_unsigned(dtype) else y for dtype, y in zip(self._dtypes, results)]


def refuse_wide_unsigned(ports: Sequence[TensorSpec], interface: str) -> None:
    for spec in ports:
        if is_wide_unsigned(spec.dtype):
            raise ModelError(f"{spec.name!r} is {spec.dtype}, which {interface} does not support")
