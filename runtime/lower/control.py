"""Branches and loops, whose bodies are Python functions that add to the graph.

What passes in and out is a Value, a Ragged, a TensorArray, or None for a variable that is not set yet. The types on the
two sides need not be equal: each gives way to one that can hold both.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import ModelError
from ..graph.ir import Region, Value
from .arrays import Heap, TensorArray
from .emit import Emitter
from .guessing import guess
from .values import Ragged, lod_of, ragged, rows_of

Item = Value | Ragged | TensorArray | None
Side = Callable[[], Sequence[Item]]
_INT64 = np.dtype(np.int64)
_MOST_WIDENINGS = 32  # real loops settle in two or three


class _Clash(ModelError):
    """No type holds both of two items."""


class _Type(NamedTuple):
    """Of a tensor, or of those in an array. A dim of -1 may be anything; any other negative dim names a size."""

    dtype: np.dtype
    dims: tuple[int, ...]
    levels: int
    is_array: bool

    def __str__(self) -> str:
        return f"{'an array of ' * self.is_array}{Value(self.dtype, self.dims)}"


def items_in(scope: Mapping[str, Any], names: Sequence[str]) -> list[Item]:
    """A variable that holds nothing is passed on as unset, and is an error only where it is read."""
    return [item if isinstance(item := scope.get(name), Value | Ragged | TensorArray) else None for name in names]


def branch(e: Emitter, condition: Value, then: Side, otherwise: Side, *, lenient: bool = False) -> list[Any]:
    """What the chosen function returns. With `lenient`, a result whose two types clash is a str that says so."""
    condition, origin = _as_condition(e, condition), e.graph.origin
    if condition.const is not None:
        with e.graph.nested():
            return list((then if condition.const.item() else otherwise)())
    regions, sides = (Region(), Region()), []
    for region, build in zip(regions, (then, otherwise)):
        with e.graph.nested(), e.graph.inside(region):
            sides.append(list(build()))
        e.graph.origin = origin
    if len(sides[0]) != len(sides[1]):
        raise ModelError(f"{origin}: one branch gives {len(sides[0])} results and the other {len(sides[1])}")
    types: list[_Type | None] = []
    for index, pair in enumerate(zip(*sides)):
        try:
            types.append(_common(origin, *map(_type_of, pair)))
        except _Clash as clash:
            if not lenient:
                raise
            types.append(None)
            sides[0][index] = f"whose type is not fixed ({clash})"  # type: ignore[call-overload]
    for region, items in zip(regions, sides):
        with e.graph.inside(region):
            region.results = _flatten(e, items, types)
    return _rebuild(e.graph.add_if(condition, *regions), types, [a or b for a, b in zip(*sides)])


def loop(
    e: Emitter, condition: Value, state: Sequence[Item], body: Callable[[list[Any]], tuple[Value, Sequence[Item]]]
) -> list[Any]:
    """While the condition holds, `body` maps the state to the next condition and state. Returns the last state.

    `body` is called again for as long as what it returns is of a wider type than what it was given.
    """
    condition, origin = _as_condition(e, condition), e.graph.origin
    types = [_type_of(item) for item in state]
    for _ in range(_MOST_WIDENINGS):
        region = Region([param for type_ in types for param in _params(e, type_)])
        with e.graph.nested(), e.graph.inside(region):
            again, results = body(_rebuild(region.params, types, state))
            e.graph.origin = origin
            if len(results) != len(state):
                raise ModelError(f"{origin}: the loop takes {len(state)} values, but its body gives {len(results)}")
            wider = [_common(origin, type_, _type_of(item)) for type_, item in zip(types, results)]
            if wider == types:
                region.results = [_as_condition(e, again), *_flatten(e, results, types)]
                break
        types = wider
    else:
        raise ModelError(f"{origin}: the types of the loop's variables keep changing")
    return _rebuild(e.graph.add_loop(condition, _flatten(e, state, types), region), types, state)


def _as_condition(e: Emitter, x: Value) -> Value:
    if any(dim >= 0 and dim != 1 for dim in x.dims):
        raise ModelError(f"{e.graph.origin}: a condition must have one element, got {x}")
    return e.cast(x, bool)


def _type_of(item: Item) -> _Type | None:
    if isinstance(item, TensorArray):
        heaps = item.heaps
        return _Type(heaps[0].data.dtype, heaps[0].dims, len(heaps) - 1, True) if heaps else None
    return None if item is None else _Type(rows_of(item).dtype, rows_of(item).dims, len(lod_of(item)), False)


def _is_one_number(type_: _Type) -> bool:
    return not type_.is_array and all(dim == 1 for dim in type_.dims)


def _common(origin: str, a: _Type | None, b: _Type | None) -> _Type | None:
    if a is None or b is None:
        only = a or b  # the names of its sizes may belong to one region
        return only and _Type(only.dtype, tuple(max(dim, -1) for dim in only.dims), only.levels, only.is_array)
    levels = max(a.levels, b.levels)
    if (a.dtype, len(a.dims), a.is_array) == (b.dtype, len(b.dims), b.is_array):
        return _Type(a.dtype, tuple(m if m == n else -1 for m, n in zip(a.dims, b.dims)), levels, a.is_array)
    lower, higher = sorted((a, b), key=lambda type_: len(type_.dims))
    if a.dtype == b.dtype and not (a.is_array or b.is_array) and lower.dims and max(lower.dims) < 0:
        # It may be one number when the model runs, as the marker for no detections is. If not, its reshape fails.
        return _Type(a.dtype, tuple(1 if dim == 1 else -1 for dim in higher.dims), levels, False)
    if a.is_array or b.is_array or not (_is_one_number(a) or _is_one_number(b)):
        raise _Clash(f"{origin}: a variable cannot be both {a} and {b}")
    # Exporters set a variable that has no value yet to one number, of any type. It takes the type of the real value.
    if _is_one_number(a) and _is_one_number(b):
        return _Type(a.dtype if b.dtype == np.float64 else b.dtype, max(a.dims, b.dims), levels, False)
    real = b if _is_one_number(a) else a
    return _Type(real.dtype, tuple(1 if dim == 1 else -1 for dim in real.dims), levels, False)


def _params(e: Emitter, type_: _Type | None) -> Iterator[Value]:
    if type_ is None:
        return
    for dtype, dims in [(type_.dtype, type_.dims), *[(_INT64, (-1,))] * type_.levels]:
        if type_.is_array:
            yield from (e.graph.param(dtype, [-1]), e.graph.param(_INT64, [-1, Heap.table_width(dims)]))
        else:
            yield Value(dtype, tuple(e.graph.symbols.fresh() if dim == -1 else dim for dim in dims))


def _flatten(e: Emitter, items: Sequence[Item], types: Sequence[_Type | None]) -> list[Value]:
    values: list[Value] = []
    for item, type_ in zip(items, types):
        if type_ is None:
            continue
        if type_.is_array:
            typed = isinstance(item, TensorArray) and item.heaps
            array = TensorArray(typed or (Heap.blank(e, type_.dtype, type_.dims),)).with_levels(e, type_.levels)
            values += [part for heap in array.heaps for part in (heap.data, heap.table)]
            continue
        if not isinstance(item, Value | Ragged):
            item = e.full([max(dim, 0) for dim in type_.dims], 0, type_.dtype)
        rows, lod = e.cast(rows_of(item), type_.dtype), lod_of(item)
        if rows.rank != len(type_.dims):  # one number, or none for an empty batch
            count = e.compute("min", e.product(e.shape(rows)), 1)
            rows = e.reshape(rows, [count if axis == 0 and dim < 0 else 1 for axis, dim in enumerate(type_.dims)])
        values += [rows, *[e.pack([])] * (type_.levels - len(lod)), *lod]
    return values


def _rebuild(values: Sequence[Value], types: Sequence[_Type | None], untyped: Sequence[Any]) -> list[Any]:
    """The inverse of _flatten. An item with no type takes no values, and is taken from `untyped`."""
    remaining, items = iter(values), list(untyped)
    for index, type_ in enumerate(types):
        if type_ and type_.is_array:
            shapes = [type_.dims, *[(-1,)] * type_.levels]
            items[index] = TensorArray(tuple(Heap(next(remaining), next(remaining), dims) for dims in shapes))
        elif type_:
            items[index] = ragged(next(remaining), tuple(next(remaining) for _ in range(type_.levels)))
    return items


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
