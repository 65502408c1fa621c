"""Refuses the ops of a damaged file, whose ranks and list lengths are not those that exporters enforce."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..errors import ModelError
from ..ir import Value
from .emit import Emitter, Size

_MOST_SHOWN = 12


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


@contextmanager
def refusing_misfits(e: Emitter, given: Callable[[], Mapping[str, object]]) -> Iterator[None]:
    """For what a lowering assumes unchecked. `given` lists the op's inputs and attributes, for the message."""
    origin = e.graph.origin
    try:
        with np.errstate(all="ignore"):
            yield
    except ModelError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        if isinstance(error, TypeError) and not _is_about_rank(error):
            raise
        shown = ", ".join(f"{name}={value!r:.60}" for name, value in list(given().items())[:_MOST_SHOWN])
        fault = f"its inputs and attributes do not fit together ({_cause(error)})"
        raise ModelError(f"{origin}: {fault}: {shown}") from error


def _is_about_rank(error: Exception) -> bool:
    """numpy raises TypeError where an array of rank 0 is taken for a sequence."""
    return isinstance(error, IndexError) or any(words in str(error) for words in ("to unpack", "unsized", "0-d"))


def _cause(error: Exception) -> str:
    if isinstance(error, ZeroDivisionError):
        return "a size or count is 0"
    if isinstance(error, OverflowError):
        return "a number is too large"
    if _is_about_rank(error):
        return "an input has the wrong rank, or a list the wrong length"
    return f"{error} is not one of the choices" if isinstance(error, KeyError) else str(error)
