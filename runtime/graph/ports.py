"""A model's inputs and outputs as users see them, where LoD is part of a tensor and not an array of its own."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ops.tensor.movement import slice_
from .forms import Form
from .ir import OFFSETS, PART, Graph, Region, Value
from .labels import Labels
from .lod import LoDTensor


class _Fields(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple[int | None, ...]


class TensorSpec(_Fields):
    """A model's input or output: the named tuple `(name, dtype, shape)`. A size that is not fixed is None.

    `lod_level` is the number of LoD levels, and `dim_names` holds the file's name for each size, or None.
    """

    lod_level = 0
    dim_names: tuple[str | None, ...] = ()
    _reads_lod = False  # or else the LoD is only handed on to outputs, and may be left out
    _is_read = True  # or else no output depends on the input
    _labels: Labels | None = None
    _form: Form | None = None


def is_wide_unsigned(dtype: np.dtype) -> bool:
    return dtype.kind == "u" and dtype.itemsize > 1


def signed(dtype: np.dtype) -> np.dtype:
    """What a plan takes and gives in place of a wide unsigned dtype, with the same bits."""
    return np.dtype(f"i{dtype.itemsize}")


def input_specs(graph: Graph) -> tuple[TensorSpec, ...]:
    read = {value for name, value in zip(graph.output_names, graph.main.results) if name is not OFFSETS}
    for node in reversed(graph.main.nodes):
        # An output's LoD that is only a slice of an input's doesn't need it: with none given, none comes out.
        if node.op is not slice_ or node.output in read:
            read.update(Region(nodes=[node]).reads())
    return _specs(graph, graph.input_names, graph.main.params, read, graph.input_forms)


def output_specs(graph: Graph) -> tuple[TensorSpec, ...]:
    specs = _specs(graph, graph.output_names, graph.main.results, (), graph.output_forms)
    return tuple(_labelled(spec, graph.labels[spec.name]) if spec.name in graph.labels else spec for spec in specs)


def _labelled(numbers: TensorSpec, labels: Labels) -> TensorSpec:
    rank = 1 if labels.are_keys else len(numbers.shape)
    spec = TensorSpec(numbers.name, np.dtype(object), numbers.shape[:rank])
    spec.dim_names, spec._labels = numbers.dim_names[:rank], labels
    return spec


def _specs(
    graph: Graph, names: Sequence[str], values: Sequence[Value], read: Collection[Value], forms: dict[str, Form]
) -> tuple[TensorSpec, ...]:
    specs: list[TensorSpec] = []
    for name, value in zip(names, values):
        if name is OFFSETS:
            specs[-1].lod_level += 1
            specs[-1]._reads_lod |= value in read
        elif name is PART:
            continue
        elif name in forms:
            specs.append(TensorSpec(name, np.dtype(object), ()))
            specs[-1]._form = forms[name]
        else:
            dtype = graph.unsigned.get(name, value.dtype)
            specs.append(TensorSpec(name, dtype, tuple(dim if dim >= 0 else None for dim in value.dims)))
            specs[-1]._is_read = value in read
            declared = graph.dim_names.get(name, ())
            specs[-1].dim_names = declared if len(declared) == value.rank else (None,) * value.rank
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
