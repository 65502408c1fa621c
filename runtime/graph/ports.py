"""A model's inputs and outputs as users see them, where LoD is part of a tensor and not an array of its own."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ops.tensor.movement import slice_
from ..errors import ModelError
from ..forms.form import Form
from .ir import OFFSETS, PART, Declared, Graph, Region, Value
from .lod import LoDTensor


class _Fields(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple[int | None, ...]


class TensorSpec(_Fields):
    """A model's input or output: the named tuple `(name, dtype, shape)`. A size that is not fixed is None.

    `lod_level` is the number of LoD levels, and `dim_names` holds the file's name for each size, or None. Where the
    file declares no rank, `has_rank` is False and `shape` is empty.
    """

    lod_level = 0
    has_rank = True
    dim_names: tuple[str | None, ...] = ()
    _reads_lod = False  # or else the LoD is only handed on to outputs, and may be left out
    _is_read = True  # or else no output depends on the input
    _form: Form | None = None


class InputSpecs(tuple[TensorSpec, ...]):
    """The inputs that every call feeds. `overridable` has the weights that a call may feed too, by name."""

    overridable: dict[str, TensorSpec]


def require_plain(ports: Iterable[TensorSpec], interface: str, error: type[Exception] = ModelError) -> None:
    for spec in ports:
        if spec._form:
            raise error(f"{spec.name!r} holds {spec._form.holds}, which {interface} does not support")


def input_specs(graph: Graph) -> InputSpecs:
    read = {value for name, value in zip(graph.output_names, graph.main.results) if name is not OFFSETS}
    for node in reversed(graph.main.nodes):
        # An output's LoD that is only a slice of an input's doesn't need it: with none given, none comes out.
        if node.op is not slice_ or node.output in read:
            read.update(Region(nodes=[node]).reads())
    if graph.unranked_inputs:
        read.update(graph.main.params)
    specs = InputSpecs(
        _specs(graph, graph.input_names, graph.main.params, read, graph.input_forms, graph.unranked_inputs)
    )
    specs.overridable = {weight.name: _weight_spec(weight) for weight in graph.overridable}
    return specs


def output_specs(graph: Graph) -> tuple[TensorSpec, ...]:
    return _specs(graph, graph.output_names, graph.main.results, (), graph.output_forms, graph.unranked_outputs)


def port_forms(names: Sequence[str], forms: dict[str, Form]) -> list[Form | None]:
    """For each of the ports that a graph's input or output names stand for."""
    return [forms.get(name) for name in names if name is not PART]


def _weight_spec(weight: Declared) -> TensorSpec:
    spec = TensorSpec(weight.name, weight.dtype, tuple(dim if dim >= 0 else None for dim in weight.dims or ()))
    spec.has_rank, spec.dim_names = weight.dims is not None, weight.dim_names
    return spec


def _specs(
    graph: Graph,
    names: Sequence[str],
    values: Sequence[Value],
    read: Collection[Value],
    forms: dict[str, Form],
    unranked: Collection[str],
) -> tuple[TensorSpec, ...]:
    specs: list[TensorSpec] = []
    for name, value in zip(names, values):
        if name is OFFSETS:
            specs[-1].lod_level += 1
            specs[-1]._reads_lod |= value in read
        elif name is not PART:
            form, shape = forms.get(name), tuple(dim if dim >= 0 else None for dim in value.dims)
            spec = TensorSpec(name, form.dtype, form.shape(shape)) if form else TensorSpec(name, value.dtype, shape)
            spec._form, spec._is_read, spec.has_rank = form, value in read, name not in unranked
            declared = graph.dim_names.get(name, ())
            spec.dim_names = declared if len(declared) == len(spec.shape) else (None,) * len(spec.shape)
            specs.append(spec)
    return tuple(specs)


def attach_lod(specs: Sequence[TensorSpec], arrays: list[np.ndarray]) -> list[Any]:
    """A run's results, with each tensor's offsets made part of it."""
    if len(arrays) == len(specs):
        return arrays
    outputs, remaining = [], iter(arrays)
    for spec in specs:
        rows, *levels = (next(remaining) for _ in range(1 + spec.lod_level))
        lod = [level for level in levels if level.size]
        outputs.append(LoDTensor(rows, lod) if lod else rows)
    return outputs
