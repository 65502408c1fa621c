"""Paddle Inference's predictor, of versions 2 and 3."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import InputError
from ...graph.lod import LoDTensor
from .config import Config
from .dtypes import DataType, numpy_type
from .engine import lod_of
from .handles import PredictorBase, Tensor, named

VERSION = "3.0.0"  # the first that reads both program formats: clients choose their calls by it


class PlaceType(enum.IntEnum):
    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


class EagerTensor(LoDTensor):
    """As much of paddle.Tensor as carries an array into Predictor.run and out of it."""

    def numpy(self) -> np.ndarray:
        return np.array(self)


class Predictor(PredictorBase):
    """Any number of threads may share one: each gets the results of what it fed, and they run in parallel."""

    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise TypeError(f"expected a Config, got {type(config).__name__}")
        self._use(config._load())

    def get_input_handle(self, name: str) -> Tensor:
        return named("input", self._handles.inputs, name)

    def get_output_handle(self, name: str) -> Tensor:
        return named("output", self._handles.outputs, name)

    def run(self, inputs: Sequence[Any] | None = None) -> list[EagerTensor] | None:
        """Runs on what the handles were fed. Given a list of tensors, runs on those and returns the outputs."""
        if inputs is None:
            self._handles.run()
            return None
        names = self._engine.input_names
        if len(inputs) != len(names):
            raise InputError(f"expected {len(names)} input(s), {names}; got {len(inputs)}")
        results = self._engine.run([(np.asarray(tensor), lod_of(tensor)) for tensor in inputs])
        return [EagerTensor(result, lod_of(result)) for result in results]

    def clone(self) -> Predictor:
        """Shares the weights, and has handles of its own."""
        clone = Predictor.__new__(Predictor)
        clone._use(self._engine)
        return clone


class PredictorPool:
    """`size` predictors that share their weights."""

    def __init__(self, config: Config, size: int = 1) -> None:
        if size < 1:
            raise ValueError(f"size is {size}; expected 1 or more")
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        if not 0 <= index < len(self._predictors):
            raise IndexError(f"there is no predictor {index}; the pool has {len(self._predictors)}, numbered from 0")
        return self._predictors[index]

    retrive = retrieve  # Paddle's spelling until 2.6


def create_predictor(config: Config) -> Predictor:
    """Raises ModelError if the model cannot be loaded."""
    return Predictor(config)


def get_version() -> str:
    return f"version: {VERSION}\ncommit: oarlock\nbranch: oarlock\n"


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    return 2 if dtype == DataType.BFLOAT16 else numpy_type(dtype).itemsize
