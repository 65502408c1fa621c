"""Runs trained models on the process's one thread pool."""

import importlib as _importlib
import typing as _typing

from .errors import InputError, ModelError
from .graph.lod import LoDTensor
from .late_imports import importing as _importing

__all__ = ["InputError", "LoDTensor", "MetricsCollector", "ModelError", "Predictor", "custom_op"]

if _typing.TYPE_CHECKING:
    from .lower.custom import custom_op
    from .predictor import Predictor
    from .serving.metrics import MetricsCollector
else:
    # These import the pool, which refuses a bad environment. The command has to be running by then, to report it.
    _HOMES = {"MetricsCollector": ".serving.metrics", "Predictor": ".predictor", "custom_op": ".lower.custom"}

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with _importing():
            globals()[name] = getattr(_importlib.import_module(_HOMES[name], __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
