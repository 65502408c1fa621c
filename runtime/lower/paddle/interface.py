"""A program's inputs and outputs, and what makes it fit to run: the same in every generation."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from ...errors import ModelError
from ...formats.identify import EXPORT
from ...formats.paddle.program_desc import DENSE_TENSOR, DTYPES, VarDesc
from ...graph.ir import OFFSETS, Graph, Value
from ...limits import MAX_LOD_LEVELS
from ..emit import Emitter
from ..guessing import after_checks
from ..values import Ragged, lod_of, ragged, rows_of


def refuse_training(has_gradients: bool, has_outputs: bool) -> None:
    if has_gradients:
        raise ModelError(f"is a training program, with gradient ops: {EXPORT}")
    if not has_outputs:
        raise ModelError(f"has no outputs (fetch ops), so it is probably a training program: {EXPORT}")


def refuse_unsupported(names: Iterable[str], counts: Counter[str]) -> None:
    if unsupported := sorted(set(names)):
        raise ModelError("unsupported ops: " + ", ".join(f"{name} ({counts[name]})" for name in unsupported))


def refuse_repeated_inputs(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ModelError(f"input {name!r} is fed twice")


def declare_output(graph: Graph, name: str, value: object) -> None:
    """`value` is what the scope holds: if a str, the reason why it holds nothing."""
    if not isinstance(value, Value | Ragged):
        raise ModelError(f"fetches {name!r}, {value if isinstance(value, str) else 'which is not a tensor'}")
    graph.output(name, after_checks(Emitter(graph), rows_of(value)))
    for offsets in lod_of(value):
        graph.output(OFFSETS, offsets)


def declare_input(graph: Graph, name: str, var: VarDesc | None, least_levels: int) -> Value | Ragged:
    if var is None or var.kind != DENSE_TENSOR or var.dtype_code not in DTYPES:
        raise ModelError(f"input {name!r} is not declared as a dense tensor of a supported type")
    if var.lod_level > MAX_LOD_LEVELS:
        raise ModelError(f"input {name!r} declares {var.lod_level} LoD levels; the limit is {MAX_LOD_LEVELS}")
    levels = max(var.lod_level, least_levels) if var.dims else 0
    dims = (-1, *var.dims[1:]) if var.lod_level > 0 and levels else var.dims
    rows = graph.input(name, DTYPES[var.dtype_code], dims)
    return ragged(rows, tuple(graph.input(OFFSETS, np.int64, [-1]) for _ in range(levels)))
