"""Walks a ProgramDesc: its feeds, its fetches and the block between them."""

from collections import Counter
from importlib import import_module

import numpy as np

from ...errors import ModelError
from ...formats.paddle.program_desc import Block, Program
from ...graph.guesses import Answers
from ...graph.ir import Graph
from ..arrays import TensorArray
from ..discover import import_modules
from ..emit import Emitter
from .block import PORTS, lower_block
from .interface import declare_input, declare_output, refuse_repeated_inputs, refuse_training, refuse_unsupported
from .op import CUSTOM, LOWERINGS, MissingLod, Scope

# Most models need no other families, and importing those would add a tenth to their time to load.
_COMMON = [
    *("activations", "arithmetic", "convolution", "filling", "indexing"),
    *("normalization", "pooling", "products", "reshaping", "resizing"),
]


def check_program(program: Program) -> None:
    """Refuses what can be seen without the weights, naming every unsupported op at once."""
    counts = Counter(op.type for block in program.blocks for op in block.ops)
    has_gradients = any(name.endswith("_grad") for name in counts)
    refuse_training(has_gradients, any(op.type == "fetch" for op in program.blocks[0].ops))
    needed = {name for name in counts if name not in CUSTOM and name not in PORTS}  # another thread may add to CUSTOM
    for family in _COMMON:
        import_module(f".{family}", __package__)
    if not all(name in LOWERINGS and LOWERINGS[name].family in _COMMON for name in needed):
        import_modules(__package__)
    refuse_unsupported((name for name in needed if name not in LOWERINGS), counts)


def lower_program(program: Program, weights: dict[str, np.ndarray], answers: Answers = ()) -> Graph:
    """The program has passed check_program."""
    try:
        return _lower(program, weights, answers, least_levels=0)
    except MissingLod:  # Paddle takes LoD on an input that declares none, so some programs don't declare it
        return _lower(program, weights, answers, least_levels=1)


def _lower(program: Program, weights: dict[str, np.ndarray], answers: Answers, least_levels: int) -> Graph:
    graph, block = Graph(answers), program.blocks[0]
    scope: Scope = {name: graph.constant(array) for name, array in weights.items()}
    fed = _port_names(block, "feed")
    refuse_repeated_inputs(fed)
    for name in fed:
        scope[name] = declare_input(graph, name, block.vars.get(name), least_levels)
    lower_block(Emitter(graph), program, block, scope)
    for name in _port_names(block, "fetch"):
        value = scope.get(name, "which nothing has written")
        if isinstance(value, TensorArray):
            raise ModelError(f"fetches {name!r}, which is a tensor array: stack or concatenate it before the export")
        declare_output(graph, name, value)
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
