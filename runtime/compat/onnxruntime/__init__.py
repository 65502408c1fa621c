"""ONNX Runtime's Python interface for inference. docs/reference/onnxruntime.md is its manual."""

from . import _build
from ._binding import IOBinding
from ._build import get_build_info, get_version_string, has_collective_ops, preload_dlls
from ._descriptions import ModelMetadata, NodeArg
from ._logging import (
    disable_telemetry_events,
    enable_telemetry_events,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from ._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ._providers import get_all_providers, get_available_providers, get_device
from ._session import InferenceSession
from ._values import OrtValue

__version__ = version = _build.VERSION
package_name, cuda_version = "onnxruntime", ""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "cuda_version",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "has_collective_ops",
    "package_name",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "version",
]
