"""The vocabulary in which lowerings are written: short ways to add primitives to a graph. It knows no format."""

from collections.abc import Iterable, Sequence
from functools import reduce as fold
from math import prod
from typing import Any

import numpy as np

from ...ops.linear.matmul import matmul
from ...ops.tensor.elementwise import ELEMENTARY, Function, binary, cast, elementary, unary, where
from ...ops.tensor.movement import concat, expand, gather, reshape, size, slice_, transpose
from ...ops.tensor.reductions import reduce, scan
from ...ops.tensor.selection import count_up, gather_along, nonzero, scatter, top_k
from ..errors import ModelError
from ..graph.ir import Graph, Value

Size = Value | int  # a Value here is int64, with dims (1,)
Operand = Value | np.ndarray | float
END = 2**62  # a slice bound beyond any axis
_LONGEST_SIZE_LIST = 32


class Emitter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._origins: dict[tuple[Value, int], tuple[Value, int]] = {}  # or a chain would be followed from each link

    # Arithmetic. A number or an array takes the other operand's dtype.

    def binary(self, kind: str, a: Operand, b: Operand) -> Value:
        dtype = _dtype_of(a, b)
        return self.graph.add(binary, self.tensor(a, dtype), self.tensor(b, dtype), kind=kind)

    def add(self, a: Operand, b: Operand) -> Value:
        return a if isinstance(a, Value) and _is_number(b, 0) else self.binary("add", a, b)

    def sub(self, a: Operand, b: Operand) -> Value:
        return self.binary("sub", a, b)

    def mul(self, a: Operand, b: Operand) -> Value:
        return a if isinstance(a, Value) and _is_number(b, 1) else self.binary("mul", a, b)

    def div(self, a: Operand, b: Operand) -> Value:
        return self.binary("div", a, b)

    def less(self, a: Operand, b: Operand, dtype: Any) -> Value:
        """1 where a < b, and 0 elsewhere."""
        return self.cast(self.binary("less", a, b), dtype)

    def sign(self, x: Value) -> Value:
        return self.sub(self.less(0, x, x.dtype), self.less(x, 0, x.dtype))

    def unary(self, kind: str, x: Value, a: float = 0.0, b: float = 0.0) -> Value:
        """One of FUNCTIONS or ELEMENTARY."""
        if kind in ELEMENTARY:
            return self.graph.add(elementary, x, kind=kind)
        return self.graph.add(unary, x, function=Function(kind, a, b))

    def where(self, condition: Value, a: Operand, b: Operand) -> Value:
        dtype = _dtype_of(a, b)
        return self.graph.add(where, self.cast(condition, bool), self.tensor(a, dtype), self.tensor(b, dtype))

    def logical_not(self, x: Value) -> Value:
        return self.binary("equal", x, 0)

    def cast(self, x: Value, dtype: Any) -> Value:
        return x if x.dtype == dtype else self.graph.add(cast, x, dtype=np.dtype(dtype))

    def reduce(self, kind: str, x: Value, axes: Iterable[int], zero_if_empty: bool = False) -> Value:
        """Leaves the axes, which need not be adjacent, with size 1. `zero_if_empty` is for a mean, in place of NaN."""
        runs: list[list[int]] = []
        for axis in (axes := sorted(set(axes))):
            if runs and runs[-1][1] == axis:
                runs[-1][1] += 1
            else:
                runs.append([axis, axis + 1])
        if kind == "mean" and len(runs) > 1 and x.dtype.kind != "f":  # or each run's mean would be rounded
            return self.cast(self.reduce(kind, self.cast(x, np.float64), axes, True), x.dtype)
        for start, stop in runs:
            more = {"zero_if_empty": True} if zero_if_empty and min(x.dims[start:stop], default=1) <= 0 else {}
            x = self.graph.add(reduce, x, axes=(start, stop), kind=kind, **more)
        return x

    def scan(self, x: Value, axis: int, kind: str = "sum", reverse: bool = False, exclusive: bool = False) -> Value:
        """The running "sum", "prod", "max" or "min"."""
        return self.graph.add(scan, x, axis=axis, kind=kind, reverse=reverse, exclusive=exclusive)

    # Selection. Indices may be of any integer dtype, and one outside [0, length) is an error.

    def top_k(self, x: Value, k: Size, axis: int, largest: bool = True) -> Value:
        """The int64 indices of the k best, best first. Ties go to the lower index, and NaN is the largest."""
        return self.graph.add(top_k, x, k, axis=axis, largest=largest)

    def gather_along(self, x: Value, indices: Value, axis: int) -> Value:
        """One element of x for each index; the indices have x's rank."""
        return self.graph.add(gather_along, x, self.indices(indices), axis=axis)

    def nonzero(self, mask: Value) -> Value:
        """The positions, in row-major order, of the elements that are not 0."""
        return self.graph.add(nonzero, self.cast(mask, bool))

    def scatter(self, x: Value, rows: Value, updates: Value, kind: str = "assign") -> Value:
        """x with updates[i] put in row rows[i], in order, by "assign", "add", "mul", "max" or "min"."""
        return self.graph.add(scatter, x, self.indices(rows), updates, kind=kind)

    def checked(self, indices: Value, length: Size) -> Value:
        """The indices, for a use that would not itself refuse one outside [0, length)."""
        return self.gather(self.count_up(length), indices, 0)

    def flat_indices(self, x: Value, indices: Sequence[Value]) -> Value:
        """Where one index for each leading axis of x points, once those axes are merged. The indices broadcast."""
        flat = self.checked(indices[0], self.size(x, 0)) if len(indices) > 1 else self.indices(indices[0])
        for axis, index in enumerate(indices[1:], 1):
            length = self.reshape(self.pack([self.size(x, axis)]), [])
            flat = self.add(self.mul(flat, length), self.checked(index, self.size(x, axis)))
        return flat

    def indices(self, x: Value) -> Value:
        if x.dtype.kind not in "iu":
            raise ModelError(f"{self.graph.origin}: indices must be integers, got {x.dtype}")
        return self.cast(x, np.int64)

    def from_end(self, indices: Value, length: Operand) -> Value:
        """Indices of which the negative ones count back from `length`, as plain ones."""
        indices = self.indices(indices)
        length = self.reshape(length, []) if isinstance(length, Value) and length.dims == (1,) else length
        return self.where(self.binary("less", indices, 0), self.add(indices, length), indices)

    # Constants

    def tensor(self, x: Operand, dtype: Any) -> Value:
        if isinstance(x, int):
            self.graph.require_int64(x)
        return x if isinstance(x, Value) else self.graph.constant(np.asarray(x).astype(dtype))

    def full(self, sizes: Sequence[Size], fill: Operand, dtype: Any) -> Value:
        return self.expand(self.reshape(self.cast(self.tensor(fill, dtype), dtype), []), sizes)

    def count_up(self, length: Size, dtype: Any = np.int64) -> Value:
        """0, 1, ... length - 1."""
        return self.cast(self.graph.add(count_up, length), dtype)

    # Movement

    def reshape(self, x: Value, sizes: Sequence[Size]) -> Value:
        unchanged = len(sizes) == x.rank and all(dim_of(new) == old for new, old in zip(sizes, x.dims))
        return x if unchanged else self.graph.add(reshape, x, *sizes)

    def expand(self, x: Value, sizes: Sequence[Size]) -> Value:
        return self.graph.add(expand, x, *sizes) if sizes or x.rank else x

    def transpose(self, x: Value, *order: int) -> Value:
        return x if order == tuple(range(x.rank)) else self.graph.add(transpose, x, order=order)

    def move_axis(self, x: Value, source: int, target: int) -> Value:
        order = [axis for axis in range(x.rank) if axis != source]
        return self.transpose(x, *order[:target], source, *order[target:])

    def matmul(self, a: Value, b: Value, transpose_b: bool = False) -> Value:
        return self.graph.add(matmul, a, b, transpose_b=transpose_b)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.graph.add(concat, *parts, axis=axis)

    def gather(self, x: Value, indices: Value, axis: int) -> Value:
        return self.graph.add(gather, x, self.indices(indices), axis=axis)

    def slice(self, x: Value, axis: int, start: Size, stop: Size, step: int = 1) -> Value:
        part = self.graph.add(slice_, x, start, stop, axis=axis, step=step)
        if part.const is None and part.rank == 1 and _is_size_list(part):
            # The fixed sizes in a shape stay constants, whatever its other sizes are.
            origins = [self._origin(part, index) for index in range(part.dims[0])]
            known = [value.const.flat[index] for value, index in origins if value.const is not None]
            if len(known) == len(origins):
                return self.graph.constant(known, part.dtype)
        return part

    def squeeze(self, x: Value, axes: Iterable[int]) -> Value:
        dropped = set(axes)
        if any(x.dims[axis] > 1 for axis in dropped):
            raise ModelError(f"{self.graph.origin}: axes {sorted(dropped)} must have size 1, got {x}")
        return self.reshape(x, [self.size(x, axis) for axis in range(x.rank) if axis not in dropped]) if dropped else x

    def unsqueeze(self, x: Value, axis: int, count: int = 1) -> Value:
        if not count:
            return x
        sizes = self.shape(x)
        return self.reshape(x, [*sizes[:axis], *[1] * count, *sizes[axis:]])

    def flatten(self, x: Value, start: int, stop: int) -> Value:
        """Merges the axes in range(start, stop) into one."""
        if stop == start + 1:
            return x
        sizes = self.shape(x)
        return self.reshape(x, [*sizes[:start], self.product(sizes[start:stop]), *sizes[stop:]])

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """Shapes a vector to broadcast along one axis of a tensor of that rank."""
        length = self.product(self.shape(vector))
        return self.reshape(vector, [length if index == axis else 1 for index in range(rank)])

    def to_nhwc(self, x: Value, planar: bool) -> Value:
        if x.rank != 4:
            raise ModelError(f"{self.graph.origin}: needs an image of rank 4, got {x}")
        return self.transpose(x, 0, 2, 3, 1) if planar else x

    def from_nhwc(self, x: Value, planar: bool) -> Value:
        return self.transpose(x, 0, 3, 1, 2) if planar else x

    # Sizes

    def size(self, x: Value, axis: int) -> Size:
        return x.dims[axis] if x.dims[axis] >= 0 else self.graph.size(x, axis)

    def shape(self, x: Value) -> list[Size]:
        return [self.size(x, axis) for axis in range(x.rank)]

    def compute(self, kind: str, a: Size, b: Size) -> Size:
        """Arithmetic on sizes, or on vectors of them."""
        result = self.binary(kind, a, b)
        return result if result.const is None or result.const.size != 1 else int(result.const.item())

    def replaced(self, n: Size, old: int, new: Size) -> Size:
        """`new` if n is `old`, and otherwise n."""
        if isinstance(n, int):
            return new if n == old else n
        return self.where(self.binary("equal", n, old), new, n)

    def require_size(self, x: Value, axis: int, length: Size) -> Value:
        """x, checked to have that length: now if both are known, and otherwise by a reshape when the model runs."""
        if dim_of(length) == x.dims[axis]:
            return x
        if isinstance(length, int) and x.dims[axis] >= 0:
            raise ModelError(f"{self.graph.origin}: axis {axis} must have size {length}, got {x}")
        return self.reshape(x, [length if index == axis else self.size(x, index) for index in range(x.rank)])

    def product(self, sizes: Sequence[Size]) -> Size:
        fixed = prod(n for n in sizes if isinstance(n, int))
        if abs(fixed) > END:
            raise ModelError(f"{self.graph.origin}: the sizes {list(sizes)} multiply to more than any tensor holds")
        unknown = [n for n in sizes if isinstance(n, Value)]
        return self.mul(fold(self.mul, unknown), fixed) if unknown else fixed

    def pack(self, sizes: Sequence[Size]) -> Value:
        """Sizes as one int64 vector."""
        graph = self.graph
        parts = [n if isinstance(n, Value) else graph.constant([graph.require_int64(n)], np.int64) for n in sizes]
        return self.concat(parts, 0) if parts else self.graph.constant([], np.int64)

    def unpack(self, x: Value) -> list[Size]:
        """A tensor's elements as sizes, each taken from where it was first made, so that unknown ones keep names."""
        if x.rank == 1 and x.dims[0] < 0:  # such as counts[i : i + 1]; the run checks that it is one size
            x = self.reshape(x, [1])
        if not _is_size_list(x):
            raise ModelError(f"{self.graph.origin}: sizes must be a short, fixed number of integers, got {x}")
        return [self._element(*self._origin(x, index)) for index in range(prod(x.dims))]

    def _origin(self, x: Value, index: int) -> tuple[Value, int]:
        origin = self._origins[x, index] = _trace(x, index, self._origins)
        return origin

    def _element(self, x: Value, index: int) -> Size:
        if x.const is not None:
            return int(x.const.flat[index])
        x = self.reshape(self.cast(x, np.int64), [prod(x.dims)])
        return x if x.dims == (1,) else self.graph.add(slice_, x, index, index + 1, axis=0, step=1)


