"""Lowers the Paddle ops that users write in Python."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ....ops.tensor.calls import Bound
from ...formats.paddle.program_desc import DTYPES
from ..emit import Emitter
from ..foreign import call, wanted
from .op import CUSTOM, Lowering, PaddleOp


def register(name: str, function: Callable[..., Any], inputs: Sequence[str], outputs: Sequence[str]) -> None:
    CUSTOM[name] = Lowering(partial(_lower, function, inputs, outputs), "", ())


def _in_order(op: PaddleOp, slots: Mapping[str, list[str]], order: Sequence[str]) -> list[str]:
    # Paddle 3 has positions in place of names, and those are in the op's own order already.
    if not order or not any(slot in slots for slot in order):
        return list(slots)
    if sorted(order) != sorted(slots):
        raise op.error(f"has the slots {list(slots)}, but was registered with {list(order)}")
    return list(order)


def _lower(
    function: Callable[..., Any], inputs: Sequence[str], outputs: Sequence[str], e: Emitter, op: PaddleOp
) -> None:
    operands = [x for slot in _in_order(op, op.desc.inputs, inputs) for x in op.inputs(slot)]
    names = [name for slot in _in_order(op, op.desc.outputs, outputs) for name in op.desc.outputs[slot]]
    declared = []
    for name in names:
        var = op.declared(name)
        if var is None or var.dtype_code not in DTYPES:
            raise op.error(f"the model does not declare the type of {name!r}")
        declared.append((DTYPES[var.dtype_code], var.dims))
    bound = Bound(function, [True] * len(operands), wanted(function, op.all_attributes()))
    op.scope.update(zip(names, call(e, bound, operands, declared)))
