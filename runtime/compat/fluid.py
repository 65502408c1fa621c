"""Paddle's 1.x predictor: C++'s namespace `paddle`, and Python's `paddle.fluid.core`."""

from ._buffers import PaddleBuf, PaddleTensor
from ._config import AnalysisConfig, NativeConfig
from ._dtypes import DataType as PaddleDType
from ._handles import Tensor as ZeroCopyTensor
from ._paddle_predictor import PaddlePredictor, create_paddle_predictor

CreatePaddlePredictor = create_paddle_predictor

__all__ = [
    "AnalysisConfig",
    "CreatePaddlePredictor",
    "NativeConfig",
    "PaddleBuf",
    "PaddleDType",
    "PaddlePredictor",
    "PaddleTensor",
    "ZeroCopyTensor",
    "create_paddle_predictor",
]
