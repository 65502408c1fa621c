"""ONNX's matrix products."""

from collections.abc import Callable

import numpy as np

from ...graph.ir import Value
from ..emit import Emitter
from ..quantized import Unexpanded
from .op import OnnxOp, lowers


def product(
    e: Emitter, x: Value, y: Value, transpose_y: bool = False, multiply: Callable[[Value, Value], Value] | None = None
) -> Value:
    """With numpy's rule for vectors: a row on the left, a column on the right, and no axis in the result."""
    a = e.unsqueeze(x, 0) if x.rank == 1 else x
    b = e.unsqueeze(y, 1) if y.rank == 1 else y
    result = multiply(a, b) if multiply else e.matmul(a, b, transpose_b=transpose_y and y.rank > 1)
    return e.squeeze(result, [axis for axis, side in ((result.rank - 2, x), (result.rank - 1, y)) if side.rank == 1])


def _by_second(e: Emitter, op: OnnxOp, x: Value, transposed: bool = False) -> Value:
    stored = op.unexpanded(1, Unexpanded)
    return (stored and stored.multiply(e, x, transposed)) or product(e, x, op.input(1), transposed)


@lowers("MatMul")
def _matmul(e: Emitter, op: OnnxOp) -> Value:
    return _by_second(e, op, op.input())


@lowers("Gemm", attrs="alpha beta transA transB")
def _gemm(e: Emitter, op: OnnxOp) -> Value:
    a, addend, alpha, beta = op.input(), op.optional(2), op.real("alpha", 1), op.real("beta", 1)
    if op.flag("transA") and a.rank > 1:
        a = e.transpose(a, *range(a.rank - 2), a.rank - 1, a.rank - 2)
    y = _by_second(e, op, a, op.flag("transB"))
    wide = a.dtype if a.dtype.kind == "f" or not (alpha % 1 or beta % 1) else np.float64
    y = e.mul(e.cast(y, wide), alpha)
    return e.cast(e.add(y, e.mul(e.cast(addend, wide), beta)) if addend and beta else y, a.dtype)
