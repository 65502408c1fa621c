"""An ONNX file as plain Python structures."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from google.protobuf.message import DecodeError

from ..errors import ModelError
from ..limits import MAX_FILE_NESTING, limit_ops
from ..memory import require_memory
from .onnx_schema import MESSAGES, text
from .onnx_tensors import DTYPES, TensorReader, dtype_name
from .schema import decode


@dataclass(frozen=True)
class Reference:
    """Inside a function, an attribute that takes its value from one of the call's."""

    name: str


@dataclass(slots=True)
class NodeDesc:
    type: str  # with its domain, unless that is the standard one
    name: str
    inputs: list[str]  # "" where an optional one is left out
    outputs: list[str]
    attrs: dict[str, Any]


@dataclass(slots=True)
class Port:
    name: str
    dtype: np.dtype | None
    dims: tuple[int, ...] | None  # -1 for a size that is not fixed; None if even the rank is not declared
    dim_names: tuple[str | None, ...] = ()


@dataclass
class GraphDesc:
    """The model's graph, the body of a branch or loop, or that of a function."""

    nodes: list[NodeDesc]
    inputs: list[Port]
    outputs: list[Port]
    weights: dict[str, np.ndarray] = field(default_factory=dict)

    def walk(self) -> Iterator[NodeDesc]:
        for node in self.nodes:
            yield node
            for value in node.attrs.values():
                if isinstance(value, GraphDesc):
                    yield from value.walk()


@dataclass
class FunctionDesc:
    body: GraphDesc
    defaults: dict[str, Any]
    opset: int


@dataclass
class Model:
    format: ClassVar[Literal["onnx"]] = "onnx"
    graph: GraphDesc
    opset: int  # of the standard domain; 0 if the model does not import it
    functions: dict[str, FunctionDesc]  # by the type of the nodes that call them
    metadata: dict[str, str]
    unsupported_types: dict[str, str]  # each with the name of the first value that has it
    external_bytes: int = 0


def parse_model(data: bytes, path: Path | None, data_folder: Path | None = None) -> Model:
    """`path` is where the data came from, if that is a file. External data is beside it, or in `data_folder`."""
    try:
        message = decode(MESSAGES["Model"], data)
    except DecodeError:
        raise ModelError("does not parse as an ONNX model: it is truncated or damaged") from None
    if not message.graph.outputs or not message.opsets:
        raise ModelError("is truncated or damaged: an ONNX model needs a graph with outputs, and an opset")
    require_memory(len(data), "reading the weights")
    tensors = TensorReader(path, data_folder)
    parser, opset = _Parser(tensors), _standard_opset(message.opsets)
    functions = {_qualified(each, each.name): parser.function(each, opset) for each in message.functions}
    metadata = {text(entry.key): text(entry.value) for entry in message.metadata}
    graph = parser.graph(message.graph)
    if functions:  # a few that call each other can stand for any number of nodes
        limit_ops(_expanded(graph, functions, {}, 0))
    return Model(graph, opset, functions, metadata, parser.unsupported_types, tensors.external_bytes)


def _expanded(graph: GraphDesc, functions: dict[str, FunctionDesc], counts: dict[str, int], depth: int) -> int:
    """How many nodes a graph stands for. Calls that recur or nest too deep are left for the lowering to refuse."""
    total = 0
    for node in graph.walk():
        if node.type in functions and node.type not in counts and depth < MAX_FILE_NESTING:
            counts[node.type] = 0
            counts[node.type] = _expanded(functions[node.type].body, functions, counts, depth + 1)
        total += 1 + counts.get(node.type, 0)
    return total


_STANDARD = (b"", b"ai.onnx")


def _standard_opset(opsets: Iterable[Any]) -> int:
    return max((opset.version for opset in opsets if opset.domain in _STANDARD), default=0)


def _qualified(message: Any, name: bytes) -> str:
    domain = b"" if message.domain in _STANDARD else message.domain + b"."
    return text(domain + name + (b":" + message.overload if message.overload else b""))


class _Parser:
    """Notes the types that it cannot represent and goes on, so that they can all be reported together."""

    def __init__(self, tensors: TensorReader) -> None:
        self._tensors = tensors
        self._node_count = 0
        self.unsupported_types: dict[str, str] = {}

    def graph(self, graph: Any) -> GraphDesc:
        for sparse in graph.sparse_weights:
            self.unsupported_types.setdefault("sparse", text(sparse.values.name))
        weights = {text(tensor.name): self._tensor(tensor, tensor.name) for tensor in graph.weights}
        inputs, outputs = ([self._port(port) for port in ports] for ports in (graph.inputs, graph.outputs))
        return GraphDesc(self._nodes(graph.nodes), inputs, outputs, weights)

    def function(self, function: Any, opset: int) -> FunctionDesc:
        inputs, outputs = ([Port(text(n), None, None) for n in names] for names in (function.inputs, function.outputs))
        body = GraphDesc(self._nodes(function.nodes), inputs, outputs)
        defaults = {text(attr.name): self._attribute(attr, function.name) for attr in function.defaults}
        return FunctionDesc(body, defaults, _standard_opset(function.opsets) or opset)

    def _nodes(self, nodes: Any) -> list[NodeDesc]:
        self._node_count += len(nodes)
        limit_ops(self._node_count)
        return [self._node(node) for node in nodes]

    def _node(self, node: Any) -> NodeDesc:
        owner = node.outputs[0] if node.outputs else node.name
        attrs = {text(attr.name): self._attribute(attr, owner) for attr in node.attrs[:]}
        inputs, outputs = list(map(text, node.inputs[:])), list(map(text, node.outputs[:]))
        return NodeDesc(_qualified(node, node.type), text(node.name), inputs, outputs, attrs)

    def _attribute(self, attr: Any, owner: bytes) -> Any:
        """None for the kinds that no supported op has."""
        if attr.refers_to:
            return Reference(text(attr.refers_to))
        match attr.type:
            case 1:
                return attr.f
            case 2:
                return attr.i
            case 3:
                return text(attr.s)
            case 4:
                return self._tensor(attr.t, owner)
            case 5:
                return self.graph(attr.g)
            case 6:
                return attr.floats[:]
            case 7:
                return attr.ints[:]
            case 8:
                return list(map(text, attr.strings))
        return None

    def _tensor(self, tensor: Any, owner: bytes) -> np.ndarray:
        if tensor.dtype in DTYPES:
            return self._tensors.read(tensor)
        self.unsupported_types.setdefault(dtype_name(tensor.dtype), text(owner))
        return np.zeros(0)

    def _port(self, port: Any) -> Port:
        name, tensor = text(port.name), port.type.tensor
        for kind in ("sequence", "map", "sparse", "optional"):
            if port.type.HasField(kind):
                self.unsupported_types.setdefault(kind, name)
        if tensor.dtype and tensor.dtype not in DTYPES:
            self.unsupported_types.setdefault(dtype_name(tensor.dtype), name)
        if not tensor.HasField("shape"):
            return Port(name, DTYPES.get(tensor.dtype), None)
        dims = tuple(max(dim.size, -1) if dim.HasField("size") else -1 for dim in tensor.shape.dims)
        return Port(name, DTYPES.get(tensor.dtype), dims, tuple(text(dim.name) or None for dim in tensor.shape.dims))
