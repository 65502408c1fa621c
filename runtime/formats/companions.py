"""The names under which a program's weights lie outside it. Damage is left for the loader to report."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError, Message

from ..errors import ModelError
from .identify import is_json
from .onnx import schema as onnx_schema
from .paddle import pir, program_desc
from .schema import decode


def external_files(onnx: bytes) -> list[str]:
    with suppress(DecodeError):
        if b"\x0a\x08location\x12" in onnx:  # the key, as it is stored; most models are spared a second parse
            return sorted(set(_locations(decode(onnx_schema.MESSAGES["Model"], onnx))))
    return []


def stored_names(paddle: bytes) -> list[str]:
    with suppress(ModelError):
        program = pir.parse_program(paddle) if is_json(paddle) else program_desc.parse_program(paddle)
        return [var.name for var in program.stored_vars()]
    return []


def _locations(message: Any) -> Iterator[str]:
    if isinstance(message, onnx_schema.MESSAGES["Tensor"]):
        entries = message.external if message.location else []
        yield from (onnx_schema.text(entry.value) for entry in entries if entry.key == b"location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _locations(part)
