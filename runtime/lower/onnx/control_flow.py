"""ONNX's branches and loops."""

from typing import Any

import numpy as np

from ....ops.elementwise import binary, cast
from ....ops.movement import reshape
from ...formats.onnx_model import GraphDesc
from ...ir import Value
from ..arrays import TensorArray
from ..control import branch, loop
from ..emit import END, dim_of
from .op import OnnxOp, lowers
from .sizes import Tracer


@lowers("If", attrs="else_branch then_branch", own_types=True)
def _if(e: Tracer, op: OnnxOp) -> list[Value]:
    then, otherwise = op.attribute("then_branch", GraphDesc), op.attribute("else_branch", GraphDesc)
    if squeezed := _guarded_squeeze(e, op, then, otherwise):
        return [squeezed]
    sides: list[list[Value]] = []

    def side(graph: GraphDesc) -> list[Value]:
        sides.append(op.lower_graph(Tracer(e.graph, e), graph, []))
        if len(sides) == 2:
            for a, b in zip(*sides):
                _check_ranks(op, a, b)
        return sides[-1]

    return branch(e, op.input(), lambda: side(then), lambda: side(otherwise))


def _check_ranks(op: OnnxOp, a: Value, b: Value) -> None:
    """Exporters mix scalars with vectors of one element, and give a variable that a branch leaves unset one number."""
    numbers = [x for x in (a, b) if all(dim == 1 for dim in x.dims)]
    if a.rank != b.rank and len(numbers) < 2 and all(x.const is None for x in numbers):
        raise op.error(f"its branches must give results of one rank, got {a} and {b}")


def _guarded_squeeze(e: Tracer, op: OnnxOp, then: GraphDesc, otherwise: GraphDesc) -> Value | None:
    """PyTorch's x.squeeze(axis) on an unknown size, which keeps the axis unless it is 1. Here a run requires 1."""
    test = op.input().node
    while test and test.op in (cast, reshape):
        test = test.inputs[0].node
    if op.input().const is not None or not test or test.op is not binary or test.attrs["kind"] != "equal":
        return None
    kinds = [[node.type for node in graph.nodes if node.type != "Constant"] for graph in (then, otherwise)]
    if kinds != [["Squeeze"], ["Identity"]] or len(then.outputs) != 1 or len(otherwise.outputs) != 1:
        return None
    if any(x.dtype.kind != "i" or x.dims not in ((), (1,)) for x in test.inputs):
        return None
    (length,), (one,) = map(e.unpack, test.inputs)
    (squeezed,), (x,) = (op.lower_graph(e, graph, []) for graph in (then, otherwise))
    without = [x.dims[:axis] + x.dims[axis + 1 :] for axis, dim in enumerate(x.dims) if dim == dim_of(length)]
    return squeezed if one == 1 and squeezed.dims in without else None


def _handed_on(body: GraphDesc) -> list[bool]:
    """For each carried value, whether the body gives it back unchanged. Exporters carry weights that way."""
    sources: dict[str, str] = {}
    for node in body.nodes:
        if node.type == "Identity" and node.inputs and node.outputs:
            sources[node.outputs[0]] = sources.get(node.inputs[0], node.inputs[0])
    return [sources.get(out.name, out.name) == given.name for given, out in zip(body.inputs[2:], body.outputs[1:])]


@lowers("Loop", attrs="body", own_types=True)
def _loop(e: Tracer, op: OnnxOp) -> list[Value]:
    """The state is the trip's number, the condition, the values that change, and an array for each scan output."""
    body, limit, carried = op.attribute("body", GraphDesc), op.optional(0), op.inputs(2)
    scanned = len(body.outputs) - 1 - len(carried)
    if scanned < 0 or len(body.inputs) != 2 + len(carried):
        raise op.error(f"its body must take and give a condition and {len(carried)} value(s)")
    changing = [index for index, fixed in enumerate(_handed_on(body)) if not fixed]

    def proceeds(e: Tracer, trip: Value, condition: Value) -> Value:
        return e.binary("and", condition, e.binary("less", trip, e.reshape(limit, []))) if limit else condition

    def parts(state: list[Any]) -> tuple[list[Value], list[TensorArray]]:
        current = dict(zip(changing, state[2:]))
        return [current.get(index, x) for index, x in enumerate(carried)], state[2 + len(changing) :]

    def trip(state: list[Any]) -> tuple[Value, list[Any]]:
        inner, (values, arrays) = Tracer(e.graph, e), parts(state)
        condition, *results = op.lower_graph(inner, body, [*state[:2], *values])
        condition, number = inner.reshape(condition, []), inner.add(state[0], 1)
        arrays = [array.append(inner, x) for array, x in zip(arrays, results[len(carried) :])]
        return proceeds(inner, number, condition), [number, condition, *(results[index] for index in changing), *arrays]

    zero, condition = e.graph.constant(0, np.int64), e.reshape(op.optional(1) or e.graph.constant(True), [])
    first: list[Any] = [zero, condition, *(carried[index] for index in changing), *[TensorArray()] * scanned]
    values, arrays = parts(loop(e, proceeds(e, zero, condition), first, trip))
    return [*values, *(array.stack(e) for array in arrays)]


@lowers(
    "Scan",
    since=9,
    own_types=True,
    attrs="body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
)
def _scan(e: Tracer, op: OnnxOp) -> list[Value]:
    body, operands, count = op.attribute("body", GraphDesc), op.inputs(), op.integer("num_scan_inputs")
    if not 0 < count <= len(operands) or len(body.outputs) < len(operands) - count:
        raise op.refuse("num_scan_inputs")
    carried, series = operands[:-count], operands[-count:]
    scanned = len(body.outputs) - len(carried)
    axes = [op.wrap(axis, x.rank) for axis, x in zip(op.integers("scan_input_axes", [0] * count), series, strict=True)]
    length = e.size(series[0], axes[0])
    sources = list(zip(series, axes, op.integers("scan_input_directions", [0] * count), strict=True))
    sources = [(e.require_size(x, axis, length), axis, backwards) for x, axis, backwards in sources]

    def trip(state: list[Any]) -> tuple[Value, list[Any]]:
        inner, kept = Tracer(e.graph, e), 1 + len(carried)
        number = inner.add(state[0], 1)
        places = state[0], inner.sub(length, number)
        items = [inner.gather(x, inner.reshape(places[bool(back)], []), axis) for x, axis, back in sources]
        results = op.lower_graph(inner, body, [*state[1:kept], *items])
        arrays = [array.append(inner, x) for array, x in zip(state[kept:], results[len(carried) :])]
        return inner.binary("less", number, length), [number, *results[: len(carried)], *arrays]

    state: list[Any] = [e.graph.constant([0], np.int64), *carried, *[TensorArray()] * scanned]
    last = loop(e, e.binary("less", 0, length), state, trip)[1:]
    layouts = (op.integers(f"scan_output_{name}", [0] * scanned) for name in ("axes", "directions"))
    stacks = [
        (array.slice(e, -1, -END, -1) if backwards else array).stack(e, op.wrap(axis, array.rank(e) + 1))
        for array, axis, backwards in zip(last[len(carried) :], *layouts, strict=True)
    ]
    return [*last[: len(carried)], *stacks]
