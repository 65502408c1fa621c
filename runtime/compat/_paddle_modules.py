"""What `paddle` and `paddlelite` hold after install(): the shells, and the odds and ends that their clients call."""

import importlib
import re
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from . import _gpu, fluid, inference, lite
from ._paddle.inference import VERSION, EagerTensor

# PaddleOCR's inference scripts import these along with its training code. Using one is an error.
_IMPORTED_ONLY = {
    "paddle.io": ["BatchSampler", "DataLoader", "Dataset", "DistributedBatchSampler", "Sampler"],
    "paddle.nn": [],
    "paddle.nn.functional": [],
    "paddle.vision": [],
    "paddle.vision.transforms": ["ColorJitter", "Compose"],
}


def outside_inference(name: str, package: str) -> str:
    return f"{name} is outside inference, which is all that oarlock offers in place of {package}"


def _refuse(name: str) -> NoReturn:
    raise NotImplementedError(outside_inference(name, "paddle"))


def _placeholder(module: str, name: str) -> type:
    return type(name, (), {"__new__": lambda *arguments, **keywords: _refuse(f"{module}.{name}")})


@dataclass(frozen=True)
class CPUPlace:
    pass


@dataclass(frozen=True)
class CUDAPlace:
    device_id: int


class Executor:
    """LAC makes one whether or not it trains."""

    def __init__(self, place: CPUPlace | CUDAPlace | None = None) -> None:
        self.place = place

    def run(self, *arguments: Any, **keywords: Any) -> NoReturn:
        _refuse("Executor.run")


class _CurrentDevice:
    """Clients ask for it to choose a config. The config alone decides where a model runs."""

    def __init__(self) -> None:
        self._name = ""

    def get_device(self) -> str:
        return self._name or ("gpu:0" if _gpu.count_gpus() else "cpu")

    def set_device(self, device: str) -> None:
        gpu = re.fullmatch(r"gpu(?::([0-9]+))?", device)
        if device != "cpu" and not (gpu and int(gpu[1] or 0) < _gpu.count_gpus()):
            raise ValueError(f"there is no device {device!r}; this machine has 'cpu' and {_gpu.count_gpus()} GPU(s)")
        self._name = f"gpu:{gpu[1] or 0}" if gpu else device


def to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> EagerTensor:
    array = np.array(data, dtype)
    is_python_floats = dtype is None and array.dtype == np.float64 and not hasattr(data, "dtype")
    return EagerTensor(array.astype(np.float32) if is_python_floats else array)


def public(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


def contents() -> dict[str, dict[str, Any]]:
    current = _CurrentDevice()
    accelerators = ("cinn", "custom_device", "ipu", "rocm", "xpu")
    build = {
        "is_compiled_with_cuda": lambda: _gpu.count_gpus() > 0,
        **{f"is_compiled_with_{name}": lambda *arguments: False for name in accelerators},
    }
    device = {**build, "get_device": current.get_device, "set_device": current.set_device}
    places = {"CPUPlace": CPUPlace, "CUDAPlace": CUDAPlace}
    core = {**public(fluid), **build, **places}
    modes = dict.fromkeys(["enable_static", "disable_static"], lambda *arguments: None)
    return {
        "paddle": {**device, **places, **modes, "__version__": VERSION, "Tensor": EagerTensor, "to_tensor": to_tensor},
        "paddle.base": {},
        "paddle.base.core": core,
        "paddle.device": {**device, "get_all_custom_device_type": list},
        "paddle.device.cuda": {"device_count": lambda: _gpu.count_gpus()},
        "paddle.distributed": {"get_rank": lambda: 0, "get_world_size": lambda: 1},
        "paddle.fluid": {**core, "Executor": Executor},
        "paddle.fluid.core": core,
        "paddle.inference": public(inference),
        "paddle.utils": {"try_import": lambda name, err_msg=None: importlib.import_module(name)},
        "paddle.version": {
            "full_version": VERSION,
            **dict(zip(("major", "minor", "patch"), VERSION.split("."))),
            **dict.fromkeys(["cuda", "cudnn"], lambda: "False"),  # as Paddle says when it was built without them
        },
        **{module: {name: _placeholder(module, name) for name in names} for module, names in _IMPORTED_ONLY.items()},
        "paddlelite": {"__version__": lite.Predictor().get_version()},
        "paddlelite.lite": public(lite),
    }
