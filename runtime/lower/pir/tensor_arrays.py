"""PIR's ops on tensor arrays, where they differ from a ProgramDesc's: there, an array is declared and not made."""

from typing import Any

from ...graph.ir import Value
from ..arrays import TensorArray
from ..emit import END, Emitter, Size
from ..paddle.op import PaddleOp
from ..paddle.tensor_arrays import position
from ..values import Ragged
from .new_ops import lowers_new


@lowers_new("create_array", "", dtype="")
def _create(e: Emitter, op: PaddleOp) -> TensorArray:
    return TensorArray()


@lowers_new("slice_array", "X Start End")
def _slice(e: Emitter, op: PaddleOp) -> TensorArray:
    return op.held("X", TensorArray).slice(e, position(e, op, "Start"), position(e, op, "End"))


def _element(e: Emitter, array: TensorArray, index: Size) -> Value | Ragged:
    """A negative index counts from the end."""
    return array.read(e, e.compute("add", index, e.mul(e.less(e.pack([index]), 0, "int64"), array.length(e))))


@lowers_new("slice_array_dense", "X I")
def _slice_element(e: Emitter, op: PaddleOp) -> Value | Ragged:
    return _element(e, op.held("X", TensorArray), position(e, op))


@lowers_new("array_pop", "X", "Out Element")
def _pop(e: Emitter, op: PaddleOp) -> dict[str, Any]:
    array, index = op.held("X", TensorArray), op.integer("index", -1)
    before, after = array.slice(e, 0, index), array.slice(e, index + 1 or END)
    heaps = (a._replace(table=e.concat([a.table, b.table], 0)) for a, b in zip(before.heaps, after.heaps))
    return {"Out": TensorArray(tuple(heaps)), "Element": _element(e, array, index)}
