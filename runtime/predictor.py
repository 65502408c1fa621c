"""The public face of the runtime."""

from __future__ import annotations

import copy
from collections.abc import Iterable

import numpy as np

from ..threadpool import Async, Future
from .compile import compile_graph
from .feeds import Feeds, TensorSpec, bind
from .ir import Value
from .load import Source, load_graph
from .passes import optimize


class Predictor:
    """A loaded model. Any number of threads may call it at once, and they share the process's one pool.

    `model` is a model's folder, its program file, or that file's bytes. `params` is the weights' file or its bytes,
    where they are not found beside the program. Raises ModelError if the model cannot be loaded.

    `device` is "cpu", "cuda" or "cuda:N". On a GPU, `fraction_of_gpu_memory` of it is reserved at once and never
    exceeded; 0 takes memory as it is needed.
    """

    __module__ = "oarlock.runtime"

    def __init__(
        self, model: Source, params: Source | None = None, *, device: str = "cpu", fraction_of_gpu_memory: float = 0.0
    ) -> None:
        graph = load_graph(model, params)
        optimize(graph)
        self._inputs = _specs(graph.input_names, graph.main.params)
        self._outputs = _specs(graph.output_names, graph.main.results)
        self._model = compile_graph(graph, device, fraction_of_gpu_memory)

    @property
    def inputs(self) -> list[TensorSpec]:
        """Each input's name, dtype and shape, in order."""
        return list(self._inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        """Each output's name, dtype and shape, in order."""
        return list(self._outputs)

    def run(self, inputs: Feeds) -> list[np.ndarray]:
        """Run on a dict of arrays by name, or a list by position. Raises InputError if they don't fit the model."""
        return self._model.run(bind(self._inputs, inputs))

    def submit(self, inputs: Feeds) -> Future:
        """Start a run on the pool. The inputs are checked and copied first, so the caller may reuse its arrays."""
        return Async(self._model.run, [array.copy() for array in bind(self._inputs, inputs)])

    def clone(self) -> Predictor:
        """Another predictor with the same weights. It costs nothing, and threads don't need one each."""
        return copy.copy(self)

    def explain(self) -> str:
        """The compiled plan, one step a line. A step that takes the GIL is marked [GIL]."""
        return "\n".join(self._model.lines)


def _specs(names: Iterable[str], values: Iterable[Value]) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(name, value.dtype, tuple(dim if dim >= 0 else None for dim in value.dims))
        for name, value in zip(names, values)
    )
