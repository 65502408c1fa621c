"""What the names of a table's columns say: which input each one feeds, or else that a run's tables agree."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...graph.ports import TensorSpec
from .text import Columns, Table, read_table, to_array


class Header(NamedTuple):
    """The one that a run's tables must have."""

    digest: str
    source: str  # where it was first seen, in words

    def require(self, columns: Columns) -> None:
        if columns and digest_of(columns) != self.digest:
            raise InputError(
                f"its columns, {listed(columns)}, differ from those of {self.source}: "
                "the numbers fill the input in order, so every file must have the same columns in the same order"
            )


def digest_of(columns: Columns) -> str:
    return hashlib.sha256(repr(_folded(columns)).encode()).hexdigest() if columns else ""


def listed(columns: Columns) -> str:
    return ", ".join(repr(" ".join(names)) for names in columns[:20]) + ", ..." * (len(columns) > 20)


def table_inputs(path: Path, specs: Sequence[TensorSpec]) -> tuple[dict[str, np.ndarray], Columns]:
    """Also gives the names of the columns, if they were taken in order and not by name."""
    may_be_by_name = len(specs) > 1 or all(set(spec.shape[1:]) == {1} for spec in specs)
    texts = [spec.name for spec in specs if spec.dtype.kind == "O"]
    table = read_table(path, [spec.name for spec in specs] if may_be_by_name or texts else (), texts)
    positions = {spec.name: _positions(spec.name, table.columns) for spec in specs}
    if len(specs) == 1 and not texts and not (positions[specs[0].name] and _takes_one_column(specs[0], table)):
        return {specs[0].name: to_array(table.rows, specs[0])}, table.columns
    if missing := [name for name, found in positions.items() if not found]:
        raise InputError(
            f"has no column named {', '.join(map(repr, missing))}: the model takes {len(specs)} inputs, "
            f"so name a column after each, or give an .npz with the arrays {', '.join(map(repr, positions))}"
        )
    inputs = {}
    for spec in specs:
        if len(positions[spec.name]) > 1:
            raise InputError(f"has {len(positions[spec.name])} columns named {spec.name!r}")
        (position,) = positions[spec.name]
        inputs[spec.name] = to_array(table.rows, spec, position)
    return inputs, ()


def _positions(name: str, columns: Columns) -> list[int]:
    exact = [position for position, names in enumerate(columns) if name in names]
    return exact or [position for position, names in enumerate(_folded(columns)) if name.casefold() in names]


def _takes_one_column(spec: TensorSpec, table: Table) -> bool:
    """Or else `x` is only the first of the columns x, y and z."""
    is_column = spec.has_rank and all(size == 1 for size in spec.shape[1:])
    return is_column and (len(spec.shape) > 1 or len(table.rows) > 1)


def _folded(columns: Columns) -> list[list[str]]:
    return [[name.casefold() for name in names] for names in columns]
