"""Walks a ProgramDesc: its feeds, its fetches and the block between them."""

from collections import Counter
from importlib import import_module

import numpy as np

from ...discover import import_modules
from ...errors import ModelError
from ...formats.program_desc import DENSE_TENSOR, DTYPES, Block, Program
from ...ir import OFFSETS, Graph, Value
from ..arrays import TensorArray
from ..emit import Emitter
from ..values import Ragged, lod_of, ragged, rows_of
from .block import PORTS, lower_block
from .op import CUSTOM, LOWERINGS, MissingLod, Scope

MAX_LOD_LEVELS = 8
# Most models need no other families, and importing those would add a tenth to their time to load.
_COMMON = [
    *("activations", "arithmetic", "convolution", "filling", "indexing"),
    *("normalization", "pooling", "products", "reshaping", "resizing"),
]
_EXPORT = "export an inference model with paddle.jit.save or paddle.static.save_inference_model"


def check_program(program: Program) -> None:
    """Refuses what can be seen without the weights, naming every unsupported op at once."""
    counts = Counter(op.type for block in program.blocks for op in block.ops)
    if any(name.endswith("_grad") for name in counts):
        raise ModelError(f"is a training program, with gradient ops: {_EXPORT}")
    if not any(op.type == "fetch" for op in program.blocks[0].ops):
        raise ModelError(f"has no outputs (fetch ops), so it is probably a training program: {_EXPORT}")
    needed = counts.keys() - CUSTOM.keys() - set(PORTS)
    for family in _COMMON:
        import_module(f".{family}", __package__)
    if not all(name in LOWERINGS and LOWERINGS[name].family in _COMMON for name in needed):
        import_modules(__package__)
    unsupported = sorted(name for name in needed if name not in LOWERINGS)
    if unsupported:
        raise ModelError("unsupported ops: " + ", ".join(f"{name} ({counts[name]})" for name in unsupported))


def lower_program(program: Program, weights: dict[str, np.ndarray]) -> Graph:
    """The program has passed check_program."""
    try:
        return _lower(program, weights, least_levels=0)
    except MissingLod:  # Paddle takes LoD on an input that declares none, so some programs don't declare it
        return _lower(program, weights, least_levels=1)


def _lower(program: Program, weights: dict[str, np.ndarray], least_levels: int) -> Graph:
    graph, block = Graph(), program.blocks[0]
    scope: Scope = {name: graph.constant(array) for name, array in weights.items()}
    for name in _port_names(block, "feed"):
        scope[name] = _declare_input(graph, block, name, least_levels)
    lower_block(Emitter(graph), program, block, scope)
    for name in _port_names(block, "fetch"):
        value = scope.get(name, "which nothing has written")
        if isinstance(value, TensorArray):
            raise ModelError(f"fetches {name!r}, which is a tensor array: stack or concatenate it before the export")
        if not isinstance(value, Value | Ragged):
            raise ModelError(f"fetches {name!r}, {value if isinstance(value, str) else 'which is not a tensor'}")
        graph.output(name, rows_of(value))
        for offsets in lod_of(value):
            graph.output(OFFSETS, offsets)
    return graph


def _port_names(block: Block, kind: str) -> list[str]:
    """By position, which is not the order of the ops."""
    by_column: dict[int, str] = {}
    for op in block.ops:
        if op.type == kind:
            names = op.outputs.get("Out", []) if kind == "feed" else op.inputs.get("X", [])
            column = op.attrs.get("col")
            if len(names) != 1 or not isinstance(column, int) or column in by_column:
                raise ModelError(f"is damaged: a {kind} op needs one variable and a position (col) of its own")
            by_column[column] = names[0]
    return [by_column[column] for column in sorted(by_column)]


def _declare_input(graph: Graph, block: Block, name: str, least_levels: int) -> Value | Ragged:
    var = block.vars.get(name)
    if any(name == known and known is not OFFSETS for known in graph.input_names):
        raise ModelError(f"input {name!r} is fed twice")
    if var is None or var.kind != DENSE_TENSOR or var.dtype_code not in DTYPES:
        raise ModelError(f"input {name!r} is not declared as a dense tensor of a supported type")
    if var.lod_level > MAX_LOD_LEVELS:
        raise ModelError(f"input {name!r} declares {var.lod_level} LoD levels; the limit is {MAX_LOD_LEVELS}")
    levels = max(var.lod_level, least_levels) if var.dims else 0
    dims = (-1, *var.dims[1:]) if var.lod_level > 0 and levels else var.dims
    rows = graph.input(name, DTYPES[var.dtype_code], dims)
    return ragged(rows, tuple(graph.input(OFFSETS, np.int64, [-1]) for _ in range(levels)))
