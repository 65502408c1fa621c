"""A model's inputs, outputs and notes, in ONNX Runtime's terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import DecodeError

from ...formats.identify import foreign_format, is_onnx
from ...formats.onnx.schema import text
from ...formats.schema import message_classes
from ...forms.containers import ContainerForm
from ...forms.labels import DictForm, ScoresForm
from ...graph.ports import TensorSpec
from .capi.onnxruntime_pybind11_state import InvalidArgument, InvalidProtobuf

_NOTES = message_classes(
    "oarlock.onnx_notes",
    {
        "Model": "2 producer bytes, 4 domain bytes, 5 version int64, 6 doc bytes, 7 graph Graph, 14 metadata Entry*",
        "Graph": "2 name bytes, 10 doc bytes, 12 outputs Port*",
        "Port": "1 name bytes, 2 type Type",
        "Type": "1 tensor Tensor",
        "Tensor": "2 shape Shape",
        "Shape": "1 dims Dim*",
        "Dim": "1 size int64, 2 name bytes",
        "Entry": "1 key bytes, 2 value bytes",
    },
)
_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}  # the others are numpy's
_NO_VERSION = 2**63 - 1
Sizes = dict[str, list[int | None]]  # as the file declares them, by output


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


def node_arg(spec: TensorSpec, declared: Sequence[int | None] = ()) -> NodeArg:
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
    sizes = list(spec.shape)
    if len(declared) == len(sizes) and all(None in pair or pair[0] == pair[1] for pair in zip(sizes, declared)):
        sizes = [given if size is None else size for size, given in zip(sizes, declared)]
    shape = [name if size is None else size for size, name in zip(sizes, spec.dim_names)]
    return NodeArg(spec.name, type_name(spec.dtype), shape)


def type_name(dtype: np.dtype) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name)})"


def read_metadata(data: bytes, label: str) -> tuple[ModelMetadata, Sizes]:
    """Refuses what is not ONNX, since Predictor would go on to try Paddle's formats."""
    if not is_onnx(data):
        raise (InvalidProtobuf if data else InvalidArgument)(f"{label}: {foreign_format(data) or 'is not ONNX'}")
    try:
        model = _NOTES["Model"].FromString(data)
    except DecodeError:
        raise InvalidProtobuf(f"{label}: does not parse as an ONNX model: it is truncated or damaged") from None
    sizes = {
        text(port.name): [d.size if d.HasField("size") and d.size >= 0 else None for d in port.type.tensor.shape.dims]
        for port in model.graph.outputs
    }
    metadata = ModelMetadata(
        producer_name=text(model.producer),
        graph_name=text(model.graph.name),
        domain=text(model.domain),
        description=text(model.doc),
        graph_description=text(model.graph.doc),
        version=model.version if model.HasField("version") else _NO_VERSION,
        custom_metadata_map={text(entry.key): text(entry.value) for entry in model.metadata},
    )
    return metadata, sizes
