"""The few cuBLAS calls that we make. Through ctypes, because CuPy's wrappers refuse to be captured in a graph."""

import ctypes
import weakref
from functools import cache
from typing import Any

from cuda.pathfinder import load_nvidia_dynamic_lib

WORKSPACE_BYTES = 4 << 20  # its own, since cuBLAS may not allocate while it is being captured
_OUT_OF_MEMORY = 3
_ONE, _ZERO = ctypes.c_float(1), ctypes.c_float(0)


def _check(status: int, function: Any, arguments: Any) -> int:
    if status:
        raise (MemoryError if status == _OUT_OF_MEMORY else RuntimeError)(f"{function.__name__} gave status {status}")
    return status


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    pointer, integer = ctypes.c_void_p, ctypes.c_int
    matrix = [pointer, integer, ctypes.c_longlong]
    signatures: dict[str, list[Any]] = {
        "cublasCreate_v2": [pointer],
        "cublasDestroy_v2": [pointer],
        "cublasSetStream_v2": [pointer, pointer],
        "cublasSetWorkspace_v2": [pointer, pointer, ctypes.c_size_t],
        "cublasSgemmStridedBatched": [pointer, *[integer] * 5, pointer, *matrix, *matrix, pointer, *matrix, integer],
    }
    for name, arguments in signatures.items():
        getattr(library, name).argtypes, getattr(library, name).errcheck = arguments, _check
    return library


class Cublas:
    """A handle on one stream. Its default mode is true float32, with no TF32."""

    def __init__(self, stream: int, workspace: int) -> None:
        self._handle = ctypes.c_void_p()
        _library().cublasCreate_v2(ctypes.byref(self._handle))
        weakref.finalize(self, _library().cublasDestroy_v2, self._handle).atexit = False
        _library().cublasSetStream_v2(self._handle, stream)
        _library().cublasSetWorkspace_v2(self._handle, workspace, WORKSPACE_BYTES)

    def gemm(
        self, a: int, b: int, y: int, sizes: tuple[int, int, int], batches: tuple[int, int, int], transpose_b: bool
    ) -> None:
        (rows, depth, cols), (count, a_stride, b_stride) = sizes, batches
        # cuBLAS is column-major, so it is asked for the transposed product: y' = b' a'.
        left, right = (b, max(depth, 1) if transpose_b else cols, b_stride), (a, max(depth, 1), a_stride)
        one, zero = ctypes.byref(_ONE), ctypes.byref(_ZERO)
        _library().cublasSgemmStridedBatched(
            self._handle, transpose_b, 0, cols, rows, depth, one, *left, *right, zero, y, cols, rows * cols, count
        )
