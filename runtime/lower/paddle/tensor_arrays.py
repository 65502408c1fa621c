"""Paddle's ops on tensor arrays."""

from typing import Any

import numpy as np

from ...formats.paddle.program_desc import DTYPES
from ...graph.ir import Value
from ..arrays import Heap, TensorArray
from ..emit import END, Emitter, Size
from ..values import Ragged
from .op import PaddleOp, lowers


def position(e: Emitter, op: PaddleOp, slot: str = "I") -> Size:
    (index,) = e.unpack(e.reshape(op.input(slot), [1]))
    return index


def _readable(e: Emitter, op: PaddleOp, slot: str) -> TensorArray:
    """In a loop, a read may come before the first write. Until that write is lowered, the declared type stands in."""
    array, result = op.held(slot, TensorArray), op.declared(op.desc.outputs["Out"][0])
    if array.heaps or not op.in_sub_block or result is None or result.dtype_code not in DTYPES:
        return array
    return TensorArray((Heap.blank(e, DTYPES[result.dtype_code], result.dims),))


@lowers("write_to_array")
def _write(e: Emitter, op: PaddleOp) -> TensorArray:
    array = op.scope.get(op.desc.outputs["Out"][0], TensorArray())
    if not isinstance(array, TensorArray):
        raise op.error("its output is not a tensor array")
    return array.write(e, position(e, op), op.input_with_lod())


@lowers("read_from_array")
def _read(e: Emitter, op: PaddleOp) -> Value | Ragged:
    return _readable(e, op, "X").read(e, position(e, op))


@lowers("lod_array_length")
def _length(e: Emitter, op: PaddleOp) -> Value:
    return e.pack([op.held("X", TensorArray).length(e)])


@lowers("tensor_array_to_tensor")
def _join(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    array, stacks = op.held("X", TensorArray), op.flag("use_stack")
    rank = array.rank(e)
    axis = op.axis("axis", rank + stacks, 0)
    sizes = array.sizes(e, axis) if axis < rank else e.full([array.length(e)], 1, np.int64)
    return {"Out": array.stack(e, axis) if stacks else array.concat(e, axis), "OutIndex": e.cast(sizes, np.int32)}


def _assign(e: Emitter, op: PaddleOp) -> TensorArray:
    return op.held("X", TensorArray)


def _bounds(op: PaddleOp) -> tuple[Size, Size]:
    for unused in ("axes", "infer_flags", "decrease_axis"):
        op.numbers(unused)
    start = op.size("starts", None, "StartsTensor", "StartsTensorList")
    return start, op.size("ends", None, "EndsTensor", "EndsTensorList")


def _slice(e: Emitter, op: PaddleOp) -> Any:
    """A part of the list if the output is declared as one, and otherwise its first element."""
    array = op.held("Input", TensorArray)
    start, stop = _bounds(op)
    if isinstance(op.scope.get(op.desc.outputs["Out"][0]), TensorArray):
        return array.slice(e, start, stop)
    return _readable(e, op, "Input").slice(e, start, END).read(e, 0)


def _strided_slice(e: Emitter, op: PaddleOp) -> TensorArray:
    (start, stop), step = _bounds(op), op.size("strides", None, "StridesTensor", "StridesTensorList")
    if not isinstance(step, int):
        raise op.error("strides must be known at load, but is computed from the model's inputs")
    return op.held("Input", TensorArray).slice(e, start, e.replaced(stop, -1, -END) if step < 0 else stop, step)


def _reverse(e: Emitter, op: PaddleOp) -> TensorArray:
    if op.integers("axis") != [0]:
        raise op.refuse("axis")
    return op.held("X", TensorArray).slice(e, -1, -END, -1)


def _concat(e: Emitter, op: PaddleOp) -> Value:
    array = op.held("X", TensorArray)
    return array.concat(e, op.axis("axis", array.rank(e), 0, "AxisTensor"))


lowers("assign", "share_data", on_array="X")(_assign)
lowers("slice", on_array="Input")(_slice)
lowers("strided_slice", on_array="Input")(_strided_slice)
lowers("reverse", on_array="X")(_reverse)
lowers("concat", on_array="X")(_concat)
