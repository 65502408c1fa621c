"""Turns sound model files into sketches."""

import numpy as np

from fuzz.sketch import by_position, variable
from oarlock.runtime.formats.identify import is_json
from oarlock.runtime.formats.onnx import model as onnx_model
from oarlock.runtime.formats.paddle import pir, program_desc
from oarlock.runtime.formats.paddle.weights import parse_weights
from oarlock.runtime.formats.parse import parse_file
from oarlock.runtime.lower.paddle.block import PORTS
from oarlock.runtime.lower.paddle.op import NEUTRAL, NO_EFFECT
from oarlock.runtime.lower.paddle.program import _port_names


def read_paddle(path):
    """Of any generation. The weights are beside the program."""
    data = path.read_bytes()
    program = pir.parse_program(data) if is_json(data) else program_desc.parse_program(data)
    stored, weights = program.stored_vars(), {}
    combined = [file for file in (path.with_suffix(".pdiparams"), path.with_name("__params__")) if file.exists()]
    for file, held in [(combined[0], stored)] if combined else [(path.parent / var.name, [var]) for var in stored]:
        weights |= parse_weights(file.read_bytes(), held)
    if isinstance(program, pir.Program):
        return {"format": "pir", "version": program.version, "graph": _pir_graph(program, weights)}
    graph = _paddle_block(program, program.blocks[0])
    graph["inputs"], graph["outputs"] = (_port_names(program.blocks[0], kind) for kind in PORTS)
    graph["variables"] |= _stored(weights)
    return {"format": "paddle", "version": program.version or 2_000_000 * program.has_op_versions, "graph": graph}


def read_onnx(data):
    model = parse_file(data)[0]
    return {"format": "onnx", "version": model.opset, "graph": _onnx_graph(model.graph)}


def _stored(weights):
    return {name: variable(array, stored=True) for name, array in weights.items()}


def _declared(var):
    if isinstance(var, list):
        return (_declared(var[0]) if var else {"dtype": "float32", "dims": []}) | {"parts": len(var)}
    made = {"dtype": program_desc.DTYPES.get(var.dtype_code, np.dtype("f4")).name, "dims": list(var.dims)}
    made |= {"levels": var.lod_level} if var.lod_level else {}
    return made if var.kind == program_desc.DENSE_TENSOR else made | {"kind": var.kind}


def _paddle_attributes(attrs):
    """Less those that do nothing, which would waste most edits."""

    def plain(value):
        if isinstance(value, list):
            return list(map(plain, value))
        return {"var": value.name} if isinstance(value, program_desc.VarRef) else value

    idle = NO_EFFECT | NEUTRAL.keys()
    return {name: plain(value) for name, value in attrs.items() if name not in idle and value is not None}


def _paddle_block(program, block):
    ops = []
    for op in block.ops:
        attrs = _paddle_attributes(op.attrs)
        if "sub_block" in attrs:
            attrs["sub_block"] = _paddle_block(program, program.blocks[attrs["sub_block"]])
        if op.type not in PORTS:
            ops.append({"type": op.type, "inputs": op.inputs, "outputs": op.outputs, "attrs": attrs})
    variables = {name: _declared(var) for name, var in block.vars.items() if name not in PORTS}
    return {"inputs": [], "outputs": [], "ops": ops, "variables": variables}


def _pir_graph(program, weights):
    def names(values):
        return [f"v{value}" if value else "" for value in values]

    def graph_of(block):
        graph = {"inputs": names(block.args), "outputs": [], "ops": [], "variables": {}}
        for op in block.ops:
            if pir.is_weight(op):
                variables[f"v{op.results[0]}"] = variable(weights[op.attrs["name"]], stored=True)
            elif op.name in ("pd_op.data", "pd_op.feed"):
                graph["inputs"] += names(op.results)
            elif op.name == "pd_op.fetch":
                graph["outputs"] += names(op.operands)
            else:
                regions = {f"region{index}": graph_of(inner) for index, inner in enumerate(op.blocks)}
                slots = {"inputs": by_position(names(op.operands)), "outputs": by_position(names(op.results))}
                graph["ops"].append({"type": op.name, **slots, "attrs": _paddle_attributes(op.attrs) | regions})
        return graph

    variables = {f"v{value}": _declared(var) for value, var in program.types.items()}
    return graph_of(program.main) | {"variables": variables}


def _onnx_graph(graph):
    def plain(value):
        if isinstance(value, onnx_model.GraphDesc):
            return _onnx_graph(value)
        return variable(value) if isinstance(value, np.ndarray) else value

    ops = [
        {
            "type": node.type,
            "inputs": by_position(node.inputs),
            "outputs": by_position(node.outputs),
            "attrs": {name: plain(value) for name, value in node.attrs.items() if value is not None},
        }
        for node in graph.nodes
    ]
    typed = [port for port in graph.inputs if port.dtype is not None and port.dims is not None]
    return {
        "inputs": [port.name for port in graph.inputs if port.name not in graph.weights],
        "outputs": [port.name for port in graph.outputs],
        "ops": ops,
        "variables": {port.name: {"dtype": port.dtype.name, "dims": list(port.dims)} for port in typed}
        | _stored(graph.weights),
    }
