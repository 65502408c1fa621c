"""A graph compiled for the CPU."""

import numpy as np

from ...ops.base._isa import available, chosen
from ...ops.base._kernel import InstructionSet
from ...ops.base.errors import OperandError
from ..errors import InputError
from ..graph.ir import Graph
from ._executor import Program, RunControl
from .plan import Plan


class CpuModel:
    """A graph's packed weights and steps. Immutable, so any number of threads may run it at once."""

    def __init__(self, graph: Graph, isa: InstructionSet | str | None = None, threads: int = 0) -> None:
        """`threads`, unless it is 0, is the most cores that one run uses."""
        kernels = available()[isa] if isinstance(isa, str) else isa or chosen()
        plan = Plan(graph, kernels)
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
