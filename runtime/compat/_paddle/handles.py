"""Feed, run and fetch as three calls, with the state between them kept for each caller."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...errors import InputError
from .dtypes import DataType, data_type
from .engine import Engine, lod_of, shaped
from .exchange import RESULTS, Desk, Exchange, Letter

T = TypeVar("T")


def whole_numbers(numbers: Iterable[Any]) -> list[int]:
    return [operator.index(number) for number in numbers]


class Unfed(InputError):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return f"input {self.name!r} has not been fed"


class Contents(NamedTuple):
    """Never changed in place, since a run on another thread may be reading it."""

    array: np.ndarray | None = None
    shape: tuple[int, ...] = ()
    lod: Sequence[list[int]] = ()

    def feed(self, name: str) -> tuple[np.ndarray, Sequence[list[int]]]:
        if self.array is None:
            raise Unfed(name)
        return shaped(name, self.array, self.shape), self.lod


class Tensor:
    """A live view of one input or output of a predictor."""

    def __init__(self, name: str, dtype: np.dtype, exchange: Exchange, is_input: bool) -> None:
        self._name, self._dtype, self._exchange, self._is_input = name, dtype, exchange, is_input

    def _own(self, me: Desk) -> Contents:
        """Only what this caller has fed. It never starts from another's data or LoD."""
        if letter := me.letters.get(self._name):
            return letter.value
        return Contents(**{key: note.value for key, note in me.notes.get(self._name, {}).items()})

    def _peek(self, use: bool = False) -> Contents:
        me, key = self._exchange.desk(), self._name if self._is_input else RESULTS
        if self._is_input and self._name in me.notes:
            return self._own(me)
        offer = self._exchange.find(me, key)
        if not offer:
            return Contents()
        if self._is_input:
            return offer.letter.value
        if use:
            self._exchange.use(me, key, offer.letter)
        return offer.letter.value.get(self._name, Contents())

    def _change(self, **changes: Any) -> None:
        if not self._is_input:  # a run gives an output its contents, whatever they were
            return
        me = self._exchange.desk()
        if "array" in changes or self._name in me.letters:
            me.put(self._name, self._own(me)._replace(**changes))
            me.notes.pop(self._name, None)
        else:
            notes = {key: Letter(value, me.caller.number) for key, value in changes.items()}
            me.notes[self._name] = me.notes.get(self._name, {}) | notes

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
        contents = self._peek(use=True)
        if contents.array is None:
            raise RuntimeError(f"{self._name!r} holds nothing yet: feed the inputs and run the predictor first")
        return shaped(self._name, contents.array, contents.shape)

    def shape(self) -> list[int]:
        if not self._is_input:
            return list(self._peek().shape)
        me = self._exchange.desk()
        if (shape := self._given_shape(me)) is not None:
            return list(shape)
        # An input may be sized once, for every thread to fill.
        shapes = {shape for desk in self._exchange.desks() if (shape := self._given_shape(desk)) is not None}
        if len(shapes) < 2:
            return list(shapes.pop() if shapes else ())
        raise RuntimeError(f"other threads have given {self._name!r} different shapes: give it one on this thread")

    def _given_shape(self, desk: Desk) -> tuple[int, ...] | None:
        letter = desk.letters.get(self._name)
        note = desk.notes.get(self._name, {}).get("shape")
        return letter.value.shape if letter else note.value if note else None

    def lod(self) -> list[list[int]]:
        return [list(level) for level in self._peek().lod]

    def type(self) -> DataType:
        array = self._peek().array
        return data_type(self._dtype if array is None else array.dtype)


class Handles:
    """One predictor's. A clone has its own, on the same engine."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self._exchange = engine, Exchange()
        self.outputs = {
            spec.name: Tensor(spec.name, spec.dtype, self._exchange, False) for spec in engine.predictor.outputs
        }
        self.inputs = {
            spec.name: Tensor(spec.name, spec.dtype, self._exchange, True) for spec in engine.predictor.inputs
        }

    def run(self) -> None:
        me = self._exchange.desk()
        outputs: dict[str, Contents] = {}  # after a failure, so that no earlier result passes for this one
        clients: list[Desk] = []
        try:
            letters, clients = self._exchange.start_run(me, self.inputs)
            fed = {name: _as_noted(letters.get(name), me, name) for name in self.inputs}
            results = self.engine.run([contents.feed(name) for name, contents in fed.items()])
            for name, result in zip(self.engine.output_names, results):
                outputs[name] = Contents(np.asarray(result), result.shape, tuple(lod_of(result)))
        finally:
            letter = me.put(RESULTS, outputs)
            letter.is_kept = not outputs
            for client in clients:
                client.letters[RESULTS] = letter


def _as_noted(letter: Letter | None, me: Desk, name: str) -> Contents:
    """A caller may give the shape or the LoD of an array that another has fed. The later word holds."""
    if not letter:
        return Contents()
    if name not in me.notes:
        return letter.value
    notes = me.notes[name].items()
    newer = {key: note.value for key, note in notes if note.serial > letter.serial or not getattr(letter.value, key)}
    return letter.value._replace(**newer)


class PredictorBase:
    """What the 1.x predictor and Paddle Inference's have in common."""

    def _use(self, engine: Engine) -> None:
        self._engine, self._handles = engine, Handles(engine)

    def get_input_names(self) -> list[str]:
        return list(self._engine.input_names)

    def get_output_names(self) -> list[str]:
        return list(self._engine.output_names)

    def try_shrink_memory(self) -> int:
        """Has no effect, and returns the 0 bytes that it freed: see docs/reference/paddle.md."""
        return 0

    def clear_intermediate_tensor(self) -> None:
        """Has no effect: see docs/reference/paddle.md."""

    def explain(self) -> str:
        """The compiled plan, one step a line."""
        return self._engine.predictor.explain()


def named(kind: str, tensors: dict[str, T], name: str) -> T:
    if name not in tensors:
        raise InputError(f"unknown {kind} {name!r}; the model has {', '.join(map(repr, tensors)) or 'none'}")
    return tensors[name]
