"""ONNX's branches and loops."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ....ops.tensor.elementwise import binary, cast
from ....ops.tensor.movement import reshape
from ...errors import ModelError
from ...formats.onnx.model import GraphDesc
from ...graph.ir import Value
from ..arrays import TensorArray
from ..control import branch, loop
from ..emit import END, dim_of
from ..guessing import can_guess, guess
from .containers import Content, Maybe, closed, opened
from .held import Container
from .op import OnnxOp, lowers
from .ranks import flag_of, note_merged, undoubted
from .sizes import Tracer


class _RankClash(ModelError):
    """No one rank serves both branches."""


@lowers("If", attrs="else_branch then_branch", own_types=True)
def _if(e: Tracer, op: OnnxOp) -> list[Value]:
    then, otherwise = op.attribute("then_branch", GraphDesc), op.attribute("else_branch", GraphDesc)
    if squeezed := _guarded_squeeze(e, op, then, otherwise):
        return [squeezed]
    sides: list[tuple[Tracer, list[Any]]] = []

    def side(graph: GraphDesc) -> list[Content]:
        inner = Tracer(e.graph, e)
        results, empties = opened(inner, op.lower_graph(inner, graph, []))
        for _, earlier in sides:
            for a, b in zip(earlier, results):
                if isinstance(a, Value) and isinstance(b, Value):
                    _check_ranks(e, a, b)
        sides.append((inner, results))
        return [*results, *(flag_of(inner, x) for x in results), *empties]

    def is_taken(which: int) -> Value:
        return e.binary("equal", e.reshape(e.cast(op.input(), bool), []), which == 0)

    if len(then.outputs) != len(otherwise.outputs) and op.input().const is None:
        raise op.error(f"one branch gives {len(then.outputs)} results and the other {len(otherwise.outputs)}")
    builders: list[Callable[[], Sequence[Content]]] = [partial(side, then), partial(side, otherwise)]
    origin = e.graph.origin
    try:
        merged = branch(e, op.input(), *builders)
    except _RankClash as clash:
        e.graph.origin = origin
        if not can_guess(e):
            raise ModelError(str(clash)) from None  # which no If around this one takes for its own
        condition, holds = guess(e, op.input(), e.cast(e.cast(op.input(), bool), np.int64), (0, 1), 1)
        sides.clear()
        builders[holds] = lambda: [None] * (3 * len(then.outputs))  # still a branch, so that it waits for the check
        merged = branch(e, condition, *builders)
    count = len(merged) // 3
    for index, (result, flag) in enumerate(zip(merged[:count], merged[count:])):
        sources = [(inner, results[index], partial(is_taken, which)) for which, (inner, results) in enumerate(sides)]
        note_merged(e, result, flag, sources)
    return list(map(closed, merged[:count], merged[2 * count :]))


def _check_ranks(e: Tracer, a: Value, b: Value) -> None:
    """Exporters mix scalars with vectors of one element, and give a variable that a branch leaves unset one number."""
    numbers = [x for x in (a, b) if all(dim == 1 for dim in x.dims)]
    if a.rank != b.rank and len(numbers) < 2 and all(x.const is None for x in numbers):
        raise _RankClash(f"{e.graph.origin}: its branches must give results of one rank, got {a} and {b}")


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
    if any(x.dtype not in (np.int32, np.int64) or x.dims not in ((), (1,)) for x in test.inputs):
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
    """The state is the trip's number, the condition, the values that change, their flags of doubt, whether each
    is an empty optional, and an array for each scan output."""
    body, limit = op.attribute("body", GraphDesc), op.optional(0)
    carried = [op.anything(index) for index in range(2, op.input_count)]
    scanned = len(body.outputs) - 1 - len(carried)
    if scanned < 0 or len(body.inputs) != 2 + len(carried):
        raise op.error(f"its body must take and give a condition and {len(carried)} value(s)")
    changing = [index for index, fixed in enumerate(_handed_on(body)) if not fixed]
    outer, initial = e, opened(e, [carried[index] for index in changing])
    latest: list[tuple[Tracer, list[Any]]] = []  # what the body gave for those when it was last lowered
    ends_optional: dict[int, bool] = {}

    def proceeds(e: Tracer, trip: Value, condition: Value) -> Value:
        return e.binary("and", condition, e.binary("less", trip, e.reshape(limit, []))) if limit else condition

    def parts(e: Tracer, state: list[Any]) -> tuple[list[Value], list[TensorArray]]:
        values, count = list(carried), len(changing)
        for at, (index, x, flag) in enumerate(zip(changing, state[2:], state[2 + count :])):
            sources: list[Any] = [(outer, initial[0][at], partial(e.binary, "equal", state[0], 0))]
            sources += [(inner, given[at], partial(e.binary, "less", 0, state[0])) for inner, given in latest]
            note_merged(e, x, flag, sources)
            values[index] = closed(x, state[2 + 2 * count + at])
        return values, state[2 + 3 * count :]

    def changed(e: Tracer, contents: list[Content], empties: list[Value | None]) -> list[Content]:
        return [*contents, *(flag_of(e, x) for x in contents), *empties]

    def trip(state: list[Any]) -> tuple[Value, list[Any]]:
        inner = Tracer(e.graph, e)
        values, arrays = parts(inner, state)
        condition, *results = op.lower_graph(inner, body, [*state[:2], *values])
        contents, empties = opened(inner, [results[index] for index in changing])
        is_first, latest[:] = not latest, [(inner, contents)]
        ends_optional.update(zip(changing, map(bool, empties)))
        _require_tensors(op, [condition, *results[len(carried) :]])
        if is_first and any(results[index].rank < values[index].rank for index in changing):
            return trip(state)  # now knowing that later trips are given another rank, which no wider type shows
        condition, number = inner.reshape(condition, []), inner.add(state[0], 1)
        arrays = [array.append(inner, undoubted(inner, x)) for array, x in zip(arrays, results[len(carried) :])]
        return proceeds(inner, number, condition), [number, condition, *changed(inner, contents, empties), *arrays]

    zero, condition = e.graph.constant(0, np.int64), e.reshape(op.optional(1) or e.graph.constant(True), [])
    first: list[Any] = [zero, condition, *changed(e, *initial), *[TensorArray()] * scanned]
    values, arrays = parts(e, loop(e, proceeds(e, zero, condition), first, trip))
    for index in changing:  # a body may take an optional and give back its element
        if isinstance(x := values[index], Maybe) and not ends_optional[index]:
            values[index] = x.element(e)
    return [*values, *(array.stack(e) for array in arrays)]


def _require_tensors(op: OnnxOp, results: list[Value]) -> None:
    for x in results:
        if isinstance(x, Container):
            raise op.error(f"its body gives a {x.kind} value where a tensor is needed")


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
    operands = [undoubted(e, x) for x in operands]
    carried, series = operands[:-count], operands[-count:]
    scanned = len(body.outputs) - len(carried)
    axes = [op.wrap(axis, x.rank) for axis, x in zip(op.one_each("scan_input_axes", count, 0), series)]
    length = e.size(series[0], axes[0])
    sources = list(zip(series, axes, op.one_each("scan_input_directions", count, 0)))
    sources = [(e.require_size(x, axis, length), axis, backwards) for x, axis, backwards in sources]

    def trip(state: list[Any]) -> tuple[Value, list[Any]]:
        inner, kept = Tracer(e.graph, e), 1 + len(carried)
        number = inner.add(state[0], 1)
        positions = state[0], inner.sub(length, number)
        items = [inner.gather(x, inner.reshape(positions[bool(back)], []), axis) for x, axis, back in sources]
        results = [undoubted(inner, x) for x in op.lower_graph(inner, body, [*state[1:kept], *items])]
        _require_tensors(op, results)
        arrays = [array.append(inner, x) for array, x in zip(state[kept:], results[len(carried) :])]
        return inner.binary("less", number, length), [number, *results[: len(carried)], *arrays]

    state: list[Any] = [e.graph.constant([0], np.int64), *carried, *[TensorArray()] * scanned]
    last = loop(e, e.binary("less", 0, length), state, trip)[1:]
    layouts = (op.one_each(f"scan_output_{name}", scanned, 0) for name in ("axes", "directions"))
    stacks = [
        (array.slice(e, -1, -END, -1) if backwards else array).stack(e, op.wrap(axis, array.rank(e) + 1))
        for array, axis, backwards in zip(last[len(carried) :], *layouts)
    ]
    return [*last[: len(carried)], *stacks]
