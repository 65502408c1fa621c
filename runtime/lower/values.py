"""What a model's variable may hold while it is lowered. Each is made of plain tensors, which is all a graph knows."""

from ..graph.ir import Value

Lod = tuple[Value, ...]  # int64 offsets for each level, outermost first


class Ragged:
    """A tensor whose rows are grouped into sequences."""

    def __init__(self, rows: Value, lod: Lod) -> None:
        self.rows, self.lod = rows, lod


def ragged(rows: Value, lod: Lod) -> Value | Ragged:
    return Ragged(rows, tuple(lod)) if lod else rows


def rows_of(x: Value | Ragged) -> Value:
    return x.rows if isinstance(x, Ragged) else x


def lod_of(x: object) -> Lod:
    return x.lod if isinstance(x, Ragged) else ()
