"""Paddle's elementwise arithmetic, comparisons, logic and casts."""

from functools import reduce
from math import inf

import numpy as np

from ...graph.ir import Value
from ..emit import Emitter, Operand
from .op import PaddleOp, lowers

_COMPARISONS = {"equal": "equal", "not_equal": "not_equal", "less_than": "less", "less_equal": "less_equal"}
_MIRRORED = {"greater_than": "less", "greater_equal": "less_equal"}


def _aligned(e: Emitter, op: PaddleOp) -> tuple[Value, Value]:
    """The operand of lower rank lines up with the other's axes from `axis` on; -1 is numpy's rule."""
    x, y, axis = op.input(), op.input("Y"), op.integer("axis", -1)
    rank = max(x.rank, y.rank)
    if axis == -1 or x.rank == y.rank:
        return x, y
    room = rank - op.wrap(axis, rank + 1)

    def aligned(operand: Value) -> Value:
        if operand.rank == rank or operand.rank == 0:
            return operand
        operand = e.squeeze(operand, range(room, operand.rank))  # old files let trailing ones overhang
        return e.unsqueeze(operand, operand.rank, room - operand.rank)

    return aligned(x), aligned(y)


@lowers(*(f"elementwise_{kind}" for kind in ("add", "sub", "mul", "div", "max", "min", "pow")))
def _elementwise(e: Emitter, op: PaddleOp) -> Value:
    return e.binary(op.type.removeprefix("elementwise_"), *_aligned(e, op))


@lowers("elementwise_floordiv", "elementwise_mod")
def _whole_division(e: Emitter, op: PaddleOp) -> Value:
    """Both once truncated: the remainder of integers has floored since 2.0, and the quotient since 2.6."""
    x, y = _aligned(e, op)
    if op.type == "elementwise_mod":
        return e.binary("mod" if op.program.written_since(2) or x.dtype.kind == "f" else "fmod", x, y)
    if op.program.written_since(2, 6):
        return e.binary("floor_div", x, y)
    return e.unary("trunc", e.div(x, y)) if x.dtype.kind == "f" else e.div(x, y)


@lowers("elementwise_fmax", "elementwise_fmin")
def _extreme_number(e: Emitter, op: PaddleOp) -> Value:
    """A NaN loses to a number."""
    x, y = _aligned(e, op)
    return e.binary(op.type[-3:], e.where(_is_nan(e, x), y, x), e.where(_is_nan(e, y), x, y))


@lowers("elementwise_heaviside")
def _heaviside(e: Emitter, op: PaddleOp) -> Value:
    x, y = _aligned(e, op)
    return e.where(e.binary("equal", x, 0), y, e.less(0, x, x.dtype))


@lowers("minus")
def _minus(e: Emitter, op: PaddleOp) -> Value:
    return e.sub(op.input(), op.input("Y"))


@lowers("atan2")
def _atan2(e: Emitter, op: PaddleOp) -> Value:
    a, b = (x if x.dtype.kind == "f" else e.cast(x, np.float64) for x in (op.input("X1"), op.input("X2")))
    return e.binary("atan2", a, b)


