"""What a model's variable may hold while it is lowered. Each is made of plain tensors, which is all a graph knows."""

from dataclasses import dataclass

from ..graph.ir import Value

Lod = tuple[Value, ...]  # int64 offsets for each level, outermost first


@dataclass(frozen=True)
class Ragged:
    """A tensor whose rows are grouped into sequences."""

    rows: Value
    lod: Lod


def ragged(rows: Value, lod: Lod) -> Value | Ragged:
    return Ragged(rows, tuple(lod)) if lod else rows


def rows_of(x: Value | Ragged) -> Value:
    return x.rows if isinstance(x, Ragged) else x


def lod_of(x: object) -> Lod:
    return x.lod if isinstance(x, Ragged) else ()
