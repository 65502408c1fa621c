"""The ops on lists of tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...formats.onnx.model import GraphDesc
from ...graph.ir import Value
from ..arrays import TensorArray
from ..checks import required
from ..control import loop
from ..emit import END, Size
from ..offsets import offsets_of
from .containers import Listed, appended
from .held import Container
from .op import OnnxOp, at_least, lowers
from .ranks import undoubted
from .sizes import Tracer

_MOST_UNROLLED = 64  # more tensors than this are made by a loop
_MOST_LISTED = 256  # each edit of a longer tuple would copy it, and a file of edits would take their square in memory


def _sequence(op: OnnxOp) -> Listed:
    x = op.anything(0)
    if not isinstance(x, Listed):
        raise op.unfit(0, "be a sequence")
    return x


def _position(e: Tracer, op: OnnxOp, index: int, length: Size, may_be_end: bool = False) -> Size:
    """That input, counted from the start and checked."""
    given = op.size(index)
    if isinstance(given, int) and isinstance(length, int):
        if not -length <= given < length + may_be_end:
            raise op.error(f"there is no position {given} in a sequence of {length}")
        return given + length * (given < 0)
    at = e.from_end(e.pack([given]), length)
    fits = e.binary("and", e.binary("less_equal", 0, at), e.binary("less", at, e.compute("add", length, +may_be_end)))
    return required(e, at, fits, "the position is outside the sequence")


def _with_rows(array: TensorArray, rows: Callable[[Value], list[Value]], e: Tracer) -> Listed:
    """The same tensors, under a table that is joined from parts of the old one."""
    return Listed(TensorArray(tuple(heap._replace(table=e.concat(rows(heap.table), 0)) for heap in array.heaps)))


def _item(e: Tracer, sequence: Listed, at: Size) -> Value:
    if isinstance(sequence.items, tuple) and isinstance(at, int):
        return sequence.items[at]
    x = sequence.array(e).read(e, at)
    assert isinstance(x, Value)
    return x


def _generated(e: Tracer, length: Size, count: int, make: Callable[[Tracer, Size], list[Value]]) -> list[Value]:
    """`count` sequences of one length. `make` gives what each has at a position."""
    if isinstance(length, int) and 0 < length <= _MOST_UNROLLED:
        return [Listed(items) for items in zip(*(make(e, at) for at in range(length)))]

    def trip(state: list[Any]) -> tuple[Value, list[Any]]:
        inner = Tracer(e.graph, e)
        arrays = [appended(inner, array, x) for array, x in zip(state[1:], make(inner, state[0]))]
        following = inner.add(state[0], 1)
        return inner.binary("less", following, length), [following, *arrays]

    first: list[Any] = [e.pack([0]), *[TensorArray()] * count]
    return [Listed(array) for array in loop(e, e.binary("less", 0, length), first, trip)[1:]]


@lowers("SequenceEmpty", attrs="dtype", since=11, own_types=True)
def _empty(e: Tracer, op: OnnxOp) -> Value:
    return Listed(())


@lowers("SequenceConstruct", since=11, own_types=True)
def _construct(e: Tracer, op: OnnxOp) -> Value:
    return Listed(tuple(undoubted(e, x) for x in op.inputs()))


@lowers("SequenceLength", since=11, own_types=True)
def _length(e: Tracer, op: OnnxOp) -> Value:
    return e.reshape(e.pack([_sequence(op).length(e)]), [])


@lowers("SequenceAt", since=11, own_types=True)
def _at(e: Tracer, op: OnnxOp) -> Value:
    sequence = _sequence(op)
    return _item(e, sequence, _position(e, op, 1, sequence.length(e)))


@lowers("SequenceInsert", since=11, own_types=True)
def _insert(e: Tracer, op: OnnxOp) -> Value:
    sequence, x = _sequence(op), undoubted(e, op.input(1))
    items, length = sequence.items, sequence.length(e)
    at = _position(e, op, 2, length, may_be_end=True) if op.optional(2) else length
    if isinstance(items, tuple) and isinstance(at, int) and len(items) <= _MOST_LISTED:
        return Listed((*items[:at], x, *items[at:]))
    array = appended(e, sequence.array(e), x)
    if not op.optional(2):
        return Listed(array)
    bounds: list[tuple[Size, Size]] = [(0, at), (length, END), (at, length)]
    return _with_rows(array, lambda table: [e.slice(table, 0, *part) for part in bounds], e)


@lowers("SequenceErase", since=11, own_types=True)
def _erase(e: Tracer, op: OnnxOp) -> Value:
    sequence = _sequence(op)
    if not op.optional(1):
        op = op.viewed_as(op.type, [sequence, e.graph.constant(-1, np.int64)])
    items, at = sequence.items, _position(e, op, 1, sequence.length(e))
    if isinstance(items, tuple) and isinstance(at, int) and len(items) <= _MOST_LISTED:
        return Listed(items[:at] + items[at + 1 :])
    bounds: list[tuple[Size, Size]] = [(0, at), (e.compute("add", at, 1), END)]
    return _with_rows(sequence.array(e), lambda table: [e.slice(table, 0, *part) for part in bounds], e)


@lowers("ConcatFromSequence", attrs="axis new_axis", since=11, own_types=True)
def _concat(e: Tracer, op: OnnxOp) -> Value:
    items, stacks = _sequence(op).items, op.flag("new_axis")
    if isinstance(items, TensorArray):
        axis = op.axis(items.rank(e) + stacks)
        joined = items.stack(e, axis) if stacks else items.concat(e, axis)
        return required(e, joined, e.binary("less", 0, items.length(e)), "the sequence is empty")
    if len({x.rank for x in items}) != 1:
        raise op.error("needs at least one tensor, and all of one rank")
    axis = op.axis(items[0].rank + stacks)
    return e.concat([e.unsqueeze(x, axis, stacks) for x in items], axis)


@lowers("SplitToSequence", attrs="axis keepdims", since=11, own_types=True)
def _split(e: Tracer, op: OnnxOp) -> list[Value]:
    x, split = undoubted(e, op.input(0, at_least(1))), op.optional(1, range(2))
    axis = op.axis(x.rank, 0)
    total = e.size(x, axis)
    if split is None:
        shape = [1] * op.flag("keepdims", True)
        return _generated(e, total, 1, lambda e, at: [e.gather(x, e.reshape(e.pack([at]), shape), axis)])
    split = e.indices(undoubted(e, split))
    if split.rank:
        negatives = e.reduce("sum", e.less(split, 0, np.int64), [0])
        offsets = offsets_of(e, required(e, split, e.binary("equal", negatives, 0), "a part has a negative size"))
        length = e.size(split, 0)
        x = e.require_size(x, axis, e.unpack(e.gather(offsets, e.pack([length]), 0))[0])
    else:
        (width,) = e.unpack(required(e, e.reshape(split, [1]), e.binary("less", 0, split), "a part must not be empty"))
        length = e.compute("div", e.compute("add", total, e.compute("sub", width, 1)), width)

    def part(e: Tracer, at: Size) -> list[Value]:
        ends = at, e.compute("add", at, 1)
        if split.rank:
            start, stop = e.unpack(e.gather(offsets, e.pack(ends), 0))
        else:
            start, stop = (e.compute("mul", end, width) for end in ends)
        return [e.slice(x, axis, start, stop)]

    return _generated(e, length, 1, part)


@lowers("SequenceMap", attrs="body", since=17, own_types=True)
def _map(e: Tracer, op: OnnxOp) -> list[Value]:
    body, length = op.attribute("body", GraphDesc), _sequence(op).length(e)
    operands = [undoubted(e, op.anything(index)) for index in range(op.input_count)]
    for other in [x.length(e) for x in operands[1:] if isinstance(x, Listed)]:
        is_equal = e.binary("equal", length, other)
        (length,) = e.unpack(required(e, e.pack([length]), is_equal, "its sequences differ in length"))
    if not isinstance(length, int) or length > _MOST_UNROLLED:  # once, and not in each trip
        operands = [Listed(x.array(e)) if isinstance(x, Listed) else x for x in operands]

    def mapped(e: Tracer, at: Size) -> list[Value]:
        results = op.lower_graph(e, body, [_item(e, x, at) if isinstance(x, Listed) else x for x in operands])
        if any(isinstance(x, Container) for x in results):
            raise op.error("its body must give tensors")
        return [undoubted(e, x) for x in results]

    return _generated(e, length, len(body.outputs), mapped)
