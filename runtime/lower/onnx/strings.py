"""Strings and dicts, while a model is lowered. A string is its code in the graph's vocabulary."""

from collections.abc import Sequence

import numpy as np

from ...formats.onnx.model import NodeDesc
from ...graph.ir import Value
from ..emit import Emitter
from .held import MEASURES, MOVES, Held, Translate

_OBJECT = np.dtype(object)
_DATA = MOVES | {"Equal": slice(None)}


class Strings(Held):
    __slots__ = ()
    type_name = "string"

    def __init__(self, name: str, codes: Value) -> None:
        super().__init__(name, _OBJECT, codes)


class Scores(Held):
    """A dict for each row."""

    __slots__ = ("keys",)
    type_name = "sequence of maps"

    def __init__(self, name: str, rows: Value, keys: Sequence[str | int]) -> None:
        super().__init__(name, _OBJECT, rows)
        self.keys = keys


class Entries(Held):
    """One dict. It holds the values, as a vector."""

    __slots__ = ("keys",)
    type_name = "map"

    def __init__(self, name: str, keys: Value, values: Value) -> None:
        super().__init__(name, _OBJECT, values)
        self.keys = keys


def stored(e: Emitter, name: str, array: np.ndarray) -> Strings:
    return Strings(name, e.graph.constant(e.graph.vocabulary.learn(array.flat).reshape(array.shape)))


def is_involved(node: NodeDesc, operands: list[Value | None]) -> bool:
    if node.type == "Constant":
        return isinstance(value := node.attrs.get("value"), np.ndarray) and value.dtype == object
    return node.type in _DATA and any(isinstance(x, Strings | Scores | Entries) for x in operands)


def lower_strings(e: Emitter, node: NodeDesc, operands: list[Value | None], translate: Translate) -> list[Value]:
    name = "".join(node.outputs[:1])
    if node.type == "Constant":
        return [stored(e, name, node.attrs["value"])]
    if node.type == "Identity" and len(operands) == 1:
        return [x for x in operands if x]
    data, given = operands[_DATA[node.type]], list(operands)
    codes = [x.held for x in data if isinstance(x, Strings)]
    if len(codes) < len(data):
        return translate(node, operands)  # which refuses them
    given[_DATA[node.type]] = codes
    results = translate(node, given)
    return results if node.type in ("Equal", *MEASURES) else [Strings(name, y) for y in results]
