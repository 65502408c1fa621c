"""Checks that a graph is well formed, so that a fault in a lowering or a pass never reaches native code."""

from collections.abc import Sequence

from ...ops.base._kernel import check_operand
from ...ops.base.errors import OperandError
from ...ops.base.registry import Op
from ..errors import ModelError
from ..limits import MAX_NESTING
from .ir import IF, Graph, Node, Region, Value


def check(graph: Graph, is_fresh: bool = False) -> None:
    """Every value is assigned once, is read only where it is visible, and has the type that its op gives it.

    `is_fresh` says that no node has changed since its shape rule typed it, so that need not run again.
    """
    for name, value in zip([*graph.input_names, *graph.output_names], [*graph.main.params, *graph.main.results]):
        _require_supported(repr(name), [value])
    _check_scopes(graph.main, set(), set(), 0)
    for node in graph.main.walk():
        if not isinstance(node.op, Op):
            _check_control(node)
        elif not is_fresh:
            inferred = graph.infer(node.op, node.inputs, node.attrs, node.origin)
            _require_types(node.origin, "the output", [inferred], node.outputs)


def _fits(actual: Value, declared: Value) -> bool:
    if actual.rank != declared.rank or actual.dtype != declared.dtype:
        return False
    return actual.dims == declared.dims or all(a == b or a < 0 or b < 0 for a, b in zip(actual.dims, declared.dims))


def _require(holds: bool, where: str, fault: str) -> None:
    if not holds:
        raise ModelError(f"{where}: {fault}")


def _require_types(where: str, what: str, actual: Sequence[Value], declared: Sequence[Value]) -> None:
    if len(actual) != len(declared) or not all(map(_fits, actual, declared)):
        raise ModelError(f"{where}: {what}: expected {list(declared)}, got {list(actual)}")


def _require_supported(where: str, values: Sequence[Value]) -> None:
    """For the values that may reach the executor without meeting a shape rule."""
    for value in values:
        try:
            check_operand(value.dtype, value.dims)
        except (OverflowError, OperandError) as error:
            raise ModelError(f"{where}: {error}") from None


def _require_proven(where: str, what: str, actual: Sequence[Value], declared: Sequence[Value]) -> None:
    """Passes and kernels rely on the sizes that are declared fixed, and nothing checks them while the model runs."""
    _require_types(where, what, actual, declared)
    fixed = all(b < 0 or a == b for x, y in zip(actual, declared) for a, b in zip(x.dims, y.dims))
    _require(fixed, where, f"{what} may change a size that is declared fixed")


def _check_scopes(region: Region, visible: set[Value], assigned: set[Value], depth: int) -> None:
    own: list[Value] = []

    def assign(values: list[Value], where: str) -> None:
        for value in values:
            _require(value not in assigned and value.const is None, where, "a value is assigned twice")
            assigned.add(value)
        visible.update(values)
        own.extend(values)

    def read(values: list[Value], where: str) -> None:
        for x in values:
            if x.const is None and x not in visible:
                raise ModelError(f"{where}: a value is read outside its scope")

    assign(region.params, "a region's parameters")
    for node in region.nodes:
        read(node.inputs, node.origin)
        for inner in node.regions:
            _require(depth < MAX_NESTING, node.origin, f"loops and branches are limited to {MAX_NESTING} levels")
            _check_scopes(inner, visible, assigned, depth + 1)
        assign(node.outputs, node.origin)
    read(region.results, "a region's results")
    visible.difference_update(own)


def _check_control(node: Node) -> None:
    where = node.origin
    _require_supported(where, [*node.inputs, *node.outputs, *(x for inner in node.regions for x in inner.results)])
    conditions = node.inputs[:1]
    if node.op is IF:
        for branch in node.regions:
            _require_types(where, "a branch's parameters", branch.params, [])
            _require_proven(where, "a branch's results", branch.results, node.outputs)
    else:
        (body,) = node.regions
        conditions += body.results[:1]
        _require(bool(body.results), where, "the loop's body gives no condition")
        for state in (node.inputs[1:], body.results[1:], node.outputs):
            _require_proven(where, "the loop's state", state, body.params)
    for condition in conditions:
        single = all(dim == 1 or dim < 0 for dim in condition.dims)
        _require(condition.dtype == bool and single, where, f"a condition must be one bool, got {condition}")
