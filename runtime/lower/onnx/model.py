"""Walks an ONNX model: its inputs, its nodes, the functions that they call, and its outputs."""

from collections import Counter
from collections.abc import Iterator, MutableMapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...errors import ModelError
from ...formats.onnx.model import GraphDesc, Model, NodeDesc, Reference
from ...formats.onnx.tensors import BFLOAT16, DTYPES, PLAIN_DTYPES, Nibbles, dtype_name
from ...graph.guesses import Answers
from ...graph.ir import Call, Graph, Value
from ...late_imports import importing
from ...limits import MAX_FILE_NESTING, MAX_OPS
from ..guessing import after_checks
from ..quantized import expanded
from .families import import_lowerings
from .held import DTYPE_ATTRS, Held, cast_target, names_rare_type
from .op import CUSTOM, LOWERINGS, OnnxOp
from .ports import add_input, add_output
from .ranks import doubt_of, followed, undoubted
from .sizes import Tracer, nested_in
from .unsigned_shorts import UnsignedShorts

NEWEST_OPSET = 29
_RARE = (Held, UnsignedShorts)


def import_lowerings_of(model: Model) -> None:
    bodies = [model.graph, *(function.body for function in model.functions.values())]
    import_lowerings({node.type for body in bodies for node in body.walk()} - CUSTOM.keys())


def lower_model(model: Model, call: Call = (), answers: Answers = ()) -> Graph:
    """After `import_lowerings_of`."""
    _check_support(model)
    declared = Counter(port.name for port in model.graph.inputs)
    for port in model.graph.inputs:
        if port.dtype is None:
            raise ModelError(f"input {port.name!r} must declare its dtype")
        if declared[port.name] > 1:
            raise ModelError(f"input {port.name!r} is declared twice")
    is_open = any(port.dims is None for port in model.graph.inputs)
    if not (is_open or model.graph.overridable):
        return _lower_ranked(model, answers)
    with importing():
        from .open_ports import for_call, outline, overridable
    if call:
        return _lower_ranked(for_call(model, call), answers)
    graph = outline(model, _lower_ranked) if is_open else _lower_ranked(model, answers)
    graph.overridable, graph.about = overridable(model), model.about
    return graph


def _lower_ranked(model: Model, answers: Answers = ()) -> Graph:
    graph, main = Graph(answers), model.graph
    graph.metadata, graph.about, e = model.metadata, model.about, Tracer(graph)
    inputs = [add_input(e, port) for port in main.inputs]
    scope = _Scope(model, model.opset, {}, {}, 0, iter(range(1, MAX_OPS + 1)))
    with np.errstate(all="ignore"):  # a file's numbers may overflow the dtypes that they are given
        results = scope.lower_graph(e, main, inputs, keeps_types=True)
    for port, result in zip(main.outputs, results):
        graph.origin = f"output {port.name!r}"
        add_output(e, port, result)
    graph.main.results[0] = after_checks(e, graph.main.results[0])
    graph.origin = ""
    graph.dim_names = {port.name: port.dim_names for port in (*main.outputs, *main.inputs)}
    return graph


def _reachable(model: Model) -> Iterator[tuple[NodeDesc, int]]:
    """Each node but calls and users' ops, with its opset. A function's nodes come once, and only if it is called."""
    pending, seen = [(model.graph, model.opset)], set()
    for graph, opset in pending:
        for node in graph.walk():
            if node.type in CUSTOM:
                continue
            function = None if node.type in LOWERINGS else model.functions.get(node.type)
            if not function:
                yield node, opset
            elif node.type not in seen:
                seen.add(node.type)
                pending.append((function.body, function.opset))


def _check_support(model: Model) -> None:
    """Names every unsupported op, attribute and type at once."""
    ops: Counter[str] = Counter()
    attrs: Counter[str] = Counter()
    types = dict(model.unsupported_types)
    for node, opset in _reachable(model):
        if opset > NEWEST_OPSET:
            raise ModelError(f"uses opset {opset}; the newest that is supported is {NEWEST_OPSET}")
        lowering = LOWERINGS.get(node.type)
        if not lowering or (opset < lowering.since and "." not in node.type):  # other domains have their own opsets
            ops[f"{node.type} of opset {opset}" if lowering else node.type] += 1
            continue
        if not lowering.attrs.issuperset(node.attrs):
            attrs.update(f"{node.type}.{name}" for name in node.attrs.keys() - lowering.attrs)
        for code in map(node.attrs.get, DTYPE_ATTRS):
            if isinstance(code, int) and code not in (0, BFLOAT16, *DTYPES) and cast_target(node) is None:
                types.setdefault(dtype_name(code), "".join(node.outputs[:1]))
    faults = [
        f"unsupported {kind}: " + ", ".join(f"{name} ({note!r})" for name, note in sorted(found.items()))
        for kind, found in (("ops", ops), ("attributes", attrs), ("types", types))
        if found
    ]
    if faults:
        raise ModelError("; ".join(faults))


def _weight(e: Tracer, name: str, tensor: np.ndarray | Nibbles) -> Value:
    if isinstance(tensor, Nibbles):
        with importing():
            from .blocked import StoredNibbles
        return StoredNibbles(name, tensor)
    if tensor.dtype in PLAIN_DTYPES:
        return e.graph.constant(tensor)
    with importing():
        from . import rare_types
    return rare_types.stored(e, name, tensor)


