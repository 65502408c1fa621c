"""Tensors of the numbers that no plan has: the wide unsigned integers, and bfloat16."""

from collections.abc import Sequence

import numpy as np

from ..errors import ModelError
from ..late_imports import importing
from .form import Form
from .vocabulary import Coder


class UnsignedForm(Form):
    """A plan has the same bits, as signed integers."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self.holds, self.signed = dtype, dtype.name, np.dtype(f"i{dtype.itemsize}")

    def packed(self, value: np.ndarray, coder: Coder) -> list[np.ndarray]:
        return [value.view(self.signed)]

    def unpacked(self, arrays: Sequence[np.ndarray], coder: Coder) -> np.ndarray:
        return arrays[0].astype(self.dtype)  # not a view, since an output owns its memory


class Bfloat16Form(Form):
    """A plan has float32, which is rounded as it leaves."""

    holds = "bfloat16"

    def __init__(self, name: str) -> None:
        try:
            with importing():
                import ml_dtypes
        except ImportError as error:
            raise ModelError(f"{name!r} is bfloat16, which needs ml_dtypes, from the extra [bfloat16]") from error
        self.dtype = np.dtype(ml_dtypes.bfloat16)

    def packed(self, value: np.ndarray, coder: Coder) -> list[np.ndarray]:
        return [value.astype(np.float32)]

    def unpacked(self, arrays: Sequence[np.ndarray], coder: Coder) -> np.ndarray:
        with np.errstate(all="ignore"):
            return arrays[0].astype(self.dtype)
