"""Paddle Inference: `paddle.inference`, of Paddle 2 and 3."""

from ._paddle.config import Config, PrecisionType
from ._paddle.dtypes import DataType
from ._paddle.handles import Tensor
from ._paddle.inference import (
    PlaceType,
    Predictor,
    PredictorPool,
    create_predictor,
    get_num_bytes_of_data_type,
    get_version,
)

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_version",
]
