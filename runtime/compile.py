"""Turns a graph into something that runs."""

import re
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .cpu._executor import RunControl
from .cpu.model import CpuModel
from .forms.form import ConvertingModel
from .graph.ir import Graph
from .graph.ports import port_forms
from .late_imports import importing
from .passes import DEFAULT_PASSES, PRECISIONS, optimize
from .passes.pick import Place


@dataclass(frozen=True)
class Options:
    """All that decides how a model is compiled. Predictor's own arguments are the public part."""

    device: str = "cpu"
    fraction_of_gpu_memory: float = 0.0
    precision: str = "float32"
    threads: int = 0  # the most cores that one run on the CPU uses, or 0 for all
    passes: tuple[str, ...] = DEFAULT_PASSES
    places: tuple[Place, ...] = ()  # most preferred first; none leaves the pick to the device
    data_folder: str | None = None  # of ONNX's external data, if that is not beside the program


class Model(Protocol):
    @property
    def lines(self) -> list[str]:
        """The plan, for explain()."""

    def run(self, inputs: list[np.ndarray], control: RunControl | None = None) -> list[np.ndarray]:
        """Raises TimeoutError or CancelledError if `control` stops it."""


def prepare_graph(graph: Graph, options: Options) -> None:
    """Runs the passes that the options ask for and their device can use."""
    if options.precision not in PRECISIONS:
        raise ValueError(f"precision is {options.precision!r}; expected one of {', '.join(PRECISIONS)}")
    optimize(graph, options.passes, options.precision, on_cpu=str(options.device).strip().lower() == "cpu")


def with_forms(model: Model, graph: Graph) -> Model:
    """The graph's compiled model, made to take and give its ports as users see them."""
    if not (graph.input_forms or graph.output_forms):
        return model
    inputs = port_forms(graph.input_names, graph.input_forms)
    outputs = port_forms(graph.output_names, graph.output_forms)
    return ConvertingModel(model.run, model.lines, inputs, outputs, graph.vocabulary)


def compile_graph(graph: Graph, device: str = "cpu", fraction_of_gpu_memory: float = 0.0, threads: int = 0) -> Model:
    named = re.fullmatch(r"cpu|(cuda)(?::([0-9]{1,9}))?", str(device).strip().lower())
    if not named:
        raise ValueError(f"device is {device!r}; expected 'cpu', 'cuda' or 'cuda:N'")
    if not 0 <= fraction_of_gpu_memory <= 1:
        raise ValueError(f"fraction_of_gpu_memory is {fraction_of_gpu_memory!r}; expected a number from 0 to 1")
    if not named[1]:
        return CpuModel(graph, threads=threads)
    try:
        with importing():
            from .cuda.model import CudaModel
    except ImportError as error:
        raise ImportError(f"device {device!r} needs CuPy, which the extra [cuda] installs: {error}") from error
    return CudaModel(graph, int(named[2] or 0), float(fraction_of_gpu_memory))
