"""ONNX's elementwise arithmetic, comparisons, logic and casts."""

from functools import partial, reduce

import numpy as np

from ....ops.tensor.elementwise import reinterpret
from ...graph.ir import Value
from ..emit import Emitter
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


@lowers("BitShift", attrs="direction")
def _bit_shift(e: Emitter, op: OnnxOp) -> Value:
    """By a power of two, in int64. A shift that is negative or too long leaves only the sign's extension."""
    if op.input().dtype.kind not in "iu":
        raise op.unfit(0, "hold integers")
    is_left = op.choice("direction", {"LEFT": True, "RIGHT": False}, op.attribute("direction", str))
    x, bits, longest = e.cast(op.input(), np.int64), e.indices(op.input(1)), 63 if is_left else 62
    kept = e.binary("min", e.binary("max", bits, 0), longest)
    power = e.gather(e.graph.constant(1 << np.arange(64, dtype=np.int64)), kept, 0)
    shifted = e.mul(x, power) if is_left else e.div(e.binary("and", x, e.sub(0, power)), power)
    beyond = 0 if is_left else e.sub(0, e.less(x, 0, np.int64))
    return e.cast(e.where(e.binary("equal", kept, bits), shifted, beyond), op.input().dtype)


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


@lowers("BitCast", attrs="to", since=26, own_types=True)
def _bit_cast(e: Emitter, op: OnnxOp) -> Value:
    """A bool is true for any byte but 0, and is then stored as 1."""
    dtype = op.dtype("to")
    numbers = np.dtype(np.uint8) if dtype.kind == "b" else dtype
    return e.cast(e.graph.add(reinterpret, op.input(), dtype=numbers), dtype)


@lowers("Identity")
def _identity(e: Emitter, op: OnnxOp) -> Value:
    return op.anything(0)
