"""Paddle's element types, to and from numpy's."""

import enum

import numpy as np


class DataType(enum.IntEnum):
    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


def data_type(dtype: np.dtype) -> DataType:
    if dtype.name.upper() not in DataType.__members__:
        raise TypeError(f"Paddle's tensors have no {dtype}; expected one of {', '.join(DataType.__members__).lower()}")
    return DataType[dtype.name.upper()]


def numpy_type(dtype: DataType) -> np.dtype:
    """numpy has none for BFLOAT16."""
    return np.dtype(DataType(dtype).name.lower())
