"""Paddle's 1.x predictor: C++'s namespace `paddle`, and Python's `paddle.fluid.core`."""

from ._paddle.buffers import PaddleBuf, PaddleTensor
from ._paddle.config import AnalysisConfig, NativeConfig
from ._paddle.dtypes import DataType as PaddleDType
from ._paddle.fluid import PaddlePredictor, create_paddle_predictor
from ._paddle.handles import Tensor as ZeroCopyTensor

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
