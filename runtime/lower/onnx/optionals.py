"""The ops on values that may be absent."""

from ...graph.ir import Value
from .containers import Maybe
from .op import OnnxOp, lowers
from .ranks import undoubted
from .sizes import Tracer


@lowers("Optional", attrs="type", since=15, own_types=True)
def _optional(e: Tracer, op: OnnxOp) -> Value:
    x = op.anything(0) if op.unexpanded(0, Value) else None
    if isinstance(x, Maybe):
        raise op.unfit(0, "be a tensor or a sequence")
    return Maybe(x and undoubted(e, x), e.graph.constant(x is None))


@lowers("OptionalHasElement", since=15, own_types=True)
def _has_element(e: Tracer, op: OnnxOp) -> Value:
    x = op.unexpanded(0, Value)
    return e.logical_not(x.is_empty) if isinstance(x, Maybe) else e.graph.constant(x is not None)


@lowers("OptionalGetElement", since=15, own_types=True)
def _get_element(e: Tracer, op: OnnxOp) -> Value:
    x = op.anything(0)
    if not isinstance(x, Maybe):
        return x
    if x.content:
        x = Maybe(undoubted(e, x.content), x.is_empty)
    return x.element(e)
