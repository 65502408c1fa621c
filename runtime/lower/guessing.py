"""The choices that only a run can make, but that lowering needs made. runtime/graph/guesses.py has the method."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..graph.guesses import complaint
from ..graph.ir import Value
from .control import Item, branch
from .emit import Emitter
from .offsets import required
from .values import Ragged, rows_of

Side = Callable[[], Sequence[Item]]


def guess(e: Emitter, x: Value, actual: Value, choices: Iterable[int], likely: int) -> tuple[Value, int]:
    """Which of the choices to take `actual` for, and x, which can be read only in the runs where that is right."""
    guesses, number = e.graph.guesses, e.graph.guesses.count
    guesses.count += 1
    answer = guesses.answers.get(number, likely)
    if answer is None:
        return x, likely
    passed = e.graph.constant(True)
    for other in choices:
        if other != answer:
            passed = required(e, passed, e.binary("not_equal", actual, other), complaint(number, other))
    if e.graph.is_in_main():
        guesses.checks.append(passed)
    return required(e, x, passed, ""), answer


def can_guess(e: Emitter) -> bool:
    """Whether the next guess would be checked in every run, even one that reads only the shapes that follow from it."""
    return e.graph.is_in_main() and e.graph.guesses.answers.get(e.graph.guesses.count, 0) is not None


def after_checks(e: Emitter, output: Value) -> Value:
    """Keeps the checks of results whose shapes alone are read."""
    checks = e.graph.guesses.checks
    while checks:
        output = required(e, output, checks.pop(), "")
    return output


def guess_ones(e: Emitter, x: Value, axes: list[int], likely: bool) -> tuple[Value, list[int]]:
    """As guess, for which of some axes of unknown size have size 1."""
    names, is_one = list(dict.fromkeys(x.dims[axis] for axis in axes)), e.graph.guesses.is_one
    ones = e.cast(e.binary("equal", e.pack([e.size(x, x.dims.index(name)) for name in names]), 1), np.int64)
    pattern = e.reduce("sum", e.mul(ones, 1 << np.arange(len(names))), [0]) if len(names) > 1 else ones
    expected = sum(is_one.get(name, likely) << bit for bit, name in enumerate(names))
    x, answer = guess(e, x, pattern, range(1 << len(names)), expected)
    is_one.update((name, bool(answer >> bit & 1)) for bit, name in enumerate(names))
    return x, [axis for axis in axes if is_one[x.dims[axis]]]


def either(e: Emitter, condition: Value, then: Side, otherwise: Side) -> list[Any]:
    """A lenient branch. If the sides give a variable two ranks, as a detector's marker does, the side is guessed."""
    given: list[Sequence[Item]] = []

    def noted(side: Side) -> Sequence[Item]:
        given.append(side())
        return given[-1]

    merged = branch(e, condition, lambda: noted(then), lambda: noted(otherwise), lenient=True)
    pairs = zip(*given) if len(given) == 2 else ()
    likely = next((_is_marker(b, a) for a, b in pairs if _is_marker(a, b) or _is_marker(b, a)), None)
    if likely is None:
        return merged
    is_unchecked = e.graph.guesses.answers.get(e.graph.guesses.count, likely) is None
    condition, taken = guess(e, condition, e.cast(e.cast(condition, bool), np.int64), (0, 1), int(likely))
    if is_unchecked:
        return merged
    # Still a branch, so that whatever reads a result waits for the check.
    sides = (then, lambda: [None] * len(merged)) if taken else (lambda: [None] * len(merged), otherwise)
    return branch(e, condition, *sides)


def _is_marker(item: Item, beside: Item) -> bool:
    """Whether it has the lower rank, and is no exporter's stand-in, whose sizes would be fixed."""
    if not (isinstance(item, Value | Ragged) and isinstance(beside, Value | Ragged)):
        return False
    x, other = rows_of(item), rows_of(beside)
    return 0 < x.rank < other.rank and min(x.dims) < 0 and x.dtype == other.dtype
