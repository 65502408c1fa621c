"""Proves that calls of equal shape can run as one, by following their rows through a graph. ops/base/stacking.py has
the terms, and each op has its own rule."""

from collections.abc import Iterable, Sequence

from ....ops.base.registry import Op
from ....ops.base.stacking import BATCH, Entangled, Joined, Stacked, Step
from ...errors import ModelError
from ...graph.ir import IF, OFFSETS, Graph, Node, Region, Value
from .positions import Positional, fixed_by_shapes, follow_positions, is_positional


class Known(dict[Value, Joined]):
    """How each value so far is joined."""

    def __init__(self, graph: Graph) -> None:
        self.fixed_by_shapes = fixed_by_shapes(graph)


def output_axes(graph: Graph) -> tuple[int | None, ...]:
    """The axis along which each output is stacked, or None if all calls share it. Raises ModelError if unproven."""
    try:
        _require_plain_ports(graph)
        results = _follow(graph.main, [Stacked(0, BATCH)] * len(graph.main.params), Known(graph))
        return tuple(map(_output_axis, graph.output_names, results))
    except Entangled as error:
        raise ModelError(f"batching cannot join this model's calls: {error}") from None


def _require_plain_ports(graph: Graph) -> None:
    if graph.unranked_inputs or graph.lower_again:
        raise Entangled("it has a rank that only a run decides")
    if any(name is OFFSETS for name in (*graph.input_names, *graph.output_names)):
        raise Entangled("it takes or gives LoD")
    for name, form in (*graph.input_forms.items(), *graph.output_forms.items()):
        raise Entangled(f"{name!r} holds {form.holds}")
    if not graph.main.params:
        raise Entangled("it has no inputs")
    for name, x in zip(graph.input_names, graph.main.params):
        if not x.dims or x.dims[0] >= 0:
            raise Entangled(f"input {name!r} is {x}, and so has no open first axis")


def _output_axis(name: str, result: Joined) -> int | None:
    if result is None:
        return None
    if isinstance(result, Stacked) and result.packed_by is None:
        return result.axis
    raise Entangled(f"output {name!r} depends on the number of rows")


def _follow(region: Region, params: Sequence[Joined], known: Known) -> list[Joined]:
    known.update(zip(region.params, params))
    for node in region.nodes:
        known.update(zip(node.outputs, _through_control(node, known) if node.regions else [_through_op(node, known)]))
    return [known.get(x) for x in region.results]


def _through_op(node: Node, known: Known) -> Joined:
    assert isinstance(node.op, Op)
    joined = [known.get(x) for x in node.inputs]
    try:
        if node.op.calls_python:
            raise Entangled("calls Python, which may give each call another answer")
        if not any(joined):
            return None
        if is_positional(node, joined):
            return follow_positions(node, known, known.fixed_by_shapes)
        if node.op.stacks is None:
            raise Entangled("is not known to keep rows apart")
        return node.op.stacks(Step(node.inputs, joined, node.attrs, node.output))
    except Entangled as error:
        raise Entangled(f"{node.origin}: {node.op.name} {error}") from None


def _through_control(node: Node, known: Known) -> list[Joined]:
    """All calls must take the same way, and each result must be joined alike whichever that is."""
    conditions, before = [known.get(node.inputs[0])], [known.get(x) for x in node.inputs[1:]]
    if node.op is IF:
        before, after = (_follow(branch, [], known) for branch in node.regions)
    else:
        condition, *after = _follow(node.regions[0], before, known)
        conditions.append(condition)
    if any(isinstance(each, Positional) for each in after):
        raise Entangled(f"{node.origin}: its results hold the positions of rows")
    if any(conditions):
        raise Entangled(f"{node.origin}: the rows decide which way it goes")
    if not _are_alike(before, after):
        raise Entangled(f"{node.origin}: its results hold the rows in more than one way")
    return after


def _are_alike(first: Iterable[Joined], second: Iterable[Joined]) -> bool:
    """A length that is named after a value may differ from one trip of a loop to the next."""
    return all(a == b and getattr(a, "length", BATCH) is BATCH for a, b in zip(first, second))
