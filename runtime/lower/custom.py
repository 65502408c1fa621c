"""Ops that users write in Python."""

from collections.abc import Callable, Sequence
from operator import index
from typing import Any, TypeVar

import numpy as np

from ..graph.customs import CUSTOMS, Custom
from .foreign import Declared, keywords_of
from .onnx import custom as onnx
from .paddle import custom as paddle

F = TypeVar("F", bound=Callable[..., Any])


def custom_op(
    name: str,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    results: Sequence[tuple[Any, Sequence[int | None]]] | None = None,
) -> Callable[[F], F]:
    """Register a function as the op `name`, for the models that are loaded afterwards. It wins over our own.

    It takes copies of the op's inputs as arrays, and as keywords the attributes that it names. It returns an array or a
    tuple of them. It holds the GIL, if there is one, and several threads may call it at once.

    Without `results` it is a Paddle op, whose dtypes and ranks the model must declare. `inputs` and `outputs` give the
    order of the op's slots, which is otherwise the file's; PIR's are always by position.

    With `results` it is an ONNX op, named with its domain unless that is the standard one. `results` has a dtype and a
    shape for each array that it returns, with None for a size that varies. An input that is left out is None.
    """
    if not isinstance(name, str) or isinstance(inputs, str) or isinstance(outputs, str):
        raise TypeError('expected a name and lists of slots, as in @custom_op("name", inputs=["X", "Y"])')
    if results is not None and (inputs or outputs):
        raise TypeError("an ONNX op has `results`, and a Paddle op has slots; got both")
    declared = None if results is None else _declared(results)

    def register(function: F) -> F:
        terms = getattr(function, "__name__", None), keywords_of(function), list(inputs), list(outputs), declared
        custom = Custom(f"{'paddle' if declared is None else 'onnx'} {name}", function, repr(terms))
        if declared is None:
            paddle.register(name, custom, inputs, outputs)
        else:
            onnx.register(name, custom, declared)
        CUSTOMS[custom.name] = custom
        return function

    return register


custom_op.__module__ = "oarlock.runtime"


def _declared(results: Sequence[tuple[Any, Sequence[int | None]]]) -> list[Declared]:
    try:
        return [(np.dtype(dtype), [-1 if n is None else index(n) for n in shape]) for dtype, shape in results]
    except (TypeError, ValueError):
        raise TypeError('expected a dtype and a shape for each result, as in results=[("int64", [None, 3])]') from None
