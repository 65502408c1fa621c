"""What an op is, and the table from which its kernel is picked."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np


class Operand(Protocol):
    """What is known about an op's input at load. A negative dim names an unknown size."""

    @property
    def dtype(self) -> np.dtype: ...
    @property
    def dims(self) -> tuple[int, ...]: ...
    @property
    def const(self) -> np.ndarray | None: ...


Attrs = dict[str, Any]
Accepts = Callable[[Sequence[Operand], Attrs], bool]


class Case(NamedTuple):
    inputs: tuple[np.ndarray, ...]
    attrs: Attrs


class KernelEntry(NamedTuple):
    """One way to run an op. `build(**attrs)` makes the kernel."""

    name: str
    build: Callable[..., Any]
    accepts: Accepts
    place: str = "cpu"
    precision: str = "float32"
    layout: str = "any"


@dataclass(eq=False)
class Op:
    name: str
    reference: Callable[..., np.ndarray]
    rule: Callable[..., Any]  # rule(**attrs) holds the native shape rule
    weights: tuple[int, ...] = ()  # the inputs that models hold as constants, which kernels may pack or inspect
    kernels: list[KernelEntry] = field(default_factory=list)  # most preferred first
    make_cases: Callable[[], Iterator[Case]] = lambda: iter(())

    def cases(self, generator: Callable[[], Iterator[Case]]) -> Callable[[], Iterator[Case]]:
        self.make_cases = generator
        return generator

    def kernel(self, name: str, build: Callable[..., Any], accepts: Accepts, **key: str) -> None:
        self.kernels.append(KernelEntry(name, build, accepts, **key))

    def pick(self, operands: Sequence[Operand], attrs: Attrs, place: str) -> KernelEntry | None:
        return next((entry for entry in self.kernels if entry.place == place and entry.accepts(operands, attrs)), None)


OPS: dict[str, Op] = {}


def op(
    rule: Callable[..., Any], *, native: Accepts | None = None, weights: tuple[int, ...] = (), layout: str = "any"
) -> Callable[[Callable[..., np.ndarray]], Op]:
    """Declare an op by its numpy reference. With `native`, the rule's class is also its kernel, where that holds."""

    def declare(reference: Callable[..., np.ndarray]) -> Op:
        name = reference.__name__.rstrip("_")
        OPS[name] = declared = Op(name, reference, rule, weights)
        if native:
            declared.kernel(name, rule, native, layout=layout)
        return declared

    return declare


def always(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return True


def on_float32(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return operands[0].dtype == np.float32


def on_fixed_weights(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return on_float32(operands, attrs) and operands[1].const is not None and operands[1].const.size > 0


def case(*inputs: np.ndarray | int, **attrs: Any) -> Case:
    """A bare int stands for a size: an int64 array of one element."""
    return Case(tuple(np.array([x], np.int64) if isinstance(x, int) else x for x in inputs), attrs)


def f32(*shape: int, scale: float = 1.0) -> np.ndarray:
    """Noise that is seeded by its shape."""
    return np.asarray(np.random.default_rng([1, *shape]).standard_normal(shape) * scale, np.float32)
