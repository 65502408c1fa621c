"""Axes that a model computes while it runs."""

from collections.abc import Callable

from ...errors import ModelError
from ...graph.ir import Region, Value
from ..control import branch
from ..emit import Emitter
from .op import PaddleOp


def along_given_axis(
    e: Emitter, op: PaddleOp, rank: int, slot: str, build: Callable[[int], list[Value]]
) -> list[Value]:
    """build(axis), for the attribute `axis` or the input that overrides it: a branch for each axis that could be."""
    given = op.optional(slot)
    if given is None or given.const is not None:
        return build(op.axis("axis", rank, 0, slot))
    op.numbers("axis")
    possible = [axis for axis in range(rank) if _fits(e, build, axis)]
    if not possible:
        raise op.error("its inputs fit together on no axis")
    # An axis that does not fit picks a branch that is not there, which the run reports.
    table = e.graph.constant([possible.index(axis) if axis in possible else -1 for axis in range(rank)], "int64")
    chosen = e.checked(e.gather(table, e.from_end(e.reshape(given, [1]), rank), 0), len(possible))

    def from_choice(index: int) -> list[Value]:
        rest = min(index + 1, len(possible) - 1)
        return branch(
            e,
            e.binary("equal", chosen, index),
            lambda: build(possible[index]),
            lambda: from_choice(rest) if rest < len(possible) - 1 else build(possible[rest]),
        )

    return from_choice(0)


def _fits(e: Emitter, build: Callable[[int], list[Value]], axis: int) -> bool:
    try:
        with e.graph.inside(Region()):
            build(axis)
    except ModelError:
        return False
    return True
