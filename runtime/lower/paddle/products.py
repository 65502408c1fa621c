"""Paddle's matrix products."""

from math import inf

from ...graph.ir import Value
from ..einsum import einsum
from ..emit import Emitter, Size
from ..guessing import guess
from .op import PaddleOp, lowers
from .quantization import integer_weights, stored_weight

_FIRST_OF_THREE = 9  # as an axis: the first whose size is 3


def _product(e: Emitter, op: PaddleOp, transpose_x: bool, transpose_y: bool) -> Value:
    """With numpy's rule for vectors: a row on the left, a column on the right, and no axis in the result."""
    x = op.input(least_rank=1)
    y = stored_weight(e, op, "Y", x, -1)
    a = e.unsqueeze(x, 0) if x.rank == 1 else x
    b = e.unsqueeze(y, 1) if y.rank == 1 else y
    if transpose_x:
        a = e.transpose(a, *range(a.rank - 2), a.rank - 1, a.rank - 2)
    stored = integer_weights(x, y)
    result = (stored and stored.multiply(e, a, transpose_y)) or e.matmul(a, b, transpose_y)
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
    rows, stored = e.flatten(x, axis, x.rank), integer_weights(x, matrix)
    return (stored and stored.multiply(e, rows)) or e.matmul(rows, matrix)


@lowers("mul")
def _mul(e: Emitter, op: PaddleOp) -> Value:
    y = stored_weight(e, op, "Y", op.input(), -1)
    axis = op.axis("y_num_col_dims", y.rank, 1)
    result = _flat_product(e, op, op.input(), "x_num_col_dims", e.flatten(e.flatten(y, axis, y.rank), 0, axis))
    return e.reshape(result, [*e.shape(result)[:-1], *e.shape(y)[axis:]])


@lowers("fc")
def _fc(e: Emitter, op: PaddleOp) -> Value:
    y, bias = _flat_product(e, op, op.input("Input"), "in_num_col_dims", op.input("W")), op.optional("Bias")
    y = e.add(y, e.along(bias, 0, 1)) if bias else y
    return e.unary("clamp", y, 0.0, inf) if op.choice("activation_type", {"": False, "relu": True}, "") else y


@lowers("addmm")
def _addmm(e: Emitter, op: PaddleOp) -> Value:
    product = e.mul(e.matmul(op.input(), op.input("Y")), op.real("Alpha", 1))
    return e.add(product, e.mul(op.input("Input"), op.real("Beta", 1)))


@lowers("mv")
def _mv(e: Emitter, op: PaddleOp) -> Value:
    return einsum(e, "ij,j->i", [op.input(), op.input("Vec")])


@lowers("dot")
def _dot(e: Emitter, op: PaddleOp) -> Value:
    x = op.input(least_rank=1)
    y = e.reduce("sum", e.mul(x, op.input("Y", rank=x.rank)), [x.rank - 1])
    if x.rank == 1:
        return op.scalar(e.squeeze(y, [0]))
    declared = op.result()
    drops = len(declared.dims) < x.rank if declared and declared.dims else op.program.written_since(2, 5)
    return e.squeeze(y, [x.rank - 1]) if drops else y


@lowers("einsum")
def _einsum(e: Emitter, op: PaddleOp) -> Value:
    return op.scalar(einsum(e, op.text("equation"), op.several("Operands")))


@lowers("bilinear_tensor_product")
def _bilinear(e: Emitter, op: PaddleOp) -> Value:
    y = einsum(e, "bi,oij,bj->bo", [op.input(), op.input("Weight"), op.input("Y")])
    return e.add(y, op.optional("Bias") or 0)


@lowers("cos_sim")
def _cos_sim(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    x, y = (e.flatten(each, 1, each.rank) for each in (op.input(), op.input("Y")))
    x_norm, y_norm = (e.unary("sqrt", e.reduce("sum", e.mul(each, each), [1])) for each in (x, y))
    return {"Out": e.div(e.reduce("sum", e.mul(x, y), [1]), e.mul(x_norm, y_norm)), "XNorm": x_norm, "YNorm": y_norm}


@lowers("kron")
def _kron(e: Emitter, op: PaddleOp) -> Value:
    x, y = op.input(), op.input("Y")
    rank = max(x.rank, y.rank)
    pairs = list(zip(*(e.shape(e.unsqueeze(each, 0, rank - each.rank)) for each in (x, y))))
    x, y = e.reshape(x, [n for m, _ in pairs for n in (m, 1)]), e.reshape(y, [n for _, m in pairs for n in (1, m)])
    return e.reshape(e.mul(x, y), [e.product(pair) for pair in pairs])


def _first_of_three(e: Emitter, op: PaddleOp, x: Value) -> tuple[Value, int]:
    possible = [axis for axis, dim in enumerate(x.dims) if dim == 3 or dim < 0]
    if not possible:
        raise op.error(f"needs an axis of size 3, got {x}")
    likely = x.dims.index(3) if 3 in x.dims else possible[-1]
    if likely == possible[0]:
        return x, likely
    actual: Size = likely
    for axis in reversed([axis for axis in possible if axis < likely]):
        actual = e.where(e.binary("equal", e.size(x, axis), 3), axis, actual)
    return guess(e, x, e.pack([actual]), possible, likely)


@lowers("cross")
def _cross(e: Emitter, op: PaddleOp) -> Value:
    x, axis = op.input(), op.integer("dim", _FIRST_OF_THREE)
    y = op.input("Y", rank=x.rank)
    x, axis = _first_of_three(e, op, x) if axis == _FIRST_OF_THREE else (x, op.wrap(axis, x.rank))

    def turned(each: Value, by: int) -> Value:
        return e.gather(e.require_size(each, axis, 3), e.binary("mod", e.add(e.count_up(3), by), 3), axis)

    return e.sub(e.mul(turned(x, 1), turned(y, 2)), e.mul(turned(x, 2), turned(y, 1)))
