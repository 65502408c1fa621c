"""ONNX's functions of one tensor, element by element."""

from collections.abc import Callable
from math import inf

import numpy as np

from ...ir import Value
from ..emit import Emitter
from .op import OnnxOp, lowers


@lowers("Ceil", "Cos", "Erf", "Exp", "Expm1", "Floor", "Log", "Log1p", "Sigmoid", "Sin", "Softplus", "Sqrt", "Tanh")
@lowers("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan")
def _same_name(e: Emitter, op: OnnxOp) -> Value:
    return e.unary(op.type.lower(), op.input())


def _celu(e: Emitter, op: OnnxOp, x: Value) -> Value:
    alpha = op.real("alpha", 1)
    if not alpha > 0:
        raise op.refuse("alpha")
    return e.mul(e.unary("elu", e.div(x, alpha), 1.0), alpha)


def _shrink(e: Emitter, op: OnnxOp, x: Value) -> Value:
    reach, bias, real = op.real("lambd", 0.5), op.real("bias", 0), x if x.dtype.kind == "f" else e.cast(x, np.float64)
    above = e.where(e.binary("less", reach, real), e.sub(real, bias), 0)
    return e.cast(e.where(e.binary("less", real, -reach), e.add(real, bias), above), x.dtype)


def _sign(e: Emitter, op: OnnxOp, x: Value) -> Value:
    return e.where(e.binary("equal", x, x), e.sign(x), x) if x.dtype.kind == "f" else e.sign(x)


def _is_infinite(e: Emitter, op: OnnxOp, x: Value) -> Value:
    ends = [end for end, sign in ((inf, "positive"), (-inf, "negative")) if op.flag(f"detect_{sign}", True)]
    return e.binary("equal", e.unary("abs", x) if len(ends) == 2 else x, ends[0] if ends else np.nan)


# By each op's type and attributes.
_FORMULAS: dict[str, Callable[[Emitter, OnnxOp, Value], Value]] = {
    "Abs": lambda e, op, x: e.unary("abs", x) if x.dtype.kind == "f" else e.mul(x, e.sign(x)),
    "Celu alpha": _celu,
    "Elu alpha": lambda e, op, x: e.unary("elu", x, op.real("alpha", 1)),
    "Gelu approximate": lambda e, op, x: e.unary(
        op.choice("approximate", {"none": "gelu", "tanh": "gelu_tanh"}, "none"), x
    ),
    "HardSigmoid alpha beta": lambda e, op, x: e.unary("hard_sigmoid", x, op.real("alpha", 0.2), op.real("beta", 0.5)),
    "HardSwish": lambda e, op, x: e.unary("hard_swish", x, 1 / 6, 0.5),
    "IsInf detect_negative detect_positive": _is_infinite,
    "IsNaN": lambda e, op, x: e.binary("not_equal", x, x),
    "LeakyRelu alpha": lambda e, op, x: e.unary("leaky_relu", x, op.real("alpha", 0.01)),
    "Mish": lambda e, op, x: e.mul(x, e.unary("tanh", e.unary("softplus", x))),
    "Neg": lambda e, op, x: e.mul(x, -1),
    "Not": lambda e, op, x: e.logical_not(x),
    "Reciprocal": lambda e, op, x: e.div(1, x),
    "Relu": lambda e, op, x: e.unary("clamp", x, 0.0, inf) if x.dtype.kind == "f" else e.binary("max", x, 0),
    "Round": lambda e, op, x: e.unary("round_even", x),
    "Selu alpha gamma": lambda e, op, x: e.mul(
        e.unary("elu", x, op.real("alpha", 1.6732632)), op.real("gamma", 1.050701)
    ),
    "Shrink bias lambd": _shrink,
    "Sign": _sign,
    "Softsign": lambda e, op, x: e.div(x, e.add(e.unary("abs", x), 1)),
    "Swish alpha": lambda e, op, x: e.unary("swish", x, op.real("alpha", 1)),
    "ThresholdedRelu alpha": lambda e, op, x: e.where(e.binary("less", op.real("alpha", 1), x), x, 0),
}


def _declare(signature: str, formula: Callable[[Emitter, OnnxOp, Value], Value]) -> None:
    name, _, attrs = signature.partition(" ")
    lowers(name, attrs=attrs)(lambda e, op: formula(e, op, op.input()))


for _signature, _formula in _FORMULAS.items():
    _declare(_signature, _formula)


@lowers("PRelu", since=7)
def _prelu(e: Emitter, op: OnnxOp) -> Value:
    x, slope = op.input(), op.input(1)
    if x.dtype.kind != "f":
        return e.where(e.binary("less", x, 0), e.mul(x, slope), x)
    if slope.const is not None and slope.const.size == 1:
        return e.unary("leaky_relu", x, float(slope.const.item()))
    return e.add(e.unary("clamp", x, 0.0, inf), e.mul(e.unary("clamp", x, -inf, 0.0), slope))


@lowers("Clip", attrs="min max")
def _clip(e: Emitter, op: OnnxOp) -> Value:
    x, bounds = op.input(), {"max": op.optional(1), "min": op.optional(2)}
    if x.dtype == np.float32 and all(b is None or b.const is not None for b in bounds.values()):
        low = op.number(1) if op.optional(1) else op.real("min", -inf)
        high = op.number(2) if op.optional(2) else op.real("max", inf)
        return e.unary("clamp", x, float(low), float(high))
    for kind, name in (("max", "min"), ("min", "max")):
        if bound := bounds[kind]:
            x = e.binary(kind, x, e.reshape(bound, []))
        elif op.has(name):
            x = e.binary(kind, x, op.real(name, 0))
    return x
