"""The public face of the runtime."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..threadpool import Async, Future
from .compile import Options, compile_graph, prepare_graph
from .cpu._executor import RunControl
from .formats.fingerprints import noting_reads, require_same
from .graph.allowances import limit_packing
from .graph.feeds import Feeds, bind
from .graph.ports import TensorSpec, attach_lod, input_specs, output_specs
from .load import Source, blaming, fetch, load_graph
from .memory._memory import return_free_memory
from .memory.limit import require_memory
from .passes.pick import pick_kernels
from .recipe import Recipe, compile_once
from .variants import with_variants

_COMPILED = ("_inputs", "_outputs", "_metadata", "_steps_by_place", "_model")  # what a pickle leaves out


class Predictor:
    """A loaded model. Any number of threads may call it at once, and they share the process's one pool.

    `model` is a model's folder, its program file, or that file's bytes. `params` is the weights' file or its bytes,
    where they are not found beside the program. Raises ModelError if the model cannot be loaded.

    `device` is "cpu", "cuda" or "cuda:N". On a GPU, `fraction_of_gpu_memory` of it is reserved at once and never
    exceeded; 0 takes memory as it is needed.

    `precision` is that of a float model's products on the CPU. "float16" halves the large weights, and still computes
    in float32. "int16" and the coarser "int8" multiply integers, with no calibration, in the layers where that is
    faster. `oarlock bench --precisions` shows each one's speed and error. A quantised file needs none of them.

    It pickles as its model's path or bytes. A process that unpickles it compiles it once, when it is first used,
    and raises ModelError if the files no longer hold the same model.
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

    def _loaded_again(self, options: Options) -> Predictor:
        """The same model under other options."""
        return self if options == self._recipe.options else _follow(replace(self._recipe, options=options))

    def _load(self, model: Source, params: Source | None, options: Options, like: Recipe | None = None) -> None:
        program, weights = fetch(model, params)
        with noting_reads() as files:
            graph = load_graph(program.local, weights and weights.local, options.data_folder)
        if like and like.files is not None:
            require_same(like.files, files)
        with blaming(model):
            prepare_graph(graph, options)
            require_memory(limit_packing(graph), "packing the weights")
        self._inputs, self._outputs, self._metadata = input_specs(graph), output_specs(graph), graph.metadata
        self._steps_by_place = pick_kernels(graph, options.places)
        self._model = compile_graph(graph, options.device, options.fraction_of_gpu_memory, options.threads)
        self._model = with_variants(self._model, graph, options)
        graph.free_all()
        return_free_memory()
        self._recipe = Recipe(program.lasting, weights and weights.lasting, options, files=tuple(files))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).copy().items() if name not in _COMPILED}

    def __copy__(self) -> Predictor:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone

    def __deepcopy__(self, memo: dict[int, Any]) -> Predictor:
        """Shares what is compiled, which never changes."""
        clone = memo[id(self)] = copy.copy(self)
        added = {name: value for name, value in self.__getstate__().items() if name != "_recipe"}
        vars(clone).update(copy.deepcopy(added, memo))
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
        return self._run(bind(self._inputs, inputs), _control(timeout))

    def submit(self, inputs: Feeds, *, timeout: float | None = None) -> Future[list[Any]]:
        """Start a run on the pool. The inputs are checked and copied first, so the caller may reuse its arrays."""
        return Async(self._run, bind(self._inputs, inputs, copy=True), _control(timeout))

    def _run(self, arrays: list[np.ndarray], control: RunControl | None) -> list[Any]:
        return attach_lod(self._outputs, self._model.run(arrays, control))

    def clone(self) -> Predictor:
        """Another predictor with the same weights. It costs nothing, and threads don't need one each."""
        return copy.copy(self)

    def explain(self) -> str:
        """The compiled plan, one step a line. A step that takes the GIL is marked [GIL]."""
        return "\n".join(self._model.lines)


def _follow(recipe: Recipe) -> Predictor:
    predictor = Predictor.__new__(Predictor)
    predictor._load(recipe.model, recipe.params, recipe.options, like=recipe)
    return predictor


def _control(timeout: float | None) -> RunControl | None:
    if timeout is None:
        return None
    if not timeout >= 0:
        raise ValueError(f"timeout is {timeout!r}; expected a number of seconds, or None")
    return RunControl(timeout)
