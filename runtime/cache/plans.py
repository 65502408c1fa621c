"""A plan as values that can be stored, and back.

No kernel is stored, since kernels hold pointers. Each is made again from its attributes, and prepared again with a
stand-in for the WeightStore that gives it the answers that it got the first time.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import fields
from itertools import takewhile
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np

from ...ops.base._kernel import InstructionSet, Kernel
from ..cpu.steps import Constant, Step, Steps, make_kernel

_plain_fields = attrgetter(*takewhile("makers".__ne__, (field.name for field in fields(Step)[1:])))


class _Hollow:
    """A constant of which only the packed form was stored. A kernel that reads its numbers fails, and is not cached."""

    def __init__(self, array: np.ndarray) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self.ndim, self.size, self.nbytes = array.ndim, array.size, array.nbytes

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, index: Any) -> _Hollow:
        return _Hollow(self._array[index])

    def __iter__(self) -> Iterator[_Hollow]:
        return map(_Hollow, self._array)

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("a kernel reads its weights other than through the store")

    __bool__ = __eq__ = __array__


class _Operand:
    def __init__(self, dtype: np.dtype, dims: tuple[int, ...], const: Any, is_hollow: bool) -> None:
        self.dtype, self.dims = dtype, dims
        self.const = _Hollow(np.ndarray(dims, dtype, bytes(8), 0, (0,) * len(dims))) if is_hollow else const


class _Answers:
    def __init__(self, answers: Iterable[Any]) -> None:
        self._answers = iter(answers)

    def get(self, constant: Any, form: Hashable, make: Callable[[np.ndarray], Any]) -> Any:
        return next(self._answers)


def as_values(plan: Steps) -> tuple[Any, ...]:
    steps = [(int(step.action), _plain_fields(step), step.makers, _preparation(step, plan)) for step in plan.steps]
    constants = list(map(tuple, plan.constants))
    return steps, constants, plan.input_count, plan.slot_count, plan.results, plan.overwritable


def _preparation(step: Step, plan: Steps) -> tuple[Any, ...] | None:
    """The operands, and the store's answers."""
    if step.node is None or type(step.kernel).prepare is Kernel.prepare:
        return None
    operands = []
    for index, (x, slot) in enumerate(zip(step.node.inputs, step.inputs)):
        const = x.const
        if const is not None and index not in step.kernel.absorbed:
            const = plan.constants[~slot].array  # which is stored anyway
        operands.append((x.dtype, x.dims, None if index in step.packed else const, index in step.packed))
    return operands, step.answers


def from_values(values: tuple[Any, ...], isa: InstructionSet) -> Steps:
    stored, constants, *rest = values
    steps = []
    for action, plain, makers, preparation in stored:
        steps.append(step := Step(action, *plain))
        if makers != (None, None):
            step.kernel = make_kernel(*makers)
        if preparation:
            step.kernel.prepare([_Operand(*operand) for operand in preparation[0]], isa, _Answers(preparation[1]))
    return Steps(steps, list(map(Constant._make, constants)), *rest)
