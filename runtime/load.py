"""From what the user names (a folder, files or bytes) to a graph. Every error is given its file's name here."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from .errors import ModelError
from .formats.files import find_program, find_weights, read_file, weight_file
from .formats.identify import foreign_format
from .formats.program_desc import VarDesc, parse_program
from .formats.weights import parse_weights
from .ir import Graph
from .lower.paddle.program import check_program, lower_program

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


def load_graph(model: Source, params: Source | None = None) -> Graph:
    """`model` is a folder, a program file or its bytes. `params` is by default found beside the program."""
    source = _normalised(model)
    if isinstance(source, Path):
        with _blaming(source):
            source = find_program(source)
    label = source if isinstance(source, Path) else "the program in memory"
    with _blaming(label):
        program = parse_program(_contents(source))
        check_program(program)
        stored = program.stored_vars()
        parts = _weight_sources(source, None if params is None else _normalised(params), stored)
    weights: dict[str, np.ndarray] = {}
    for part, variables in parts:
        with _blaming(part if isinstance(part, Path) else "the weights in memory"):
            weights |= parse_weights(_contents(part, may_be_empty=not variables), variables)
    with _blaming(label):
        return lower_program(program, weights)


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
def _blaming(file: Path | str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{file}: {error}") from error.__cause__
