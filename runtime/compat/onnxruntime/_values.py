"""OrtValue, and the arrays that stand for a caller's memory."""

import operator
from collections.abc import Sequence
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...formats.onnx.tensors import BFLOAT16, DTYPES, UNSIGNED_DTYPES, dtype_name
from ...forms.numbers import Bfloat16Form
from ...memory.limit import require_memory
from ._descriptions import type_name

ElementType = DTypeLike | int  # an int is ONNX's number for the dtype
_TAKEN = DTYPES | UNSIGNED_DTYPES
_CODES = {dtype: code for code, dtype in _TAKEN.items()}
_DLPACK_CPU = 1


class OrtValue:
    """A tensor in the CPU's memory. Make one with a class method."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """Shares the array's memory if it is contiguous and aligned, and else copies it."""
        require_cpu(device_type, "an OrtValue")
        if not isinstance(numpy_obj, np.ndarray):
            raise RuntimeError(f"expected a numpy array, got {type(numpy_obj).__name__}")
        _dtype(numpy_obj.dtype)
        if not (numpy_obj.flags.c_contiguous and numpy_obj.flags.aligned):
            require_memory(numpy_obj.nbytes, "an OrtValue")
        return cls(np.require(numpy_obj, requirements=["C", "A", "E"]).view())

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], /, onnx_element_type: int) -> "OrtValue":
        """Takes the array's bits as that type, which must be as wide. It is how uint16 stands for bfloat16."""
        array, dtype = cls.ortvalue_from_numpy(data)._array, _dtype(onnx_element_type)
        if array.itemsize != dtype.itemsize:
            raise RuntimeError(f"an array of {array.dtype} cannot hold {dtype}, whose width differs")
        return cls(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        require_cpu(device_type, "an OrtValue")
        sizes, dtype = _sizes(shape), _dtype(element_type)
        require_memory(prod(sizes) * dtype.itemsize, "an OrtValue")
        return cls(np.zeros(sizes, dtype))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Shares the memory of anything that has `__dlpack__`, such as a PyTorch tensor."""
        if not hasattr(data, "__dlpack__"):
            raise TypeError(f"expected a tensor that has __dlpack__, got {type(data).__name__}")
        array = np.from_dlpack(data)
        if not array.flags.c_contiguous:
            raise RuntimeError("the tensor is not contiguous, so an OrtValue cannot share its memory")
        return cls.ortvalue_from_numpy(array)

    def numpy(self) -> NDArray[Any]:
        """A view of the same memory."""
        return self._array.view()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Overwrites the elements with as many others of the same dtype."""
        if not isinstance(data, np.ndarray | OrtValue):
            raise TypeError(f"expected a numpy array or an OrtValue, got {type(data).__name__}")
        new, old = np.asarray(data), self._array
        if (new.dtype, new.size) != (old.dtype, old.size):
            raise RuntimeError(f"expected {old.size} element(s) of {old.dtype}, got {new.size} of {new.dtype}")
        np.copyto(old, new.reshape(old.shape))

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def element_type(self) -> int:
        return _CODES.get(self._array.dtype, BFLOAT16)

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype) if copy is None else np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0


def require_cpu(device_type: str, subject: str) -> None:
    if device_type != "cpu":
        raise RuntimeError(
            f"{subject} cannot be on the device {device_type!r}: oarlock takes and gives values in the CPU's memory "
            "only, even where the session runs on a GPU"
        )


def value_at(address: int, element_type: ElementType, shape: Sequence[int], subject: str) -> OrtValue:
    """The caller vouches for the memory, and keeps it alive."""
    sizes, dtype, address = _sizes(shape), _dtype(element_type), operator.index(address)
    if 0 in sizes:  # PyTorch gives an empty tensor no address
        return OrtValue(np.empty(sizes, dtype))
    if address <= 0:
        raise RuntimeError(f"{subject}: {address} is not the address of a buffer")
    layout = {"version": 3, "data": (address, False), "typestr": dtype.str, "shape": tuple(sizes)}
    return OrtValue(np.asarray(SimpleNamespace(__array_interface__=layout)).view(dtype))  # bfloat16 has no typestr


def _sizes(shape: Sequence[int]) -> list[int]:
    sizes = list(map(operator.index, shape))
    if any(size < 0 for size in sizes):
        raise RuntimeError(f"the shape {sizes} has a negative size")
    return sizes


def _dtype(element_type: ElementType) -> np.dtype[Any]:
    if isinstance(element_type, int):
        if element_type == BFLOAT16:
            return Bfloat16Form("an OrtValue").dtype
        if element_type not in _TAKEN:
            raise RuntimeError(f"tensors of {dtype_name(element_type)} are not supported")
        return _TAKEN[element_type]
    if (dtype := np.dtype(element_type)) not in _CODES and dtype.name != "bfloat16":
        raise RuntimeError(f"tensors of {dtype} are not supported")
    return dtype
