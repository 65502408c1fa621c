"""Paddle's matrix products."""

from math import inf

from ....ops.matmul import matmul
from ...ir import Value
from ..emit import Emitter
from .op import PaddleOp, lowers


def _product(e: Emitter, op: PaddleOp, transpose_x: bool, transpose_y: bool) -> Value:
    """With numpy's rule for vectors: a row on the left, a column on the right, and no axis in the result."""
    x, y = op.input(), op.input("Y")
    a = e.unsqueeze(x, 0) if x.rank == 1 else x
    b = e.unsqueeze(y, 1) if y.rank == 1 else y
    if transpose_x:
        a = e.transpose(a, *range(a.rank - 2), a.rank - 1, a.rank - 2)
    result = e.graph.add(matmul, a, b, transpose_b=transpose_y)
    borrowed = [axis for axis, vector in ((result.rank - 2, x), (result.rank - 1, y)) if vector.rank == 1]
    return op.scalar(e.squeeze(result, [axis for axis in borrowed if result.dims[axis] == 1]))


@lowers("matmul")
def _matmul(e: Emitter, op: PaddleOp) -> Value:
    return e.mul(_product(e, op, op.flag("transpose_X"), op.flag("transpose_Y")), op.real("alpha", 1))


@lowers("matmul_v2", "bmm")
def _matmul_v2(e: Emitter, op: PaddleOp) -> Value:
    return _product(e, op, op.flag("trans_x") and op.input().rank > 1, op.flag("trans_y") and op.input("Y").rank > 1)


def _flat_product(e: Emitter, op: PaddleOp, x: Value, split: str, matrix: Value) -> Value:
    """The axes of x from attribute `split` on form one row."""
    axis = op.integer(split, 1)
    if not 0 < axis < x.rank:
        raise op.refuse(split)
    return e.graph.add(matmul, e.flatten(x, axis, x.rank), matrix, transpose_b=False)


@lowers("mul")
def _mul(e: Emitter, op: PaddleOp) -> Value:
    y = op.input("Y")
    axis = op.axis("y_num_col_dims", y.rank, 1)
    result = _flat_product(e, op, op.input(), "x_num_col_dims", e.flatten(e.flatten(y, axis, y.rank), 0, axis))
    return e.reshape(result, [*e.shape(result)[:-1], *e.shape(y)[axis:]])


@lowers("fc")
def _fc(e: Emitter, op: PaddleOp) -> Value:
    y, bias = _flat_product(e, op, op.input("Input"), "in_num_col_dims", op.input("W")), op.optional("Bias")
    y = e.add(y, e.along(bias, 0, 1)) if bias else y
    return e.unary("clamp", y, 0.0, inf) if op.choice("activation_type", {"": False, "relu": True}, "") else y
