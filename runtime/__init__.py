"""Runs trained models on the process's one thread pool."""

from .errors import InputError, ModelError
from .lod import LoDTensor
from .lower.paddle.custom import custom_op
from .predictor import Predictor

__all__ = ["InputError", "LoDTensor", "ModelError", "Predictor", "custom_op"]
