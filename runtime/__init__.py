"""Runs trained models on the process's one thread pool."""

from .errors import InputError, ModelError
from .predictor import Predictor

__all__ = ["InputError", "ModelError", "Predictor"]
