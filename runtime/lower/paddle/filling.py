"""Paddle's ops that make a tensor from numbers."""

import re

import numpy as np

from ...graph.ir import Value
from ..emit import Emitter
from .lod_sharing import batch_size
from .op import PaddleOp, lowers


def _fill_value(op: PaddleOp) -> float:
    """The text, where there is one, is exact; the number beside it may have been rounded to float32."""
    text, (number, *others) = op.text("str_value", ""), op.numbers("value") or [0]
    if others:
        raise op.refuse("value")
    if not text:
        return number
    is_whole = re.fullmatch("-?[0-9]{1,19}", text) and -(2**63) <= int(text) < 2**63
    return int(text) if is_whole else op.spelled_number("str_value")


@lowers("fill_constant", "empty")
def _fill_constant(e: Emitter, op: PaddleOp) -> Value:
    sizes, number = op.sizes("shape", [], "ShapeTensor", "ShapeTensorList"), _fill_value(op)
    return op.scalar(e.full(sizes, op.optional("ValueTensor") or number, op.dtype("dtype", np.float32)))


@lowers("fill_constant_batch_size_like")
def _fill_batch(e: Emitter, op: PaddleOp) -> Value:
    sizes, axis = op.sizes("shape"), op.axis("input_dim_idx", op.input("Input").rank, 0)
    sizes[op.axis("output_dim_idx", len(sizes), 0)] = batch_size(e, op, "Input", axis)
    return e.full(sizes, _fill_value(op), op.dtype("dtype", np.float32))


@lowers("fill_any_like", "fill_any", "fill_zeros_like", "fill_zeros_like2")
def _fill_like(e: Emitter, op: PaddleOp) -> Value:
    like = op.input()
    return e.full(e.shape(like), _fill_value(op), op.dtype("dtype", like.dtype))


@lowers("assign_value")
def _assign_value(e: Emitter, op: PaddleOp) -> Value:
    lists = [op.numbers(f"{kind}values") for kind in ("", "bool_", "int32_", "int64_", "fp32_", "fp64_")]
    return e.reshape(e.tensor(np.array(max(lists, key=len)), op.dtype("dtype")), op.integers("shape"))


@lowers("range")
def _range(e: Emitter, op: PaddleOp) -> Value:
    dtype = op.input("Start").dtype
    start, stop, step = (e.reshape(e.cast(op.input(slot), dtype), [1]) for slot in ("Start", "End", "Step"))
    span = e.sub(stop, start)
    if span.dtype.kind == "f":
        steps = e.unary("ceil", e.div(span, step))
    else:
        steps = e.div(e.add(span, e.sub(step, e.sign(step))), step)
    count = e.compute("max", e.cast(steps, np.int64), 0)
    return e.add(e.mul(e.count_up(count, span.dtype), step), start)


@lowers("fill")
def _fill(e: Emitter, op: PaddleOp) -> Value:
    return e.reshape(e.tensor(np.array(op.numbers("value")), op.dtype("dtype", np.float32)), op.integers("shape"))


@lowers("linspace")
def _linspace(e: Emitter, op: PaddleOp) -> Value:
    """The second half counts back from the end, so that both ends are exact."""
    dtype, (count,) = op.dtype("dtype", op.input("Start").dtype), e.unpack(e.reshape(op.input("Num"), [1]))
    start, stop = (e.reshape(e.cast(e.cast(op.input(slot), dtype), np.float64), [1]) for slot in ("Start", "Stop"))
    index, last = e.count_up(count, np.float64), e.cast(e.pack([e.compute("sub", count, 1)]), np.float64)
    step = e.div(e.sub(stop, start), e.binary("max", last, 1))
    early = e.binary("less", e.count_up(count), e.compute("max", e.compute("div", count, 2), 1))
    return e.cast(e.where(early, e.add(start, e.mul(step, index)), e.sub(stop, e.mul(step, e.sub(last, index)))), dtype)
