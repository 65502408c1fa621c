"""The part of onnxruntime.transformers that Optimum imports in order to run a model."""

from typing import Any

import numpy as np

from ...formats.onnx.tensors import DTYPES
from ...late_imports import importing
from ._descriptions import type_name

_DTYPES = {type_name(dtype): dtype for dtype in DTYPES.values()}


class TypeHelper:
    """Translates a NodeArg's `type`."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        if ort_type not in _DTYPES:
            raise ValueError(f"unknown type {ort_type!r}; expected one of {', '.join(_DTYPES)}")
        return _DTYPES[ort_type].type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        with importing():
            import torch
        return getattr(torch, np.dtype(TypeHelper.ort_type_to_numpy_type(ort_type)).name)
