"""A model's inputs, outputs and notes, in ONNX Runtime's terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...forms.containers import ContainerForm
from ...forms.labels import DictForm, ScoresForm
from ...graph.ports import TensorSpec

_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}  # the others are numpy's
_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def node_arg(spec: TensorSpec, dims: Sequence[int] | None = None) -> NodeArg:
    """A declared size fills in one that could not be inferred. If they clash, the inferred shape is true."""
    form = spec._form
    if isinstance(form, ScoresForm):
        key = "string" if isinstance(form.keys[0], str) else "int64"
        return NodeArg(spec.name, f"seq(map({key},tensor(float)))", [])
    if isinstance(form, DictForm):
        key = _TYPE_NAMES.get(form.key_dtype.name, form.key_dtype.name)
        return NodeArg(spec.name, f"map({key},{type_name(form.value_dtype)})", [])
    if isinstance(form, ContainerForm):
        held = f"seq({type_name(form.item_dtype)})" if form.is_list else type_name(form.item_dtype)
        shape: list[int | str | None] = [] if form.is_list or not spec.has_rank else list(form.item_shape)
        return NodeArg(spec.name, f"optional({held})" if form.is_optional else held, shape)
    sizes, declared = list(spec.shape), [dim if dim >= 0 else None for dim in dims or ()]
    if len(declared) == len(sizes) and all(None in pair or pair[0] == pair[1] for pair in zip(sizes, declared)):
        sizes = [given if size is None else size for size, given in zip(sizes, declared)]
    shape = [name if size is None else size for size, name in zip(sizes, spec.dim_names)]
    return NodeArg(spec.name, type_name(spec.dtype), shape)


def type_name(dtype: np.dtype) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name)})"


def model_metadata(about: dict[str, Any], custom: dict[str, str]) -> ModelMetadata:
    notes: dict[str, Any] = {"version": _NO_VERSION} | {name: note for name, note in about.items() if note is not None}
    del notes["output_dims"]
    return ModelMetadata(**notes, custom_metadata_map=custom)
