"""Lowers the ONNX ops that users write in Python."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ....ops.tensor.calls import Bound
from ...formats.onnx.model import GraphDesc
from ...formats.onnx.tensors import DTYPES
from ...graph.ir import Value
from ..foreign import Declared, call, wanted
from .op import CUSTOM, Lowering, OnnxOp
from .sizes import Tracer


def register(name: str, function: Callable[..., Any], results: Sequence[Declared]) -> None:
    for dtype, _ in results:
        if dtype not in DTYPES.values():
            raise TypeError(f"{dtype} tensors are not supported")
    CUSTOM[name] = Lowering(partial(_lower, function, results), frozenset(), since=0, own_types=True)


def _lower(function: Callable[..., Any], results: Sequence[Declared], e: Tracer, op: OnnxOp) -> list[Value]:
    if op.output_count > len(results):
        raise op.error(f"has {op.output_count} outputs, but was registered with {len(results)} result(s)")
    operands = [op.optional(index) for index in range(op.input_count)]
    is_given, attributes = [x is not None for x in operands], wanted(function, op.all_attributes())
    for name, value in attributes.items():
        if value is None or isinstance(value, GraphDesc):
            raise op.error(f"attribute {name} is of a kind that a Python function cannot take")
    return call(e, Bound(function, is_given, attributes), [x for x in operands if x], results)
