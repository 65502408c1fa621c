"""Runs a model that is compiled for what a call feeds it: the ranks that its file leaves open, or other weights."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .compile import Model
from .cpu._executor import KeepingDenormals, RunControl
from .errors import InputError, ModelError
from .graph.feeds import Overrides, shape_text
from .graph.ir import LIKELY_RANKS, Call
from .graph.ports import InputSpecs, TensorSpec
from .variants import MOST_KEPT

_MOST_REFUSALS_KEPT = 64


class Specialised:
    """`first` is the model as it loaded, which serves the calls that leave nothing to compile for."""

    def __init__(self, first: Model, specs: InputSpecs, build: Callable[[Call], Model]) -> None:
        self._first, self._specs, self._build = first, specs, build
        self._unranked = [(index, spec) for index, spec in enumerate(specs) if not spec.has_rank]
        self._models: dict[Call, Model] = {}
        self._refusals: dict[Call, str] = {}
        self._locks: dict[int, threading.RLock] = {}  # by process, as a fork may leave one locked for ever
        self.last: tuple[Call, Model] = (), first

    @property
    def lines(self) -> list[str]:
        return self.last[1].lines

    def run(self, inputs: list[Any], control: RunControl | None = None) -> list[Any]:
        if inputs and type(inputs[-1]) is Overrides:
            *inputs, overrides = inputs
        elif self._unranked:
            overrides = {}
        else:
            self.last = (), self._first
            return self._first.run(inputs, control)
        fed = [(spec, inputs[index]) for index, spec in self._unranked]
        fed += [(self._specs.overridable[name], x) for name, x in overrides.items()]
        refusal = ""
        for call in _calls(fed):
            model = self._models.get(call) or self._refusals.get(call) or self._compiled(call)
            if not isinstance(model, str):
                self.last = call, model
                return model.run([*inputs, *overrides.values()], control)
            refusal = model
        given = ", ".join(f"{spec.name!r} of shape {shape_text(_shape(spec, x) or ())}" for spec, x in fed)
        raise InputError(f"the model cannot be fed {given}: {refusal}")

    def _compiled(self, call: Call) -> Model | str:
        """Or else why it cannot be. The threads that make a first call together share one compilation."""
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            if known := self._models.get(call) or self._refusals.get(call):
                return known
            try:
                with KeepingDenormals():
                    model = self._build(call)
            except ModelError as error:
                self._refusals = dict([*self._refusals.items(), (call, str(error))][-_MOST_REFUSALS_KEPT:])
                return str(error)
            self._models = dict([*self._models.items(), (call, model)][-MOST_KEPT:])
            return model


def _calls(fed: Sequence[tuple[TensorSpec, Any]]) -> Iterator[Call]:
    """Those that would serve, the most general first. Some ops need fixed sizes, such as a filter's."""
    shapes = [(spec, _shape(spec, x)) for spec, x in fed]
    for rank in LIKELY_RANKS if any(shape is None for _, shape in shapes) else (0,):
        yield tuple((spec.name, _open_dims(spec, rank if shape is None else len(shape))) for spec, shape in shapes)
    if not any(isinstance(x, list | None) for _, x in fed):
        yield tuple((spec.name, x.shape) for spec, x in fed)


def _open_dims(spec: TensorSpec, rank: int) -> tuple[int, ...]:
    return tuple(-1 if size is None else size for size in spec.shape) if spec.has_rank else (-1,) * rank


def _shape(spec: TensorSpec, x: Any) -> tuple[int, ...] | None:
    """Of a tensor, or of the first in a list. None if there is no tensor."""
    if not isinstance(x, list):
        return None if x is None else x.shape
    if len(ranks := {item.ndim for item in x}) > 1:
        raise InputError(f"input {spec.name!r}: expected tensors of one rank, got ranks {sorted(ranks)}")
    return x[0].shape if x else None
