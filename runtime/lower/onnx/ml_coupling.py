"""Each class's probability, from those of each pair of classes, as LIBSVM's models expect it to be found."""

from typing import Any

import numpy as np

from ...graph.ir import Value
from ..control import loop
from ..emit import Emitter

_LEAST_CHANCE = 1e-7
_MOST_SWEEPS = 100
_TOLERANCE = 0.005  # over the number of classes


def coupled(e: Emitter, chances: Value, classes: int) -> Value:
    """`chances` has a column for each pair, with the probability that its first class wins.

    The result p minimises p'Qp, by a descent along one class at a time. Each row stops at the sweep at which it would
    stop alone: the tolerance is loose, so a better solution would differ from the one that the model was trained with.
    """
    chances = e.binary("min", e.binary("max", chances, _LEAST_CHANCE), 1 - _LEAST_CHANCE)
    (first, second), count = np.triu_indices(classes, 1), e.size(chances, 0)
    columns, unit = np.zeros((classes, classes), np.int64), np.eye(classes, dtype=np.float32)
    columns[first, second], columns[second, first] = np.arange(2 * first.size).reshape(2, -1)
    wins = e.mul(e.gather(e.concat([chances, e.sub(1, chances)], 1), e.graph.constant(columns), 1), 1 - unit)
    losses = e.transpose(wins, 0, 2, 1)
    diagonal = e.reduce("sum", e.mul(losses, losses), [2])
    q, diagonal = e.sub(e.mul(diagonal, unit), e.mul(wins, losses)), e.squeeze(diagonal, [2])

    def total(x: Value) -> Value:
        return e.reduce("sum", x, [1])

    def sweep(state: list[Any]) -> tuple[Value, list[Any]]:
        number, p = e.add(state[0], 1), state[1]
        qp = e.squeeze(e.reduce("sum", e.mul(q, e.unsqueeze(p, 1)), [2]), [2])
        error = e.reduce("max", e.unary("abs", e.sub(qp, total(e.mul(p, qp)))), [1])
        moves = e.cast(e.binary("less_equal", _TOLERANCE / classes, error), np.float32)
        for at in range(classes):
            gap = e.sub(total(e.mul(p, qp)), e.slice(qp, 1, at, at + 1))
            step = e.mul(e.div(gap, e.slice(diagonal, 1, at, at + 1)), moves)
            row, scale = e.gather(q, e.graph.constant(at, np.int64), 1), e.add(step, 1)
            p, qp = (e.div(e.add(x, e.mul(step, change)), scale) for x, change in ((p, unit[at]), (qp, row)))
        any_moved = e.binary("less", 0, e.reshape(e.reduce("sum", moves, [0]), [1]))
        return e.binary("and", any_moved, e.binary("less", number, _MOST_SWEEPS)), [number, p]

    start: list[Any] = [e.pack([0]), e.full([count, classes], 1 / classes, np.float32)]
    result = loop(e, e.graph.constant([True]), start, sweep)[1]
    assert isinstance(result, Value)
    return e.reshape(result, [count, classes])
