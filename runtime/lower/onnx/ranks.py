"""Follows a number to which a branch or a loop gave another rank, since a graph's ranks are fixed at load.

Exporters mix scalars with vectors of one element, and give a variable that is not set yet one number. That seldom shows
in a model's outputs. Where it would, the run fails, and does not give a shape other than the standard's.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING

from ...errors import ModelError
from ...graph.ir import Value
from ..checks import required
from .sizes import Tracer

if TYPE_CHECKING:
    from .containers import Content

Lower = Callable[[Tracer, list[Value | None]], list[Value]]


class Doubt:
    def __init__(self, holds: Value, instead: Value | None) -> None:
        self.holds = holds  # a bool scalar: whether the value is other than it should be, in this run
        self.instead = instead  # of the type that it should then have; None if its elements are in doubt too


def doubt_of(e: Tracer, x: Content) -> Doubt | None:
    return e.facts.get(("doubt", x)) if e.has_doubts else None


def flag_of(e: Tracer, x: Content) -> Value | None:
    return doubt.holds if (doubt := doubt_of(e, x)) else None


def _note(e: Tracer, x: Value, flags: Sequence[Value], instead: Value | None) -> None:
    e.has_doubts = True
    e.facts["doubt", x] = Doubt(reduce(partial(e.binary, "or"), flags), instead)


def note_merged(
    e: Tracer, merged: Content, inherited: Value | None, sides: Sequence[tuple[Tracer, Content, Callable[[], Value]]]
) -> None:
    """`merged` is one of the sides' values, each with its own tracer and the condition on which it is the one.
    `inherited` is the flag of the side that was taken."""
    if not isinstance(merged, Value):
        return
    flags, ranks = [inherited] if inherited else [], set[int | None]()
    for inner, x, is_taken in sides:
        if isinstance(x, Value) and x.rank != merged.rank:
            flags.append(is_taken())
            ranks.add(x.rank)
        if doubt := doubt_of(inner, x):
            ranks.add(doubt.instead.rank if doubt.instead else None)
    if flags:
        rank = ranks.pop() if len(ranks) == 1 else None
        can_be_one = rank is not None and all(dim == 1 or dim < 0 for dim in merged.dims)
        _note(e, merged, flags, e.reshape(merged, [1] * (rank or 0)) if can_be_one else None)


def followed(e: Tracer, operands: list[Value | None], lower: Lower, reads_rank: bool) -> list[Value]:
    """Lowers an op a second time, on what its operands should be. A result with one type either way is in no doubt."""
    results = lower(e, operands)
    doubts = {x: doubt for x in operands if (doubt := doubt_of(e, x))}
    if not doubts:
        return results
    others: Sequence[Value | None] = [None] * len(results)
    if not reads_rank and all(doubt.instead for doubt in doubts.values()):
        try:  # with a tracer of its own, so that nothing comes to use these nodes
            others = lower(Tracer(e.graph, e), [doubts[x].instead if x in doubts else x for x in operands])
        except ModelError:  # the standard has no answer then, to differ from
            return results
    for index, (result, other) in enumerate(zip(results, others)):
        if other is None or other.rank != result.rank:
            if result in operands and result not in doubts:
                continue
            if result.const is not None:  # which may be shared
                results[index] = e.graph.constant(result.const)
            _note(e, results[index], [doubt.holds for doubt in doubts.values()], other)
    return results


def undoubted(e: Tracer, x: Value) -> Value:
    """For where doubt cannot be followed any further: a run in which it holds fails."""
    if not (doubt := doubt_of(e, x)):
        return x
    complaint = "ranks are fixed at load, but an If or a Loop that it depends on gave another in this run"
    return required(e, x, e.logical_not(doubt.holds), complaint)
