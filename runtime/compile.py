"""Turns a graph into something that runs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from .choices import DEFAULT_PASSES, PRECISIONS
from .cpu._executor import RunControl
from .cpu.model import CpuModel, plan_graph
from .forms.form import ConvertingModel
from .graph.ports import port_forms
from .late_imports import importing

if TYPE_CHECKING:
    from .graph.ir import Graph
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
    cache: str | None = None  # the folder of compiled models; or else that in OARLOCK_CACHE, if any
    batching: bool = False
    max_queued: int | None = None
    when_full: str = "block"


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
    with importing():  # a model from the cache needs none
        from .passes import optimize
    optimize(graph, options.passes, options.precision, on_cpu=str(options.device).strip().lower() == "cpu")


def conversions(graph: Graph) -> tuple[Any, ...] | None:
    """What `with_forms` needs of a graph."""
    if not (graph.input_forms or graph.output_forms):
        return None
    inputs = port_forms(graph.input_names, graph.input_forms)
    return inputs, port_forms(graph.output_names, graph.output_forms), graph.vocabulary


def with_forms(model: Model, conversions: tuple[Any, ...] | None) -> Model:
    """A graph's compiled model, made to take and give its ports as users see them."""
    return ConvertingModel(model.run, model.lines, *conversions) if conversions else model


def gpu_of(device: str, fraction_of_gpu_memory: float) -> int | None:
    """None for the CPU. Raises ValueError if either argument is wrong."""
    named = re.fullmatch(r"cpu|(cuda)(?::([0-9]{1,9}))?", str(device).strip().lower())
    if not named:
        raise ValueError(f"device is {device!r}; expected 'cpu', 'cuda' or 'cuda:N'")
    if not 0 <= fraction_of_gpu_memory <= 1:
        raise ValueError(f"fraction_of_gpu_memory is {fraction_of_gpu_memory!r}; expected a number from 0 to 1")
    return int(named[2] or 0) if named[1] else None


def compile_graph(
    graph: Graph,
    device: str = "cpu",
    fraction_of_gpu_memory: float = 0.0,
    threads: int = 0,
    frees_weights: bool = False,
) -> Model:
    """With `frees_weights`, the graph may lose its weights, and so cannot be compiled again."""
    if (gpu := gpu_of(device, fraction_of_gpu_memory)) is None:
        return CpuModel(plan_graph(graph, frees_weights=frees_weights), threads=threads)
    try:
        with importing():
            from .cuda.model import CudaModel
    except ImportError as error:
        raise ImportError(f"device {device!r} needs CuPy, which the extra [cuda] installs: {error}") from error
    return CudaModel(graph, gpu, float(fraction_of_gpu_memory))
