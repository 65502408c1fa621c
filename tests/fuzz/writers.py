"""Turns a sketch into a model's files."""

import json
import re

import numpy as np
from ml_dtypes import bfloat16

from builders.programs import CODES, record
from fuzz.sketch import array_of, graphs_in, in_order, is_graph
from oarlock.ops.linear.blocks import packed
from oarlock.runtime.formats.onnx import schema as onnx_schema
from oarlock.runtime.formats.onnx import tensors as onnx_tensors
from oarlock.runtime.formats.paddle import program_desc

_ONNX_CODES = {dtype.name: code for code, dtype in (onnx_tensors.DTYPES | onnx_tensors.UNSIGNED_DTYPES).items()}
_ONNX_CODES |= {"object": onnx_tensors.STRING, np.dtype(bfloat16).name: onnx_tensors.BFLOAT16}
_PADDLE_CODES = {dtype.name: code for dtype, code in CODES.items()}
_JSON_TOKEN = re.compile(rb'"[^"]*"|\[[^][]*\]|\{[^{}]*\}|[-\w.]+')
FUNCTION = "function"  # the attribute that makes an ONNX node a call, and holds the body


def files_of(sketch):
    """The program, and the weights or None."""
    graph = sketch["graph"]
    if sketch["format"] == "onnx":
        files = [_onnx_model(sketch), None]
    else:
        stored = sorted(name for name, var in graph["variables"].items() if var.get("stored"))
        program = _paddle_program(sketch) if sketch["format"] == "paddle" else _PirWriter(sketch).program()
        files = [program, b"".join(record(array_of(graph["variables"][name])) for name in stored) or None]
    for in_weights, place, removed, added in sketch.get("damage", ()):
        which = int(bool(in_weights and files[1]))
        data = files[which]
        start = place % max(len(data), 1)
        token = _JSON_TOKEN.search(data, start) if removed == "token" else None
        start, stop = token.span() if token else (start, start + (1 if removed == "token" else removed))
        files[which] = data[:start] + added.encode("latin-1") + data[stop:]
    return files


def _kind(value):
    """A list goes by its widest item."""
    if not isinstance(value, list):
        return type(value)
    kinds = set(map(type, value))
    return next((kind for kind in (dict, list, str, float) if kind in kinds), int)


def _encoded(items):
    return [str(item).encode() for item in items]


# ProgramDesc


def _paddle_program(sketch):
    message = program_desc.MESSAGES["Program"](version={"version": sketch["version"]})
    graph = sketch["graph"]
    feeds = [_port("feed", "feed", name, col) for col, name in enumerate(graph["inputs"])]
    fetches = [_port("fetch", name, "fetch", col) for col, name in enumerate(graph["outputs"])]
    _paddle_block(message, graph | {"ops": [*feeds, *graph["ops"], *fetches]}, -1)
    return message.SerializeToString()


def _port(kind, source, target, col):
    return {"type": kind, "inputs": {"X": [source]}, "outputs": {"Out": [target]}, "attrs": {"col": col}}


def _paddle_block(message, graph, parent):
    index = len(message.blocks)
    block = message.blocks.add(index=index, parent=parent)
    for name, var in graph["variables"].items():
        tensor = {"dtype": _PADDLE_CODES[var["dtype"]], "dims": var["dims"]}
        declared = {"kind": var.get("kind", 7), "dense": {"tensor": tensor, "lod_level": var.get("levels", 0)}}
        block.vars.add(name=name.encode(), type=declared, persistable=var.get("stored", False))
    for op in graph["ops"]:
        made = block.ops.add(type=op["type"].encode())
        for slots, given in ((made.inputs, op["inputs"]), (made.outputs, op["outputs"])):
            for slot, names in given.items():
                slots.add(name=slot.encode(), vars=_encoded(names))
        for name, value in op["attrs"].items():
            fields = {"type": 8, "block": _paddle_block(message, value, index)} if is_graph(value) else None
            made.attrs.add(name=name.encode(), **fields or _paddle_attribute(value))
    return index


def _paddle_attribute(value):
    kind = _kind(value)
    if isinstance(value, list):
        if kind is dict:
            return {"type": 14, "vars": _encoded(item.get("var") if _kind(item) is dict else item for item in value)}
        if kind in (str, list):
            return {"type": 5, "strings": _encoded(value)}
        return {"type": 12, "doubles": value} if kind is float else {"type": 11, "longs": map(int, value)}
    if kind is dict:
        return {"type": 13, "var": value.get("var", "").encode()}
    code, field = {bool: (6, "b"), int: (9, "l"), float: (15, "double"), str: (2, "s")}[kind]
    return {"type": code, field: value.encode() if kind is str else value}


# PIR


