"""From what the user names (a folder, files or bytes) to a graph. Every error is given its file's name here."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import numpy as np

from .errors import ModelError
from .formats import pir, program_desc
from .formats.files import find_program, find_weights, is_on_hub, read_file, weight_file
from .formats.identify import NO_PROGRAM, foreign_format, is_onnx, is_weights
from .formats.program_desc import VarDesc
from .formats.weights import parse_weights
from .ir import Graph

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


def load_graph(model: Source, params: Source | None = None) -> Graph:
    """`model` is a folder, a program file or its bytes. `params` is by default found beside the program."""
    if is_on_hub(model) or is_on_hub(params):
        from . import hub

        model = hub.fetch_model(str(model), with_weights=params is None) if is_on_hub(model) else model
        params = hub.fetch_file(str(params)) if is_on_hub(params) else params
    source, weights = _normalised(model), None if params is None else _normalised(params)
    if isinstance(source, Path):
        with _blaming(source):
            source = find_program(source)
    with _blaming(source):
        data = read_file(source) if isinstance(source, Path) else source
        # The contents tell the format, whatever the file is called.
        if is_onnx(data):
            return _load_onnx(data, source, weights)
        if is_weights(data):
            raise ModelError(NO_PROGRAM)
        data = _contents(data)
    # Each format's lowerings are imported when first needed, which shortens a process's start.
    if pir.is_json(data):
        from .lower.pir import program as pir_lowering

        return _load_paddle(pir.parse_program, pir_lowering, data, source, weights)
    from .lower.paddle import program as paddle_lowering

    return _load_paddle(program_desc.parse_program, paddle_lowering, data, source, weights)


def _load_onnx(data: bytes, source: Path | bytes, params: Path | bytes | None) -> Graph:
    from .formats import onnx_model
    from .lower.onnx.model import lower_model

    if params is not None:
        raise ModelError("is an ONNX model, which holds or names its own weights: leave out the second argument")
    return lower_model(onnx_model.parse_model(data, source if isinstance(source, Path) else None))


def _load_paddle(
    parse: Callable[[bytes], program_desc.Program | pir.Program],
    lowering: ModuleType,
    data: bytes,
    source: Path | bytes,
    params: Path | bytes | None,
) -> Graph:
    """Every generation keeps its weights in the same way."""
    with _blaming(source):
        program = parse(data)
        lowering.check_program(program)
        parts = _weight_sources(source, params, program.stored_vars())
    weights: dict[str, np.ndarray] = {}
    for part, variables in parts:
        with _blaming(part, "weights"):
            weights |= parse_weights(_contents(part, may_be_empty=not variables), variables)
    with _blaming(source):
        return lowering.lower_program(program, weights)


def _normalised(source: Source) -> Path | bytes:
    return bytes(source) if isinstance(source, bytes | bytearray | memoryview) else Path(source)


def _weight_sources(
    program: Path | bytes, params: Path | bytes | None, stored: list[VarDesc]
) -> list[tuple[Path | bytes, list[VarDesc]]]:
    """Each file of weights, with the variables that it must hold."""
    if params is None:
        if not stored:
            return []
        if isinstance(program, bytes):
            raise ModelError("its weights are missing: pass them as the second argument")
        params = find_weights(program, [var.name for var in stored])
    if isinstance(params, Path) and os.path.isdir(params):
        return [(weight_file(params, var.name), [var]) for var in stored]
    return [(params, stored)]


def _contents(source: Path | bytes, may_be_empty: bool = False) -> bytes:
    data = read_file(source) if isinstance(source, Path) else source
    verdict = foreign_format(data) if data or not may_be_empty else None
    if verdict:
        raise ModelError(verdict)
    return data


@contextmanager
def _blaming(source: Path | bytes, role: str = "program") -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        file = source if isinstance(source, Path) else f"the {role} in memory"
        raise ModelError(f"{file}: {error}") from error.__cause__
