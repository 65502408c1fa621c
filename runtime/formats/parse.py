"""Tells a program's format from its contents, whatever the file is called, and parses it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import ModelError
from ..late_imports import importing
from ..memory.limit import require_memory
from .files import opened, program_size, unchanged
from .identify import HEAD, NO_PROGRAM, foreign_format, is_json, is_onnx, is_weights

if TYPE_CHECKING:
    from .onnx import model as onnx_model
    from .paddle import pir, program_desc

    Parsed = onnx_model.Model | pir.Program | program_desc.Program


def parse_file(
    source: Path | bytes, data_folder: Path | None = None, meanwhile: Callable[[onnx_model.Model], None] | None = None
) -> tuple[Parsed, int]:
    """The program, and the bytes that were read for it. Only its own format's parser is imported.

    `meanwhile` gets an ONNX model whose weights are still being read.
    """
    try:
        return _parse(source, data_folder, meanwhile or (lambda model: None))
    except ModelError:
        with opened(source) as file:
            head = file.read(HEAD)
        if not is_onnx(head) and (verdict := NO_PROGRAM if is_weights(head) else foreign_format(head)):
            raise ModelError(verdict) from None
        raise


def _parse(
    source: Path | bytes, data_folder: Path | None, meanwhile: Callable[[onnx_model.Model], None]
) -> tuple[Parsed, int]:
    with opened(source) as file:
        size = program_size(file)
        if is_onnx(file.read(HEAD)):
            with importing():
                from .onnx.hollow import hollowed
            with unchanged(file), hollowed(file, size) as hollow:
                with importing():
                    from .onnx.model import parse_model
                meanwhile(model := parse_model(hollow, source if isinstance(source, Path) else None, data_folder))
            return model, size + model.external_bytes
        require_memory(2 * size, "reading the program")  # the text, and at least as much again once it is parsed
        file.seek(0)
        data = file.read()
    if is_json(data):
        with importing():
            from .paddle import pir
        return pir.parse_program(data), len(data)
    with importing():
        from .paddle import program_desc
    return program_desc.parse_program(data), len(data)
