"""An ONNX file as plain Python structures."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from ...errors import ModelError
from ...limits import MAX_FILE_NESTING, limit_ops
from ..schema import decode
from .hollow import Hollow
from .order import in_running_order
from .schema import MESSAGES, text, texts
from .sparse import Densifier
from .tensors import BFLOAT16, DTYPES, NIBBLE_DTYPES, STRING, TENSOR_DTYPES, Nibbles, TensorReader, dtype_name

_FIRST_TO_OVERRIDE = 4  # earlier versions of the format list every weight as an input, and none may be fed
# Beyond DTYPES, what the tensors in an op's attributes may be.
_ATTRIBUTE_DTYPES = {"Constant": {*TENSOR_DTYPES}, "ConstantOfShape": {BFLOAT16}, "ai.onnx.ml.LabelEncoder": {STRING}}
_KEY_DTYPES = {code: TENSOR_DTYPES[code] for code in (7, STRING)}


class Reference(NamedTuple):
    """Inside a function, an attribute that takes its value from one of the call's."""

    name: str


class NodeDesc(NamedTuple):
    type: str  # with its domain, unless that is the standard one
    name: str
    inputs: list[str]  # "" where an optional one is left out
    outputs: list[str]
    attrs: dict[str, Any]
    captured: list[str]  # what the graphs in its attributes read from around it

    def reads(self) -> list[str]:
        return [*self.inputs, *self.captured] if self.captured else self.inputs


class Port(NamedTuple):
    name: str
    dtype: np.dtype | None
    dims: tuple[int, ...] | None  # -1 for a size that is not fixed; None if even the rank is not declared
    dim_names: tuple[str | None, ...] = ()
    containers: tuple[str, ...] = ()  # around such tensors: "optional", "sequence", or both
    key_dtype: np.dtype | None = None  # if it is a map, whose values then have the dtype


class GraphDesc(NamedTuple):
    """The model's graph, the body of a branch or loop, or that of a function. Its nodes are in running order."""

    nodes: list[NodeDesc]
    inputs: list[Port]  # without the weights, which old exporters list as inputs too
    outputs: list[Port]
    weights: dict[str, np.ndarray | Nibbles]  # those that something reads
    overridable: dict[str, Port]  # the weights that a call may feed

    def captured(self) -> list[str]:
        """The names that it reads from the graphs around it."""
        own, names = {"", *self.weights, *(port.name for port in self.inputs)}, []
        for node in self.nodes:
            names += [name for name in node.reads() if name not in own]
            own.update(node.outputs)
        return list(dict.fromkeys([*names, *(port.name for port in self.outputs if port.name not in own)]))

    def walk(self) -> Iterator[NodeDesc]:
        for node in self.nodes:
            yield node
            for value in node.attrs.values():
                if isinstance(value, GraphDesc):
                    yield from value.walk()


class FunctionDesc:
    def __init__(self, body: GraphDesc, defaults: dict[str, Any], opset: int) -> None:
        self.body, self.defaults, self.opset = body, defaults, opset


class Model(NamedTuple):
    graph: GraphDesc
    opset: int  # of the standard domain; 0 if the model does not import it
    functions: dict[str, FunctionDesc]  # by the type of the nodes that call them
    metadata: dict[str, str]
    unsupported_types: dict[str, str]  # each with the name of the first value that has it
    external_bytes: int
    about: dict[str, Any]  # what the file says of itself, which changes no result
    format: Literal["onnx"] = "onnx"


def _decode(data: bytes) -> Any:
    try:
        message = decode(MESSAGES["Model"], data)
    except DecodeError:
        raise ModelError("does not parse as an ONNX model: it is truncated or damaged") from None
    if not message.graph.outputs or not message.opsets:
        raise ModelError("is truncated or damaged: an ONNX model needs a graph with outputs, and an opset")
    return message


