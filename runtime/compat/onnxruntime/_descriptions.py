"""A model's inputs, outputs and notes, in ONNX Runtime's terms."""

from dataclasses import dataclass

from google.protobuf.message import DecodeError

from ...formats.identify import foreign_format, is_onnx
from ...formats.onnx_schema import text
from ...formats.schema import message_classes
from ...ports import TensorSpec
from .capi.onnxruntime_pybind11_state import InvalidArgument, InvalidProtobuf

_NOTES = message_classes(
    "oarlock.onnx_notes",
    {
        "Model": "2 producer bytes, 4 domain bytes, 5 version int64, 6 doc bytes, 7 graph Graph, 14 metadata Entry*",
        "Graph": "2 name bytes, 10 doc bytes",
        "Entry": "1 key bytes, 2 value bytes",
    },
)
_TYPE_NAMES = {"float32": "float", "float64": "double"}  # the others are numpy's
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


def node_arg(spec: TensorSpec) -> NodeArg:
    shape = [name if size is None else size for size, name in zip(spec.shape, spec.dim_names)]
    return NodeArg(spec.name, f"tensor({_TYPE_NAMES.get(spec.dtype.name, spec.dtype.name)})", shape)


def read_metadata(data: bytes, label: str) -> ModelMetadata:
    """Refuses what is not ONNX, since Predictor would go on to try Paddle's formats."""
    if not is_onnx(data):
        raise (InvalidProtobuf if data else InvalidArgument)(f"{label}: {foreign_format(data) or 'is not ONNX'}")
    try:
        model = _NOTES["Model"].FromString(data)
    except DecodeError:
        raise InvalidProtobuf(f"{label}: does not parse as an ONNX model: it is truncated or damaged") from None
    return ModelMetadata(
        producer_name=text(model.producer),
        graph_name=text(model.graph.name),
        domain=text(model.domain),
        description=text(model.doc),
        graph_description=text(model.graph.doc),
        version=model.version if model.HasField("version") else _NO_VERSION,
        custom_metadata_map={text(entry.key): text(entry.value) for entry in model.metadata},
    )
