"""Ops that users write in Python."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper
from typing import Any, TypeVar

from ...formats.paddle.program_desc import DTYPES
from ..emit import Emitter
from ..foreign import call
from .op import CUSTOM, Lowering, PaddleOp

F = TypeVar("F", bound=Callable[..., Any])


def custom_op(name: str, *, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> Callable[[F], F]:
    """Register a function as the Paddle op `name`, for the models that are loaded afterwards. It wins over our own.

    It takes copies of the op's inputs as arrays, and as keywords the attributes that it names. It returns an array or a
    tuple of them, whose dtypes and ranks the model must declare. `inputs` and `outputs` give the order of the op's
    slots, which is otherwise the file's; PIR's are always by position. It holds the GIL, and several threads may call
    it at once.
    """
    if not isinstance(name, str) or isinstance(inputs, str) or isinstance(outputs, str):
        raise TypeError('expected a name and lists of slots, as in @custom_op("name", inputs=["X", "Y"])')

    def register(function: F) -> F:
        CUSTOM[name] = Lowering(partial(_lower, function, inputs, outputs), "", ())
        return function

    return register


custom_op.__module__ = "oarlock.runtime"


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
    bound = update_wrapper(partial(function, **_wanted(function, op.all_attributes())), function)
    op.scope.update(zip(names, call(e, bound, operands, declared)))


def _wanted(function: Callable[..., Any], attributes: dict[str, Any]) -> dict[str, Any]:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # a builtin
        return {}
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return attributes
    return {name: value for name, value in attributes.items() if name in parameters}
