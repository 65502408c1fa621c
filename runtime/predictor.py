"""The public face of the runtime."""

from __future__ import annotations

import copy
import math
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from ..threadpool import Async, Future
from ._executor import return_free_memory
from .audit import limit_packing
from .collector import collecting_rarely
from .compile import Options, compile_graph, prepare_graph
from .feeds import Feeds, bind
from .load import Source, blaming, load_graph
from .memory import require_memory
from .passes.pick import pick_kernels
from .ports import TensorSpec, attach_lod, input_specs, output_specs
from .recipe import Recipe, compile_once, lasting
from .variants import with_variants

_COMPILED = ("_inputs", "_outputs", "_metadata", "_steps_by_place", "_model")  # what a pickle leaves out


class Predictor:
    """A loaded model. Any number of threads may call it at once, and they share the process's one pool.

    `model` is a model's folder, its program file, or that file's bytes. `params` is the weights' file or its bytes,
    where they are not found beside the program. Raises ModelError if the model cannot be loaded.

    `device` is "cpu", "cuda" or "cuda:N". On a GPU, `fraction_of_gpu_memory` of it is reserved at once and never
    exceeded; 0 takes memory as it is needed.

    `precision="float16"` keeps the large weights in half precision on the CPU, and still computes in float32.

    It pickles as its model's path or bytes. A process that unpickles it compiles it once, when it is first used.
    """

    __module__ = "oarlock.runtime"

    def __init__(
        self,
        model: Source,
        params: Source | None = None,
        *,
        device: str = "cpu",
        fraction_of_gpu_memory: float = 0.0,
        precision: str = "float32",
    ) -> None:
        self._load(model, params, Options(device, fraction_of_gpu_memory, precision))

    @classmethod
    def _with_options(cls, model: Source, params: Source | None, options: Options) -> Predictor:
        predictor = cls.__new__(cls)
        predictor._load(model, params, options)
        return predictor

    @collecting_rarely()
    def _load(self, model: Source, params: Source | None, options: Options) -> None:
        graph = load_graph(model, params)
        with blaming(model):
            prepare_graph(graph, options)
            require_memory(limit_packing(graph), "packing the weights")
        self._inputs, self._outputs, self._metadata = input_specs(graph), output_specs(graph), graph.metadata
        self._steps_by_place = pick_kernels(graph, options.places)
        self._model = compile_graph(graph, options.device, options.fraction_of_gpu_memory, options.threads)
        self._model = with_variants(self._model, graph, options)
        graph.free_all()
        return_free_memory()
        self._recipe = Recipe(lasting(model), None if params is None else lasting(params), options)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).copy().items() if name not in _COMPILED}

    def __copy__(self) -> Predictor:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone

    if not TYPE_CHECKING:  # or any misspelt attribute would pass

        def __getattr__(self, name: str) -> Any:
            # Not while unpickling: Dask's scheduler unpickles every task, and need not have the model or its device.
            if name not in _COMPILED:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)
            compiled = compile_once(self._recipe, _follow)
            vars(self).update({part: getattr(compiled, part) for part in _COMPILED})
            return vars(self)[name]

    @property
    def inputs(self) -> list[TensorSpec]:
        """Each input's name, dtype and shape, in order."""
        return list(self._inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        """Each output's name, dtype and shape, in order."""
        return list(self._outputs)

    @property
    def metadata(self) -> dict[str, str]:
        """The notes that the model's file carries, such as an OCR model's alphabet."""
        return dict(self._metadata)

    def run(self, inputs: Feeds, *, timeout: float | None = None) -> list[Any]:
        """Run on a dict of inputs by name, or a list by position. An output is an array, or with LoD a LoDTensor.

        Raises InputError if the inputs don't fit the model, and TimeoutError after `timeout` seconds.
        """
        return self._run(bind(self._inputs, inputs), _deadline(timeout))

    def submit(self, inputs: Feeds, *, timeout: float | None = None) -> Future[list[Any]]:
        """Start a run on the pool. The inputs are checked and copied first, so the caller may reuse its arrays."""
        return Async(self._run, bind(self._inputs, inputs, copy=True), _deadline(timeout))

    def _run(self, arrays: list[np.ndarray], deadline: float) -> list[Any]:
        return attach_lod(self._outputs, self._model.run(arrays, deadline=deadline))

    def clone(self) -> Predictor:
        """Another predictor with the same weights. It costs nothing, and threads don't need one each."""
        return copy.copy(self)

    def explain(self) -> str:
        """The compiled plan, one step a line. A step that takes the GIL is marked [GIL]."""
        return "\n".join(self._model.lines)


def _follow(recipe: Recipe) -> Predictor:
    return Predictor._with_options(recipe.model, recipe.params, recipe.options)


def _deadline(timeout: float | None) -> float:
    if timeout is None:
        return math.inf
    if not timeout >= 0:
        raise ValueError(f"timeout is {timeout!r}; expected a number of seconds, or None")
    return time.monotonic() + timeout
