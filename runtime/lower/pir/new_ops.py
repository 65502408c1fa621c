"""The PIR ops that no ProgramDesc op matches."""

from collections.abc import Callable

import numpy as np

from ...ir import Value
from ..emit import Emitter
from ..paddle.op import PaddleOp, Translate, lowers
from .spellings import SPELLINGS, spell


def lowers_new(name: str, operands: str = "X", results: str = "", /, **names: str) -> Callable[[Translate], Translate]:
    """The lowering is listed under the op's full name, which no ProgramDesc op has."""
    SPELLINGS[name] = spell(f"pd_op.{name}", operands, results, **names)
    return lowers(f"pd_op.{name}")


@lowers_new("full_int_array", "")
def _full_int_array(e: Emitter, op: PaddleOp) -> Value:
    return e.graph.constant(op.integers("value"), op.dtype("dtype", np.int64))


@lowers_new("full_like", "X Value")
def _full_like(e: Emitter, op: PaddleOp) -> Value:
    like = op.input()
    return e.full(e.shape(like), op.input("Value"), op.dtype("dtype", like.dtype))


@lowers_new("shape64")
def _shape64(e: Emitter, op: PaddleOp) -> Value:
    return e.pack(e.shape(op.input()))