def parse_model(hollow: Hollow, path: Path | None, data_folder: Path | None = None) -> Model:
    """The file is `path`, unless it is in memory. External data is beside it, or in `data_folder`."""
    message = _decode(hollow.rest)
    tensors = TensorReader(hollow.tensors, path, data_folder)
    parser, opset = _Parser(tensors, Densifier(hollow.size)), _standard_opset(message.opsets)
    functions = {_qualified(each, each.name): parser.function(each, opset) for each in message.functions}
    metadata = {text(entry.key): text(entry.value) for entry in message.metadata}
    graph = parser.graph(message.graph, is_main=True)
    if message.ir_version >= _FIRST_TO_OVERRIDE and len(message.graph.inputs) > len(graph.inputs):
        graph.overridable.update(_overridable(message.graph, {port.name for port in graph.inputs}))
    if functions:  # a few that call each other can stand for any number of nodes
        limit_ops(_expanded(graph, functions, {}, 0))
    return Model(graph, opset, functions, metadata, parser.unsupported_types, tensors.external_bytes, _about(message))


def _about(model: Any) -> dict[str, Any]:
    return {
        "producer_name": text(model.producer),
        "graph_name": text(model.graph.name),
        "domain": text(model.domain),
        "description": text(model.doc),
        "graph_description": text(model.graph.doc),
        "version": model.version if model.HasField("version") else None,
        "output_dims": {text(port.name): _declared_shape(port.type.tensor)[0] for port in model.graph.outputs},
    }


def _overridable(graph: Any, required: set[str]) -> dict[str, Port]:
    """One of a type that cannot be fed stays a constant."""
    listed = ((text(port.name), port.type.tensor) for port in graph.inputs)
    return {
        name: Port(name, TENSOR_DTYPES[tensor.dtype], *_declared_shape(tensor))
        for name, tensor in listed
        if name not in required and tensor.dtype in TENSOR_DTYPES
    }


