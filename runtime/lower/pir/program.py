"""Walks a PIR program: its weights, its inputs, its outputs and the block between them."""

from collections import Counter

import numpy as np

from ...errors import ModelError
from ...formats.paddle.pir import Op, Program, is_weight
from ...graph.guesses import Answers
from ...graph.ir import Graph
from ..discover import import_modules
from ..emit import Emitter
from ..paddle import __name__ as paddle_package
from ..paddle.interface import (
    declare_input,
    declare_output,
    refuse_repeated_inputs,
    refuse_training,
    refuse_unsupported,
)
from ..paddle.op import LOWERINGS, MissingLod, Scope
from .block import DECLARATIONS, STRUCTURES, Walker, spelling_of
from .spellings import SPELLINGS

import_modules(paddle_package)
import_modules(__package__)


def supported_ops() -> list[str]:
    """With their dialects. The in-place variant of each, which ends in an underscore, is supported too."""
    spelled = (f"pd_op.{name}" for name, spelling in SPELLINGS.items() if spelling.type in LOWERINGS)
    return sorted({*DECLARATIONS, *STRUCTURES, *spelled})


def _is_supported(op: Op) -> bool:
    return op.name in DECLARATIONS or op.name in STRUCTURES or spelling_of(op) is not None


def check_program(program: Program) -> None:
    """Refuses what can be seen without the weights, naming every unsupported op at once."""
    counts = Counter(op.name for op in program.main.walk())
    has_gradients = any(name.removesuffix("_").endswith("_grad") for name in counts)
    refuse_training(has_gradients, any(op.name == "pd_op.fetch" for op in program.main.ops))
    refuse_unsupported((op.name for op in program.main.walk() if not _is_supported(op)), counts)


def lower_program(program: Program, weights: dict[str, np.ndarray], answers: Answers = ()) -> Graph:
    """The program has passed check_program."""
    try:
        return _lower(program, weights, answers, levels=0)
    except MissingLod:  # PIR declares no LoD, but has kept some of the ops that need it
        return _lower(program, weights, answers, levels=1)


def _lower(program: Program, weights: dict[str, np.ndarray], answers: Answers, levels: int) -> Graph:
    graph = Graph(answers)
    walker = Walker(Emitter(graph), program)
    scope: Scope = {}
    for op in program.main.walk():
        if is_weight(op):
            scope[f"%{op.results[0]}"] = graph.constant(weights[program.tensor(op).name])
        elif op.name == "builtin.parameter":
            scope[f"%{op.results[0]}"] = f"the weight {program.tensor(op).name!r}, which is not stored"
    ports = _by_column([op for op in program.main.ops if op.name in ("pd_op.data", "pd_op.feed")])
    fed = [(op, program.tensor(op)) for op in ports if not is_weight(op)]
    refuse_repeated_inputs(var.name for _, var in fed)
    for op, var in fed:
        scope[f"%{op.results[0]}"] = declare_input(graph, var.name, var, levels)
    walker.lower_block(program.main, scope)
    for op in _by_column([op for op in program.main.ops if op.name == "pd_op.fetch"]):
        name, sources = op.attrs.get("name"), walker.variables.of(*op.operands)
        if not isinstance(name, str) or len(sources) != 1:
            raise ModelError("is damaged: a pd_op.fetch op needs a name and one operand")
        declare_output(graph, name, scope.get(sources[0], "which nothing has written"))
    return graph


def _by_column(ops: list[Op]) -> list[Op]:
    """An op that gives no position, as pd_op.data doesn't, stays where it is."""
    columns = [op.attrs.get("col", index) for index, op in enumerate(ops)]
    if not all(isinstance(column, int) for column in columns):
        raise ModelError("is damaged: the position (col) of an input or output is not a number")
    return [op for _, op in sorted(zip(columns, ops), key=lambda pair: pair[0])]
