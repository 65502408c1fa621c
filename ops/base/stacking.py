"""What becomes of an op's values when several calls of equal shape run as one, with their inputs stacked on axis 0.

An op's trait `stacks` is a rule: given how its inputs are joined, it says how its result is, or raises Entangled. It
promises that if the joined run succeeds then so would each call alone, with the same bits. So the op's kernels may not
choose a method, or an order of sums, by the number of rows. The joined run may fail where the calls alone would not.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

BATCH = "batch"  # the length of the inputs' first axis, which is not 0


class Entangled(Exception):
    """Says what an op does that may mix calls, in words that follow its name."""


@dataclass(frozen=True)
class Stacked:
    """The calls' own values, end to end along one axis."""

    axis: int
    length: object  # names the axis's length: equal names, equal lengths
    packed_by: object = None  # the flags that say how many rows each call has, unless all have the same number


@dataclass(frozen=True)
class Count:
    """One number: the sum of the calls' own, which are equal. The length of a stacked axis is one."""

    length: object


@dataclass(frozen=True)
class Comparison:
    """Of a count with a constant. It is false for the joined run and each call, or else may differ between them."""

    is_false: bool


Joined = Stacked | Count | Comparison | None  # None is a value that the joined run and every call have in common


class Step(NamedTuple):
    """At least one of `joined` is not None."""

    operands: Sequence[Any]
    joined: Sequence[Joined]
    attrs: dict[str, Any]
    result: Any


Stacks = Callable[[Step], Joined]


def stacked(step: Step, *positions: int) -> list[Stacked]:
    """How the operands at these positions are stacked, for those that are. All the others must be in common."""
    if any(isinstance(each, Count | Comparison) for each in step.joined):
        raise Entangled("computes with the number of rows")
    if any(each for position, each in enumerate(step.joined) if position not in positions):
        raise Entangled("takes weights or settings from the rows")
    return [each for each in step.joined if isinstance(each, Stacked)]


def broadcast(step: Step, positions: Sequence[int], rank: int) -> Stacked:
    """How the result is stacked, if these operands broadcast to that rank."""
    stacked(step, *positions)
    pairs = [(step.operands[position].dims, step.joined[position]) for position in positions]
    found = [replace(each, axis=each.axis + rank - len(dims)) for dims, each in pairs if isinstance(each, Stacked)]
    if len({(each.axis, each.packed_by) for each in found}) > 1:
        raise Entangled("pairs each row with the others")
    from_end = rank - found[0].axis
    if any(not each and len(dims) >= from_end and dims[-from_end] != 1 for dims, each in pairs):
        raise Entangled("treats a row by its position")
    # Lengths that differ would fail the joined run, since none is 1.
    return next((each for each in found if each.length is BATCH), found[0])


def each_element(step: Step) -> Joined:
    """For an op whose operands all broadcast."""
    return broadcast(step, range(len(step.operands)), len(step.result.dims))


def before(first_mixed: Callable[[Step], int], residual: int | None = None) -> Stacks:
    """For an op on its first operand that keeps the axes before that one as they are, and works within them."""

    def rule(step: Step) -> Joined:
        rows, *added = stacked(step, 0) if residual is None else stacked(step, 0, residual)
        has_residual = residual is not None and residual < len(step.operands)
        if (
            not step.joined[0]
            or [(each.axis, each.packed_by) for each in added] != [(rows.axis, rows.packed_by)] * has_residual
        ):
            raise Entangled("treats a row by its position")
        if rows.axis >= first_mixed(step):
            raise Entangled("works across the rows")
        return rows

    return rule


def last_axis(step: Step) -> int:
    return len(step.operands[0].dims) - 1


def own_axis(step: Step) -> int:
    return int(step.attrs["axis"])


def image_axes(step: Step) -> int:
    return 1


def first_elements(step: Step) -> Joined:
    """For an op on each element of its first operand, whose others are settings."""
    return stacked(step, 0)[0]


each_vector = before(last_axis)
each_image = before(image_axes)
along_own_axis = before(own_axis)
