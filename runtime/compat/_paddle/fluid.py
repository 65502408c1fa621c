"""Paddle's 1.x predictor."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np

from ...errors import InputError
from .buffers import PaddleTensor
from .config import Config, NativeConfig
from .engine import Engine, lod_of
from .handles import PredictorBase, Tensor, named

_log = logging.getLogger("oarlock")


class PaddlePredictor(PredictorBase):
    """Any number of threads may share one. Inputs match by position, unless the config asked for their names."""

    def __init__(self, engine: Engine, by_name: bool) -> None:
        self._use(engine)
        self._by_name = by_name

    def Run(self, inputs: Sequence[PaddleTensor], outputs: list[PaddleTensor], batch_size: int = -1) -> bool:
        """Replaces the contents of `outputs`. A wrong number of inputs is logged and gives False; all else raises."""
        names = self._engine.input_names
        if len(inputs) != len(names):
            _log.error("expected %d input(s), %s; got %d", len(names), names, len(inputs))
            return False
        tensors = {tensor.name: tensor for tensor in inputs} if self._by_name else dict(zip(names, inputs))
        if tensors.keys() != set(names):
            raise InputError(f"expected inputs named {names}; got {[tensor.name for tensor in inputs]}")
        results = self._engine.run([(tensors[name]._view(name), tensors[name].lod) for name in names])
        outputs[:] = [_owning(name, result) for name, result in zip(self._engine.output_names, results)]
        return True

    def run(self, inputs: Sequence[PaddleTensor]) -> list[PaddleTensor]:
        """The outputs, or none if the number of inputs is wrong."""
        outputs: list[PaddleTensor] = []
        self.Run(inputs, outputs)
        return outputs

    def Clone(self) -> PaddlePredictor:
        """Shares the weights."""
        return PaddlePredictor(self._engine, self._by_name)

    clone = Clone

    def get_input_tensor_shape(self) -> dict[str, list[int]]:
        """As the model declares them, with -1 for a size that is not fixed."""
        specs = self._engine.predictor.inputs
        return {spec.name: [-1 if size is None else size for size in spec.shape] for spec in specs}

    def get_input_tensor(self, name: str) -> Tensor:
        return named("input", self._handles.inputs, name)

    def get_output_tensor(self, name: str) -> Tensor:
        return named("output", self._handles.outputs, name)

    def zero_copy_run(self) -> bool:
        self._handles.run()
        return True


def _owning(name: str, result: np.ndarray) -> PaddleTensor:
    tensor = PaddleTensor(result, name, lod_of(result), copy=False)
    tensor.data._is_lent = False  # nothing else holds a run's result
    return tensor


def create_paddle_predictor(config: NativeConfig | Config) -> PaddlePredictor | None:
    """None for a NativeConfig that names no model. Raises ModelError if the model cannot be loaded."""
    if isinstance(config, Config):
        return PaddlePredictor(config._load(), config.specify_input_name())
    if not isinstance(config, NativeConfig):
        raise TypeError(f"expected a NativeConfig or an AnalysisConfig, got {type(config).__name__}")
    if not (config.model_dir or config.prog_file):
        _log.error("the config names no model: set model_dir, or prog_file and param_file")
        return None
    return PaddlePredictor(config._load(), config.specify_input_name)
