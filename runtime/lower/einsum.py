"""Einstein summation, as transposes, sums and batched matrix products."""

import re
from collections.abc import Sequence

from ..errors import ModelError
from ..graph.ir import Value
from .emit import Emitter, Size
from .shapes import broadcast_size

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_ELLIPSIS = "01234567"  # labels for the axes that "..." stands for, aligned at the right


def einsum(e: Emitter, equation: str, operands: Sequence[Value]) -> Value:
    """With numpy's notation. Operands are contracted from left to right."""
    terms, result = _parse(e, equation, operands)
    x, labels = _simplified(e, operands[0], terms[0], "".join([*terms[1:], result]))
    for index in range(1, len(operands)):
        needed = "".join([*terms[index + 1 :], result])
        x, labels = _contracted(e, x, labels, *_simplified(e, operands[index], terms[index], labels + needed), needed)
    return _arranged(e, x, labels, result)


def _parse(e: Emitter, equation: str, operands: Sequence[Value]) -> tuple[list[str], str]:
    """Each operand's labels, and the result's."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    written = left.split(",")
    hidden = [x.rank - len(term.replace("...", "")) for term, x in zip(written, operands)]
    terms = [term.replace("...", _ELLIPSIS[len(_ELLIPSIS) - count :]) for term, count in zip(written, hidden)]
    is_sound = all(re.fullmatch(_TERM, term) for term in (*written, result)) and len(written) == len(operands)
    if not arrow:
        result = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    result = result.replace("...", _ELLIPSIS[len(_ELLIPSIS) - max(hidden) :])
    is_sound &= all(len(term) == x.rank for term, x in zip(terms, operands))
    if not is_sound or len(set(result) & set("".join(terms))) != len(result):
        raise ModelError(f"{e.graph.origin}: the equation {equation!r:.80} does not fit {list(operands)}")
    return terms, result


def _arranged(e: Emitter, x: Value, labels: str, wanted: str) -> Value:
    return e.transpose(x, *map(labels.index, wanted))


def _only(labels: str, among: str, inside: bool = True) -> str:
    return "".join(label for label in labels if (label in among) == inside)


def _simplified(e: Emitter, x: Value, labels: str, needed: str) -> tuple[Value, str]:
    """Takes the diagonal of a repeated label, and sums over those that nothing else has."""
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        first, second = labels.index(repeated), labels.rindex(repeated)
        x = e.require_size(x, second, e.size(x, first))
        x, labels = diagonal(e, x, first, second), labels[:first] + labels[first + 1 : second] + labels[second + 1 :]
        labels += repeated
    summed = [axis for axis, label in enumerate(labels) if label not in needed]
    return e.squeeze(e.reduce("sum", x, summed), summed), _only(labels, needed)


def diagonal(e: Emitter, x: Value, first: int, second: int, offset: int = 0) -> Value:
    """The two axes give way to a last one, of the elements [i, i + offset]."""
    x = e.transpose(x, *(axis for axis in range(x.rank) if axis not in (first, second)), first, second)
    rows, cols = e.shape(x)[-2:]
    down, across = max(-offset, 0), max(offset, 0)
    count = e.compute("max", e.compute("min", e.compute("sub", rows, down), e.compute("sub", cols, across)), 0)
    start = e.compute("add", e.compute("mul", cols, down), across)
    positions = e.add(e.mul(e.count_up(count), e.compute("add", cols, 1)), start)
    return e.gather(e.flatten(x, x.rank - 2, x.rank), positions, x.rank - 2)


def _contracted(e: Emitter, a: Value, a_labels: str, b: Value, b_labels: str, needed: str) -> tuple[Value, str]:
    shared = _only(a_labels, b_labels)
    batch, inner = _only(shared, needed), _only(shared, needed, False)
    rows, cols = _only(a_labels, shared, False), _only(b_labels, shared, False)
    a, b = _arranged(e, a, a_labels, batch + rows + inner), _arranged(e, b, b_labels, batch + cols + inner)
    lead = len(batch)
    kept = [*e.shape(a)[lead : lead + len(rows)], *e.shape(b)[lead : lead + len(cols)]]
    if not inner or a.dtype.kind != "f":
        y = e.mul(e.unsqueeze(a, lead + len(rows), len(cols)), e.unsqueeze(b, lead, len(rows)))
        summed = range(y.rank - len(inner), y.rank)
        return e.squeeze(e.reduce("sum", y, summed), summed), batch + rows + cols
    depths = [broadcast_size(e, m, n) for m, n in zip(e.shape(a)[-len(inner) :], e.shape(b)[-len(inner) :])]
    a, b = _deepened(e, a, depths), _deepened(e, b, depths)
    a = e.flatten(e.flatten(a, lead + len(rows), a.rank), lead, lead + len(rows))
    b = e.flatten(e.flatten(b, lead + len(cols), b.rank), lead, lead + len(cols))
    y = e.matmul(a, b, transpose_b=True)
    return e.reshape(y, [*e.shape(y)[:lead], *kept]), batch + rows + cols


def _deepened(e: Emitter, x: Value, depths: list[Size]) -> Value:
    """Broadcasts the last axes, which a matrix product sums over and so would not."""
    if any(dim == 1 and depth != 1 for dim, depth in zip(x.dims[-len(depths) :], depths)):
        return e.expand(x, [*e.shape(x)[: -len(depths)], *depths])
    if len(depths) > 1:  # once merged, 2 by 3 would pass for 3 by 2
        for axis, depth in enumerate(depths, x.rank - len(depths)):
            x = e.require_size(x, axis, depth)
    return x
