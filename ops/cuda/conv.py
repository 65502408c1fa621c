"""Convolutions on our own kernels, and plain matrix products on cuBLAS."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ..base.registry import Accepts, Operand, on_fixed_weights, on_float32
from ..image.conv import conv, conv_transpose, is_depthwise
from ..image.window import Window
from ..linear.matmul import dense, matmul
from ..tensor.elementwise import IDENTITY
from .kernel import (
    POINT,
    THREADS,
    GpuKernel,
    Queue,
    Tensor,
    Upload,
    ceil_div,
    epilogue_struct,
    for_each,
    geometry,
    ints,
    kernel,
)
from .strided import broadcast_strides, copy

NO_EPILOGUE = epilogue_struct((0, 0, 0), IDENTITY)


class Weighted(GpuKernel):
    absorbed = (1,)

    def pack(self, w: np.ndarray) -> np.ndarray:
        return w

    def prepare(self, operands: Sequence[Operand], upload: Upload) -> None:
        w, e = operands[1].const, self.attrs["epilogue"]
        assert w is not None
        self.weights = upload(self.pack(w))
        stages = [0 if stage is None else upload(stage.astype(np.float32)) for stage in (e.bias, e.scale, e.shift)]
        self.epilogue = epilogue_struct(stages, e.function)


def _residual(x: list[Tensor]) -> int:
    return x[2].address if len(x) > 2 else 0


def _pad_columns(matrices: np.ndarray) -> np.ndarray:
    return np.pad(matrices, [(0, 0), (0, 0), (0, -matrices.shape[2] % 4)])


def _finish(queue: Queue, sums: int, splits: int, residual: int, y: Tensor, epilogue: np.ndarray) -> None:
    for_each(queue, "conv", "finish", y.count, sums, residual, y.address, epilogue, *ints(y.count, y.dims[-1], splits))


def _tile(pixels: int, outputs: int, processors: int) -> tuple[int, int]:
    """The least padding of the outputs; and tall tiles only where there are still enough of them."""
    if pixels <= 32:
        return 16, 64
    cols = min((64, 32, 16), key=lambda cols: ceil_div(outputs, cols) * (cols + 8))
    return (128 if ceil_div(pixels, 128) * ceil_div(outputs, cols) >= 2 * processors else 64), cols


def _convolve(
    queue: Queue,
    x: Tensor,
    y: Tensor,
    weights: int,
    window: Window,
    groups: int,
    epilogue: np.ndarray = NO_EPILOGUE,
    residual: int = 0,
    planar: bool = False,
) -> None:
    dims = (x.dims[0], *x.dims[2:], x.dims[1]) if planar else x.dims
    pixels, outputs, inputs = prod(y.dims[:3]), y.dims[3] // groups, dims[3] // groups
    depth = inputs * prod(window.size)
    rows, cols = _tile(pixels, outputs, queue.processors)
    grid = ceil_div(pixels, rows), ceil_div(outputs, cols) * groups
    # A few tiles of a deep product would leave most of the chip idle, so the depth is split between blocks too.
    splits = max(min(2 * queue.processors // prod(grid), depth // 48), 1)
    split_depth = ceil_div(depth, 16 * splits) * 16
    splits = ceil_div(depth, split_depth)
    sums = queue.scratch(splits * y.count) if splits > 1 else y.address
    quads = not planar and inputs % 4 == 0 and x.vector_width == 4
    args = x.address, weights, residual, sums, geometry(dims, y.dims, window, groups), epilogue
    name = f"conv<{rows}, {cols}, {str(quads).lower()}>"
    queue.launch("conv", name, (*grid, splits), THREADS, *args, *ints(planar, split_depth))
    if splits > 1:
        _finish(queue, sums, splits, residual, y, epilogue)


def _in_float32(accepts: Accepts) -> Accepts:
    """The CPU's kernels also take weights of half precision."""
    return lambda operands, attrs: accepts(operands, attrs) and operands[1].dtype == np.float32


@kernel(conv, _in_float32(is_depthwise), "depthwise")
class Depthwise(Weighted):
    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        window, width = self.attrs["window"], x[0].vector_width
        name, count = f"depthwise<{width}, {window.size[1] if window.size[1] in (3, 5) else 0}>", y.count // width
        args = x[0].address, self.weights, _residual(x), y.address, geometry(x[0].dims, y.dims, window), self.epilogue
        for_each(queue, "conv", name, count, *args, np.int32(count))


@kernel(conv, _in_float32(on_fixed_weights), "implicit_gemm")
class Conv(Weighted):
    def pack(self, w: np.ndarray) -> np.ndarray:
        return _pad_columns(w.reshape(prod(w.shape[:3]), self.attrs["groups"], -1).swapaxes(0, 1))

    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        window, groups, planar = self.attrs["window"], self.attrs["groups"], self.attrs.get("planar", False)
        _convolve(queue, x[0], y, self.weights, window, groups, self.epilogue, _residual(x), planar)


@kernel(conv_transpose, _in_float32(on_fixed_weights))
class ConvTranspose(Weighted):
    """Each input pixel's whole window is one 1x1 convolution; a second kernel adds up where the windows overlap."""

    def pack(self, w: np.ndarray) -> np.ndarray:
        groups, depth = self.attrs["groups"], w.shape[2]
        return _pad_columns(
            w.reshape(prod(w.shape[:2]), depth, groups, -1).transpose(2, 1, 0, 3).reshape(groups, depth, -1)
        )

    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        window, groups = self.attrs["window"], self.attrs["groups"]
        products = Tensor(y.dtype, (*x[0].dims[:3], prod(window.size) * y.dims[3]))
        products.address = queue.scratch(products.count)
        _convolve(queue, x[0], products, self.weights, POINT, groups)
        args = products.address, y.address, geometry(x[0].dims, y.dims, window, groups), self.epilogue
        for_each(queue, "conv", "overlap_windows", y.count, *args, np.int32(y.count))


@kernel(dense, _in_float32(on_fixed_weights), "cublas")
class Dense(Weighted):
    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        depth, cols = x[1].dims
        queue.gemm(x[0].address, self.weights, y.address, (y.count // cols, depth, cols), (1, 0, 0), False)
        e = self.attrs["epilogue"]
        if len(x) > 2 or e.bias is not None or not e.is_linear:
            _finish(queue, y.address, 1, _residual(x), y, self.epilogue)


def _batched(queue: Queue, x: Tensor, batches: tuple[int, ...]) -> tuple[int, int]:
    """An address and one stride between matrices, which is all that cuBLAS takes."""
    matrix = prod(x.dims[-2:])
    if x.count == matrix:
        return x.address, 0
    if prod(x.dims[:-2]) == prod(batches):
        return x.address, matrix
    spread = Tensor(x.dtype, (*batches, *x.dims[-2:]))
    spread.address = queue.scratch(spread.count)
    copy(queue, x, broadcast_strides(x.dims, spread.dims), spread)
    return spread.address, matrix


@kernel(matmul, on_float32, "cublas")
class Matmul(GpuKernel):
    def run(self, queue: Queue, x: list[Tensor], y: Tensor) -> None:
        (a, a_stride), (b, b_stride) = (_batched(queue, operand, y.dims[:-2]) for operand in x)
        sizes, batches = (y.dims[-2], x[0].dims[-1], y.dims[-1]), (prod(y.dims[:-2]), a_stride, b_stride)
        queue.gemm(a, b, y.address, sizes, batches, self.attrs.get("transpose_b", False))
