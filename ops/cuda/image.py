"""Pooling and resizing."""

import numpy as np

from ..base.registry import on_float32
from ..image.pooling import adaptive_pool, pool
from ..image.resize import resize, sources
from .kernel import POINT, GpuKernel, Queue, Tensor, for_each, geometry, ints, kernel


@kernel(pool, on_float32)
class Pool(GpuKernel):
    def spans(self, axis: int, length: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each output pixel: its first input pixel, their number, and the divisor."""
        window = self.attrs["window"]
        before, after = window.padding(axis, length)
        start = np.arange(count) * window.stride[axis] - before
        stop = start + window.size[axis]
        inside = np.clip(stop, 0, length) - np.clip(start, 0, length)
        divisors = {"inside": inside, "padded": np.maximum(np.minimum(stop, length + after) - start, 0)}
        return np.maximum(start, 0), inside, divisors.get(self.attrs.get("divisor", "inside"), stop - start)

    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        spans = np.concatenate([np.stack(self.spans(i, x[0].dims[1 + i], y.dims[1 + i]), 1) for i in (0, 1)])
        args = y.address, x[0].address, queue.table(spans.astype(np.int32)), geometry(x[0].dims, y.dims, POINT)
        for_each(queue, "image", "pool", y.count, *args, *ints(y.count, self.attrs["kind"] == "mean"))


@kernel(adaptive_pool, on_float32)
class AdaptivePool(Pool):
    def spans(self, axis: int, length: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        edges = np.arange(count + 1) * length
        first = edges[:-1] // count
        inside = -(-edges[1:] // count) - first
        return first, inside, inside


@kernel(resize, on_float32)
class Resize(GpuKernel):
    takes_sizes = True

    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        mode, mapping, steps = self.attrs["mode"], self.attrs["mapping"], self.attrs.get("step") or (None, None)
        table = np.concatenate([sources(x[0].dims[1 + i], y.dims[1 + i], mode, mapping, steps[i]) for i in (0, 1)])
        width = x[0].vector_width
        args = y.address, x[0].address, queue.table(table), geometry(x[0].dims, y.dims, POINT)
        for_each(queue, "image", f"resize<{width}>", y.count // width, *args, *ints(y.count // width, mode == "linear"))
