"""The PIR ops that no ProgramDesc op matches."""

from collections.abc import Callable

import numpy as np

from ...graph.ir import Value
from ..emit import END, Emitter
from ..paddle.op import LOWERINGS, PaddleOp, Translate, lowers
from .spellings import SPELLINGS, spell


def lowers_new(name: str, operands: str = "X", results: str = "", /, **names: str) -> Callable[[Translate], Translate]:
    """The lowering is listed under the op's full name, which no ProgramDesc op has."""
    SPELLINGS[name] = spell(f"pd_op.{name}", operands, results, **names)
    return lowers(f"pd_op.{name}")


@lowers_new("full_int_array", "")
def _full_int_array(e: Emitter, op: PaddleOp) -> Value:
    return e.tensor(np.array(op.integers("value"), np.int64), op.dtype("dtype", np.int64))


@lowers_new("full_like", "X Value")
def _full_like(e: Emitter, op: PaddleOp) -> Value:
    like = op.input()
    return e.full(e.shape(like), op.input("Value"), op.dtype("dtype", like.dtype))


@lowers_new("shape64")
def _shape64(e: Emitter, op: PaddleOp) -> Value:
    return e.pack(e.shape(op.input()))


@lowers_new("arange", "Start End Step")
def _arange(e: Emitter, op: PaddleOp) -> Value:
    """The bounds may be wider than the result."""
    values = LOWERINGS["range"].translate(e, op)
    return e.cast(values, op.dtype("dtype", values.dtype))


@lowers_new("masked_fill", "X Mask Value")
def _masked_fill(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return e.where(op.input("Mask"), e.cast(op.input("Value"), x.dtype), x)


@lowers_new("linear_v2", "X Y Bias", transpose_weight="trans_y")
def _linear(e: Emitter, op: PaddleOp) -> Value:
    return e.add(LOWERINGS["matmul_v2"].translate(e, op), op.optional("Bias") or 0)


@lowers_new("swiglu", "X Y")
def _swiglu(e: Emitter, op: PaddleOp) -> Value:
    """With one operand, its two halves."""
    x, y = op.input(least_rank=1), op.optional("Y")
    if y is None:
        half = e.compute("div", e.size(x, x.rank - 1), 2)
        x, y = e.slice(x, x.rank - 1, 0, half), e.slice(x, x.rank - 1, half, END)
    return e.mul(e.unary("swish", x, 1.0), y)


@lowers_new("rint")
def _rint(e: Emitter, op: PaddleOp) -> Value:
    return e.unary("round_even", op.input())


@lowers_new("trunc_divide", "X Y")
def _trunc_divide(e: Emitter, op: PaddleOp) -> Value:
    quotient = e.div(op.input(), op.input("Y"))
    return e.unary("trunc", quotient) if quotient.dtype.kind == "f" else quotient
