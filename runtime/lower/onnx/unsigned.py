"""uint16, uint32 and uint64, which no graph can hold. Each is int64, which for uint64 holds just the bits.

Only the ops here take them. Any other op refuses them when it reads one.
"""

from collections.abc import Callable

import numpy as np

from ....ops.tensor.elementwise import reinterpret
from ...errors import ModelError
from ...formats.onnx.model import NodeDesc
from ...formats.onnx.tensors import UNSIGNED_DTYPES
from ...graph.ir import Value
from ..emit import Emitter
from ..quantized import expanded
from .held import MEASURES, MOVES, Held, Translate, cast_target
from .unsigned_shorts import MIDDLE, UnsignedShorts

_TOP_BIT = -(2**63)
_COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_WRAPPING = {"Add", "Sub", "Mul", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"}
# The operands that have the type of the op's data.
_DATA = MOVES | dict.fromkeys([*_COMPARISONS, *_WRAPPING, "Div", "Mod", "BitShift", "Max", "Min"], slice(None))


class Unsigned(Held):
    __slots__ = ()


KINDS = (Unsigned, UnsignedShorts)


def wrapped(e: Emitter, name: str, dtype: np.dtype, x: Value) -> Unsigned:
    """The low bits of any integers."""
    x = e.cast(x, np.int64)
    return Unsigned(name, dtype, x if dtype.itemsize == 8 else e.binary("and", x, int(np.iinfo(dtype).max)))


def stored(e: Emitter, name: str, array: np.ndarray) -> Unsigned:
    return Unsigned(name, array.dtype, e.graph.constant(array.astype(np.int64)))


def as_unsigned(e: Emitter, x: Value | None) -> Unsigned | None:
    if isinstance(x, UnsignedShorts):
        return Unsigned(x.name, np.dtype(np.uint16), e.add(e.cast(x.signed, np.int64), MIDDLE))
    return x if isinstance(x, Unsigned) else None


def is_involved(node: NodeDesc, operands: list[Value | None]) -> bool:
    if node.type == "Constant":
        return isinstance(value := node.attrs.get("value"), np.ndarray) and value.dtype in UNSIGNED_DTYPES.values()
    return cast_target(node) is not None or any(isinstance(x, KINDS) for x in operands)


def lower_unsigned(e: Emitter, node: NodeDesc, operands: list[Value | None], translate: Translate) -> list[Value]:
    name = "".join(node.outputs[:1])
    if node.type == "Constant":
        return [stored(e, name, node.attrs["value"])]
    if node.type.endswith(("QuantizeLinear", "DequantizeLinear")):
        return translate(node, [_as_codes(e, x) for x in operands])
    given = [as_unsigned(e, x) or x for x in operands]
    match node.type, given:
        case "Cast", [Value() as x] if (dtype := cast_target(node)) is not None:
            return [_converted(e, name, x, dtype)]
        case "Cast", [Unsigned() as x]:
            (like,) = translate(node, [e.graph.constant(0, np.int64)])
            return [_converted(e, name, x, like.dtype)]
        case "CastLike", [Value() as x, Value() as like] if like.dtype.kind in "biuf":
            return [_converted(e, name, x, like.dtype)]
        case "BitCast", [Value() as x]:
            bits = e.cast(x.held, f"i{x.dtype.itemsize}") if isinstance(x, Unsigned) else x
            if (dtype := cast_target(node)) is None or bits.dtype.kind not in "biuf":
                return translate(node, [bits])
            signed = np.dtype(f"i{dtype.itemsize}")
            return [wrapped(e, name, dtype, e.graph.add(reinterpret, expanded(e, bits), dtype=signed))]
        case "Pow", [Value() as x, Unsigned() as power] if x.dtype.kind == "f":
            return translate(node, [x, _converted(e, name, power, np.dtype(np.float64))])
    data = given[_DATA.get(node.type, slice(0))]
    held = [x.held for x in data if isinstance(x, Unsigned)]
    if not held or len(held) < len(data) or len(dtypes := {x.dtype for x in data if x}) > 1:
        return translate(node, given)  # which refuses them

    def applied(*values: Value) -> list[Value]:
        others = list(given)
        others[_DATA[node.type]] = values
        return translate(node, others)

    (dtype,) = dtypes
    results = _of_64_bits(e, node, held, applied) if dtype == np.uint64 else applied(*held)
    if node.type in (*_COMPARISONS, *MEASURES):
        return results
    may_overflow = node.type in (*_WRAPPING, "BitShift")
    return [wrapped(e, name, dtype, y) if may_overflow else Unsigned(name, dtype, y) for y in results]


def _as_codes(e: Emitter, x: Value | None) -> Value | None:
    if isinstance(x, Unsigned) and x.dtype == np.uint16:
        return UnsignedShorts(x.name, e.cast(e.sub(x.held, MIDDLE), np.int16))
    return x


def _ordered(e: Emitter, bits: Value) -> Value:
    """Signed numbers that are in the order of the unsigned ones. It is its own inverse."""
    return e.binary("xor", bits, _TOP_BIT)


def _halved(e: Emitter, bits: Value) -> Value:
    return e.binary("and", e.div(e.binary("and", bits, -2), 2), ~_TOP_BIT)


def _of_64_bits(e: Emitter, node: NodeDesc, held: list[Value], applied: Callable[..., list[Value]]) -> list[Value]:
    """For most ops it makes no difference that the top bit is read as a sign."""
    match node.type, held:
        case kind, _ if kind in _COMPARISONS:
            return applied(*(_ordered(e, x) for x in held))
        case "Max" | "Min", _:
            return [_ordered(e, y) for y in applied(*(_ordered(e, x) for x in held))]
        case "BitShift", [x, count] if node.attrs.get("direction") == "RIGHT":
            return [e.where(count, applied(_halved(e, x), e.sub(count, 1))[0], x)]
        case "Div" | "Mod", [a, b]:
            even = e.where(e.binary("less", b, 0), 0, e.mul(e.div(_halved(e, a), b), 2))  # the quotient, or 1 less
            one_more = e.binary("less_equal", _ordered(e, b), _ordered(e, e.sub(a, e.mul(even, b))))
            quotient = e.add(even, e.cast(one_more, np.int64))
            return [quotient if node.type == "Div" else e.sub(a, e.mul(quotient, b))]
    return applied(*held)


def _converted(e: Emitter, name: str, x: Value, dtype: np.dtype) -> Value:
    held = x.held if isinstance(x, Unsigned) else expanded(e, x)
    if held.dtype == object:
        raise ModelError(f"{e.graph.origin}: needs a tensor, got a {held} value")
    if dtype in UNSIGNED_DTYPES.values():
        if held.dtype.kind == "f" and dtype == np.uint64:  # the upper half of its range is beyond int64
            held = e.cast(held, np.float64)
            held = e.where(e.binary("less", held, 2.0**63), held, e.sub(held, 2.0**64))
        return wrapped(e, name, dtype, held)
    if dtype.kind != "f":
        return e.cast(held, dtype)
    wide = np.promote_types(dtype, np.float32)
    if x.dtype != np.uint64:
        return e.cast(e.cast(held, wide), dtype)
    half = e.binary("or", _halved(e, held), e.binary("and", held, 1))  # the lost bit still breaks a tie in rounding
    return e.cast(e.where(e.binary("less", held, 0), e.mul(e.cast(half, wide), 2), e.cast(held, wide)), dtype)
