"""Paddle's ops on diagonals and triangles, and the inverse."""

import numpy as np

from ....ops.tensor.calls import Inverse
from ...graph.ir import Value
from ..einsum import diagonal
from ..emit import Emitter, Size
from ..foreign import call
from .op import PaddleOp, lowers
from .padding import pad_constant


def _offsets(e: Emitter, rows: Size, cols: Size) -> Value:
    """How far each element of a matrix lies above the diagonal."""
    return e.sub(e.count_up(cols), e.unsqueeze(e.count_up(rows), 1))


@lowers("eye")
def _eye(e: Emitter, op: PaddleOp) -> Value:
    rows, cols = op.size("num_rows"), op.size("num_columns", -1)
    return e.cast(e.binary("equal", _offsets(e, rows, e.replaced(cols, -1, rows)), 0), op.dtype("dtype", np.float32))


@lowers("tril_triu")
def _triangle(e: Emitter, op: PaddleOp) -> Value:
    x, edge = op.input(least_rank=2), op.integer("diagonal", 0)
    offsets = _offsets(e, *e.shape(x)[-2:])
    inside = e.binary("less_equal", offsets, edge) if op.flag("lower") else e.binary("less_equal", edge, offsets)
    return e.where(inside, x, 0)


def _embedded(e: Emitter, x: Value, offset: int, fill: float = 0) -> Value:
    """The last axis becomes a diagonal of two."""
    last = x.rank - 1
    x = pad_constant(e, x, last, max(offset, 0), max(-offset, 0), 0)
    side = e.size(x, last)
    return e.where(e.binary("equal", _offsets(e, side, side), offset), e.unsqueeze(x, last), fill)


@lowers("diag", "diag_v2")
def _diag(e: Emitter, op: PaddleOp) -> Value:
    x = op.input("Diagonal" if op.type == "diag" else "X")
    offset, fill = op.integer("offset", 0), op.real("padding_value", 0)
    return diagonal(e, x, 0, 1, offset) if x.rank == 2 else _embedded(e, e.along(x, 0, 1), offset, fill)


@lowers("diag_embed")
def _diag_embed(e: Emitter, op: PaddleOp) -> Value:
    y = _embedded(e, op.input("Input", least_rank=1), op.integer("offset", 0))
    sources = {op.axis("dim1", y.rank, -2): y.rank - 2, op.axis("dim2", y.rank, -1): y.rank - 1}
    if len(sources) < 2:
        raise op.refuse("dim2")
    order = list(range(y.rank - 2))
    for axis in sorted(sources):
        order.insert(axis, sources[axis])
    return e.transpose(y, *order)


@lowers("diagonal", "trace")
def _diagonal(e: Emitter, op: PaddleOp) -> Value:
    x = op.input("Input")
    first, second = (op.axis(f"axis{k}", x.rank, op.integer(f"dim{k}", k - 1)) for k in (1, 2))
    if first == second:
        raise op.error(f"needs two different axes, got {first} twice")
    y = diagonal(e, x, first, second, op.integer("offset", 0))
    return y if op.type == "diagonal" else op.scalar(e.squeeze(e.reduce("sum", y, [y.rank - 1]), [y.rank - 1]))


@lowers("inverse", output="Output")
def _inverse(e: Emitter, op: PaddleOp) -> Value:
    """By numpy. A thin-plate spline inverts a constant, which costs a run nothing."""
    x = op.input("Input", least_rank=2)
    if x.dtype not in (np.float32, np.float64):
        raise op.error(f"needs float32 or float64, got {x}")
    x = e.require_size(x, x.rank - 1, e.size(x, x.rank - 2))
    if x.const is not None:
        try:
            return e.graph.constant(Inverse()(x.const), x.dtype)
        except np.linalg.LinAlgError:
            raise op.error("its matrix is singular") from None
    (y,) = call(e, Inverse(), [x], [(x.dtype, (-1,) * x.rank)])
    return e.reshape(y, e.shape(x))