def dim_of(n: Size) -> int | None:
    """The dim that a size stands for, if that is known: a length, or the name of an unknown one."""
    if isinstance(n, int):
        return n if n >= 0 else None
    if n.node and n.node.op is size:
        return n.node.inputs[0].dims[n.node.attrs["axis"]]
    return n.symbol or None


def _dtype_of(a: Operand, b: Operand) -> np.dtype:
    return a.dtype if isinstance(a, Value) else b.dtype if isinstance(b, Value) else np.dtype(np.int64)


def _is_number(x: Operand, number: int) -> bool:
    return isinstance(x, int | float) and x == number


def _is_size_list(x: Value) -> bool:
    return x.dtype in (np.int32, np.int64) and min(x.dims, default=0) >= 0 and prod(x.dims) <= _LONGEST_SIZE_LIST


def _trace(x: Value, index: int, known: dict[tuple[Value, int], tuple[Value, int]]) -> tuple[Value, int]:
    """Follows one element of a list of sizes back through the nodes that only move it."""
    while (node := x.node) and node.inputs and _is_size_list(source := node.inputs[0]):
        if (x, index) in known:
            return known[x, index]
        if node.op is concat and x.rank == 1:
            for source in node.inputs:
                if index < source.dims[0]:
                    break
                index -= source.dims[0]
        elif node.op is slice_ and x.rank == 1:
            start, stop = (bound.const for bound in node.inputs[1:])
            if start is None or stop is None:
                break
            index = range(source.dims[0])[start.item() : stop.item() : node.attrs.get("step", 1)][index]
        elif node.op not in (cast, reshape):
            break
        x = source
    return x, index
