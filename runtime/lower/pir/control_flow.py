"""PIR's ops that hold blocks. Besides what a block yields, it gives back the outer variables that it overwrites."""

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from ...errors import ModelError
from ...formats.paddle.pir import Block, Op
from ...graph.ir import Value
from ..control import Item, either, items_in, loop
from ..paddle.op import Scope
from .block import STRUCTURES, Walker
from .variables import label


def _bind(op: Op, scope: Scope, names: Sequence[str], items: Sequence[Any]) -> None:
    if len(names) != len(items):
        raise ModelError(f"{label(op)}: has {len(items)} values where it needs {len(names)}")
    scope.update((name, item) for name, item in zip(names, items) if item is not None)


def _condition(op: Op, items: Sequence[Item]) -> Value:
    if not items or not isinstance(items[0], Value):
        raise ModelError(f"{label(op)}: its condition is not a tensor")
    return items[0]


def _blocks(op: Op, count: int) -> list[Block]:
    if len(op.blocks) != count:
        raise ModelError(f"{label(op)}: needs {count} region(s), got {len(op.blocks)}")
    return op.blocks


def _run(walker: Walker, block: Block, scope: Scope, changed: Sequence[str]) -> list[Item]:
    """Lowers the block in a scope of its own. Gives what it yields, and then the variables `changed`."""
    walker.lower_block(block, scope)
    yielded = block.ops[-1].operands if block.ops and block.ops[-1].name == "cf.yield" else []
    return items_in(scope, [*walker.variables.of(*yielded), *changed])


def _outer_changes(walker: Walker, op: Op, scope: Scope) -> list[str]:
    return [name for name in walker.variables.changed_in(*op.blocks) if name in scope]


def _if(walker: Walker, op: Op, scope: Scope) -> None:
    (then, otherwise), changed = _blocks(op, 2), _outer_changes(walker, op, scope)
    results = either(
        walker.emit,
        _condition(op, items_in(scope, walker.variables.of(*op.operands))),
        lambda: _run(walker, then, ChainMap({}, scope), changed),
        lambda: _run(walker, otherwise, ChainMap({}, scope), changed),
    )
    _bind(op, scope, [*walker.variables.of(*op.results), *changed], results)


def _while(walker: Walker, op: Op, scope: Scope) -> None:
    (block,), changed = _blocks(op, 1), _outer_changes(walker, op, scope)

    def body(state: list[Item]) -> tuple[Value, list[Item]]:
        inner: Scope = ChainMap({}, scope)
        _bind(op, inner, [*walker.variables.of(*block.args), *changed], state)
        results = _run(walker, block, inner, changed)
        return _condition(op, results), results[1:]

    start = items_in(scope, [*walker.variables.of(*op.operands), *changed])
    results = loop(walker.emit, _condition(op, start), start[1:], body)
    _bind(op, scope, [*walker.variables.of(*op.results), *changed], results)


def _pylayer(walker: Walker, op: Op, scope: Scope) -> None:
    """A block with a gradient of its own, which inference has no use for."""
    (block,) = _blocks(op, 1)
    with walker.emit.graph.nested():
        _bind(op, scope, walker.variables.of(*op.results), _run(walker, block, scope, []))


STRUCTURES.update({"pd_op.if": _if, "pd_op.while": _while, "pd_op.pylayer": _pylayer})
