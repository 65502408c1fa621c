"""Sequences and optionals, while a model is lowered. They never enter a graph: the tensors that they hold do."""

from __future__ import annotations

from collections.abc import Sequence

from ...errors import ModelError
from ...graph.ir import Value
from ..arrays import TensorArray
from ..checks import required
from ..emit import Emitter, Size
from .held import Container
from .sizes import Tracer

Content = Value | TensorArray | None


class Listed(Container):
    """A sequence. It is a tuple for as long as its length and order are known at load, and then costs a run nothing."""

    __slots__ = ("items",)
    kind = "sequence"

    def __init__(self, items: tuple[Value, ...] | TensorArray) -> None:
        super().__init__()
        self.items = items

    def length(self, e: Emitter) -> Size:
        return len(self.items) if isinstance(self.items, tuple) else self.items.length(e)

    def array(self, e: Emitter) -> TensorArray:
        if isinstance(self.items, TensorArray):
            return self.items
        array = TensorArray()
        for x in self.items:
            array = appended(e, array, x)
        return array


class Maybe(Container):
    """An optional. `is_empty` is a bool scalar, and there is no content if that is known at load to hold."""

    __slots__ = ("content", "is_empty")
    kind = "optional"

    def __init__(self, content: Value | None, is_empty: Value) -> None:
        super().__init__()
        self.content, self.is_empty = content, is_empty

    def element(self, e: Tracer) -> Value:
        """A run in which there is none fails."""
        if self.content is None:
            raise ModelError(f"{e.graph.origin}: the optional is always empty")
        if self.is_empty.const is not None and not self.is_empty.const:
            return self.content
        is_there, complaint = e.logical_not(self.is_empty), "the optional is empty"
        if checked := guarded(e, self.content, is_there, complaint):
            return checked
        passed = required(e, e.check or e.graph.constant(True), is_there, complaint)
        if e.graph.is_in_main():
            e.graph.guesses.checks.append(passed)
        else:
            e.check = passed
        return self.content


def guarded(e: Emitter, x: Value, condition: Value, complaint: str = "") -> Value | None:
    """x, which a run can read only if the condition holds. None for a sequence that never has a tensor to read."""
    if isinstance(x, Maybe):
        return Maybe(x.content, required(e, x.is_empty, condition, complaint))
    if not isinstance(x, Listed):
        return required(e, x, condition, complaint)
    heaps = tuple(heap._replace(table=required(e, heap.table, condition, complaint)) for heap in x.array(e).heaps)
    return Listed(TensorArray(heaps)) if heaps else None


def appended(e: Emitter, array: TensorArray, x: Value) -> TensorArray:
    if array.heaps and array.rank(e) != x.rank:
        raise ModelError(f"{e.graph.origin}: unsupported types: here a sequence needs tensors of one rank")
    return array.append(e, x)


def opened(e: Emitter, values: Sequence[Value]) -> tuple[list[Content], list[Value | None]]:
    """As a branch or a loop passes them: what each holds, and for an optional whether it is empty."""
    contents = [x.content if isinstance(x, Maybe) else x for x in values]
    flags = [x.is_empty if isinstance(x, Maybe) else None for x in values]
    return [x.array(e) if isinstance(x, Listed) else x for x in contents], flags


def closed(content: Content, is_empty: Value | None) -> Value:
    """The inverse of `opened`, for one value."""
    x = Listed(content) if isinstance(content, TensorArray) else content
    if is_empty:
        return Maybe(x, is_empty)
    assert x
    return x
