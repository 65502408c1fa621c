"""Walks a PIR program: its weights, its inputs, its outputs and the block between them."""

from collections import Counter

import numpy as np

from ...discover import import_modules
from ...errors import ModelError
from ...formats.pir import Op, Program, is_weight
from ...formats.program_desc import DENSE_TENSOR, DTYPES, VarDesc
from ...ir import OFFSETS, Graph, Value
from ..emit import Emitter
from ..paddle import __name__ as paddle_package
from ..paddle.op import LOWERINGS, MissingLod, Scope
from ..values import Ragged, lod_of, ragged, rows_of
from .block import DECLARATIONS, STRUCTURES, Walker, spelling_of
from .spellings import SPELLINGS

import_modules(paddle_package)
import_modules(__package__)

_EXPORT = "export an inference model with paddle.jit.save or paddle.static.save_inference_model"


def supported_ops() -> list[str]:
    """With their dialects. The in-place variant of each, which ends in an underscore, is supported too."""
    spelled = (f"pd_op.{name}" for name, spelling in SPELLINGS.items() if spelling.type in LOWERINGS)
    return sorted({*DECLARATIONS, *STRUCTURES, *spelled})


def _is_supported(op: Op) -> bool:
    return op.name in DECLARATIONS or op.name in STRUCTURES or spelling_of(op) is not None


def check_program(program: Program) -> None:
    """Refuses what can be seen without the weights, naming every unsupported op at once."""
    counts = Counter(op.name for op in program.main.walk())
    if any(name.removesuffix("_").endswith("_grad") for name in counts):
        raise ModelError(f"is a training program, with gradient ops: {_EXPORT}")
    if not any(op.name == "pd_op.fetch" for op in program.main.ops):
        raise ModelError(f"has no outputs (fetch ops), so it is probably a training program: {_EXPORT}")
    unsupported = sorted({op.name for op in program.main.walk() if not _is_supported(op)})
    if unsupported:
        raise ModelError("unsupported ops: " + ", ".join(f"{name} ({counts[name]})" for name in unsupported))


def lower_program(program: Program, weights: dict[str, np.ndarray]) -> Graph:
    """The program has passed check_program."""
    try:
        return _lower(program, weights, levels=0)
    except MissingLod:  # PIR declares no LoD, but has kept some of the ops that need it
        return _lower(program, weights, levels=1)


def _lower(program: Program, weights: dict[str, np.ndarray], levels: int) -> Graph:
    graph = Graph()
    walker = Walker(Emitter(graph), program)
    scope: Scope = {}
    for op in program.main.walk():
        if is_weight(op):
            scope[f"%{op.results[0]}"] = graph.constant(weights[program.tensor(op).name])
        elif op.name == "builtin.parameter":
            scope[f"%{op.results[0]}"] = f"the weight {program.tensor(op).name!r}, which is not stored"
    for op in _by_column([op for op in program.main.ops if op.name in ("pd_op.data", "pd_op.feed")]):
        if not is_weight(op):
            scope[f"%{op.results[0]}"] = _declare_input(graph, program.tensor(op), levels)
    walker.lower_block(program.main, scope)
    for op in _by_column([op for op in program.main.ops if op.name == "pd_op.fetch"]):
        name, sources = op.attrs.get("name"), walker.variables.of(*op.operands)
        if not isinstance(name, str) or len(sources) != 1:
            raise ModelError("is damaged: a pd_op.fetch op needs a name and one operand")
        value = scope.get(sources[0], "which nothing has written")
        if not isinstance(value, Value | Ragged):
            raise ModelError(f"fetches {name!r}, {value if isinstance(value, str) else 'which is not a tensor'}")
        graph.output(name, rows_of(value))
        for offsets in lod_of(value):
            graph.output(OFFSETS, offsets)
    return graph


def _by_column(ops: list[Op]) -> list[Op]:
    """An op that gives no position, as pd_op.data doesn't, keeps its place."""
    columns = [op.attrs.get("col", index) for index, op in enumerate(ops)]
    if not all(isinstance(column, int) for column in columns):
        raise ModelError("is damaged: the position (col) of an input or output is not a number")
    return [op for _, op in sorted(zip(columns, ops), key=lambda pair: pair[0])]


def _declare_input(graph: Graph, var: VarDesc, levels: int) -> Value | Ragged:
    if any(var.name == known and known is not OFFSETS for known in graph.input_names):
        raise ModelError(f"input {var.name!r} is fed twice")
    if var.kind != DENSE_TENSOR or var.dtype_code not in DTYPES:
        raise ModelError(f"input {var.name!r} is not declared as a dense tensor of a supported type")
    rows = graph.input(var.name, DTYPES[var.dtype_code], var.dims)
    return ragged(rows, tuple(graph.input(OFFSETS, np.int64, [-1]) for _ in range(levels if var.dims else 0)))
