"""The one Predictor under every Paddle shell, made as tolerant of its inputs as Paddle is.

Paddle checks nothing against what a model declares, and programs rely on that: PaddleOCR's early models declare one
image size and are fed every other.
"""

from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from ...compile import Options
from ...errors import InputError, ModelError
from ...graph.lod import LoDTensor
from ...graph.ports import TensorSpec, require_plain
from ...predictor import Predictor
from .files import Axes, Files, with_free_axes


def lod_of(tensor: Any) -> list[list[int]]:
    return [list(level) for level in tensor.lod] if isinstance(tensor, LoDTensor) else []


def shaped(name: str, array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A buffer's first elements, since Paddle's buffers never shrink."""
    if min(shape, default=0) < 0 or prod(shape) > array.size:
        raise InputError(f"input {name!r}: has shape {list(shape)}, but holds {array.size} {array.dtype} element(s)")
    return array.reshape(-1)[: prod(shape)].reshape(shape)


class Engine:
    """Shared by clones and threads."""

    def __init__(self, files: Files, options: Options) -> None:
        self.predictor = Predictor._with_options(*files, options)
        require_plain(self.predictor.inputs + self.predictor.outputs, "this interface")
        self._inputs = self.predictor.inputs
        self.input_names = [spec.name for spec in self._inputs]
        self.output_names = [spec.name for spec in self.predictor.outputs]
        # The model loaded again, with the axes that have been fed undeclared sizes left free.
        self._freed: tuple[Axes, Predictor] = frozenset(), self.predictor

    def run(self, feeds: Sequence[tuple[np.ndarray, Sequence[Any]]]) -> list[Any]:
        """Takes each input's array and LoD, in order."""
        inputs = [_fitted(spec, *feed) for spec, feed in zip(self._inputs, feeds, strict=True)]
        axes = frozenset(
            (spec.name, axis)
            for spec, tensor in zip(self._inputs, inputs)
            if len(spec.shape) == len(tensor.shape)
            for axis, declared in enumerate(spec.shape)
            if declared not in (None, tensor.shape[axis])
        )
        return self._run_freeing(axes, inputs) if axes else self.predictor.run(inputs)

    def _run_freeing(self, axes: Axes, inputs: list[Any]) -> list[Any]:
        free, predictor = self._freed
        if not axes <= free:
            with suppress(ModelError, OSError):  # the predictor that we have then refuses the input, by name
                predictor = with_free_axes(self.predictor._recipe, free | axes)
                self._freed = free | axes, predictor
        try:
            return predictor.run(inputs)
        except InputError as error:
            name, axis = min(axes)
            raise InputError(f"{error} (axis {axis} of input {name!r} is not of its declared size)") from None


def _fitted(spec: TensorSpec, array: np.ndarray, lod: Sequence[Any]) -> np.ndarray | LoDTensor:
    if {array.dtype.kind, spec.dtype.kind} == {"i", "f"}:  # ids come as either, and models cast them
        with np.errstate(all="ignore"):
            converted = array.astype(spec.dtype)
        array = converted if np.array_equal(converted, array) else array
    if spec.shape[array.ndim :] == (1,):  # ids of [n] for [n, 1]
        array = array[..., None]
    elif array.shape[len(spec.shape) :] == (1,) and spec.has_rank:
        array = array[..., 0]
    if not (spec.lod_level and lod):
        return array
    return LoDTensor(array, lod)
