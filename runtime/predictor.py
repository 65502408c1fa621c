"""The public face of the runtime."""

from __future__ import annotations

import copy
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ..threadpool import Future
from ..threadpool._pool import _Bound
from .build import build, cache_entry
from .compile import Options, gpu_of
from .cpu._executor import RunControl
from .cpu.model import CpuModel
from .graph.feeds import Feeds, bind
from .graph.ports import TensorSpec
from .load import Source, fetch
from .recipe import Recipe, compile_once
from .serving._line import Line

# What a pickle leaves out.
_COMPILED = ("_inputs", "_outputs", "_metadata", "_about", "_steps_by_place", "_model", "_line")


class Predictor:
    """A loaded model. Any number of threads may call it at once, and they share the process's one pool.

    `model` is a model's folder, its program file, that file's bytes, or an hf:// address. `params` is Paddle's weights,
    where they are not found beside the program. Raises ModelError if the model cannot be loaded.

    `device` is "cpu", "cuda" or "cuda:N". On a GPU, `fraction_of_gpu_memory` of it is reserved at once, for weights and
    workspaces, and never exceeded; 0 takes memory as it is needed. Predictors with the same fraction share it.

    `precision` is that of a float model's products on the CPU. "float16" halves the large weights, and still computes
    in float32. "int16" and the coarser "int8" multiply integers, with no calibration, in the layers where that is
    faster. `oarlock bench --precisions` shows each one's speed and error. A quantised file needs none of them.

    `cache` is a folder of compiled models, and by default that in OARLOCK_CACHE, if any. A model for the CPU is stored
    there, and later loads map it, so they are quicker and share its weights with other processes.

    With `max_queued`, a call that finds that many runs waiting to start waits for room, or with `when_full="raise"`
    raises Overloaded. With `batching`, calls of equal shape that are already waiting run as one, and each gets the bits
    that it would have got alone; the load raises ModelError unless the graph proves that. Clones share the waiting
    runs and the counts. [Predictors under load](under-load.md) has the rules.

    It pickles as its options and its source: the bytes, which it therefore keeps, or else the absolute path or the
    address at the commit that was loaded, with a SHA-256 of each file. So each process compiles for its own CPU. It
    does that at the first use, once for all the pickles of a predictor and its clones, and keeps the eight models that
    it used last. That use raises ModelError if the files no longer hold the same model. Files past the first 256 KiB
    are hashed at the first pickling, so one that has been touched since the load counts as changed.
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
        cache: str | os.PathLike[str] | None = None,
        batching: bool = False,
        max_queued: int | None = None,
        when_full: Literal["block", "raise"] = "block",
    ) -> None:
        if max_queued is None and when_full != "block":
            raise ValueError(f"when_full is {when_full!r}, but a predictor with no max_queued is never full")
        if batching and gpu_of(device, fraction_of_gpu_memory) is not None:
            raise ValueError(
                "batching is for the CPU: a GPU's products choose their order of sums by the number of rows"
            )
        if cache is not None and not os.fspath(cache):
            raise ValueError("cache is empty; expected a folder, or None")
        folder = None if cache is None else os.path.abspath(os.fsdecode(cache))
        options = Options(
            device,
            fraction_of_gpu_memory,
            precision,
            cache=folder,
            batching=bool(batching),
            max_queued=max_queued,
            when_full=when_full,
        )
        self._load(model, params, options)

    @classmethod
    def _with_options(cls, model: Source, params: Source | None, options: Options) -> Predictor:
        predictor = cls.__new__(cls)
        predictor._load(model, params, options)
        return predictor

    def _loaded_again(self, options: Options) -> Predictor:
        """The same model under other options."""
        return self if options == self._recipe.options else _from_recipe(replace(self._recipe, options=options))

    def _load(self, model: Source, params: Source | None, options: Options, like: Recipe | None = None) -> None:
        """With `like`, the files must still hold what that recipe's load read."""
        bound = None if options.max_queued is None else _Bound(options.max_queued, options.when_full)
        program, weights = fetch(model, params)
        same_as = like.files if like else None
        built = build(model, program, weights, options, cache_entry(program, weights, options), same_as)
        self._model, facts, files = built
        self._inputs, self._outputs, self._metadata, self._about, self._steps_by_place, (is_steady, axes) = facts
        self._line = Line(self._model, self._outputs, is_steady, bound, axes)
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
            compiled = compile_once(self._recipe, _from_recipe)
            vars(self).update({part: getattr(compiled, part) for part in _COMPILED})
            return vars(self)[name]

    @property
    def inputs(self) -> list[TensorSpec]:
        """Each input's name, dtype and shape, in order."""
        return list(self._inputs)

    @property
    def overridable(self) -> list[TensorSpec]:
        """The weights that an ONNX file lists among its inputs. A dict of inputs may give any of them other values."""
        return list(self._inputs.overridable.values())

    @property
    def outputs(self) -> list[TensorSpec]:
        """Each output's name, dtype and shape, in order. Where a run decides a rank, this is the likely one."""
        return list(self._outputs)

    @property
    def metadata(self) -> dict[str, str]:
        """The notes that the model's file carries, such as an OCR model's alphabet."""
        return dict(self._metadata)

    def run(self, inputs: Feeds, *, timeout: float | None = None) -> list[Any]:
        """Run on a dict of inputs by name, a list by position, or one array, and return the outputs in order.

        Each is an array that owns its memory, or with LoD a LoDTensor, and has the same bits alone or under load. The
        run releases the GIL and does not copy the inputs, so don't write to them meanwhile. The output of ONNX's ZipMap
        is a list of dicts. Its sequences are lists of arrays, and an empty optional is None, in inputs as in outputs.

        Raises InputError if the inputs don't fit the model, MemoryError if too little is free, and TimeoutError
        `timeout` seconds after the call, or under load sooner, if by recent runs it could not end in time. The caller's
        scope can stop it too. The predictor works as before after any of these.
        """
        return self._line.run(bind(self._inputs, inputs), timeout, None)

    def submit(self, inputs: Feeds, *, timeout: float | None = None) -> Future[list[Any]]:
        """Start a run on the pool. The inputs are checked and copied first, so the caller may reuse its arrays.

        Cancelling the future, or an await of it, stops the run even if it has begun.
        """
        return self._line.submit(bind(self._inputs, inputs, copy=True), timeout)

    def _run(self, arrays: list[np.ndarray], control: RunControl | None) -> list[Any]:
        return self._line.run(arrays, None, control)

    def stats(self) -> dict[str, Any]:
        """Under `priorities`, for each of "low", "normal" and "high": [the counts and times](under-load.md#metrics)
        of the runs of this predictor and its clones, in this process."""
        return {"priorities": self._line.stats()}

    def _run_into(
        self, arrays: list[np.ndarray], control: RunControl | None, buffers: list[np.ndarray | None]
    ) -> list[Any]:
        """As `_run`, but an output is its own entry of `buffers` wherever the run could write it there."""
        if isinstance(self._model, CpuModel) and not any(spec.lod_level for spec in self._outputs):
            return self._line.run(arrays, None, control, buffers)
        return self._run(arrays, control)

    def clone(self) -> Predictor:
        """Another predictor with the same weights, as from `copy` or `deepcopy`. It is free, and threads need none."""
        return copy.copy(self)

    def explain(self) -> str:
        """The compiled plan, one step a line. It is for reading, and its wording may change."""
        return "\n".join(self._model.lines)


def _from_recipe(recipe: Recipe) -> Predictor:
    predictor = Predictor.__new__(Predictor)
    predictor._load(recipe.model, recipe.params, recipe.options, like=recipe)
    return predictor