class _PirWriter:
    def __init__(self, sketch):
        self._sketch, self._ids = sketch, {"": 0}
        self._variables = {name: var for each in graphs_in(sketch["graph"]) for name, var in each["variables"].items()}

    def program(self):
        graph = self._sketch["graph"]
        weights = [name for name, var in graph["variables"].items() if var.get("stored")]
        ops = [{"#": "p", "A": [0, 1, 1, name], "O": self._result(name)} for name in weights]
        ops += [self._op("1.data", [], [name], {"name": name}) for name in graph["inputs"]]
        ops += self._ops(graph)
        ops += [self._op("1.fetch", [name], [], {"name": name}) for name in graph["outputs"]]
        header = {"magic": "pir", "version": self._sketch["version"]}
        return json.dumps({"base_code": header, "program": {"regions": [self._region([], ops)]}}).encode()

    def _region(self, names, ops):
        args = [{"#": result["%"], "TT": result["TT"]} for result in map(self._result, names)]
        return {"blocks": [{"args": args, "ops": ops}]}

    def _ops(self, graph):
        return [
            self._op(op["type"], in_order(op["inputs"]), in_order(op["outputs"]), op["attrs"]) for op in graph["ops"]
        ]

    def _op(self, name, operands, results, attrs):
        return {
            "#": name,
            "I": [{"%": self._id(operand)} for operand in operands],
            "O": [self._result(result) for result in results],
            "A": [{"N": key, "AT": {"#": "", "D": value}} for key, value in attrs.items() if not is_graph(value)],
            "regions": [self._region(each["inputs"], self._ops(each)) for each in filter(is_graph, attrs.values())],
        }

    def _id(self, name):
        return self._ids.setdefault(name, len(self._ids))

    def _result(self, name):
        var = self._variables.get(name, {"dtype": "float32", "dims": [-1]})
        dtype = np.dtype(var["dtype"])
        element = "bool" if dtype.kind == "b" else f"{dtype.kind.replace('u', 'ui')}{8 * dtype.itemsize}"
        kind = "1.t_dense_tensor_array" if var.get("kind") == 13 else "0.t_dtensor"
        declared = {"#": kind, "D": [{"#": f"0.t_{element}"}, var["dims"]]}
        return {
            "%": self._id(name),
            "TT": {"#": "0.t_vec", "D": [declared] * var["parts"]} if "parts" in var else declared,
        }


# ONNX


def _onnx_model(sketch):
    message = onnx_schema.MESSAGES["Model"](ir_version=10, opsets=[{"version": sketch["version"]}])
    _onnx_graph(message, message.graph, sketch["graph"])
    return message.SerializeToString()


def _onnx_graph(model, message, graph):
    variables = graph["variables"]
    for ports, names in ((message.inputs, graph["inputs"]), (message.outputs, graph["outputs"])):
        for name in names:
            tensor = ports.add(name=name.encode()).type.tensor
            if name in variables:
                tensor.dtype = _ONNX_CODES[variables[name]["dtype"]]
            if name in variables and not variables[name].get("unranked"):
                tensor.shape.SetInParent()
                for size in variables[name]["dims"]:
                    tensor.shape.dims.add(size=size)
    for name, var in variables.items():
        if var.get("stored") and "places" in var:
            places = var["places"]
            values = _onnx_tensor(var | {"dims": places["shape"][:1], "shape": places["shape"][:1]})
            sparse = {"values": values | {"name": name.encode()}, "indices": _onnx_tensor(places), "dims": var["dims"]}
            message.sparse_weights.add(**sparse)
        elif var.get("stored"):
            message.weights.add(name=name.encode(), **_onnx_tensor(var))
    _onnx_nodes(model, message, graph)


def _onnx_tensor(var):
    if var["dtype"] == "object":
        return {"dtype": onnx_tensors.STRING, "dims": var["dims"], "strings": _encoded(array_of(var).flat)}
    if var.get("nibbles"):
        data = packed(array_of(var).astype(np.uint8).ravel() & 15, 4).tobytes()
        return {"dtype": 22 if var["dtype"] == "int8" else 21, "dims": var["dims"], "raw": data}
    return {"dtype": _ONNX_CODES[var["dtype"]], "dims": var["dims"], "raw": array_of(var).tobytes()}


def _onnx_nodes(model, message, graph):
    for op in graph["ops"]:
        inputs, outputs = _encoded(in_order(op["inputs"])), _encoded(in_order(op["outputs"]))
        domain, _, kind = op["type"].encode().rpartition(b".")
        node = message.nodes.add(type=kind, domain=domain, inputs=inputs, outputs=outputs)
        for name, value in op["attrs"].items():
            if not is_graph(value):
                node.attrs.add(name=name.encode(), **_onnx_attribute(value))
            elif name == FUNCTION:
                ports = {side: _encoded(value[side]) for side in ("inputs", "outputs")}
                _onnx_nodes(model, model.functions.add(name=kind, domain=domain, **ports), value)
            else:
                _onnx_graph(model, node.attrs.add(name=name.encode(), type=5).g, value)


def _onnx_attribute(value):
    kind = _kind(value)
    if isinstance(value, list):
        if kind in (int, float):
            return {"type": 7, "ints": map(int, value)} if kind is int else {"type": 6, "floats": value}
        return {"type": 8, "strings": _encoded(value)}
    if kind is dict:
        return (
            {"type": 4, "t": _onnx_tensor(value)} if "dtype" in value else {"refers_to": value.get("ref", "").encode()}
        )
    if kind is str:
        return {"type": 3, "s": value.encode()}
    return {"type": 1, "f": value} if kind is float else {"type": 2, "i": int(value)}