def _declared_shape(tensor: Any) -> tuple[tuple[int, ...] | None, tuple[str | None, ...]]:
    """A port's dims and their names."""
    if not tensor.HasField("shape"):
        return None, ()
    dims = tuple(max(dim.size, -1) if dim.HasField("size") else -1 for dim in tensor.shape.dims)
    return dims, tuple(text(dim.name) or None for dim in tensor.shape.dims)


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

    def __init__(self, tensors: TensorReader, densifier: Densifier) -> None:
        self._tensors, self._densifier = tensors, densifier
        self._node_count = 0
        self.unsupported_types: dict[str, str] = {}

    def graph(self, graph: Any, is_main: bool = False) -> GraphDesc:
        dense = {text(tensor.name): tensor for tensor in graph.weights}
        sparse = {text(tensor.values.name): tensor for tensor in graph.sparse_weights}
        stored = dense.keys() | sparse.keys()
        inputs = [self._port(port, is_main) for port in graph.inputs if text(port.name) not in stored]
        outputs = [self._port(port, is_main, is_output=True) for port in graph.outputs]
        nodes, read = self._nodes(graph.nodes, {*stored, *(port.name for port in inputs)}, outputs)
        weights = {name: self._weight(tensor, name) for name, tensor in dense.items() if name in read}
        weights |= {name: self._sparse(tensor, name) for name, tensor in sparse.items() if name in read}
        return GraphDesc(nodes, inputs, outputs, weights, {})

    def function(self, function: Any, opset: int) -> FunctionDesc:
        inputs, outputs = ([Port(text(n), None, None) for n in names] for names in (function.inputs, function.outputs))
        nodes, _ = self._nodes(function.nodes, {port.name for port in inputs}, outputs)
        defaults = {text(attr.name): self._attribute(attr, text(function.name)) for attr in function.defaults}
        body = GraphDesc(nodes, inputs, outputs, {}, {})
        return FunctionDesc(body, defaults, _standard_opset(function.opsets) or opset)

    def _nodes(self, messages: Any, given: set[str], outputs: list[Port]) -> tuple[list[NodeDesc], set[str]]:
        """With the names that are read. A constant that nothing reads is left out, so it may be of any type."""
        self._node_count += len(messages)
        limit_ops(self._node_count)
        nodes: list[NodeDesc] = []
        constants: list[tuple[NodeDesc, Any]] = []
        read = {port.name for port in outputs}
        for message in messages:
            inputs, results = texts(message.inputs), texts(message.outputs)
            node = NodeDesc(_qualified(message, message.type), text(message.name), inputs, results, {}, [])
            nodes.append(node)
            if node.type == "Constant":
                constants.append((node, message))
            else:
                self._add_attributes(node, message)
                read.update(node.reads())
        for node, message in constants:
            if not read.isdisjoint(node.outputs):
                self._add_attributes(node, message)
        nodes = [node for node in nodes if node.type != "Constant" or not read.isdisjoint(node.outputs)]
        return in_running_order(nodes, given), read

    def _add_attributes(self, node: NodeDesc, message: Any) -> None:
        owner = node.outputs[0] if node.outputs else node.name
        for attr in message.attrs[:]:
            name = text(attr.name)
            if not name.startswith("__"):  # the standard leaves those to tools, for their own notes
                is_rare = attr.type == 4 and attr.t.dtype in _ATTRIBUTE_DTYPES.get(node.type, ()) and not attr.refers_to
                value = node.attrs[name] = self._tensors.read(attr.t) if is_rare else self._attribute(attr, owner)
                if isinstance(value, GraphDesc):
                    node.captured.extend(value.captured())

    def _attribute(self, attr: Any, owner: str) -> Any:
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
                return texts(attr.strings)
            case 11:
                return self._sparse(attr.sparse, owner)
        return None

    def _weight(self, tensor: Any, name: str) -> np.ndarray | Nibbles:
        if tensor.dtype in TENSOR_DTYPES:
            return self._tensors.read(tensor)
        return self._tensors.nibbles(tensor) if tensor.dtype in NIBBLE_DTYPES else self._tensor(tensor, name)

    def _tensor(self, tensor: Any, owner: str) -> np.ndarray:
        if tensor.dtype in DTYPES:
            return self._tensors.read(tensor)
        self.unsupported_types.setdefault(dtype_name(tensor.dtype), owner)
        return np.zeros(0)

    def _sparse(self, sparse: Any, owner: str) -> np.ndarray:
        self._tensors.fill_large()
        values = self._tensor(sparse.values, owner)
        indices = self._tensor(sparse.indices, owner) if values.size else np.zeros(0, np.int64)
        return self._densifier.dense(owner, sparse.dims[:], values, indices)

    def _port(self, port: Any, is_main: bool, is_output: bool = False) -> Port:
        name, held, containers = text(port.name), port.type, tuple[str, ...]()
        for kind in ("optional", "sequence"):
            if held.HasField(kind):
                held, containers = getattr(held, kind).element, (*containers, kind)
        tensor = held.tensor
        # Such an output is a classifier's, or else what it is computed from is refused.
        if is_output and containers and held.HasField("map"):
            return Port(name, None, None)
        is_dict = held.map.key in _KEY_DTYPES and held.map.value.tensor.dtype in DTYPES
        if is_dict and is_main and not (is_output or containers):
            return Port(name, DTYPES[held.map.value.tensor.dtype], (), key_dtype=_KEY_DTYPES[held.map.key])
        for kind in ("sequence", "map", "sparse", "optional"):
            if held.HasField(kind):
                self.unsupported_types.setdefault(kind, name)
        dtype = (DTYPES if containers else TENSOR_DTYPES).get(tensor.dtype)
        if tensor.dtype and dtype is None:
            self.unsupported_types.setdefault(dtype_name(tensor.dtype), name)
        return Port(name, dtype, *_declared_shape(tensor), containers)
