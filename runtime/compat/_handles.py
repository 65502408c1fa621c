"""Feed, run and fetch as three calls, with the state between them kept for each thread."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..errors import InputError
from ._dtypes import DataType, data_type
from ._engine import Engine, lod_of, shaped
from ._mailbox import Mailbox

T = TypeVar("T")


def whole_numbers(numbers: Iterable[Any]) -> list[int]:
    return [operator.index(number) for number in numbers]


class Contents(NamedTuple):
    """Never changed in place, since a run on another thread may be reading it."""

    array: np.ndarray | None = None
    shape: tuple[int, ...] = ()
    lod: Sequence[list[int]] = ()

    def feed(self, name: str) -> tuple[np.ndarray, Sequence[list[int]]]:
        if self.array is None:
            raise InputError(f"input {name!r} has not been fed")
        return shaped(name, self.array, self.shape), self.lod


class Tensor:
    """A live view of one input or output of a predictor."""

    def __init__(self, name: str, dtype: np.dtype, outputs: Iterable[Tensor] = ()) -> None:
        self._name, self._dtype = name, dtype
        self._box: Mailbox[Contents] = Mailbox()
        self._outputs = list(outputs)  # that a run makes from this one

    def _peek(self) -> Contents:
        return self._box.peek() or Contents()

    def _change(self, **changes: Any) -> None:
        self._box.put(self._peek()._replace(**changes))
        for output in self._outputs:
            output._box.forget_if_taken()

    def reshape(self, shape: Iterable[int]) -> None:
        self._change(shape=tuple(whole_numbers(shape)))

    def copy_from_cpu(self, data: np.ndarray) -> None:
        """The array gives the shape and the dtype too."""
        self.share_external_data(np.array(data, order="C"))

    def share_external_data(self, data: Any) -> None:
        """Like copy_from_cpu, but each run reads the caller's own array."""
        array = np.asarray(data)
        data_type(array.dtype)
        self._change(array=array, shape=array.shape)

    def set_lod(self, lod: Iterable[Iterable[int]]) -> None:
        self._change(lod=tuple(whole_numbers(level) for level in lod))

    def copy_to_cpu(self) -> np.ndarray:
        return self._read().copy()

    def _read(self) -> np.ndarray:
        # Looking at an input must not use it up.
        contents = self._box.peek() if self._outputs else self._box.take()
        if contents is None or contents.array is None:
            raise RuntimeError(f"{self._name!r} holds nothing yet: feed the inputs and run the predictor first")
        return shaped(self._name, contents.array, contents.shape)

    def shape(self) -> list[int]:
        return list(self._peek().shape)

    def lod(self) -> list[list[int]]:
        return [list(level) for level in self._peek().lod]

    def type(self) -> DataType:
        array = self._peek().array
        return data_type(self._dtype if array is None else array.dtype)


class Handles:
    """One predictor's. A clone has its own, on the same engine."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.outputs = {spec.name: Tensor(spec.name, spec.dtype) for spec in engine.predictor.outputs}
        self.inputs = {
            spec.name: Tensor(spec.name, spec.dtype, self.outputs.values()) for spec in engine.predictor.inputs
        }

    def run(self) -> None:
        fed = {name: handle._box.take() or Contents() for name, handle in self.inputs.items()}
        results = self.engine.run([contents.feed(name) for name, contents in fed.items()])
        for name, result in zip(self.engine.output_names, results):
            self.outputs[name]._box.put(Contents(np.asarray(result), result.shape, tuple(lod_of(result))))


class PredictorBase:
    """What the 1.x predictor and Paddle Inference's have in common."""

    def _use(self, engine: Engine) -> None:
        self._engine, self._handles = engine, Handles(engine)

    def get_input_names(self) -> list[str]:
        return list(self._engine.input_names)

    def get_output_names(self) -> list[str]:
        return list(self._engine.output_names)

    def try_shrink_memory(self) -> int:
        """Has no effect, and returns the 0 bytes that it freed: see docs/paddle.md."""
        return 0

    def clear_intermediate_tensor(self) -> None:
        """Has no effect: see docs/paddle.md."""

    def explain(self) -> str:
        """The compiled plan, one step a line."""
        return self._engine.predictor.explain()


def named(kind: str, tensors: dict[str, T], name: str) -> T:
    if name not in tensors:
        raise InputError(f"unknown {kind} {name!r}; the model has {', '.join(map(repr, tensors)) or 'none'}")
    return tensors[name]
