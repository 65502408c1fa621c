"""Paddle-Lite: C++'s namespaces `paddle::lite` and `paddle::lite_api`, and Python's `paddlelite.lite`."""

from ._lite import CxxConfig, MobileConfig, Predictor, create_paddle_predictor
from ._lite_places import DataLayoutType, Place, PrecisionType, TargetType
from ._lite_tensor import DDim, Tensor
from ._run_mode import DeviceInfo, PowerMode

CreatePaddlePredictor = create_paddle_predictor

__all__ = [
    "CreatePaddlePredictor",
    "CxxConfig",
    "DDim",
    "DataLayoutType",
    "DeviceInfo",
    "MobileConfig",
    "Place",
    "PowerMode",
    "PrecisionType",
    "Predictor",
    "TargetType",
    "Tensor",
    "create_paddle_predictor",
]
