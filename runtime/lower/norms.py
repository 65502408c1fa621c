"""The statistics that normalisations divide by. It knows no format."""

from collections.abc import Sequence
from functools import reduce

from ..graph.ir import Value
from .emit import Emitter, Size

WIDEST_LRN = 255  # each channel in the window costs two nodes


def moments(e: Emitter, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """x less its mean, the mean and the variance."""
    mean = e.reduce("mean", x, axes)
    centred = e.sub(x, mean)
    return centred, mean, e.reduce("mean", e.mul(centred, centred), axes)


def standardised(e: Emitter, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    centred, _, variance = moments(e, x, axes)
    return e.div(centred, e.unary("sqrt", e.add(variance, epsilon)))


def window_sums(e: Emitter, padded: Value, axis: int, width: int, count: Size) -> Value:
    """The first `count` sums of `width` neighbours along an axis."""
    return reduce(e.add, [e.slice(padded, axis, at, e.compute("add", count, at)) for at in range(width)])
