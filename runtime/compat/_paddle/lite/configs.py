"""Paddle-Lite's configs, and the predictor that is made from one."""

import os
from collections.abc import Iterable

from ..files import Files, PathName, buffered_files
from ..threads import thread_count
from .places import Place, TargetType
from .predictor import Predictor, named_files
from .run_mode import DeviceInfo, PowerMode


class _ConfigBase:
    def __init__(self) -> None:
        self._model_dir = self._model_file = self._param_file = ""
        self._buffers: Files | None = None
        self._places = [Place(TargetType.kHost)]
        self._passes: list[str] = []
        self._threads = 0  # until it is set
        self._power_mode: PowerMode | None = None

    def set_model_dir(self, path: PathName) -> None:
        self._model_dir = os.fspath(path)

    def model_dir(self) -> str:
        return self._model_dir

    def is_model_from_memory(self) -> bool:
        return self._buffers is not None

    def set_threads(self, threads: int) -> None:
        """The most cores that one run may use. Left alone, a run uses all that are free."""
        self._threads = thread_count(threads)

    def threads(self) -> int:
        return self._threads or 1

    def set_power_mode(self, mode: PowerMode) -> None:
        """Making a predictor then sets the process's run mode, with as many cores as that mode has."""
        self._power_mode = PowerMode(mode)

    def power_mode(self) -> PowerMode:
        return PowerMode.LITE_POWER_NO_BIND if self._power_mode is None else self._power_mode


class CxxConfig(_ConfigBase):
    """For a Paddle model. The valid places are kHost alone until they are set."""

    def set_model_file(self, path: PathName) -> None:
        self._model_file = os.fspath(path)

    def model_file(self) -> str:
        return self._model_file

    def set_param_file(self, path: PathName) -> None:
        self._param_file = os.fspath(path)

    def param_file(self) -> str:
        return self._param_file

    def set_model_buffer(self, model: bytes, model_size: int, params: bytes, params_size: int) -> None:
        self._buffers = buffered_files(model, model_size, params, params_size)

    def set_valid_places(self, places: Iterable[Place]) -> None:
        self._places = list(places)

    def set_passes_internal(self, passes: Iterable[str]) -> None:
        self._passes = list(passes)


class MobileConfig(_ConfigBase):
    """Name the Paddle model here: a .nb file is refused, with an error that says so."""

    def set_model_from_file(self, path: PathName) -> None:
        self._model_file = os.fspath(path)

    def set_model_from_buffer(self, model: bytes) -> None:
        self._buffers = Files(bytes(model))


def create_paddle_predictor(config: CxxConfig | MobileConfig) -> Predictor:
    """Raises ModelError if the model cannot be loaded."""
    if not isinstance(config, _ConfigBase):
        raise TypeError(f"expected a CxxConfig or a MobileConfig, got {type(config).__name__}")
    predictor = Predictor()
    files = config._buffers or named_files(config._model_dir, config._model_file, config._param_file)
    predictor._build(files, config._places, config._passes, config._threads)
    if config._power_mode is not None:
        DeviceInfo.SetRunMode(config._power_mode, os.cpu_count() or 1)
    return predictor
