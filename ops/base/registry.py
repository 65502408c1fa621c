"""What an op is, and the table from which its kernel is picked."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from .stacking import Stacks


class Operand(Protocol):
    """What is known about an op's input at load. A negative dim names an unknown size."""

    @property
    def dtype(self) -> np.dtype: ...
    @property
    def dims(self) -> tuple[int, ...]: ...
    @property
    def const(self) -> np.ndarray | None: ...


Attrs = dict[str, Any]
Dims = Sequence[int]
Condition = Callable[[Sequence[Operand], Attrs], bool]
# Whether a kernel takes these operands. One that has had to choose how returns its choice, as keywords for its class.
Accepts = Callable[[Sequence[Operand], Attrs], bool | Attrs]
_WIDEST_VECTOR = 16  # floats
LARGEST_GAIN = 2.0**24  # a larger factor is huge: it may make a tiny number matter


def always(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return True


def never(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return False


def on_float32(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return operands[0].dtype == np.float32


def on_fixed_weights(operands: Sequence[Operand], attrs: Attrs) -> bool:
    weights = operands[1].const
    return on_float32(operands, attrs) and weights is not None and weights.size > 0 and weights.dtype.kind == "f"


def within_rows(operands: Sequence[Operand], attrs: Attrs) -> bool:
    """Whether the op's `axis` lies inside each row of an NHWC image."""
    return bool(attrs["axis"] > 1)


def known_elements(dims: Dims) -> int:
    """Unknown sizes count as 1."""
    return prod([dim for dim in dims if dim >= 0])


def padded_bytes(weights: Operand, columns: int) -> int:
    """What matrices of that many columns take when packed, at most: their rows are padded to a whole vector."""
    columns = max(columns, 1)
    return known_elements(weights.dims) * weights.dtype.itemsize * max(columns, _WIDEST_VECTOR) // columns


class Folding(Enum):
    """How an op is computed at load when its inputs are constant, and what that costs.

    A reference may pad, loop in Python or trust its indices, so it folds only the ops that say that it may.
    """

    VIEW = auto()  # by the reference, which copies nothing
    LOOKUP = auto()  # by the reference, which reads only what it returns
    ARITHMETIC = auto()  # by the reference, in a few operations for each element
    FUNCTION = auto()  # by the reference, in many
    KERNEL = auto()  # by the kernel
    SEARCH = auto()  # by the kernel, whose work may be the square of its operands' size


class Case(NamedTuple):
    inputs: tuple[np.ndarray, ...]
    attrs: Attrs


class KernelEntry(NamedTuple):
    """One way to run an op. `build(**attrs)` makes the kernel."""

    name: str
    build: Callable[..., Any]
    accepts: Accepts
    device: str = "cpu"
    precision: str = "float32"
    layout: str = "any"


@dataclass(eq=False)
class Op:
    """A primitive: its meaning, its traits and its kernels."""

    name: str
    reference: Callable[..., np.ndarray]
    rule: Callable[..., Any]  # rule(**attrs) holds the native shape rule
    # The traits: all that the runtime asks about an op. Each default is the safe answer.
    weights: tuple[int, ...] = ()  # the inputs that models hold as constants, which kernels may pack or inspect
    folding: Folding = Folding.KERNEL
    pure: bool = False  # nodes with equal inputs and attributes are computed once. The attributes must be hashable
    infallible: bool = False  # no values make it fail, so it may run where a loop would have made no trip
    rows: Condition = never  # its kernel can compute any band of the rows of an NHWC image by itself
    keeps_scale: bool = False  # with weights of ordinary size, a tiny change in an input stays tiny in the output
    magnifies: Condition = never  # the exceptions to keeps_scale, such as a logarithm among the functions
    multiplies: Condition = never  # its first two inputs are factors, so it keeps scale only if neither is huge
    moderate: Condition = never  # its result is taken not to be huge, as a float product's is
    drowns: bool = False  # tiny inputs give the same result as zeros
    product: bool = False  # its time goes to matrix products
    measures: bool = False  # it reads only the shape of its first input
    regroups: bool = False  # its result is all of its first input's memory, in another shape
    lengthens: bool = False  # its result is its first input and more, as when a decoder's cache grows
    overwrites: bool = False  # its kernel may be given its first input's memory, and then writes only what changes
    calls_python: bool = False  # only the call tells its result's size, and two calls may differ
    quantized: bool = False  # a graph that holds it needs the passes for quantised tensors
    stacks: Stacks | None = None  # how it keeps apart the rows of calls that run as one
    multiply_adds: Callable[[Dims, Dims, Attrs, int], int] | None = None  # given two inputs' dims, and the results
    packed_bytes: Callable[[Operand, Attrs], int] | None = None  # that a constant second input takes in the plan
    kernels: list[KernelEntry] = field(default_factory=list)  # most preferred first
    make_cases: Callable[[], Iterator[Case]] = lambda: iter(())

    def cases(self, generator: Callable[[], Iterator[Case]]) -> Callable[[], Iterator[Case]]:
        self.make_cases = generator
        return generator

    def kernel(self, name: str, build: Callable[..., Any], accepts: Accepts, **key: str) -> None:
        self.kernels.append(KernelEntry(name, build, accepts, **key))

    def pick(self, operands: Sequence[Operand], attrs: Attrs, device: str) -> KernelEntry | None:
        for entry in self.kernels:
            if entry.device == device and (choice := entry.accepts(operands, attrs)):
                return entry._replace(build=partial(entry.build, **choice)) if isinstance(choice, dict) else entry
        return None


OPS: dict[str, Op] = {}


def op(
    rule: Callable[..., Any], *, native: Accepts | None = None, layout: str = "any", **traits: Any
) -> Callable[[Callable[..., np.ndarray]], Op]:
    """Declare an op by its numpy reference and the traits that Op lists.

    With `native`, the rule's class is also its kernel, where that holds.
    """

    def declare(reference: Callable[..., np.ndarray]) -> Op:
        name = reference.__name__.rstrip("_")
        OPS[name] = declared = Op(name, reference, rule, **traits)
        if native:
            declared.kernel(name, rule, native, layout=layout)
        return declared

    return declare


def case(*inputs: np.ndarray | int, **attrs: Any) -> Case:
    """A bare int stands for a size: an int64 array of one element."""
    return Case(tuple(np.array([x], np.int64) if isinstance(x, int) else x for x in inputs), attrs)


def f32(*shape: int, scale: float = 1.0) -> np.ndarray:
    """Noise that is seeded by its shape."""
    return np.asarray(np.random.default_rng([1, *shape]).standard_normal(shape) * scale, np.float32)
