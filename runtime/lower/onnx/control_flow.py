"""ONNX's branches and loops."""

from typing import Any

import numpy as np

from ...formats.onnx_model import GraphDesc
from ...ir import Value
from ..arrays import TensorArray
from ..control import branch, loop
from ..emit import END
from .op import OnnxOp, lowers
from .sizes import Tracer


@lowers("If", attrs="else_branch then_branch", own_types=True)
def _if(e: Tracer, op: OnnxOp) -> list[Value]:
    def side(name: str) -> list[Value]:
        return op.lower_graph(Tracer(e.graph, e), op.attribute(name, GraphDesc), [])

    return branch(e, op.input(), lambda: side("then_branch"), lambda: side("else_branch"))


@lowers("Loop", attrs="body", own_types=True)
def _loop(e: Tracer, op: OnnxOp) -> list[Value]:
    """The state is the trip's number, the condition, the carried values, and an array for each scan output."""
    body, limit, carried = op.attribute("body", GraphDesc), op.optional(0), op.inputs(2)
    scanned = len(body.outputs) - 1 - len(carried)
    if scanned < 0:
        raise op.error(f"its body must give a condition and {len(carried)} value(s)")

    def proceeds(e: Tracer, trip: Value, condition: Value) -> Value:
        return e.binary("and", condition, e.binary("less", trip, e.reshape(limit, []))) if limit else condition

    def trip(state: list[Any]) -> tuple[Value, list[Any]]:
        inner, kept = Tracer(e.graph, e), 2 + len(carried)
        condition, *results = op.lower_graph(inner, body, state[:kept])
        condition, number = inner.reshape(condition, []), inner.add(state[0], 1)
        arrays = [array.append(inner, x) for array, x in zip(state[kept:], results[len(carried) :])]
        return proceeds(inner, number, condition), [number, condition, *results[: len(carried)], *arrays]

    zero, condition = e.graph.constant(0, np.int64), e.reshape(op.optional(1) or e.graph.constant(True), [])
    last = loop(e, proceeds(e, zero, condition), [zero, condition, *carried, *[TensorArray()] * scanned], trip)
    return [item.stack(e) if isinstance(item, TensorArray) else item for item in last[2:]]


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
