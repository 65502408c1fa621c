"""Paddle's functions of one tensor, element by element."""

from collections.abc import Callable
from math import inf

import numpy as np

from ...graph.ir import Value
from ..emit import Emitter
from .op import PaddleOp, lowers

_MOST_DECIMALS = 38  # float32 holds no larger power of ten


@lowers("ceil", "cos", "erf", "exp", "floor", "log", "sigmoid", "sin", "sqrt", "tanh")
@lowers("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "expm1", "lgamma", "log1p", "log2", "log10")
@lowers("sinh", "tan")
def _same_name(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return e.unary(op.type, x if x.dtype.kind == "f" else e.cast(x, np.float32))


def _logit(e: Emitter, x: Value, margin: float) -> Value:
    x = e.unary("clamp", x, margin, 1 - margin) if margin else x
    return e.unary("log", e.div(x, e.sub(1, x)))


def _soft_relu(e: Emitter, x: Value, bound: float) -> Value:
    return e.unary("softplus", e.unary("clamp", x, -bound, bound))


_FORMULAS: dict[str, Callable[[Emitter, PaddleOp, Value], Value]] = {
    "abs": lambda e, op, x: e.unary("abs", x) if x.dtype.kind == "f" else e.binary("max", x, e.sub(0, x)),
    "brelu": lambda e, op, x: e.unary("clamp", x, op.real("t_min", 0), op.real("t_max", 24)),
    "elu": lambda e, op, x: e.unary("elu", x, op.real("alpha", 1)),
    "gelu": lambda e, op, x: e.unary("gelu_tanh" if op.flag("approximate") else "gelu", x),
    "hard_shrink": lambda e, op, x: e.mul(x, e.less(op.real("threshold", 0.5), e.unary("abs", x), x.dtype)),
    "hard_sigmoid": lambda e, op, x: e.unary("hard_sigmoid", x, op.real("slope", 0.2), op.real("offset", 0.5)),
    "logit": lambda e, op, x: _logit(e, x, op.real("eps", 1e-6)),
    "logsigmoid": lambda e, op, x: e.mul(e.unary("softplus", e.mul(x, -1)), -1),
    "reciprocal": lambda e, op, x: e.div(1, x),
    "relu": lambda e, op, x: e.unary("clamp", x, 0.0, inf),
    "relu6": lambda e, op, x: e.unary("clamp", x, 0.0, op.real("threshold", 6)),
    "rrelu": lambda e, op, x: e.unary("leaky_relu", x, (op.real("lower", 1 / 8) + op.real("upper", 1 / 3)) / 2),
    "rsqrt": lambda e, op, x: e.div(1, e.unary("sqrt", x)),
    "sign": lambda e, op, x: e.sign(x),
    "silu": lambda e, op, x: e.unary("swish", x, 1.0),
    "soft_relu": lambda e, op, x: _soft_relu(e, x, op.real("threshold", 40)),
    "softshrink": lambda e, op, x: e.sub(x, e.unary("clamp", x, -op.real("lambda", 0.5), op.real("lambda", 0.5))),
    "softsign": lambda e, op, x: e.div(x, e.add(e.unary("abs", x), 1)),
    "square": lambda e, op, x: e.mul(x, x),
    "stanh": lambda e, op, x: e.mul(e.unary("tanh", e.mul(x, op.real("scale_a", 0.67))), op.real("scale_b", 1.7159)),
    "swish": lambda e, op, x: e.unary("swish", x, op.real("beta", 1)),
    "tanh_shrink": lambda e, op, x: e.sub(x, e.unary("tanh", x)),
    "trunc": lambda e, op, x: e.unary("trunc", x) if x.dtype.kind == "f" else x,
}


@lowers(*_FORMULAS)
def _formula(e: Emitter, op: PaddleOp) -> Value:
    return _FORMULAS[op.type](e, op, op.input())


@lowers("leaky_relu")
def _leaky_relu(e: Emitter, op: PaddleOp) -> Value:
    """1.x takes the larger of x and alpha * x, which differs once alpha exceeds 1."""
    x, alpha = op.input(), op.real("alpha", 0.02)
    if alpha > 1 and not op.program.written_since(2):
        return e.binary("max", x, e.mul(x, alpha))
    return e.unary("leaky_relu", x, alpha)


@lowers("hard_swish")
def _hard_swish(e: Emitter, op: PaddleOp) -> Value:
    threshold = op.real("threshold", 6)
    if threshold <= 0:
        raise op.refuse("threshold")
    y = e.unary("hard_swish", op.input(), 1 / threshold, op.real("offset", 3) / threshold)
    return e.mul(y, threshold / op.divisor("scale", 6))


@lowers("selu")
def _selu(e: Emitter, op: PaddleOp) -> Value:
    return e.mul(e.unary("elu", op.input(), op.real("alpha", 1.6732632423543772)), op.real("scale", 1.0507009873554805))


@lowers("celu")
def _celu(e: Emitter, op: PaddleOp) -> Value:
    alpha = op.real("alpha", 1)
    if alpha <= 0:
        raise op.refuse("alpha")
    return e.mul(e.unary("elu", e.mul(op.input(), 1 / alpha), 1.0), alpha)


def _softplus_of(e: Emitter, op: PaddleOp, x: Value) -> Value:
    """Paddle returns x itself beyond the threshold. From 15 on, float32 cannot tell the two apart."""
    threshold, smooth = op.real("threshold", 20), e.unary("softplus", x)
    if threshold >= 15:
        return smooth
    return e.where(e.binary("less", threshold, x), x, smooth)


@lowers("softplus")
def _softplus(e: Emitter, op: PaddleOp) -> Value:
    beta = op.divisor("beta", 1)
    return e.mul(_softplus_of(e, op, e.mul(op.input(), beta)), 1 / beta)


@lowers("mish")
def _mish(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    smooth, threshold = _softplus_of(e, op, x), op.real("threshold", 20)
    if threshold < 15 and not op.program.written_since(2):  # 1.x takes a short cut at the low end too
        smooth = e.where(e.binary("less", x, -threshold), e.unary("exp", x), smooth)
    return e.mul(x, e.unary("tanh", smooth))


@lowers("prelu")
def _prelu(e: Emitter, op: PaddleOp) -> Value:
    x, alpha, planar = op.input(), op.input("Alpha"), op.is_planar()
    mode = op.choice("mode", {mode: mode for mode in ("all", "channel", "element")}, "all")
    if mode == "all" and alpha.const is not None and alpha.const.size == 1:
        return e.unary("leaky_relu", x, float(alpha.const.item()))
    if mode == "channel":
        alpha = e.along(alpha, 1 if planar else x.rank - 1, x.rank)
    else:
        alpha = e.reshape(alpha, [] if mode == "all" else [1, *e.shape(x)[1:]])
    return e.add(e.unary("clamp", x, 0.0, inf), e.mul(e.unary("clamp", x, -inf, 0.0), alpha))


@lowers("round")
def _round(e: Emitter, op: PaddleOp) -> Value:
    """Halves go to the even neighbour since 3.1, and before that away from zero."""
    x, decimals = op.input(), op.integer("decimals", 0)
    if abs(decimals) > _MOST_DECIMALS or (x.dtype.kind != "f" and decimals < 0):
        raise op.refuse("decimals")
    if x.dtype.kind != "f":
        return x
    kind, unit = "round_even" if op.program.written_since(3, 1) else "round_away", 10.0 ** abs(decimals)
    if decimals > 0:
        return e.div(e.unary(kind, e.mul(x, unit)), unit)
    return e.mul(e.unary(kind, e.div(x, unit) if decimals else x), unit)


@lowers("thresholded_relu")
def _thresholded_relu(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return e.where(e.binary("less", op.real("threshold", 1), x), x, op.real("value", 0))
