"""A model's files, as the Paddle shells hand them to Predictor."""

import os
from pathlib import Path
from typing import NamedTuple

from ...formats.files import find_program, find_weights, read_file
from ...formats.fingerprints import noting_reads, require_same
from ...formats.paddle.program_desc import MESSAGES, parse_program
from ...load import fetch
from ...predictor import Predictor
from ...recipe import Recipe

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


def with_free_axes(recipe: Recipe, axes: Axes) -> Predictor:
    """Loads a ProgramDesc again, with these sizes declared unknown. Raises ModelError if its files have changed."""
    model, weights = fetch(recipe.model, recipe.params)
    source = model.local if isinstance(model.local, bytes) else find_program(Path(str(model.local)))
    with noting_reads() as files:
        data = read_file(source)
    params = weights and weights.local
    stored = [var.name for var in parse_program(data).stored_vars()]
    if isinstance(source, Path) and stored and params is None:
        params = find_weights(source, stored)
    program = MESSAGES["Program"].FromString(data)
    for var in program.blocks[0].vars:
        dims = var.type.dense.tensor.dims
        for axis in range(len(dims)):
            if (var.name.decode(errors="replace"), axis) in axes:
                dims[axis] = -1
    freed = Predictor._with_options(program.SerializeToString(), params, recipe.options)
    require_same(recipe.files or (), [*files, *(freed._recipe.files or ())])
    return freed
