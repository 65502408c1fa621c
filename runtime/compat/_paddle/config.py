"""The configs of Paddle's 1.x predictor and of Paddle Inference, and what they ask of the runtime."""

from __future__ import annotations

import copy
import enum
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...compile import Options
from .. import _gpu
from .engine import Engine
from .files import Files, PathName, buffered_files
from .pass_builder import PassBuilder
from .threads import CapsThreads


class PrecisionType(enum.IntEnum):
    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


@dataclass
class NativeConfig(CapsThreads):
    """`model_dir` wins over the two files."""

    model_dir: PathName = ""
    prog_file: PathName = ""
    param_file: PathName = ""
    use_gpu: bool = False
    device: int = 0
    fraction_of_gpu_memory: float = -1.0
    specify_input_name: bool = False
    _threads: int = field(default=0, init=False, repr=False)

    def _load(self) -> Engine:
        files = Files(os.fspath(self.prog_file), os.fspath(self.param_file) or None)
        device = f"cuda:{self.device}" if self.use_gpu and _gpu.gpu_or_warning() else "cpu"
        options = Options(device, max(self.fraction_of_gpu_memory, 0.0), threads=self._threads)
        return Engine(Files(os.fspath(self.model_dir)) if self.model_dir else files, options)


def _no_effect(flag: str | None = None, value: bool | None = None) -> Callable[..., None]:
    """A method that the manual lists as having no effect. It may record `value`, or its argument, for a getter."""

    def method(self: Config, *arguments: Any, **keywords: Any) -> None:
        """Has no effect: see docs/reference/paddle.md."""
        if flag:
            given = [*arguments, *keywords.values(), True][0]
            self._flags[flag] = bool(given) if value is None else value

    return method


def _getter(flag: str) -> Callable[[Config], bool]:
    return lambda self: self._flags.get(flag, False)


