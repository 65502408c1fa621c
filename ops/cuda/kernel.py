"""The base of every GPU kernel, what it is given, and the structs that common.cuh declares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Protocol

import numpy as np

from ..base.registry import Accepts, Op, Operand
from ..image.window import Window
from ..tensor.elementwise import Function

THREADS = 256
Upload = Callable[[np.ndarray], int]  # puts an array on the device for as long as the model lives


@dataclass(slots=True)
class Tensor:
    """A run's value: on the device at `address`, or on the host in `const`."""

    dtype: np.dtype
    dims: tuple[int, ...]
    address: int = 0
    const: np.ndarray | None = None
    block: Any = None  # keeps the device memory reserved
    symbol: int = 0  # shape rules read it; a run's sizes are all known

    @property
    def count(self) -> int:
        return prod(self.dims)

    @property
    def integer(self) -> int:
        assert self.const is not None
        return int(self.const.item())

    @property
    def vector_width(self) -> int:
        """How many floats of the last axis a thread can load at once."""
        return 4 if self.dims[-1] % 4 == 0 and self.address % 16 == 0 else 1


class Queue(Protocol):
    """One run's stream. Nothing here waits for the GPU."""

    processors: int

    def launch(self, unit: str, name: str, grid: tuple[int, ...], threads: int, *args: Any) -> None:
        """A Python int among the arguments is a device address."""

    def scratch(self, floats: int) -> int:
        """Device memory that lasts until the step ends."""

    def table(self, array: np.ndarray) -> int:
        """Scratch that holds an array which depends on shapes alone."""

    def fault(self, message: str) -> tuple[int, np.int32]:
        """Where a kernel writes, and what, to make the run fail with this message."""

    def gemm(
        self, a: int, b: int, y: int, sizes: tuple[int, int, int], batches: tuple[int, int, int], transpose_b: bool
    ) -> None:
        """Row-major y = a b. sizes: rows, depth, cols. batches: how many, and a's and b's strides between them."""


class GpuKernel:
    """Its op's shape rule has checked the operands, and the output is not empty."""

    takes_sizes = False  # every input but the first is a size, which stays on the host
    absorbed: tuple[int, ...] = ()  # the constant inputs that prepare() has uploaded in a form of its own

    def __init__(self, **attrs: Any) -> None:
        self.attrs = attrs

    def prepare(self, operands: Sequence[Operand], upload: Upload) -> None:
        pass

    def view(self, x: list[Tensor], y: Tensor) -> int | None:
        """If the output lies in the first input as it is, the element at which it starts."""
        return None

    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        raise NotImplementedError


def kernel(op: Op, accepts: Accepts, name: str = "") -> Callable[[type[GpuKernel]], type[GpuKernel]]:
    def register(build: type[GpuKernel]) -> type[GpuKernel]:
        op.kernel(name or op.name, build, accepts, device="cuda")
        return build

    return register


def ceil_div(n: int, unit: int) -> int:
    return -(-n // unit)


def for_each(queue: Queue, unit: str, name: str, count: int, *args: Any) -> None:
    """Launch a thread for each of `count` elements."""
    queue.launch(unit, name, (ceil_div(count, THREADS),), THREADS, *args)


def ints(*values: int) -> list[np.int32]:
    return [np.int32(value) for value in values]


def int_struct(values: Sequence[int]) -> np.ndarray:
    """A struct of ints: a one-element array is passed by value."""
    return np.array(values, np.int32).view(np.dtype([("values", np.int32, len(values))]))


_FUNCTION = [("kind", "i4"), ("a", "f4"), ("b", "f4")]
_EPILOGUE = np.dtype([("bias", "u8"), ("scale", "u8"), ("shift", "u8"), *_FUNCTION], align=True)


def function_struct(function: Function) -> np.ndarray:
    return np.array([(function.code, function.a, function.b)], _FUNCTION)


def epilogue_struct(addresses: Sequence[int], function: Function) -> np.ndarray:
    return np.array([(*addresses, function.code, function.a, function.b)], _EPILOGUE)


def geometry(x: Sequence[int], y: Sequence[int], window: Window, groups: int = 1) -> np.ndarray:
    """From the NHWC dims of the input and the output."""
    values = [x[0], x[3], y[3], groups]
    for axis in (0, 1):
        length = x[1 + axis]
        values += [length, y[1 + axis], window.size[axis], window.stride[axis], window.dilation[axis]]
        values.append(window.padding(axis, length)[0])
    return int_struct(values)


POINT = Window((1, 1))
