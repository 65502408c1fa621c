"""The ports that a file leaves to each call: inputs of no declared rank, and weights that may be fed."""

from collections.abc import Callable
from contextlib import suppress

from ...errors import ModelError
from ...formats.onnx.model import GraphDesc, Model, Port
from ...formats.onnx.tensors import BFLOAT16_BITS
from ...forms.numbers import Bfloat16Form
from ...graph.ir import LIKELY_RANKS, PART, Call, Declared, Graph
from .ports import add_input
from .sizes import Tracer


def for_call(model: Model, call: Call) -> Model:
    """The model with these ranks declared, and these weights as its last inputs."""
    main, dims = model.graph, dict(call)
    fed = [main.overridable[name] for name in dims if name in main.overridable]
    inputs = [port._replace(dims=dims.get(port.name, port.dims)) for port in (*main.inputs, *fed)]
    weights = {name: tensor for name, tensor in main.weights.items() if name not in dims}
    return model._replace(graph=main._replace(inputs=inputs, weights=weights, overridable={}))


def overridable(model: Model) -> list[Declared]:
    found = []
    for name, port in model.graph.overridable.items():
        with suppress(ModelError):  # without ml_dtypes, there is no bfloat16 to feed
            dtype = Bfloat16Form(name).dtype if port.dtype == BFLOAT16_BITS else port.dtype
            found.append(Declared(name, dtype, port.dims, port.dim_names))
    return found


def outline(model: Model, lower: Callable[[Model], Graph]) -> Graph:
    """For a model that cannot be compiled before a call: a graph that has its ports, and is never run."""
    main = model.graph
    for name in main.captured():
        raise ModelError(f"reads {name!r}, which nothing computes")
    typed = _trial(model, lower) or _as_declared(model, lower)
    dtypes = {name: x.dtype for name, x in zip(typed.output_names, typed.main.results) if name is not PART}
    graph = Graph()
    for port in main.inputs:
        add_input(Tracer(graph), _ranked(port))
    for port in main.outputs:
        graph.output(port.name, graph.input(PART, dtypes[port.name], port.dims or ()))
    graph.output_forms, graph.metadata, graph.dim_names = typed.output_forms, model.metadata, typed.dim_names
    graph.unranked_inputs = {port.name for port in main.inputs if port.dims is None}
    graph.unranked_outputs = {port.name for port in main.outputs if port.dims is None}
    graph.dim_names |= {port.name: port.dim_names for port in main.inputs}
    return graph


def _trial(model: Model, lower: Callable[[Model], Graph]) -> Graph | None:
    """Lowered with one rank for all the open inputs, if any will do. A fault that no rank changes is raised."""
    names, faults = [port.name for port in model.graph.inputs if port.dims is None], set()
    for rank in LIKELY_RANKS:
        try:
            return lower(for_call(model, tuple((name, (-1,) * rank) for name in names)))
        except ModelError as error:
            faults.add(str(error))
    if len(faults) == 1:
        raise ModelError(*faults)
    return None


def _as_declared(model: Model, lower: Callable[[Model], Graph]) -> Graph:
    outputs = {port.name: _ranked(port) for port in model.graph.outputs}
    for port in outputs.values():
        if port.dtype is None:
            raise ModelError(f"output {port.name!r} must declare its dtype, unless the inputs declare their ranks")
    return lower(model._replace(graph=GraphDesc([], list(outputs.values()), model.graph.outputs, {}, {})))


def _ranked(port: Port) -> Port:
    return port._replace(dims=port.dims or ())