class Config(CapsThreads):
    """Config(), Config(other), Config(folder), Config(program, weights) or Config(folder, prefix)."""

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self, model: Config | PathName = "", params_file: PathName | None = None) -> None:
        self._model_dir = self._prog_file = self._params_file = ""
        self._buffers: Files | None = None
        self._use_gpu, self._device_id, self._pool_mb = False, 0, 100
        self._threads, self._ir_optim, self._builder = 0, True, PassBuilder()
        self._flags = {"mkldnn": True}
        if isinstance(model, Config):
            vars(self).update(copy.deepcopy(vars(model)))
        else:
            self.set_model(model, params_file)

    def set_model(self, model: PathName, params_file: PathName | None = None) -> None:
        model, self._buffers = os.fspath(model), None
        if params_file is None:
            self._model_dir = model
            return
        self._model_dir, self._prog_file, self._params_file = "", model, os.fspath(params_file)
        if os.path.isdir(model):
            stem = os.path.join(model, params_file)
            older = os.path.exists(f"{stem}.pdmodel") and not os.path.exists(f"{stem}.json")
            self._prog_file, self._params_file = stem + (".pdmodel" if older else ".json"), f"{stem}.pdiparams"

    def set_prog_file(self, path: PathName) -> None:
        self._prog_file, self._buffers = os.fspath(path), None

    def set_params_file(self, path: PathName) -> None:
        self._params_file, self._buffers = os.fspath(path), None

    def set_model_buffer(self, prog: bytes, prog_size: int, params: bytes, params_size: int) -> None:
        self._buffers = buffered_files(prog, prog_size, params, params_size)

    def model_dir(self) -> str:
        return self._model_dir

    def prog_file(self) -> str:
        return self._prog_file

    def params_file(self) -> str:
        return self._params_file

    def model_from_memory(self) -> bool:
        return self._buffers is not None

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: int = PrecisionType.Float32
    ) -> None:
        """Without CuPy and a device, warns once and stays on the CPU. A GPU computes in float32 in any mode."""
        self._use_gpu, self._device_id, self._pool_mb = _gpu.gpu_or_warning(), device_id, memory_pool_init_size_mb

    def disable_gpu(self) -> None:
        self._use_gpu = False

    def use_gpu(self) -> bool:
        return self._use_gpu

    def gpu_device_id(self) -> int:
        return self._device_id

    def memory_pool_init_size_mb(self) -> int:
        return self._pool_mb

    def fraction_of_gpu_memory_for_pool(self) -> float:
        """0: memory is taken as it is needed."""
        return 0.0

    def enable_xpu(self, *arguments: Any, **keywords: Any) -> None:
        _gpu.warn_once("there are no kernels for an XPU: running on the CPU")

    def enable_custom_device(self, device_type: str, *arguments: Any, **keywords: Any) -> None:
        _gpu.warn_once(f"there are no kernels for the device {device_type!r}: running on the CPU")

    def enable_onednn_bfloat16(self) -> None:
        """Means precision="int16", which is as fast and more exact."""
        self._flags["bfloat16"] = True

    def enable_onednn_int8(self, *op_types: Any, **keywords: Any) -> None:
        """Means precision="int8", which wins over bfloat16. It chooses its own layers, whatever ops are listed."""
        self._flags["int8"] = True

    enable_mkldnn_bfloat16, enable_mkldnn_int8 = enable_onednn_bfloat16, enable_onednn_int8
    mkldnn_int8_enabled = onednn_int8_enabled = _getter("int8")

    def switch_ir_optim(self, x: bool = True) -> None:
        self._ir_optim = bool(x)

    def ir_optim(self) -> bool:
        return self._ir_optim

    def pass_builder(self) -> PassBuilder:
        return self._builder

    def delete_pass(self, name: str) -> None:
        self._builder.delete_pass(name)

    def switch_specify_input_names(self, x: bool = True) -> None:
        self._flags["specify_input_name"] = bool(x)

    def to_native_config(self) -> NativeConfig:
        files = self._model_dir, self._prog_file, self._params_file
        native = NativeConfig(*files, self._use_gpu, self._device_id, 0.0, self.specify_input_name())
        native._threads = self._threads
        return native

    def summary(self) -> str:
        model = "in memory" if self._buffers else self._model_dir or self._prog_file
        settings = {"model": model, **vars(self._options())}
        return "\n".join(f"{name}: {value}" for name, value in settings.items() if name != "places")

    specify_input_name = _getter("specify_input_name")

    enable_mkldnn = enable_onednn = _no_effect("mkldnn", True)
    disable_mkldnn = disable_onednn = _no_effect("mkldnn", False)
    mkldnn_enabled = onednn_enabled = _getter("mkldnn")
    set_mkldnn_cache_capacity = set_onednn_cache_capacity = set_mkldnn_op = set_onednn_op = _no_effect()
    disable_mkldnn_fc_passes = disable_onednn_fc_passes = _no_effect()
    set_bfloat16_op = exp_disable_mixed_precision_ops = _no_effect()
    enable_memory_optim = enable_profile = switch_ir_debug = set_optim_cache_dir = _no_effect()
    disable_glog_info, glog_info_disabled = _no_effect("quiet", True), _getter("quiet")
    switch_use_feed_fetch_ops, use_feed_fetch_ops_enabled = _no_effect("feed_fetch"), _getter("feed_fetch")
    enable_new_ir, new_ir_enabled = _no_effect("new_ir"), _getter("new_ir")
    enable_new_executor = set_optimization_level = enable_cinn = _no_effect()
    enable_tensorrt_engine, tensorrt_engine_enabled = _no_effect("tensorrt", True), _getter("tensorrt")
    set_trt_dynamic_shape_info = collect_shape_range_info = enable_tuned_tensorrt_dynamic_shape = _no_effect()
    enable_lite_engine, lite_engine_enabled = _no_effect("lite", True), _getter("lite")
    set_xpu_device_id = _no_effect()

    def _options(self) -> Options:
        return Options(
            device=f"cuda:{self._device_id}" if self._use_gpu else "cpu",
            precision="int8" if self._flags.get("int8") else "int16" if self._flags.get("bfloat16") else "float32",
            threads=self._threads,
            passes=self._builder._passes() if self._ir_optim else (),
        )

    def _load(self) -> Engine:
        if not (self._buffers or self._model_dir or self._prog_file):
            raise ValueError("the config names no model: call set_model or set_model_buffer")
        files = Files(self._model_dir) if self._model_dir else Files(self._prog_file, self._params_file or None)
        return Engine(self._buffers or files, self._options())


class AnalysisConfig(Config):
    """The same class under its 1.x name, with that time's defaults."""

    def __init__(self, model: Config | PathName = "", params_file: PathName | None = None) -> None:
        super().__init__(model, params_file)
        if not isinstance(model, Config):
            self._flags = {"feed_fetch": True}
