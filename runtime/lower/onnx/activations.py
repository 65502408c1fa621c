"""ONNX's functions of one tensor, element by element."""

from collections.abc import Callable
from math import inf

import numpy as np

from ...graph.ir import Value
from ..emit import Emitter
from .op import OnnxOp, lowers
from .sizes import Tracer


@lowers("Ceil", "Cos", "Erf", "Exp", "Expm1", "Floor", "Log", "Log1p", "Sigmoid", "Sin", "Softplus", "Sqrt", "Tanh")
@lowers("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan")
def _same_name(e: Emitter, op: OnnxOp) -> Value:
    return e.unary(op.type.lower(), op.input())


def magnitude(e: Emitter, x: Value) -> Value:
    return e.unary("abs", x) if x.dtype.kind == "f" else e.mul(x, e.sign(x))


def _celu(e: Emitter, op: OnnxOp, x: Value) -> Value:
    alpha = op.real("alpha", 1)
    if not alpha > 0:
        raise op.refuse("alpha")
    return e.mul(e.unary("elu", e.div(x, alpha), 1.0), alpha)


def _selu(e: Emitter, op: OnnxOp, x: Value) -> Value:
    alpha, gamma = (1.6732632, 1.050701) if op.opset >= 6 else (1.6732, 1.0507)
    return e.mul(e.unary("elu", x, op.real("alpha", alpha)), op.real("gamma", gamma))


def _shrink(e: Emitter, op: OnnxOp, x: Value) -> Value:
    reach, bias, real = op.real("lambd", 0.5), op.real("bias", 0), x if x.dtype.kind == "f" else e.cast(x, np.float64)
    above = e.where(e.binary("less", reach, real), e.sub(real, bias), 0)
    return e.cast(e.where(e.binary("less", real, -reach), e.add(real, bias), above), x.dtype)


def _sign(e: Emitter, op: OnnxOp, x: Value) -> Value:
    return e.where(e.binary("equal", x, x), e.sign(x), x) if x.dtype.kind == "f" else e.sign(x)


@lowers("IsInf", attrs="detect_negative detect_positive", own_types=True)
def _is_infinite(e: Emitter, op: OnnxOp) -> Value:
    """float16 is tested as it is once rounded, since that is where it overflows."""
    x = e.cast(op.input(), np.float32) if op.input().dtype == np.float16 else op.input()
    ends = [end for end, sign in ((inf, "positive"), (-inf, "negative")) if op.flag(f"detect_{sign}", True)]
    return e.binary("equal", e.unary("abs", x) if len(ends) == 2 else x, ends[0] if ends else np.nan)


# By each op's type and attributes.
_FORMULAS: dict[str, Callable[[Emitter, OnnxOp, Value], Value]] = {
    "Abs": lambda e, op, x: magnitude(e, x),
    "Celu alpha": _celu,
    "Elu alpha": lambda e, op, x: e.unary("elu", x, op.real("alpha", 1)),
    "Gelu approximate": lambda e, op, x: e.unary(
        op.choice("approximate", {"none": "gelu", "tanh": "gelu_tanh"}, "none"), x
    ),
    "HardSigmoid alpha beta": lambda e, op, x: e.unary("hard_sigmoid", x, op.real("alpha", 0.2), op.real("beta", 0.5)),
    "HardSwish": lambda e, op, x: e.unary("hard_swish", x, 1 / 6, 0.5),
    "IsNaN": lambda e, op, x: e.binary("not_equal", x, x),
    "LeakyRelu alpha": lambda e, op, x: e.unary("leaky_relu", x, op.real("alpha", 0.01)),
    "Mish": lambda e, op, x: e.mul(x, e.unary("tanh", e.unary("softplus", x))),
    "Neg": lambda e, op, x: e.mul(x, -1),
    "Not": lambda e, op, x: e.logical_not(x),
    "Reciprocal": lambda e, op, x: e.div(1, x),
    "Relu": lambda e, op, x: e.unary("clamp", x, 0.0, inf) if x.dtype.kind == "f" else e.binary("max", x, 0),
    "Round": lambda e, op, x: e.unary("round_even", x),
    "Selu alpha gamma": _selu,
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


@lowers("Clip", attrs="min max", own_types=True)
def _clip(e: Tracer, op: OnnxOp) -> Value:
    """A bound that is left out is the dtype's last finite number; before opset 11, float32's at most."""
    dtype, x = op.input().dtype, e.widened(op.input())
    ranged = np.float32 if op.opset < 11 and dtype == np.float64 else dtype
    last = float(np.finfo(ranged).max) if dtype.kind == "f" else inf

    def bound(index: int, name: str, default: float) -> Value | float:
        given = op.optional(index)
        if given and given.const is not None and x.dtype == np.float32:
            return float(op.number(index))
        return e.reshape(e.widened(given), []) if given else op.real(name, default)

    low, high = bound(1, "min", -last), bound(2, "max", last)
    if x.dtype == np.float32 and isinstance(low, float) and isinstance(high, float):
        x = e.unary("clamp", x, low, high)
    else:
        x = x if low == -inf else e.binary("max", x, low)
        x = x if high == inf else e.binary("min", x, high)
    return e.narrowed(x) if dtype == np.float16 else x
