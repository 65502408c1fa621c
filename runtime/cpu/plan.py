"""Flattens a graph into the executor's steps: picks each kernel, numbers the values, and finds where each dies."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from ...ops.base.registry import Op
from ...ops.base.weights import WeightStore, owner
from ..graph.ir import IF, Graph, Node, Region, Value
from ._executor import Action
from .denormals import flushing_nodes
from .results import result_writers
from .steps import Constant, Step, Steps, make_kernel


def _assigned_in(region: Region) -> set[Value]:
    return {*region.params, *(value for node in region.nodes for value in node.outputs)}


def last_reads(region: Region) -> dict[Node, list[Value]]:
    """The region's own values that are not needed after each of its nodes."""
    own = _assigned_in(region)
    last: dict[Value, Node] = {}
    for node in region.nodes:
        nested = (value for inner in node.regions for value in inner.reads())
        last.update(dict.fromkeys([*node.inputs, *nested, *node.outputs], node))
    dying: dict[Node, list[Value]] = {node: [] for node in region.nodes}
    for value in region.results:
        last.pop(value, None)
    for value, node in last.items():
        if value in own:
            dying[node].append(value)
    return dying


class _Packings:
    """Stands between one kernel and the store, and notes what passes."""

    def __init__(self, store: WeightStore) -> None:
        self._store = store
        self.given: list[np.ndarray] = []
        self.answers: list[Any] = []

    def get(self, constant: np.ndarray, form: Hashable, make: Callable[[np.ndarray], Any]) -> Any:
        self.given.append(constant)
        self.answers.append(self._store.get(constant, form, make))
        return self.answers[-1]

    def has_taken(self, x: Value) -> bool:
        return x.const is not None and any(np.may_share_memory(x.const, given) for given in self.given)


