"""Which ops hand an input's LoD on to their output."""

from ...ir import Value
from ..values import Lod
from .op import PaddleOp


def shared_lod(op: PaddleOp, slot: str, output: Value) -> Lod:
    """The LoD of an output in `slot` whose lowering gave it none."""
    return ()
