"""Reductions and normalisations."""

from math import prod

import numpy as np

from ..base.registry import on_float32
from ..tensor.elementwise import BINARY
from ..tensor.normalize import layer_norm, softmax
from ..tensor.reductions import reduce
from .kernel import THREADS, GpuKernel, Queue, Tensor, ceil_div, for_each, ints, kernel


def _threads_for_row(length: int) -> int:
    return min(ceil_div(length, 128) * 32, 1024)


@kernel(reduce, lambda operands, attrs: on_float32(operands, attrs) and attrs["kind"] != "prod")
class Reduce(GpuKernel):
    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        (first, stop), kind, dims = self.attrs["axes"], self.attrs["kind"], x[0].dims
        outer, length, inner = prod(dims[:first]), prod(dims[first:stop]), prod(dims[stop:])
        code = np.int32(list(BINARY).index(kind if kind in ("max", "min") else "add"))
        mean_scale = 1 / length if length else 0 if self.attrs.get("zero_if_empty") else np.nan
        width = min(1 << (inner - 1).bit_length(), 32)
        part_length = 32 * THREADS // width  # 32 elements a thread
        source = x[0].address
        while True:
            parts = max(ceil_div(length, part_length), 1)
            target = y.address if parts == 1 else queue.scratch(y.count * parts)
            scale = np.float32(mean_scale if kind == "mean" and parts == 1 else 1)
            grid, sizes = (outer * parts * ceil_div(inner, width),), ints(length, inner, parts, part_length, width)
            queue.launch("reduce", "reduce", grid, THREADS, target, source, code, scale, *sizes)
            if parts == 1:
                return
            source, length = target, parts


@kernel(softmax, on_float32)
class Softmax(GpuKernel):
    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        length, inner = y.dims[self.attrs["axis"]], prod(y.dims[self.attrs["axis"] + 1 :])
        count, addresses = y.count // length, (y.address, x[0].address)
        if inner == 1 and length >= 16:
            queue.launch("reduce", "softmax_rows", (count,), _threads_for_row(length), *addresses, np.int32(length))
        else:
            for_each(queue, "reduce", "softmax_columns", count, *addresses, *ints(count, length, inner))


@kernel(layer_norm, on_float32)
class LayerNorm(GpuKernel):
    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        length = y.dims[-1]
        args = y.address, *(operand.address for operand in x), np.int32(length), np.float32(self.attrs["epsilon"])
        queue.launch("reduce", "layer_norm", (y.count // length,), _threads_for_row(length), *args)
