"""Paddle's ops that rank elements, or find where they are."""

import numpy as np

from ...graph.ir import Value
from ..emit import END, Emitter, Size
from .op import PaddleOp, lowers
from .padding import pad_if_empty

_LONGEST_AXIS_BITS = 31


def _best(e: Emitter, x: Value, k: Size, axis: int, largest: bool) -> dict[str, Value]:
    indices = e.top_k(x, k, axis, largest)
    return {"Out": e.gather_along(x, indices, axis), "Indices": indices}


@lowers("top_k", "top_k_v2", ignoring=("sorted",))
def _top_k(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    x, k = op.input(), op.size("k", 1, "K")
    axis, largest = op.axis("axis", x.rank, -1), op.flag("largest", True)
    if x.dims[axis] > 0:
        return _best(e, x, k, axis, largest)
    # An empty axis gives k of NaN, at index 0.
    found = _best(e, x, e.compute("mul", e.compute("min", e.size(x, axis), 1), k), axis, largest)
    return {slot: e.require_size(pad_if_empty(e, y, axis, k), axis, k) for slot, y in found.items()}


@lowers("argsort", ignoring=("stable",))
def _argsort(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    x = op.input()
    axis = op.axis("axis", x.rank, -1)
    return _best(e, x, e.size(x, axis), axis, op.flag("descending"))


@lowers("kthvalue")
def _kth_value(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    x, k = op.input(), op.integer("k", 1)
    axis = op.axis("axis", x.rank, -1)
    if k < 1:
        raise op.refuse("k")
    found = {slot: e.slice(y, axis, k - 1, k) for slot, y in _best(e, x, k, axis, False).items()}
    return found if op.flag("keepdim") else {slot: op.scalar(e.squeeze(y, [axis])) for slot, y in found.items()}


@lowers("where_index")
def _where_index(e: Emitter, op: PaddleOp) -> Value:
    mask = op.input("Condition")
    positions, sizes = e.unsqueeze(e.nonzero(mask), 1), e.shape(mask)
    if mask.rank == 1:
        return positions
    strides = e.pack([e.product(sizes[axis + 1 :]) for axis in range(mask.rank)])
    return e.binary("mod", e.div(positions, e.binary("max", strides, 1)), e.binary("max", e.pack(sizes), 1))


@lowers("masked_select", output="Y")
def _masked_select(e: Emitter, op: PaddleOp) -> Value:
    x, mask = op.input(), op.input("Mask")
    if x.dims != mask.dims:  # they broadcast
        x = e.where(mask, x, 0)
        mask = e.expand(mask, e.shape(x))
    return e.gather(e.flatten(x, 0, x.rank), e.nonzero(mask), 0)


def _runs(e: Emitter, x: Value) -> tuple[Value, Value, Value]:
    """Where each run of a vector's equal elements starts, how long it is, and the run that each element is in."""
    length = e.size(x, 0)
    changes = e.binary("not_equal", e.slice(x, 0, 1, END), e.slice(x, 0, 0, -1))
    is_first = e.slice(e.concat([e.full([1], True, bool), changes], 0), 0, 0, length)
    starts = e.nonzero(is_first)
    stops = e.slice(e.concat([starts, e.pack([length])], 0), 0, 1, END)
    return starts, e.sub(stops, starts), e.sub(e.scan(e.cast(is_first, np.int64), 0), 1)


def _inverse(e: Emitter, order: Value) -> Value:
    return e.scatter(order, order, e.count_up(e.size(order, 0)))


def _as_vector(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    if op.integers("axis", []) and x.rank > 1:
        raise op.refuse("axis")
    return e.flatten(x, 0, x.rank)


_WANTED_OUTPUTS = ("return_index", "return_inverse", "return_counts")  # those that nothing reads are dropped anyway


@lowers("unique", "unique_with_counts", ignoring=_WANTED_OUTPUTS)
def _unique(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    x, dtype = _as_vector(e, op), op.dtype("dtype", np.int64)
    order = e.top_k(x, e.size(x, 0), 0, largest=False)
    starts, counts, runs = _runs(e, e.gather(x, order, 0))
    firsts, runs = e.gather(order, starts, 0), e.gather(runs, _inverse(e, order), 0)
    if not op.flag("is_sorted"):  # in order of appearance
        order = e.top_k(firsts, e.size(firsts, 0), 0, largest=False)
        firsts, counts = e.gather(firsts, order, 0), e.gather(counts, order, 0)
        runs = e.gather(_inverse(e, order), runs, 0)
    numbers = {"Indices": firsts, "Index": runs, "Counts": counts, "Count": counts}
    return {"Out": e.gather(x, firsts, 0), **{slot: e.cast(y, dtype) for slot, y in numbers.items()}}


@lowers("unique_consecutive", ignoring=_WANTED_OUTPUTS)
def _unique_consecutive(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    x, dtype = _as_vector(e, op), op.dtype("dtype", np.int64)
    starts, counts, runs = _runs(e, x)
    return {"Out": e.gather(x, starts, 0), "Index": e.cast(runs, dtype), "Counts": e.cast(counts, dtype)}


@lowers("searchsorted")
def _search_sorted(e: Emitter, op: PaddleOp) -> Value:
    """A binary search for all the values at once, which settles one bit of each answer in each round."""
    table, values = op.input("SortedSequence", least_rank=1), op.input("Values")
    last, dtype = table.rank - 1, np.result_type(table.dtype, values.dtype)
    table, wanted = e.cast(table, dtype), e.cast(values if last else e.flatten(values, 0, values.rank), dtype)
    length, found = e.size(table, last), e.full(e.shape(wanted), 0, np.int64)
    table, before = pad_if_empty(e, table, last), e.compute("min", length, 1)
    for bit in reversed(range(length.bit_length() if isinstance(length, int) else _LONGEST_AXIS_BITS)):
        further = e.binary("min", e.add(found, 1 << bit), length)
        passed = e.gather_along(table, e.sub(further, before), last)
        found = e.where(e.binary("less" if op.flag("right") else "less_equal", wanted, passed), found, further)
    return e.cast(e.reshape(found, e.shape(values)), np.int32 if op.flag("out_int32") else np.int64)


@lowers("bincount")
def _bincount(e: Emitter, op: PaddleOp) -> Value:
    x, weights = e.indices(op.input()), op.optional("Weights")
    (bins,) = e.unpack(e.reduce("max", e.concat([e.add(x, 1), e.pack(op.sizes("minlength", [0]))], 0), [0]))
    weights = weights or e.full(e.shape(x), 1, np.int64)
    weights = weights if weights.dtype == np.float32 or not op.inputs("Weights") else e.cast(weights, np.float64)
    return e.scatter(e.full([bins], 0, weights.dtype), x, weights, "add")
