"""Elementwise ops and data movement."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ..base.registry import Attrs, Operand, always, on_float32
from ..tensor.elementwise import BINARY, binary, cast, multiply_add, unary
from ..tensor.movement import concat, expand, gather, reshape, slice_, transpose
from .kernel import GpuKernel, Queue, Tensor, for_each, function_struct, int_struct, ints, kernel

C_TYPES = {np.dtype(name): c for name, c in {"f4": "float", "i4": "int", "i8": "long long", "?": "bool"}.items()}
WORDS = {1: "char", 2: "short", 4: "int", 8: "long long", 16: "int4"}  # by size, for moving elements of any dtype


def strides_of(dims: Sequence[int]) -> list[int]:
    return [prod(dims[axis + 1 :]) for axis in range(len(dims))]


def broadcast_strides(dims: Sequence[int], to: Sequence[int]) -> list[int]:
    return [0] * (len(to) - len(dims)) + [0 if dim == 1 else stride for dim, stride in zip(dims, strides_of(dims))]


def _merge_axes(dims: Sequence[int], *strides: Sequence[int]) -> list[list[int]]:
    """Each axis as [size, *strides], innermost first, without those that have size 1 or continue their neighbour."""
    axes: list[list[int]] = []
    for size, *steps in reversed(list(zip(dims, *strides))):
        if axes and steps == [step * axes[-1][0] for step in axes[-1][1:]]:
            axes[-1][0] *= size
        elif size != 1:
            axes.append([size, *steps])
    return axes or [[1] * (1 + len(strides))]


def _walk(axes: list[list[int]]) -> np.ndarray:
    table = [0] * 40
    for axis, values in enumerate(axes):
        table[axis : 8 * len(values) : 8] = values
    return int_struct([prod(axis[0] for axis in axes), len(axes), *table])


def _broadcast(queue: Queue, name: str, x: list[Tensor], y: Tensor, *args: object) -> None:
    axes = _merge_axes(y.dims, *(broadcast_strides(each.dims, y.dims) for each in (y, *x)))
    for_each(queue, "strided", name, y.count, y.address, *(each.address for each in x), _walk(axes), *args)


def copy(
    queue: Queue, x: Tensor, strides: Sequence[int], y: Tensor, y_strides: Sequence[int] | None = None, origin: int = 0
) -> None:
    """Fill y's dims from x, starting at its element `origin`."""
    size = y.dtype.itemsize
    source, axes = x.address + origin * size, _merge_axes(y.dims, y_strides or strides_of(y.dims), strides)
    pack = 16 // size
    outer = [step for axis in axes[1:] for step in axis[1:]]
    if axes[0][1:] == [1, 1] and not any(n % pack for n in (axes[0][0], *outer)) and (source | y.address) % 16 == 0:
        size, axes = 16, [[axes[0][0] // pack, 1, 1], *([n, a // pack, b // pack] for n, a, b in axes[1:])]
    name = f"convert<{WORDS[size]}, {WORDS[size]}>"
    for_each(queue, "strided", name, prod(axis[0] for axis in axes), y.address, source, _walk(axes))


@kernel(unary, on_float32)
class Unary(GpuKernel):
    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        function = function_struct(self.attrs["function"])
        for_each(queue, "strided", "unary", y.count, y.address, x[0].address, function, np.int32(y.count))


def _has_binary_kernel(operands: Sequence[Operand], attrs: Attrs) -> bool:
    """Integer division and powers stay on the CPU, which reports a zero divisor or a negative exponent."""
    integer = operands[0].dtype in (np.int32, np.int64) and attrs["kind"] not in ("div", "pow")
    is_basic = list(BINARY).index(attrs["kind"]) <= list(BINARY).index("less_equal")
    return is_basic and (integer or on_float32(operands, attrs))


@kernel(binary, _has_binary_kernel)
class Binary(GpuKernel):
    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        kind = np.int32(list(BINARY).index(self.attrs["kind"]))
        _broadcast(queue, f"binary<{C_TYPES[x[0].dtype]}, {C_TYPES[y.dtype]}>", x, y, kind)


@kernel(multiply_add, on_float32)
class MultiplyAdd(GpuKernel):
    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        _broadcast(queue, "multiply_add", x, y)


@kernel(cast, lambda operands, attrs: operands[0].dtype in C_TYPES and attrs["dtype"] in C_TYPES)
class Cast(GpuKernel):
    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        _broadcast(queue, f"convert<{C_TYPES[x[0].dtype]}, {C_TYPES[y.dtype]}>", x, y)


@kernel(reshape, always)
class Reshape(GpuKernel):
    takes_sizes = True

    def view(self, x: list[Tensor], y: Tensor) -> int:
        return 0


@kernel(transpose, always)
class Transpose(GpuKernel):
    def view(self, x: list[Tensor], y: Tensor) -> int | None:
        moved = [axis for axis in self.attrs["order"] if x[0].dims[axis] != 1]
        return 0 if moved == sorted(moved) else None

    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        strides = strides_of(x[0].dims)
        copy(queue, x[0], [strides[axis] for axis in self.attrs["order"]], y)


@kernel(slice_, always)
class Slice(GpuKernel):
    takes_sizes = True

    def _origin(self, x: list[Tensor]) -> int:
        axis, dims = self.attrs["axis"], x[0].dims
        start, _, _ = slice(x[1].integer, x[2].integer, self.attrs.get("step", 1)).indices(dims[axis])
        return start * prod(dims[axis + 1 :])

    def view(self, x: list[Tensor], y: Tensor) -> int | None:
        return self._origin(x) if self.attrs.get("step", 1) == 1 and prod(y.dims[: self.attrs["axis"]]) == 1 else None

    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        strides = strides_of(x[0].dims)
        strides[self.attrs["axis"]] *= self.attrs.get("step", 1)
        copy(queue, x[0], strides, y, origin=self._origin(x))


@kernel(concat, always)
class Concat(GpuKernel):
    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        address = y.address
        for part in x:
            if part.count:
                copy(queue, part, strides_of(part.dims), Tensor(y.dtype, part.dims, address), strides_of(y.dims))
            address += prod(part.dims[self.attrs["axis"] :]) * y.dtype.itemsize


@kernel(expand, always)
class Expand(GpuKernel):
    takes_sizes = True

    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        copy(queue, x[0], broadcast_strides(x[0].dims, y.dims), y)


@kernel(gather, always)
class Gather(GpuKernel):
    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        (table, indices), axis = x, self.attrs["axis"]
        length = table.dims[axis]
        args = y.address, table.address, indices.address, *queue.fault(f"an index is outside [0, {length})")
        sizes = ints(y.count, length, indices.count, prod(table.dims[axis + 1 :]))
        for_each(queue, "strided", f"gather<{WORDS[y.dtype.itemsize]}>", y.count, *args, *sizes)
