"""What a plan is made of, whether it comes from a graph or from the cache."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ._executor import Action, Foreign, Reference

if TYPE_CHECKING:
    from ..graph.ir import Node


@dataclass(eq=False, repr=False)
class Step:
    """One instruction of the executor."""

    action: Action
    inputs: list[int]  # slots; ~i is constant i
    output: int  # a slot, or the step to jump to
    origin: str
    text: str
    kernel_name: str = "control"
    dying: list[int] = field(default_factory=list)
    result: int = -1
    grows: bool = False  # that result is a cache
    by_rows: bool = False  # it can compute any band of an image's rows by itself
    flushes: bool = False  # denormals to zero
    # The cache stores the fields above as they are, and makes the kernel again from these three.
    makers: tuple[Any, Any] = (None, None)  # the arguments of make_kernel
    packed: tuple[int, ...] = ()  # the inputs that the kernel holds only as the store made them
    answers: list[Any] = field(default_factory=list)  # of the store, in order
    kernel: Any = None
    node: Node | None = None


class Constant(NamedTuple):
    dtype: np.dtype
    dims: tuple[int, ...]
    array: np.ndarray | None  # None where the kernel holds its own packed copy


@dataclass(eq=False, repr=False)
class Steps:
    """All that the executor needs of a plan."""

    steps: list[Step]
    constants: list[Constant]
    input_count: int
    slot_count: int
    results: list[int]
    overwritable: list[int]  # for each result, an input that its buffer may also be, or -1


def make_kernel(build: Callable[[], Any] | None, reference: Callable[..., np.ndarray] | None) -> Any:
    """Where Python computes the result, `build` makes the shape rule, unless only the call can tell the size."""
    if build is None:
        return Foreign(reference)
    return build() if reference is None else Reference(build(), reference)
