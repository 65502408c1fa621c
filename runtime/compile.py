"""Turns a graph into something that runs."""

import numpy as np

from ..ops._isa import available, chosen
from ..ops._kernel import ShapeError
from ._executor import Program
from .errors import InputError
from .ir import Graph
from .plan import Plan


class CpuModel:
    """A graph's packed weights and steps. Immutable, so any number of threads may run it at once."""

    def __init__(self, graph: Graph, isa: str | None = None) -> None:
        kernels = available()[isa] if isa else chosen()
        plan = Plan(graph, kernels)
        self.lines = [f"{step.text}  # {step.origin}" for step in plan.steps]
        self._program = Program(plan, kernels)

    def run(self, inputs: list[np.ndarray], seconds: np.ndarray | None = None) -> list[np.ndarray]:
        """The inputs are contiguous and of the graph's dtypes. Adds each step's time to `seconds`, if given."""
        try:
            return self._program.run(inputs, seconds)
        except ShapeError as error:
            raise InputError(f"an input is too large: {error}") from None