class Plan(Steps):
    def __init__(self, graph: Graph, isa: Any, frees_weights: bool = False) -> None:
        """With `frees_weights`, the graph loses each weight once it is packed, and the next takes over its memory."""
        super().__init__([], [], len(graph.main.params), len(graph.main.params), [], [])
        self._isa, self._weights, self._flushing = isa, graph.weights, flushing_nodes(graph)
        self._frees_weights = frees_weights
        self._slots = {param: slot for slot, param in enumerate(graph.main.params)}
        with np.errstate(all="ignore"):  # the weights that are packed may hold anything
            self._emit_region(graph.main)
        self.results = [self._slot(value) for value in graph.main.results]
        self.overwritable = [-1] * len(self.results)
        writers = result_writers(graph.main)
        for step in self.steps:
            if step.node in writers:
                step.result, step.grows, self.overwritable[step.result] = writers[step.node]

    def _fresh(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def _constant(self, value: Value, array: np.ndarray | None) -> int:
        self.constants.append(Constant(value.dtype, value.dims, array))
        return -len(self.constants)

    def _slot(self, value: Value) -> int:
        if value not in self._slots:
            fixed = value.const
            self._slots[value] = self._fresh() if fixed is None else self._constant(value, _alone(fixed))
        return self._slots[value]

    def _name(self, value: Value) -> str:
        return f"%{self._slot(value)}"

    def _emit_region(self, region: Region) -> None:
        for node, dying in last_reads(region).items():
            if isinstance(node.op, Op):
                self._emit_kernel(node, node.op)
            else:
                (self._emit_if if node.op is IF else self._emit_loop)(node)
            self.steps[-1].dying += [self._slot(value) for value in dying]

    def _emit_kernel(self, node: Node, op: Op) -> None:
        entry = op.pick(node.inputs, node.attrs, "cpu")
        makers: tuple[Any, Any]
        if entry:
            makers, label = (partial(entry.build, **node.attrs), None), f"{entry.name}/{self._isa.name}"
        elif op.calls_python:
            makers, label = (None, partial(op.reference, **node.attrs)), "python [GIL]"
        else:
            makers, label = (partial(op.rule, **node.attrs), partial(op.reference, **node.attrs)), "numpy [GIL]"
        kernel, packings = make_kernel(*makers), _Packings(self._weights)
        kernel.prepare(node.inputs, self._isa, packings)
        inputs = [self._constant(x, None) if i in kernel.absorbed else self._slot(x) for i, x in enumerate(node.inputs)]
        text = f"{describe(node, self._name)}  <{label}>"
        self.steps.append(step := Step(Action.COMPUTE, inputs, self._slot(node.output), node.origin, text, label))
        step.makers, step.answers, step.kernel, step.node = makers, packings.answers, kernel, node
        is_image = node.output.rank == 4 and node.output.dtype in (np.float32, np.uint8)
        step.by_rows = entry is not None and is_image and bool(op.rows(node.inputs, node.attrs))
        step.flushes = node in self._flushing
        step.packed = tuple(i for i in kernel.absorbed if packings.has_taken(node.inputs[i]))
        if step.packed and self._frees_weights:
            node.inputs = [Value(x.dtype, x.dims) if i in step.packed else x for i, x in enumerate(node.inputs)]

    def _jump(self, node: Node, unless: int | None = None) -> Step:
        """To the next step, until the caller says otherwise."""
        action, inputs = (Action.JUMP, []) if unless is None else (Action.JUMP_UNLESS, [unless])
        self.steps.append(
            Step(action, inputs, len(self.steps) + 1, node.origin, f"{node.op.name}: {action.name.lower()}")
        )
        return self.steps[-1]

    def _move(self, node: Node, sources: list[int], targets: list[int], dying: list[int]) -> None:
        for source, target in zip(sources, targets):
            self.steps.append(Step(Action.MOVE, [source], target, node.origin, f"%{target} = %{source}"))
        self._jump(node).dying += dying

    def _emit_body(self, node: Node, region: Region, targets: list[int]) -> None:
        self._emit_region(region)
        own = _assigned_in(region)
        sources = [self._slot(value) for value in region.results]
        self._move(node, sources, targets, [self._slot(value) for value in region.results if value in own])

    def _emit_if(self, node: Node) -> None:
        outputs = [self._slot(value) for value in node.outputs]
        to_otherwise = self._jump(node, unless=self._slot(node.inputs[0]))
        self._emit_body(node, node.regions[0], outputs)
        to_end = self.steps[-1]
        to_otherwise.output = len(self.steps)
        self._emit_body(node, node.regions[1], outputs)
        to_end.output = len(self.steps)
        self._jump(node)

    def _emit_loop(self, node: Node) -> None:
        # The state passes through slots of its own, so that a body may swap two of its values.
        (body,) = node.regions
        condition, *state = carried = [self._fresh() for _ in node.inputs]
        self._move(node, [self._slot(value) for value in node.inputs], carried, [])
        top = len(self.steps)
        to_end = self._jump(node, unless=condition)
        self._move(node, state, [self._slot(param) for param in body.params], state)
        self._emit_body(node, body, carried)
        self.steps[-1].output = top
        to_end.output = len(self.steps)
        self._move(node, state, [self._slot(value) for value in node.outputs], carried)


def _alone(array: np.ndarray) -> np.ndarray:
    """Contiguous, and in memory that holds nothing else, since a view might keep all of the model's file."""
    whole = owner(array)
    held = whole.nbytes if whole.base is None else len(whole.base) if isinstance(whole.base, bytes) else None
    return np.require(array, None, ["C", "A"] if held == array.nbytes else ["C", "A", "O"])


def _constant_text(value: Value, array: np.ndarray) -> str:
    return f"{array.item():.6g}" if array.size == 1 else repr(value)


def describe(node: Node, name: Callable[[Value], str]) -> str:
    """One line for explain(); `name` gives that of each value but the constants."""
    words = [name(x) if x.const is None else _constant_text(x, x.const) for x in node.inputs]
    words += [f"{key}={value}" for key, value in node.attrs.items() if value is not None and value is not False]
    return f"{name(node.output)} = {node.op.name}({', '.join(words)}) -> {node.output!r}"
