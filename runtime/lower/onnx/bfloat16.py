"""bfloat16, which no graph can hold. Ops compute it in float32, and it is rounded where a Cast makes or reads it."""

import numpy as np

from ....ops.tensor.elementwise import reinterpret
from ...formats.onnx.model import NodeDesc
from ...formats.onnx.tensors import BFLOAT16, BFLOAT16_BITS
from ...graph.ir import Value
from ..emit import Emitter
from ..quantized import expanded
from .held import DTYPE_ATTRS, Held, Translate

_FLOAT32, _INT16 = 1, 5  # ONNX's numbers for them
_TYPED_OTHERWISE = ("Cast", "If", "Loop", "Scan")  # whose results need not have the type of their first float


class Bfloats(Held):
    __slots__ = ("is_rounded",)

    def __init__(self, name: str, floats: Value, is_rounded: bool) -> None:
        super().__init__(name, BFLOAT16_BITS, floats)
        self.is_rounded = is_rounded

    def _expand(self, e: Emitter) -> Value:
        return self.held if self.is_rounded else _rounded(e, self.held)


def stored(e: Emitter, name: str, bits: np.ndarray) -> Bfloats:
    return Bfloats(name, e.graph.constant(_widened(bits)), True)


def _widened(bits: np.ndarray) -> np.ndarray:
    wide = bits.view(np.uint16).astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


def _rounded(e: Emitter, x: Value) -> Value:
    """To the nearest, with ties to even. Adding 2^45 times a number leaves 8 of its bits within float64's 53."""
    size = e.cast(e.unary("abs", x), np.float64)
    large = e.mul(e.binary("min", e.binary("max", size, 2.0**-126), 2.0**127), 2.0**45)  # the normal exponents
    size = e.cast(e.sub(e.add(size, large), large), np.float32)
    return e.where(e.binary("less", 0, x), size, e.where(e.binary("less", x, 0), e.mul(size, -1), x))


def _code(name: str, value: object) -> int:
    """Of the dtype that an attribute names, or else 0."""
    return value if name in DTYPE_ATTRS and isinstance(value, int) else 0


def _names_it(name: str, value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == BFLOAT16_BITS
    return _code(name, value) == BFLOAT16


def is_involved(node: NodeDesc, operands: list[Value | None]) -> bool:
    return Bfloats in map(type, operands) or any(map(_names_it, node.attrs, node.attrs.values()))


def _bit_cast(e: Emitter, node: NodeDesc, operands: list[Value | None], translate: Translate) -> list[Value]:
    """By way of int16. A bfloat16 is the upper half of its float32."""

    def bits(x: Bfloats) -> Value:
        return e.cast(e.div(e.graph.add(reinterpret, expanded(e, x), dtype=np.dtype(np.int32)), 1 << 16), np.int16)

    given = [bits(x) if isinstance(x, Bfloats) else x for x in operands]
    if _code("to", node.attrs.get("to")) != BFLOAT16:
        return translate(node, given)
    (shorts,) = translate(node._replace(attrs={"to": _INT16}), given)
    floats = e.graph.add(reinterpret, e.mul(e.cast(shorts, np.int32), 1 << 16), dtype=np.dtype(np.float32))
    return [Bfloats("", floats, True)]


def lower_bfloat16(e: Emitter, node: NodeDesc, operands: list[Value | None], translate: Translate) -> list[Value]:
    if node.type == "BitCast":
        return _bit_cast(e, node, operands, translate)
    named = {
        name: _widened(value) if isinstance(value, np.ndarray) else _FLOAT32
        for name, value in node.attrs.items()
        if _names_it(name, value)
    }
    is_cast, given = node.type in ("Cast", "CastLike"), [x.held if isinstance(x, Bfloats) else x for x in operands]
    if node.type == "CastLike":
        gives_it = isinstance(operands[-1], Bfloats)
    elif node.type in _TYPED_OTHERWISE or named or any(_code(*attr) for attr in node.attrs.items()):
        gives_it = bool(named)
    else:
        gives_it = isinstance(next(x for x in operands if x and x.dtype.kind in "fV"), Bfloats)
    if (is_cast or node.type == "IsInf") and operands and isinstance(operands[0], Bfloats):
        given[0] = expanded(e, operands[0])
    results = translate(node._replace(attrs=node.attrs | named), given)
    count = 0 if not gives_it else 1 if node.type == "LayerNormalization" else len(results)  # its statistics are wide
    for index, (name, y) in enumerate(zip(node.outputs, results[:count])):
        if y.dtype == np.float32:
            y = expanded(e, y)
            results[index] = Bfloats(name, _rounded(e, y) if is_cast else y, is_cast or node.type == "Constant")
    return results