class _Scope(NamedTuple):
    """What the nodes of one graph can see."""

    model: Model
    opset: int
    values: MutableMapping[str, Value | None]  # None for an argument that was left out
    arguments: dict[str, Any]  # the attributes of the call that is being expanded
    depth: int
    budget: Iterator[int]  # of nodes. A loop may be lowered again

    def lower_graph(
        self, e: Tracer, graph: GraphDesc, operands: Sequence[Value | None], keeps_types: bool = False
    ) -> list[Value]:
        """A branch or a loop takes only results that a graph can hold. The other callers take any, by `keeps_types`."""
        origin = e.graph.origin
        if self.depth >= MAX_FILE_NESTING:
            raise ModelError(f"{origin}: functions, branches and loops are limited to {MAX_FILE_NESTING} levels")
        if len(operands) != len(graph.inputs):
            raise ModelError(f"{origin}: its graph takes {len(graph.inputs)} input(s), but is given {len(operands)}")
        inner = self._replace(values=nested_in(self.values) if self.values else {}, depth=self.depth + 1)
        for name, tensor in graph.weights.items():
            inner.values[name] = _weight(e, name, tensor)
        inner.values.update(zip((port.name for port in graph.inputs), operands))
        for node in graph.nodes:
            inner._lower_node(e, node)
        e.graph.origin = origin
        results = [inner.values.get(port.name) for port in graph.outputs]
        for port, result in zip(graph.outputs, results):
            if result is None:
                raise ModelError(f"{origin and origin + ': '}nothing computes the output {port.name!r}")
            if not keeps_types and isinstance(result, Held) and doubt_of(e, result):
                raise ModelError(f"{origin}: the rank of {port.name!r} depends on the run, which is not supported here")
        given = [x if keeps_types and isinstance(x, _RARE) else expanded(e, x) for x in results if x]
        if e.check and not keeps_types:
            with importing():
                from .containers import guarded
            return [guarded(e, undoubted(e, x), e.check) or x for x in given]
        return given

    def _lower_node(self, e: Tracer, node: NodeDesc) -> None:
        output = next(filter(None, node.outputs), "")
        named = node.name and node.name not in output
        origin = e.graph.origin = f"{node.type} {output!r}" + (f" (node {node.name!r})" if named else "")
        if not next(self.budget, 0):
            raise ModelError(f"{origin}: a model is limited to {MAX_OPS:,} ops, with its functions expanded")
        try:
            operands = [self.values[name] if name else None for name in node.inputs]
        except KeyError as error:
            raise ModelError(f"{origin}: reads {error.args[0]!r}, which nothing computes") from None
        if Reference in map(type, node.attrs.values()):
            node = node._replace(attrs=dict(self._resolved(node.attrs)))
        if node.type not in LOWERINGS and node.type not in CUSTOM:
            results = self._call(e, node, operands)
        elif e.has_doubts and node.type not in ("If", "Loop", "Scan"):
            results = followed(e, operands, lambda e, given: self._translate(e, node, given), node.type == "Shape")
        else:
            results = self._translate(e, node, operands)
        for index, name in enumerate(node.outputs):
            if name and index >= len(results):
                raise ModelError(f"{origin}: output {name!r} is not supported")
            if name:
                self.values[name] = result = results[index]
                if isinstance(result, Held):
                    result.name = result.name or name

    def _resolved(self, attrs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, value in attrs.items():
            if not isinstance(value, Reference):
                yield name, value
            elif value.name in self.arguments:
                yield name, self.arguments[value.name]

    def _translate(self, e: Tracer, node: NodeDesc, operands: list[Value | None]) -> list[Value]:
        if not (names_rare_type(node) or any(isinstance(x, _RARE) for x in operands)):
            return self._translate_plainly(e, node, operands)
        with importing():
            from . import rare_types
        return rare_types.translate(e, partial(self._translate_plainly, e), node, operands)

    def _translate_plainly(self, e: Tracer, node: NodeDesc, operands: list[Value | None]) -> list[Value]:
        lowering = CUSTOM.get(node.type) or LOWERINGS[node.type]
        floats = [x.dtype for x in operands if x and x.dtype.kind == "f"]
        halves = floats[:1] == [np.float16] and not lowering.own_types
        opset = self.opset or NEWEST_OPSET  # a file of other domains' ops need not import the standard's
        op = OnnxOp(e, node, [x and e.widened(x) for x in operands] if halves else operands, opset, self.lower_graph)
        given = lowering.translate(e, op)
        results = [e.simplified(result) for result in ([given] if isinstance(given, Value) else given)]
        op.check_all_read()
        return [e.narrowed(result) for result in results] if halves else results

    def _call(self, e: Tracer, node: NodeDesc, operands: list[Value | None]) -> list[Value]:
        function = self.model.functions[node.type]
        scope = self._replace(opset=function.opset, values={}, arguments=function.defaults | node.attrs)
        left_out = [None] * (len(function.body.inputs) - len(operands))
        return scope.lower_graph(e, function.body, [*operands, *left_out], keeps_types=True)
