"""Refuses unfit operands: at load, a damaged file's ranks and list lengths, and in a run, their values."""

from collections.abc import Sequence
from typing import Any

from ...ops.tensor.selection import require
from ..errors import ModelError
from ..graph.ir import Value
from .emit import Emitter, Size


def side_by_side(e: Emitter, **lists: Sequence[Any]) -> list[tuple[Any, ...]]:
    """zip, for lists that must be of one length."""
    if len(set(map(len, lists.values()))) > 1:
        lengths = ", ".join(f"{len(items)} {name}" for name, items in lists.items())
        raise ModelError(f"{e.graph.origin}: needs as many of each, but has {lengths}")
    return list(zip(*lists.values()))


def shape_of_rank(e: Emitter, x: Value, rank: int) -> list[Size]:
    if x.rank != rank:
        raise ModelError(f"{e.graph.origin}: needs an input of rank {rank}, got {x}")
    return e.shape(x)


def required(e: Emitter, x: Value, condition: Value, complaint: str) -> Value:
    """x, which a run can read only if the condition holds."""
    return e.graph.add(require, x, condition, complaint=complaint)
