"""Reshaping, tiling and broadcasting by sizes that may hold codes, such as -1, or be unknown until a run."""

from math import prod

from ..graph.ir import Value
from .emit import Emitter, Size, dim_of


def with_kept_sizes(e: Emitter, x: Value, sizes: list[Size], keep: int) -> list[Size]:
    """The number `keep` stands for x's own size on that axis. A size that was read from a shape is never a code."""
    return [
        e.replaced(n, keep, e.size(x, axis)) if axis < x.rank and (n == keep or dim_of(n) is None) else n
        for axis, n in enumerate(sizes)
    ]


def reshaped(e: Emitter, x: Value, sizes: list[Size]) -> Value:
    """One of the sizes may be -1, for what the others leave."""
    if sizes.count(-1) == 1:
        sizes = [_what_is_left(e, x, [n for n in sizes if n != -1]) if n == -1 else n for n in sizes]
    return e.reshape(x, sizes)


def _what_is_left(e: Emitter, x: Value, others: list[Size]) -> Size:
    """The size that -1 stands for, where the others cancel against x's: -1 itself means nothing in a batch of 0."""
    unknown = [dim for dim in x.dims if dim < 0]
    for dim in (dim_of(n) for n in others if isinstance(n, Value)):
        if dim is None or dim not in unknown:
            return -1
        unknown.remove(dim)
    have, taken = prod(dim for dim in x.dims if dim >= 0), prod(n for n in others if isinstance(n, int))
    if taken <= 0 or have % taken:
        return -1
    return e.product([have // taken, *(e.size(x, x.dims.index(dim)) for dim in unknown)])


def tiled(e: Emitter, x: Value, times: list[Size]) -> Value:
    x = e.unsqueeze(x, 0, max(len(times) - x.rank, 0))
    for axis, count in enumerate(times, x.rank - len(times)):
        if count == 1:
            continue
        sizes = e.shape(x)
        if sizes[axis] == 1:
            x = e.expand(x, [*sizes[:axis], count, *sizes[axis + 1 :]])
        else:
            x = e.flatten(e.expand(e.unsqueeze(x, axis), [*sizes[:axis], count, *sizes[axis:]]), axis, axis + 2)
    return x


def broadcast_size(e: Emitter, a: Size, b: Size) -> Size:
    """The size that two broadcast to, where they can."""
    if b == 1 or (dim_of(a) is not None and dim_of(a) == dim_of(b)):
        return a
    if isinstance(a, int):
        return b if a == 1 else a
    return e.replaced(b, 1, a)
