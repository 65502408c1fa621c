"""Paddle's elementwise arithmetic, comparisons, logic and casts."""

from functools import reduce

import numpy as np

from ...ir import Value
from ..emit import Emitter, Operand
from .op import PaddleOp, lowers

_COMPARISONS = {"equal": "equal", "not_equal": "not_equal", "less_than": "less", "less_equal": "less_equal"}
_MIRRORED = {"greater_than": "less", "greater_equal": "less_equal"}
_LOGIC = {"logical_and": "min", "logical_or": "max", "logical_xor": "not_equal"}


def _aligned(e: Emitter, op: PaddleOp) -> tuple[Value, Value]:
    """The operand of lower rank lines up with the other's axes from `axis` on; -1 is numpy's rule."""
    x, y, axis = op.input(), op.input("Y"), op.integer("axis", -1)
    rank = max(x.rank, y.rank)
    if axis == -1 or x.rank == y.rank:
        return x, y
    room = rank - op.wrap(axis, rank + 1)

    def placed(operand: Value) -> Value:
        if operand.rank == rank or operand.rank == 0:
            return operand
        operand = e.squeeze(operand, range(room, operand.rank))  # old files let trailing ones overhang
        return e.unsqueeze(operand, operand.rank, room - operand.rank)

    return placed(x), placed(y)


@lowers(*(f"elementwise_{kind}" for kind in ("add", "sub", "mul", "div", "max", "min", "pow")))
def _elementwise(e: Emitter, op: PaddleOp) -> Value:
    return e.binary(op.type.removeprefix("elementwise_"), *_aligned(e, op))


@lowers("elementwise_floordiv", "elementwise_mod")
def _integer_division(e: Emitter, op: PaddleOp) -> Value:
    x, y = _aligned(e, op)
    if x.dtype.kind == "f":
        raise op.error(f"is supported for integers only, got {x.dtype}")
    is_mod = op.type == "elementwise_mod"
    quotient = e.div(x, y)
    # Both once truncated: the remainder has floored since 2.0, and the quotient since 2.6.
    if op.program.written_since(2, 0 if is_mod else 6):
        remainder = e.sub(x, e.mul(quotient, y))
        signs_differ = e.cast(e.binary("not_equal", e.less(remainder, 0, x.dtype), e.less(y, 0, x.dtype)), x.dtype)
        quotient = e.sub(quotient, e.mul(signs_differ, e.cast(e.binary("not_equal", remainder, 0), x.dtype)))
    return e.sub(x, e.mul(quotient, y)) if is_mod else quotient


@lowers(*_COMPARISONS, *_MIRRORED)
def _compare(e: Emitter, op: PaddleOp) -> Value:
    x, y = (e.cast(x, np.int32) if x.dtype == bool else x for x in _aligned(e, op))
    return e.binary(_MIRRORED[op.type], y, x) if op.type in _MIRRORED else e.binary(_COMPARISONS[op.type], x, y)


def _truth(e: Emitter, x: Value) -> Value:
    """As 0 or 1 in int32, for which there are native loops."""
    return e.cast(e.cast(x, bool), np.int32)


@lowers(*_LOGIC)
def _logical(e: Emitter, op: PaddleOp) -> Value:
    return e.cast(e.binary(_LOGIC[op.type], _truth(e, op.input()), _truth(e, op.input("Y"))), bool)


@lowers("logical_not")
def _logical_not(e: Emitter, op: PaddleOp) -> Value:
    return e.binary("equal", _truth(e, op.input()), 0)


def _parameter(e: Emitter, op: PaddleOp, name: str, default: float | None, slot: str) -> Operand:
    """A number that an input may override, in X's dtype."""
    number, tensor = op.real(name, default), op.optional(slot)
    if tensor is None:
        return number
    return e.reshape(e.cast(tensor, op.input().dtype), []) if tensor.const is None else tensor.const.item()


@lowers("scale")
def _scale(e: Emitter, op: PaddleOp) -> Value:
    x, scale, bias = op.input(), _parameter(e, op, "scale", 1, "ScaleTensor"), op.real("bias", 0)
    return e.add(e.mul(x, scale), bias) if op.flag("bias_after_scale", True) else e.mul(e.add(x, bias), scale)


@lowers("increment")
def _increment(e: Emitter, op: PaddleOp) -> Value:
    return e.add(op.input(), op.real("step", 1))


@lowers("pow")
def _pow(e: Emitter, op: PaddleOp) -> Value:
    x, factor = op.input(), _parameter(e, op, "factor", 1, "FactorTensor")
    return e.binary("pow", x, factor)


@lowers("clip")
def _clip(e: Emitter, op: PaddleOp) -> Value:
    x, low, high = op.input(), _parameter(e, op, "min", None, "Min"), _parameter(e, op, "max", None, "Max")
    if x.dtype.kind == "f" and isinstance(low, float) and isinstance(high, float):
        return e.unary("clamp", x, low, high)
    for kind, bound in (("max", low), ("min", high)):
        # An open end is written as a float that no integer type holds.
        if not (isinstance(bound, float) and x.dtype.kind in "iu" and abs(bound) >= np.iinfo(x.dtype).max):
            x = e.binary(kind, x, bound)
    return x


@lowers("sum")
def _sum(e: Emitter, op: PaddleOp) -> Value:
    return reduce(e.add, op.several())


@lowers("cast", ignoring=("in_dtype",))
def _cast(e: Emitter, op: PaddleOp) -> Value:
    return e.cast(op.input(), op.dtype("out_dtype"))


@lowers("assign", "share_data")
def _assign(e: Emitter, op: PaddleOp) -> Value:
    return op.input()


@lowers("dropout", ignoring=("seed", "fix_seed"))
def _dropout(e: Emitter, op: PaddleOp) -> Value:
    op.optional("Seed")
    dropped = op.real("dropout_prob", 0.5)
    if dropped and not op.flag("is_test", True):
        raise op.refuse("is_test")
    factors = {"downgrade_in_infer": 1 - dropped, "upscale_in_train": 1}
    return e.mul(op.input(), op.choice("dropout_implementation", factors, "downgrade_in_infer"))
