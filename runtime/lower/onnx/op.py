"""One ONNX node as its lowering sees it, and the table of lowerings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ....ops.base._kernel import RANK_LIMIT
from ...errors import ModelError
from ...formats.onnx.model import GraphDesc, NodeDesc
from ...formats.onnx.tensors import DTYPES, dtype_name
from ...graph.ir import Value
from ..emit import Size
from ..quantized import StoredWeights, expanded
from .families import import_lowerings
from .held import Container
from .sizes import Tracer

T = TypeVar("T")
Translate = Callable[[Tracer, "OnnxOp"], Value | Sequence[Value]]
LowerGraph = Callable[[Tracer, GraphDesc, Sequence[Value]], list[Value]]
COUNTS = range(1, 2**31)  # of groups, heads and the like, which no axis outnumbers


class Lowering(NamedTuple):
    """Its fields are the arguments of `lowers`."""

    translate: Translate
    attrs: frozenset[str]
    since: int
    own_types: bool


LOWERINGS: dict[str, Lowering] = {}
CUSTOM: dict[str, Lowering] = {}  # by users; these win, so that a program outlives a release that adds its op


def lowers(*types: str, attrs: str = "", since: int = 1, own_types: bool = False) -> Callable[[Translate], Translate]:
    """`attrs` names all the attributes that it honours. Before opset `since`, the op meant something else.

    An op on float16 is given float32, and its results are narrowed again, unless it sees to its `own_types`.
    """

    def register(translate: Translate) -> Translate:
        LOWERINGS.update(dict.fromkeys(types, Lowering(translate, frozenset(attrs.split()), since, own_types)))
        return translate

    return register


def lowering_of(kind: str) -> Lowering:
    """For a lowering that builds on another, whose op the model may not hold."""
    if kind not in LOWERINGS:
        import_lowerings([kind])
    return LOWERINGS[kind]


class OnnxOp:
    """An attribute with no default is required. Where an op's attribute became an input, `index` is that input."""

    def __init__(
        self, e: Tracer, desc: NodeDesc, operands: list[Value | None], opset: int, lower_graph: LowerGraph
    ) -> None:
        self.type, self.opset, self.output_count = desc.type, opset, len(desc.outputs)
        self.input_count = len(operands)
        self.lower_graph = lower_graph  # of a graph in an attribute, which sees the values around this node
        self._e, self._desc, self._operands = e, desc, operands
        self._unread = {index for index, operand in enumerate(operands) if operand}

    def viewed_as(self, kind: str, operands: Sequence[Value | None], opset: int | None = None) -> OnnxOp:
        """This node's attributes and outputs, for the lowering of another op."""
        view = OnnxOp(self._e, self._desc, list(operands), self.opset if opset is None else opset, self.lower_graph)
        view.type = kind
        return view

    def part(self, kind: str, *operands: int | Value, **attrs: Any) -> Value:
        """The first result of an op that this one holds, with these attributes or else this node's.

        An integer stands for that input of this node, which keeps its compact form, and its name in errors.
        """
        names = [self._desc.inputs[x] if isinstance(x, int) and x < len(self._operands) else kind for x in operands]
        given = [self.unexpanded(x, Value) if isinstance(x, int) else x for x in operands]
        desc = self._desc._replace(type=kind, inputs=names, attrs=attrs or self._desc.attrs)
        view = OnnxOp(self._e, desc, given, self.opset, self.lower_graph)
        results = lowering_of(kind).translate(self._e, view)
        view.check_all_read()
        return results if isinstance(results, Value) else results[0]

    # Errors

    def error(self, message: str) -> ModelError:
        return ModelError(f"{self._e.graph.origin}: {message}")

    def refuse(self, name: str) -> ModelError:
        return self.error(f"attribute {name}={self._desc.attrs.get(name)!r:.80} is not supported")

    def unfit(self, index: int, duty: str) -> ModelError:
        return self.error(f"input {self._desc.inputs[index]!r} must {duty}, got {self._operands[index]}")

    def check_all_read(self) -> None:
        if self._unread:
            raise self.error(f"input {self._desc.inputs[min(self._unread)]!r} is not supported")

    # Inputs and outputs

    def optional(self, index: int, rank: int | range | None = None) -> Value | None:
        self._unread.discard(index)
        operand = self._operands[index] if index < len(self._operands) else None
        if isinstance(operand, Container):
            raise self.unfit(index, "be a tensor")
        if operand and rank is not None and operand.rank not in (rank if isinstance(rank, range) else (rank,)):
            raise self.unfit(index, f"have rank {_spelled(rank)}")
        return operand and expanded(self._e, operand)

    def stored(self, index: int) -> StoredWeights | None:
        """That input, if it is weights that are still integers. Reading it in any other way makes them floats."""
        return self.unexpanded(index, StoredWeights)

    def unexpanded(self, index: int, kind: type[T]) -> T | None:
        """That input, if it is still in that compact form."""
        self._unread.discard(index)
        operand = self._operands[index] if index < len(self._operands) else None
        return operand if isinstance(operand, kind) else None

    def input(self, index: int = 0, rank: int | range | None = None) -> Value:
        operand = self.optional(index, rank)
        if operand is None:
            raise self.error(f"input {index} is missing")
        return operand

    def anything(self, index: int) -> Value:
        """That input, which may be a sequence or an optional."""
        return self.unexpanded(index, Container) or self.input(index)

    def shaped(self, index: int, *sizes: Size | None) -> Value:
        """That input, checked to have these sizes: at load where both are known, or else in a run. None is any size."""
        x = self.input(index, len(sizes))
        for axis, length in enumerate(sizes):
            if isinstance(length, int) and 0 <= x.dims[axis] != length:
                raise self.unfit(index, f"have size {length} on axis {axis}")
            x = x if length is None else self._e.require_size(x, axis, length)
        return x

    def inputs(self, start: int = 0) -> list[Value]:
        return [self.input(index) for index in range(start, max(len(self._operands), 1))]

    def constant(self, index: int) -> np.ndarray:
        array = self.input(index).const
        if array is None:
            name = self._desc.inputs[index]
            raise self.error(f"input {name!r} must be known at load, but depends on the model's inputs")
        return array

    def number(self, index: int) -> Any:
        array = self.constant(index)
        if array.size != 1:
            raise self.unfit(index, "be one number")
        return array.item()

    def size(self, index: int) -> Size:
        """One integer, which may be computed while the model runs."""
        x = self.input(index)
        if any(dim >= 0 and dim != 1 for dim in x.dims):
            raise self.unfit(index, "be one number")
        return self._e.unpack(self._e.reshape(self._e.cast(x, np.int64), [1]))[0]

    def wants(self, output: int) -> bool:
        return any(self._desc.outputs[output : output + 1])

    # Attributes

    def all_attributes(self) -> dict[str, Any]:
        return dict(self._desc.attrs)

    def has(self, name: str) -> bool:
        return name in self._desc.attrs

    def attribute(self, name: str, kind: type[T], default: T | None = None) -> T:
        value = self._desc.attrs.get(name, default)
        if value is None and not self.has(name):
            raise self.error(f"attribute {name} is missing")
        if not isinstance(value, kind):
            raise self.refuse(name)
        return value

    def listed(self, name: str, kind: type[T], default: Sequence[T] | None = None) -> list[T]:
        values = self.attribute(name, list, None if default is None else list(default))
        if not all(isinstance(value, kind) for value in values):
            raise self.refuse(name)
        return values

    def integer(self, name: str, default: int | None = None) -> int:
        return self.attribute(name, int, default)

    def within(self, name: str, allowed: range, default: int | None = None) -> int:
        value = self.integer(name, default)
        if value not in allowed:
            raise self.error(f"attribute {name} must be {_spelled(allowed)}, got {value}")
        return value

    def one_each(self, name: str, count: int, default: int) -> list[int]:
        """An integer for each of `count` things. An empty list stands for the default."""
        values = self.listed(name, int, []) or [default] * count
        if len(values) != count:
            raise self.error(f"attribute {name} must list {count} number(s), got {values!r:.80}")
        return values

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def real(self, name: str, default: float) -> float:
        return self.attribute(name, float, float(default))

    def choice(self, name: str, options: Mapping[str, T], default: str) -> T:
        given = self.attribute(name, str, default)
        if given not in options:
            raise self.refuse(name)
        return options[given]

    def word(self, name: str, options: str) -> str:
        """One of the words in `options`, by default the first."""
        return self.choice(name, {word: word for word in options.split()}, options.split()[0])

    def dtype(self, name: str, default: Any = None) -> np.dtype:
        code = self.integer(name, None if default is None else 0)
        if not code and default is not None:
            return np.dtype(default)
        if code not in DTYPES:
            raise self.error(f"{dtype_name(code)} tensors are not supported")
        return DTYPES[code]

    def integers(self, name: str, default: Sequence[int] | None = None, index: int | None = None) -> list[int]:
        if index is not None and self.optional(index):
            if 0 in self.input(index).dims:
                return []
            if self.input(index).dtype.kind not in "iu":
                raise self.unfit(index, "hold integers")
            return self.constant(index).ravel().tolist()
        return self.listed(name, int, default)

    def sizes(self, name: str, index: int, default: Sequence[int] | None = None) -> list[Size]:
        """Integers that may be computed while the model runs."""
        given = self.optional(index)
        if given and given.const is not None and given.dtype.kind == "i":
            return given.const.ravel().tolist()
        return self._e.unpack(given) if given else [*self.listed(name, int, default)]

    def wrap(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise self.error(f"there is no axis {axis} in a tensor of rank {rank}")
        return axis % rank

    def axis(self, rank: int, default: int | None = None) -> int:
        return self.wrap(self.integer("axis", default), rank)

    def axes(self, rank: int, default: Sequence[int] | None = None, index: int | None = None) -> list[int]:
        axes = [self.wrap(axis, rank) for axis in self.integers("axes", default, index)]
        if len(set(axes)) < len(axes):
            raise self.error(f"axes {axes!r:.80} name one axis twice")
        return axes

    def axis_set(self, rank: int, index: int) -> list[int]:
        """For the ops to which the order means nothing, and an axis that is named twice counts once."""
        return sorted({self.wrap(axis, rank) for axis in self.integers("axes", [], index)})


def at_least(rank: int) -> range:
    return range(rank, RANK_LIMIT + 1)


def _spelled(allowed: int | range) -> str:
    if isinstance(allowed, int):
        return str(allowed)
    return f"from {allowed.start} to {allowed.stop - 1}"
