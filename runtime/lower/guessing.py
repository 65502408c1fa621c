"""The choices that only a run can make, but that lowering needs made. runtime/graph/guesses.py has the method."""

from collections.abc import Iterable

import numpy as np

from ..graph.guesses import complaint
from ..graph.ir import Value
from .checks import required
from .emit import Emitter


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
