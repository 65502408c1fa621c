"""A model's files, as the Paddle shells hand them to Predictor."""

import os
from pathlib import Path
from typing import NamedTuple

from ..errors import ModelError
from ..formats.files import find_program, find_weights, read_file, weight_file
from ..formats.program_desc import MESSAGES, parse_program

PathName = str | os.PathLike[str]
Axes = frozenset[tuple[str, int]]  # an input's name, and one of its axes


class Files(NamedTuple):
    """Paths or contents, as Predictor takes them."""

    model: str | bytes
    params: str | bytes | None = None


def buffered_files(prog: bytes, prog_size: int, params: bytes, params_size: int) -> Files:
    for name, data, size in (("program", prog, prog_size), ("weights", params, params_size)):
        if not 0 <= size <= memoryview(data).nbytes:
            raise ValueError(f"the size of the {name} is given as {size}, but the buffer has {len(data)} bytes")
    return Files(bytes(prog)[:prog_size], bytes(params)[:params_size])


def with_free_axes(files: Files, axes: Axes, loaded_at: int) -> Files:
    """A copy of a ProgramDesc that declares these sizes unknown."""
    model, params = files
    path = None if isinstance(model, bytes) else find_program(Path(model))
    data = read_file(path) if path else model
    assert isinstance(data, bytes)
    stored = [var.name for var in parse_program(data).stored_vars()]
    if path and stored and params is None:
        params = str(find_weights(path, stored))
    sources = [path] if path else []
    if isinstance(params, str):
        sources += [weight_file(Path(params), name) for name in stored] if os.path.isdir(params) else [Path(params)]
    if any(source.stat().st_ctime_ns > loaded_at for source in sources):
        raise ModelError("the files have changed, and may hold another model")
    program = MESSAGES["Program"].FromString(data)
    for var in program.blocks[0].vars:
        dims = var.type.dense.tensor.dims
        for axis in range(len(dims)):
            if (var.name.decode(errors="replace"), axis) in axes:
                dims[axis] = -1
    return Files(program.SerializeToString(), params)
