"""Paddle-Lite: C++'s namespaces `paddle::lite` and `paddle::lite_api`, and Python's `paddlelite.lite`."""

from ._paddle.lite.configs import CxxConfig, MobileConfig, create_paddle_predictor
from ._paddle.lite.places import DataLayoutType, Place, PrecisionType, TargetType
from ._paddle.lite.predictor import Predictor
from ._paddle.lite.run_mode import DeviceInfo, PowerMode
from ._paddle.lite.tensor import DDim, Tensor

CreatePaddlePredictor = create_paddle_predictor

# C++ has these in the namespace too.
LITE_POWER_HIGH = PowerMode.LITE_POWER_HIGH
LITE_POWER_LOW = PowerMode.LITE_POWER_LOW
LITE_POWER_FULL = PowerMode.LITE_POWER_FULL
LITE_POWER_NO_BIND = PowerMode.LITE_POWER_NO_BIND
LITE_POWER_RAND_HIGH = PowerMode.LITE_POWER_RAND_HIGH
LITE_POWER_RAND_LOW = PowerMode.LITE_POWER_RAND_LOW

__all__ = [
    "LITE_POWER_FULL",
    "LITE_POWER_HIGH",
    "LITE_POWER_LOW",
    "LITE_POWER_NO_BIND",
    "LITE_POWER_RAND_HIGH",
    "LITE_POWER_RAND_LOW",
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
