"""Walks a ProgramDesc: its feeds and fetches, and the renaming of variables into values that are assigned once."""

from collections import Counter

import numpy as np

from ..errors import ModelError
from ..formats.program_desc import DENSE_TENSOR, DTYPES, Block, OpDesc, Program
from ..ir import Graph, Value
from . import (  # noqa: F401 (each fills in LOWERINGS)
    activations,
    arithmetic,
    convolution,
    filling,
    indexing,
    normalization,
    padding,
    pooling,
    products,
    reductions,
    reshaping,
    resizing,
)
from .emit import Emitter
from .paddle_op import LOWERINGS, PaddleOp, Scope

_PORTS = ("feed", "fetch")
_EXPORT = "export an inference model with paddle.jit.save or paddle.static.save_inference_model"


def check_program(program: Program) -> None:
    """Refuses what can be seen without the weights, naming every unsupported op at once."""
    counts = Counter(op.type for block in program.blocks for op in block.ops)
    if any(name.endswith("_grad") for name in counts):
        raise ModelError(f"is a training program, with gradient ops: {_EXPORT}")
    if not any(op.type == "fetch" for op in program.blocks[0].ops):
        raise ModelError(f"has no outputs (fetch ops), so it is probably a training program: {_EXPORT}")
    unsupported = sorted(counts.keys() - LOWERINGS.keys() - set(_PORTS))
    if unsupported:
        raise ModelError("unsupported ops: " + ", ".join(f"{name} ({counts[name]})" for name in unsupported))


def lower_program(program: Program, weights: dict[str, np.ndarray]) -> Graph:
    """The program has passed check_program."""
    graph, block = Graph(), program.blocks[0]
    scope: Scope = {name: graph.constant(array) for name, array in weights.items()}
    for name in _port_names(block, "feed"):
        scope[name] = _declare_input(graph, block, name)
    lower_block(Emitter(graph), program, block, scope)
    for name in _port_names(block, "fetch"):
        value = scope.get(name, "which nothing has written")
        if isinstance(value, str):
            raise ModelError(f"fetches {name!r}, {value}")
        graph.output(name, value)
    return graph


def lower_block(emit: Emitter, program: Program, block: Block, scope: Scope) -> None:
    """Appends the block's ops to the graph. A write rebinds its name in `scope`; earlier readers keep their value."""
    for desc in block.ops:
        if desc.type in _PORTS:
            continue
        lowering = LOWERINGS[desc.type]
        names = desc.outputs.get(lowering.output)
        if not names:
            raise ModelError(f"{desc.type}: output {lowering.output} is missing")
        emit.graph.origin = f"{desc.type} {names[0]!r}"
        op = PaddleOp(desc, program, scope, emit, block.vars.get(names[0]))
        try:
            with np.errstate(all="ignore"):
                result = lowering.translate(emit, op)
        except ModelError:
            raise
        except (ArithmeticError, IndexError, MemoryError, ValueError) as error:
            # Lowerings assume the ranks and list lengths that Paddle enforces on export; a damaged file has others.
            raise op.error(f"its inputs and attributes do not fit together ({error})") from error
        op.check_all_read(lowering.ignored)
        values = [result] if isinstance(result, Value) else result
        if len(values) != len(names):
            raise op.error(f"gives {len(values)} results, but names {len(names)}")
        _mark_unproduced(desc, scope)
        scope.update(zip(names, values))


def _mark_unproduced(desc: OpDesc, scope: Scope) -> None:
    """Outputs that only training needs are an error if read. Those that are inputs too (running means) don't change."""
    read = {name for names in desc.inputs.values() for name in names}
    for slot, names in desc.outputs.items():
        for name in names:
            if name not in read:
                scope[name] = f"the {slot} output of {desc.type}, which is not supported"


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


def _declare_input(graph: Graph, block: Block, name: str) -> Value:
    var = block.vars.get(name)
    if name in graph.input_names:
        raise ModelError(f"input {name!r} is fed twice")
    if var is None or var.kind != DENSE_TENSOR or var.dtype_code not in DTYPES:
        raise ModelError(f"input {name!r} is not declared as a dense tensor of a supported type")
    if var.lod_level > 0:
        raise ModelError(f"input {name!r} takes sequences (LoD level {var.lod_level}), which are not supported")
    return graph.input(name, DTYPES[var.dtype_code], var.dims)
