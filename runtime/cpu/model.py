"""A graph compiled for the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ...ops.base._isa import available, chosen
from ...ops.base._kernel import InstructionSet
from ...ops.base.errors import OperandError
from ..errors import InputError
from ..late_imports import importing
from ._executor import Program, RunControl
from .steps import Steps

if TYPE_CHECKING:
    from ..graph.ir import Graph


def plan_graph(graph: Graph, isa: InstructionSet | None = None, frees_weights: bool = False) -> Steps:
    with importing():  # a model from the cache needs no planning
        from .plan import Plan
    return Plan(graph, isa or chosen(), frees_weights)


class CpuModel:
    """A graph's packed weights and steps. Immutable, so any number of threads may run it at once."""

    def __init__(self, graph: Graph | Steps, isa: InstructionSet | str | None = None, threads: int = 0) -> None:
        """Takes a graph, or its plan for `isa`. `threads`, unless it is 0, is the most cores that one run uses."""
        kernels = available()[isa] if isinstance(isa, str) else isa or chosen()
        plan = graph if isinstance(graph, Steps) else plan_graph(graph, kernels)
        self.lines = [f"{step.text}  # {step.origin}" for step in plan.steps]
        self._program = Program(plan, kernels, threads)

    def run(
        self,
        inputs: list[np.ndarray],
        control: RunControl | None = None,
        buffers: list[np.ndarray | None] | None = None,
    ) -> list[np.ndarray]:
        """The inputs are contiguous and of the graph's dtypes. A result may be the buffer that was given for it."""
        try:
            return self._program.run(inputs, None, control, buffers)
        except OperandError as error:
            raise InputError(f"an input is too large: {error}") from None
