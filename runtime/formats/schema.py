"""Protobuf message classes from a compact table, in a private pool so that Paddle or onnx can be imported too."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

_Field = descriptor_pb2.FieldDescriptorProto
# No strings or enums: bytes are never decoded unasked, and an unknown enum value would be dropped in silence.
_SCALARS = {
    "bool": _Field.TYPE_BOOL,
    "bytes": _Field.TYPE_BYTES,
    "double": _Field.TYPE_DOUBLE,
    "float": _Field.TYPE_FLOAT,
    "int32": _Field.TYPE_INT32,
    "int64": _Field.TYPE_INT64,
}


def message_classes(package: str, messages: dict[str, str]) -> dict[str, Any]:
    """A message is a comma-separated list of "NUMBER NAME TYPE". A type that ends in * is repeated."""
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto2")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, field_name, kind in map(str.split, fields.split(",")):
            label = _Field.LABEL_REPEATED if kind.endswith("*") else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label)
            kind = kind.rstrip("*")
            field.type = _SCALARS.get(kind, _Field.TYPE_MESSAGE)
            if kind not in _SCALARS:
                field.type_name = f".{package}.{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}")) for name in messages}


def decode(message_class: Any, data: bytes) -> Any:
    """Protobuf reports a want of memory as it does a damaged message, but for the words."""
    try:
        return message_class.FromString(data)
    except DecodeError as error:
        if "alloc failed" in str(error).lower():
            raise MemoryError(f"no memory to parse a program of {len(data):,} bytes") from None
        raise
