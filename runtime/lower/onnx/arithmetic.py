"""ONNX's elementwise arithmetic, comparisons, logic and casts."""

from functools import partial, reduce

import numpy as np

from ...graph.ir import Value
from ..emit import Emitter
from .labelled import Labelled
from .op import OnnxOp, lowers
from .sizes import Tracer

_KINDS = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Equal", "Less", "And", "Or", "Xor")},
    **{"LessOrEqual": "less_equal", "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor"},
}
_MIRRORED = {"Greater": "less", "GreaterOrEqual": "less_equal"}
_VARIADIC = {"Sum": "add", "Mean": "add", "Max": "max", "Min": "min"}


@lowers(*_KINDS)
def _binary(e: Tracer, op: OnnxOp) -> Value:
    a, b = op.input(), op.input(1)
    return e.binary(_KINDS[op.type], e.matched(a, b), e.matched(b, a))


@lowers(*_MIRRORED)
def _mirrored(e: Emitter, op: OnnxOp) -> Value:
    return e.binary(_MIRRORED[op.type], op.input(1), op.input())


@lowers(*_VARIADIC)
def _variadic(e: Emitter, op: OnnxOp) -> Value:
    operands = op.inputs()
    result = reduce(partial(e.binary, _VARIADIC[op.type]), operands)
    return e.div(result, len(operands)) if op.type == "Mean" else result


@lowers("BitwiseNot")
def _bitwise_not(e: Emitter, op: OnnxOp) -> Value:
    return e.binary("xor", op.input(), -1)


@lowers("Mod", attrs="fmod")
def _mod(e: Emitter, op: OnnxOp) -> Value:
    return e.binary("fmod" if op.flag("fmod") else "mod", op.input(), op.input(1))


@lowers("Pow")
def _pow(e: Emitter, op: OnnxOp) -> Value:
    x, power = op.input(), op.input(1)
    if power.const is not None and power.dims.count(1) == power.rank <= x.rank and power.const.item() in (2, 3):
        return reduce(e.mul, [x] * int(power.const.item()))
    dtype = np.float64 if x.dtype.kind != "f" and power.dtype.kind == "f" else x.dtype
    return e.cast(e.binary("pow", e.cast(x, dtype), e.cast(power, dtype)), x.dtype)


@lowers("Where")
def _where(e: Emitter, op: OnnxOp) -> Value:
    return e.where(op.input(), op.input(1), op.input(2))


@lowers("Cast", "CastLike", attrs="to saturate round_mode", own_types=True)
def _cast(e: Tracer, op: OnnxOp) -> Value:
    """saturate and round_mode concern 8-bit floats alone."""
    x, dtype = op.input(), op.dtype("to") if op.type == "Cast" else op.input(1).dtype
    return x if x.dtype == dtype else e.cast(e.widened(x), dtype)


@lowers("Identity")
def _identity(e: Emitter, op: OnnxOp) -> Value:
    return op.unexpanded(0, Labelled) or op.input()