@lowers("lerp")
def _lerp(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return e.add(x, e.mul(op.input("Weight"), e.sub(op.input("Y"), x)))


@lowers("where")
def _where(e: Emitter, op: PaddleOp) -> Value:
    return e.where(op.input("Condition"), op.input(), op.input("Y"))


@lowers(*_COMPARISONS, *_MIRRORED)
def _compare(e: Emitter, op: PaddleOp) -> Value:
    x, y = _aligned(e, op)
    return e.binary(_MIRRORED[op.type], y, x) if op.type in _MIRRORED else e.binary(_COMPARISONS[op.type], x, y)


def _whole(e: Emitter, op: PaddleOp, kind: str, x: Value, bare: bool | None = None) -> Value:
    return op.scalar(e.reshape(e.reduce(kind, x, range(x.rank)), []), bare)


@lowers("equal_all")
def _equal_all(e: Emitter, op: PaddleOp) -> Value:
    x, y = op.input(), op.input("Y")
    if x.rank != y.rank:
        return op.scalar(e.tensor(False, bool))
    same_shape = e.binary("equal", e.pack(e.shape(x)), e.pack(e.shape(y)))
    x, y = e.flatten(x, 0, x.rank), e.flatten(y, 0, y.rank)
    common = e.compute("min", e.size(x, 0), e.size(y, 0))
    same = e.binary("equal", e.slice(x, 0, 0, common), e.slice(y, 0, 0, common))
    return _whole(e, op, "prod", e.concat([same_shape, same], 0))


@lowers("isclose", "allclose")
def _close(e: Emitter, op: PaddleOp) -> Value:
    x, y = (e.cast(op.input(slot), np.float64) for slot in ("Input", "Other"))

    def tolerance(name: str, default: float) -> Operand:
        is_text, tensor = isinstance(op.desc.attrs.get(name), str), op.optional(name.title())
        number = op.spelled_number(name) if is_text else op.real(name, default)
        return e.reshape(e.cast(tensor, np.float64), []) if tensor else number

    bound = e.add(e.mul(e.unary("abs", y), tolerance("rtol", 1e-5)), tolerance("atol", 1e-8))
    close = e.binary("or", e.binary("equal", x, y), e.binary("less_equal", e.unary("abs", e.sub(x, y)), bound))
    if op.flag("equal_nan"):
        close = e.binary("or", close, e.binary("and", _is_nan(e, x), _is_nan(e, y)))
    return close if op.type == "isclose" else _whole(e, op, "prod", close)


def _is_nan(e: Emitter, x: Value) -> Value:
    return e.binary("not_equal", x, x)


@lowers("isnan", "isinf", "isfinite", "isnan_v2", "isinf_v2", "isfinite_v2")
def _classify(e: Emitter, op: PaddleOp) -> Value:
    """The first versions give one answer for the whole tensor."""
    x, kind = op.input(), op.type.removesuffix("_v2")
    x = x if x.dtype.kind == "f" else e.cast(x, np.float32)
    y = _is_nan(e, x) if kind == "isnan" else e.binary("equal" if kind == "isinf" else "less", e.unary("abs", x), inf)
    return y if kind != op.type else _whole(e, op, "prod" if kind == "isfinite" else "sum", y, bare=False)


@lowers("logical_and", "logical_or", "logical_xor")
def _logical(e: Emitter, op: PaddleOp) -> Value:
    return e.binary(op.type.removeprefix("logical_"), e.cast(op.input(), bool), e.cast(op.input("Y"), bool))


@lowers("logical_not")
def _logical_not(e: Emitter, op: PaddleOp) -> Value:
    return e.logical_not(op.input())


@lowers("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")
def _bitwise(e: Emitter, op: PaddleOp) -> Value:
    if op.type == "bitwise_not":
        return e.binary("xor", op.input(), -1)
    return e.binary(op.type.removeprefix("bitwise_"), op.input(), op.input("Y"))


def _parameter(e: Emitter, op: PaddleOp, name: str, default: float | None, slot: str) -> Operand:
    """A number that an input may override, in X's dtype."""
    number, tensor = op.real(name, default), op.optional(slot)
    if tensor is None:
        return number
    if tensor.const is not None and tensor.const.size == 1:
        return tensor.const.item()
    return e.reshape(e.cast(tensor, op.input().dtype), [])


@lowers("scale")
def _scale(e: Emitter, op: PaddleOp) -> Value:
    x, scale = op.input(), _parameter(e, op, "scale", 1, "ScaleTensor")
    bias = _parameter(e, op, "bias", 0, "BiasTensor")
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


@lowers("cast", "transfer_dtype", ignoring=("in_dtype",))
def _cast(e: Emitter, op: PaddleOp) -> Value:
    return e.cast(op.input(), op.dtype("out_dtype"))


@lowers("assign", "share_data")
@lowers("memcpy", "memcpy_d2h", "memcpy_h2d", ignoring=("dst_place_type",))
def _assign(e: Emitter, op: PaddleOp) -> Value:
    return op.input()


@lowers("print")
def _print(e: Emitter, op: PaddleOp) -> Value:
    """A debugging aid that was left in. Nothing is printed."""
    op.all_attributes()
    return op.input("In")


@lowers("assert", output="", ignoring=("summarize",))
def _assert(e: Emitter, op: PaddleOp) -> None:
    """No output depends on it, so it is dropped, as Paddle's own export drops it from the main block."""
    op.skip("Cond", "Data")


@lowers("dropout", ignoring=("seed", "fix_seed"))
@lowers("dropout_nd", ignoring=("seed", "fix_seed", "axis"))
def _dropout(e: Emitter, op: PaddleOp) -> Value:
    op.optional("Seed")
    dropped = op.real("dropout_prob", 0.5)
    if dropped and not op.flag("is_test", True):
        raise op.refuse("is_test")
    factors = {"downgrade_in_infer": 1 - dropped, "upscale_in_train": 1}
    return e.mul(op.input(), op.choice("dropout_implementation", factors, "downgrade_in_infer"))
