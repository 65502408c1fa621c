"""The graph that every format lowers to: typed SSA values, and nodes that may hold nested regions."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from inspect import CO_VARARGS
from typing import Any, NamedTuple

import numpy as np

from ...ops.base._kernel import Symbols
from ...ops.base.errors import OperandError
from ...ops.base.registry import Attrs, Op
from ...ops.base.weights import WeightStore
from ...ops.tensor.movement import size
from ..errors import ModelError
from ..forms.form import Form
from ..forms.vocabulary import Vocabulary
from ..limits import MAX_NESTING, MAX_NODES, MAX_REGIONS, NODES, REWRITTEN_BYTES, lowering_bytes
from ..memory.limit import require_memory
from .folding import Folder
from .guesses import Answers, Guesses


class _Marker(str):
    """Of a class of its own, so that no name in a file is this one."""


# The name of an input or output that holds one LoD level of the tensor before it. Empty offsets stand for no LoD.
OFFSETS = _Marker("LoD")
PART = _Marker("part")  # of one that holds more of the port before it, which has a form
_dtype_name = cache(str)  # numpy works it out afresh each time, and a plan names thousands

# What a model is lowered for: the dims of each input that declares no rank, and then of each weight that is fed.
Call = tuple[tuple[str, tuple[int, ...]], ...]
LIKELY_RANKS = (2, 1, 3, 4, 0, 5)  # to try in turn, where no tensor shows one


class Declared(NamedTuple):
    """A weight that a call may feed."""

    name: str
    dtype: Any
    dims: tuple[int, ...] | None
    dim_names: tuple[str | None, ...]


# These classes are written out because a load makes thousands of each, and a dataclass is slow to define.
class Value:
    """A tensor that is assigned once. A negative dim names an unknown size: equal names, equal sizes."""

    __slots__ = ("const", "dims", "dtype", "node", "rank", "symbol")

    def __init__(
        self, dtype: np.dtype, dims: tuple[int, ...], const: np.ndarray | None = None, symbol: int = 0
    ) -> None:
        self.dtype, self.dims, self.rank, self.const = dtype, dims, len(dims), const
        self.symbol = symbol  # the unknown size that this one-element tensor holds, if it is known to hold one
        self.node: Node | None = None  # the producer; None for constants and a region's parameters

    def __repr__(self) -> str:
        return f"{_dtype_name(self.dtype)}[{', '.join([str(dim) if dim >= 0 else '?' for dim in self.dims])}]"


def is_single(x: Value) -> bool:
    """Whether it is known to have one element."""
    return x.dims.count(1) == x.rank


class Control:
    """An op that runs regions. The executor implements it, so it has no kernel."""

    def __init__(self, name: str) -> None:
        self.name = name


# if(condition): runs one of two regions, which take no parameters; its results are the outputs.
IF = Control("if")
# loop(condition, *state): while the condition holds, the one region maps the state to (condition, *state).
LOOP = Control("loop")


class Node:
    __slots__ = ("attrs", "inputs", "op", "origin", "output", "outputs", "regions")

    def __init__(
        self,
        op: Op | Control,
        inputs: list[Value],
        attrs: Attrs,
        origin: str,
        outputs: list[Value],
        regions: tuple[Region, ...] = (),
    ) -> None:
        self.op, self.inputs, self.attrs, self.outputs, self.regions = op, inputs, attrs, outputs, regions
        self.origin = origin  # the model's own op and variable, for messages
        if len(outputs) == 1:
            self.output = outputs[0]


class Region:
    """Nodes in running order. They may also read the values of enclosing regions."""

    def __init__(self, params: Sequence[Value] = (), nodes: Sequence[Node] = (), results: Sequence[Value] = ()) -> None:
        self.params, self.nodes, self.results = list(params), list(nodes), list(results)

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def reads(self) -> Iterator[Value]:
        """Every use of a value in this region and those inside it."""
        for node in self.nodes:
            yield from node.inputs
            for region in node.regions:
                yield from region.reads()
        yield from self.results


class Graph:
    """A model, and the means to extend it. Each new node is typed by its shape rule, and folded if it can be."""

    def __init__(self, answers: Answers = ()) -> None:
        self.main = Region()
        self.guesses: Guesses[Value] = Guesses(answers)
        self.lower_again: Callable[[Answers], Graph] | None = None  # if it has made a guess
        self.input_names: list[str] = []
        self.output_names: list[str] = []
        self.metadata: dict[str, str] = {}
        self.about: dict[str, Any] = {}  # an ONNX file's other notes, for ONNX Runtime's interface
        self.dim_names: dict[str, tuple[str | None, ...]] = {}  # by input or output, where the file names its sizes
        self.input_forms: dict[str, Form] = {}  # of those that users do not see as a plan has them
        self.output_forms: dict[str, Form] = {}
        self.vocabulary = Vocabulary()
        self.overridable: list[Declared] = []
        self.unranked_inputs: set[str] = set()  # if there are any, the graph has only its ports
        self.unranked_outputs: set[str] = set()
        self.lower_for: Callable[[Call], Graph] | None = None  # if a call may need it, and the parsed file is kept
        self.symbols = Symbols()
        self.weights = WeightStore()  # for every plan that is made of it
        self.origin = ""  # given to new nodes
        self._current = self.main
        self._depth = self._regions = 0
        self._made: list[Node] = []  # in use or not
        self._sizes: dict[int, Value] = {}
        self._rules: dict[Hashable, Any] = {}
        self.file_bytes = lowering_bytes.get()
        self._folder = Folder(self.file_bytes)
        self._added = self._rewritten_bytes = 0
        self._most_added = min(NODES.of(self.file_bytes), MAX_NODES)

    def input(self, name: str, dtype: Any, dims: Sequence[int]) -> Value:
        """Declare the next input. Any negative dim is unknown."""
        self.main.params.append(self.param(dtype, dims))
        self.input_names.append(name)
        return self.main.params[-1]

    def output(self, name: str, value: Value) -> None:
        self.main.results.append(value)
        self.output_names.append(name)

    def param(self, dtype: Any, dims: Sequence[int]) -> Value:
        return Value(np.dtype(dtype), tuple(dim if dim >= 0 else self.symbols.fresh() for dim in dims))

    def constant(self, array: Any, dtype: Any = None) -> Value:
        array = np.asarray(array, dtype)
        return Value(array.dtype, array.shape, array)

    def fixed_size(self, length: int) -> Value:
        if length not in self._sizes:
            self._sizes[length] = self.constant([self.require_int64(length)], np.int64)
        return self._sizes[length]

    def require_int64(self, number: int) -> int:
        """Arithmetic on a file's numbers may give one that no tensor holds."""
        if not -(2**63) <= number < 2**63:
            raise ModelError(f"{self.origin}: the number {number} is too large")
        return number

    def rewritten(self, array: Any, dtype: Any = None) -> Value:
        """A constant that a pass has computed. Each of the nodes that share a weight may get a copy of its own."""
        array = np.asarray(array, dtype)
        if array.base is None:
            self._rewritten_bytes += array.nbytes
            REWRITTEN_BYTES.enforce(self._rewritten_bytes, self.file_bytes, self.origin)
            require_memory(array.nbytes, self.origin)  # for the next one
        return self.constant(array)

    def size(self, x: Value, axis: int) -> Value:
        return self.add(size, x, axis=axis)

    def add(self, op: Op, *operands: Value | int, **attrs: Any) -> Value:
        """Append an op and return its result. A bare int stands for a constant size."""
        return self.append(op, [x if isinstance(x, Value) else self.fixed_size(x) for x in operands], attrs)

    def append(self, op: Op, inputs: list[Value], attrs: Attrs) -> Value:
        """As `add`. The node keeps the list and the dict."""
        self._added += 1 + len(inputs) // 8
        if self._added > self._most_added:
            NODES.enforce(self._added, self.file_bytes, self.origin)
            raise ModelError(f"{self.origin}: a model is limited to {MAX_NODES:,} nodes once it is lowered")
        output = self.infer(op, inputs, attrs, self.origin)
        folded = self._fold(op, inputs, attrs, output)
        if folded is not None:
            return self.constant(folded, output.dtype)
        output.node = Node(op, inputs, attrs, self.origin, [output])
        self._keep(output.node)
        return output

    def _fold(self, op: Op, inputs: list[Value], attrs: Attrs, output: Value) -> np.ndarray | None:
        if op is size:
            length = inputs[0].dims[attrs["axis"]]
            return np.array([length]) if length >= 0 else None
        for x in inputs:
            if x.const is None:
                return None
        try:
            return self._folder.fold(op, inputs, attrs, output, self.origin)
        except OperandError as error:
            raise ModelError(f"{self.origin}: {error}") from None

    def infer(self, op: Op, inputs: list[Value], attrs: Attrs, origin: str) -> Value:
        """The result's type, by the shape rule that every run will use."""
        if len(inputs) not in _arity(op):  # shape rules read their fixed operands unchecked
            raise ModelError(f"{origin}: {op.name} cannot take {len(inputs)} input(s)")
        try:
            dtype, dims, symbol = self._rule(op, attrs).infer(inputs, self.symbols)
        except (OperandError, OverflowError) as error:  # the second, for an attribute that no C integer holds
            raise ModelError(f"{origin}: {error}") from None
        return Value(dtype, dims, None, symbol)

    def _rule(self, op: Op, attrs: Attrs) -> Any:
        """Most nodes share one with many others."""
        if not op.pure:
            return op.rule(**attrs)
        if (rule := self._rules.get(key := (op, *attrs.items()))) is None:
            rule = self._rules[key] = op.rule(**attrs)
        return rule

    def is_in_main(self) -> bool:
        return self._current is self.main

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        """Send new nodes to `region`."""
        outer, self._current = self._current, region
        try:
            yield region
        finally:
            self._current = outer

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Wraps the lowering of a loop's or a branch's body."""
        self._depth, self._regions = self._depth + 1, self._regions + 1
        try:
            if self._depth > MAX_NESTING:
                raise ModelError(f"{self.origin}: loops and branches are limited to {MAX_NESTING} levels")
            if self._regions > MAX_REGIONS:
                raise ModelError(f"{self.origin}: a model is limited to {MAX_REGIONS} loops and branches")
            yield
        finally:
            self._depth -= 1

    def add_if(self, condition: Value, then: Region, otherwise: Region) -> list[Value]:
        outputs = [
            self.param(a.dtype, [m if m == n else -1 for m, n in zip(a.dims, b.dims)])
            for a, b in zip(then.results, otherwise.results)
        ]
        return self._add_control(Node(IF, [condition], {}, self.origin, outputs, (then, otherwise)))

    def add_loop(self, condition: Value, state: Sequence[Value], body: Region) -> list[Value]:
        """The body's parameters say which sizes of the state stay fixed."""
        outputs = [self.param(param.dtype, param.dims) for param in body.params]
        return self._add_control(Node(LOOP, [condition, *state], {}, self.origin, outputs, (body,)))

    def _add_control(self, node: Node) -> list[Value]:
        for output in node.outputs:
            output.node = node
        self._keep(node)
        return node.outputs

    def _keep(self, node: Node) -> None:
        self._current.nodes.append(node)
        self._made.append(node)

    def free_unused(self) -> set[Node]:
        """A node and its output refer to each other, so its weights would otherwise wait for the garbage collector."""
        used = list(self.main.walk())
        self._disown(unused := set(self._made).difference(used))
        self._made = used
        self._folder.forget_results()
        return unused

    def free_all(self) -> None:
        """A compiled model may keep nodes, but never asks a value for its producer."""
        self.main = self._current = Region()
        self.weights = WeightStore()
        self.free_unused()

    def __del__(self) -> None:
        """Or the weights of a load that failed would stay until a full collection."""
        self._disown(self._made)

    @staticmethod
    def _disown(nodes: Iterable[Node]) -> None:
        for node in nodes:
            for output in node.outputs:
                output.node = None


@cache
def _arity(op: Op) -> range:
    """How many inputs an op may have, by its reference's signature."""
    code, optional = op.reference.__code__, len(op.reference.__defaults__ or ())
    return range(code.co_argcount - optional, sys.maxsize if code.co_flags & CO_VARARGS else code.co_argcount + 1)
