"""Paddle-Lite's predictor."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Sequence
from typing import Any

from ..engine import Engine
from ..files import Files, PathName
from ..handles import Handles, named
from .places import Place, choose_options, why_lacking
from .run_mode import on_chosen_cpus
from .tensor import OutputTensor, Tensor


def named_files(model_dir: PathName, model_file: PathName = "", param_file: PathName = "") -> Files:
    """The two files win over the folder, if both are given."""
    if model_file and (param_file or not model_dir):
        return Files(os.fspath(model_file), os.fspath(param_file) or None)
    if not model_dir:
        raise ValueError("no model is named: give a folder, or a model file and a file of weights")
    return Files(os.fspath(model_dir))


class Predictor:
    """Both `lite::Predictor`, which is empty until Build, and what create_paddle_predictor returns."""

    def __init__(self) -> None:
        self._built: Handles | None = None
        self._places: list[Place] = []
        self._inputs: dict[str, Tensor] = {}
        self._outputs: dict[str, Tensor] = {}

    def Build(self, model_dir: PathName = "", *arguments: Any, **keywords: Any) -> None:
        """Build(model_dir, model_file, param_file, valid_places, passes=()), or the older
        Build(model_dir, preferred_place, valid_places, passes=()).
        """
        is_older = "preferred_place" in keywords or any(isinstance(first, Place) for first in arguments[:1])
        (self._build_preferring if is_older else self._build_from)(model_dir, *arguments, **keywords)

    def _build_from(
        self,
        model_dir: PathName,
        model_file: PathName = "",
        param_file: PathName = "",
        valid_places: Iterable[Place] = (),
        passes: Sequence[str] = (),
    ) -> None:
        if not isinstance(model_file or "", str | os.PathLike):
            raise TypeError(f"expected the model's file or the preferred Place after the folder, got {model_file!r}")
        self._build(named_files(model_dir, model_file, param_file), valid_places, passes)

    def _build_preferring(
        self, model_dir: PathName, preferred_place: Place, valid_places: Iterable[Place], passes: Sequence[str] = ()
    ) -> None:
        self._build(named_files(model_dir), [preferred_place, *valid_places], passes)

    def _build(self, files: Files, places: Iterable[Place], passes: Sequence[str], threads: int = 0) -> None:
        places = list(dict.fromkeys(places))
        if not all(isinstance(place, Place) for place in places):
            raise TypeError(f"expected a list of Place, got {places}")
        self._use(Engine(files, choose_options(places, list(passes or ()), threads)))
        self._places = places

    def _use(self, engine: Engine) -> None:
        self._built = Handles(engine)
        self._inputs = {name: Tensor(handle) for name, handle in self._built.inputs.items()}
        self._outputs = {name: OutputTensor(handle) for name, handle in self._built.outputs.items()}

    @property
    def _handles(self) -> Handles:
        if self._built is None:
            raise RuntimeError("the predictor has no model: call Build first")
        return self._built

    def GetInputNames(self) -> list[str]:
        return list(self._handles.engine.input_names)

    def GetOutputNames(self) -> list[str]:
        return list(self._handles.engine.output_names)

    def GetInput(self, index: int) -> Tensor:
        return self._inputs[_name_at("input", self.GetInputNames(), index)]

    def GetOutput(self, index: int) -> Tensor:
        return self._outputs[_name_at("output", self.GetOutputNames(), index)]

    def GetInputByName(self, name: str) -> Tensor:
        return named("input", self._inputs, name)

    def get_output_by_name(self, name: str) -> Tensor:
        return named("output", self._outputs, name)

    def GetTensor(self, name: str) -> Tensor:
        """An input or an output. What lies between them is not kept."""
        return named("input or output", self._outputs | self._inputs, name)

    def Run(self) -> None:
        with on_chosen_cpus():
            self._handles.run()

    def Clone(self) -> Predictor:
        """Shares the weights, and has tensors of its own."""
        clone = copy.copy(self)
        clone._use(self._handles.engine)
        return clone

    def get_version(self) -> str:
        return "2.12"

    def explain(self) -> str:
        """What became of each valid place, then the compiled plan, one step a line."""
        predictor = self._handles.engine.predictor
        counts = {place.name: count for place, count in predictor._steps_by_place.items()}
        lines = []
        for place in self._places:
            lack = why_lacking(place)
            outcome = f"gives way: {lack}" if lack else f"picked for {counts.get(repr(place), 0)} steps"
            lines.append(f"# {place} {outcome}")
        return "\n".join([*lines, predictor.explain()])

    get_input_names, get_output_names, get_input_by_name = GetInputNames, GetOutputNames, GetInputByName
    get_input, get_output, run = GetInput, GetOutput, Run


def _name_at(kind: str, names: list[str], index: int) -> str:
    if not 0 <= index < len(names):
        raise IndexError(f"there is no {kind} {index}; the model has {len(names)}, numbered from 0")
    return names[index]
