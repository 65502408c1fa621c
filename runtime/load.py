"""From what the user names (a folder, files or bytes) to a graph. Every error is given its file's name here."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ._idle_cores import lend_idle_cores
from .errors import ModelError
from .formats.files import find_program, find_weights, is_on_hub, weight_file
from .formats.fingerprints import Fingerprint, noting_reads, require_same
from .graph.allowances import limit_packing, limit_tensors
from .graph.ir import Call, Graph
from .late_imports import importing
from .limits import MIB, lowering_bytes

if TYPE_CHECKING:
    from .formats.onnx import model as onnx_model
    from .formats.paddle import pir, program_desc
    from .formats.paddle.program_desc import VarDesc

Source = str | os.PathLike[str] | bytes | bytearray | memoryview
_OWN_WEIGHTS = "is an ONNX model, which holds or names its own weights: leave out the second argument"
_MOST_KEPT_PARSED = 16 * MIB  # in case a weight is fed. Few callers feed one, so a larger file is then read again.

lend_idle_cores()


class Fetched(NamedTuple):
    local: Source  # to read now
    lasting: Source  # to load again: it outlasts a change of directory, a reused buffer, or a new commit on the hub


def fetch(model: Source, params: Source | None) -> tuple[Fetched, Fetched | None]:
    """Brings what is on the hub into its cache."""
    return _fetch(model, True, params is None), None if params is None else _fetch(params, False, False)


def _fetch(source: Source, is_model: bool, with_weights: bool) -> Fetched:
    if isinstance(source, bytes | bytearray | memoryview):
        return Fetched(data := bytes(source), data)
    if not is_on_hub(source):
        return Fetched(source, os.fspath(source) if os.path.isabs(source) else os.path.join(os.getcwd(), source))
    with importing():
        from .formats.hub import download as hub
    return Fetched(*(hub.fetch_model(str(source), with_weights) if is_model else hub.fetch_file(str(source))))


def load_graph(model: Source, params: Source | None = None, data_folder: str | None = None, call: Call = ()) -> Graph:
    """`model` is a local folder, a program file or its bytes. By default its weights are found beside the program."""
    source, weights = normalised(model), None if params is None else normalised(params)
    if isinstance(source, Path):
        with blaming(source):
            source = find_program(source)
    with importing():  # a model from the cache needs no parser
        from .formats.parse import parse_file
    with blaming(source):
        program, size = parse_file(source, Path(data_folder) if data_folder else None, _import_lowerings)
        if program.format == "onnx":
            if weights is not None:
                raise ModelError(_OWN_WEIGHTS)
            with importing():
                from .lower.onnx.model import lower_model
            graph = _lower_first(size, lower_model, program, call)
            if graph.unranked_inputs or (graph.overridable and size <= _MOST_KEPT_PARSED):
                graph.lower_for = partial(_lower_first, size, lower_model, program)
            return graph
    return _load_paddle(program, size, source, weights)


def _import_lowerings(model: onnx_model.Model) -> None:
    with importing():
        from .lower.onnx.model import import_lowerings_of
    import_lowerings_of(model)


def load_again(model: Source, data_folder: str | None, files: Sequence[Fingerprint], call: Call) -> Graph:
    """An ONNX model, for a call. Its files must hold what they held at first."""
    with noting_reads() as now:
        graph = load_graph(fetch(model, None)[0].local, None, data_folder, call)
    require_same(files, now)
    return graph


def _load_paddle(
    program: program_desc.Program | pir.Program, size: int, source: Path | bytes, params: Path | bytes | None
) -> Graph:
    """For both of Paddle's formats, ProgramDesc and PIR, which store their weights in the same way."""
    with blaming(source):
        with importing():  # each format's lowerings when they are first needed, which shortens a process's start
            from .formats.paddle.weights import parse_weights

            lowering = import_module(f".lower.{program.format}.program", __package__)
            lowering.check_program(program)
        parts = _weight_sources(source, params, program.stored_vars())
    weights: dict[str, np.ndarray] = {}
    for part, variables in parts:
        with blaming(part, "weights"):
            weights |= parse_weights(part, variables)
    with blaming(source):
        size += sum(array.nbytes for array in weights.values())
        return _lower_first(size, lowering.lower_program, program, weights)


def _lower_first(file_bytes: int, lowering: Callable[..., Graph], *parsed: Any) -> Graph:
    graph = _lower(file_bytes, lowering, *parsed)
    if graph.guesses.count:
        graph.lower_again = partial(_lower, file_bytes, lowering, *parsed)
    return graph


def _lower(file_bytes: int, lowering: Callable[..., Graph], *parsed: Any) -> Graph:
    """Lowers within the limits that files of this size allow."""
    context = copy_context()
    context.run(lowering_bytes.set, file_bytes)
    graph = context.run(lowering, *parsed)
    limit_tensors(graph)
    limit_packing(graph)
    return graph


def normalised(source: Source) -> Path | bytes:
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


@contextmanager
def blaming(source: Source, role: str = "program") -> Iterator[None]:
    """Begins each ModelError with the file's name."""
    try:
        yield
    except ModelError as error:
        file = os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {role} in memory"
        raise ModelError(f"{file}: {error}") from error.__cause__
