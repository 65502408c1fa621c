"""The summaries and norms that no ProgramDesc op matches. Some are exported only by Paddle's GPU builds."""

import numpy as np

from ...graph.ir import Value
from ..emit import Emitter, Size
from ..paddle.op import PaddleOp
from ..paddle.padding import pad_if_empty
from .new_ops import lowers_new


def _axes(op: PaddleOp, x: Value) -> list[int]:
    """An empty list stands for all."""
    return op.axes("axis", max(x.rank, 1), [])[: x.rank] or list(range(x.rank))


def _dropped(e: Emitter, op: PaddleOp, y: Value, axes: list[int]) -> Value:
    return y if op.flag("keepdim") else e.squeeze(y, axes)


@lowers_new("var", unbiased="")
@lowers_new("std", unbiased="")
def _spread(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    axes = _axes(op, x)
    centred = e.sub(x, e.reduce("mean", x, axes))
    count = e.reshape(e.cast(e.pack([e.product([e.size(x, axis) for axis in axes])]), x.dtype), [])
    freedom = e.binary("max", e.sub(count, op.real("correction", 1)), 0)
    variance = _dropped(e, op, e.div(e.reduce("sum", e.mul(centred, centred), axes), freedom), axes)
    return e.unary("sqrt", variance) if op.type == "pd_op.std" else variance


@lowers_new("nansum")
def _nansum(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    axes, dtype = _axes(op, x), op.dtype("dtype", x.dtype if x.dtype.kind == "f" else np.int64)
    return _dropped(e, op, e.reduce("sum", e.cast(e.where(e.binary("equal", x, x), x, 0), dtype), axes), axes)


@lowers_new("l1_norm")
def _l1_norm(e: Emitter, op: PaddleOp) -> Value:
    """A scalar, where 2.x gives a vector of one."""
    x = op.input()
    return e.reshape(e.reduce("sum", e.unary("abs", x), range(x.rank)), [])


@lowers_new("rms_norm", "X Scale")
def _rms_norm(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    axes = range(op.wrap(-len(op.integers("normalized_shape")), x.rank), x.rank)
    size = e.unary("sqrt", e.add(e.reduce("mean", e.mul(x, x), axes), op.real("epsilon", 1e-5)))
    return e.mul(e.div(x, size), op.optional("Scale") or 1)


@lowers_new("median", "X", "Out Indices")
def _median(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    """A NaN makes the median NaN. Of two middle elements, the mode takes the lower or their mean."""
    x, averages = op.input(), op.choice("mode", {"avg": True, "min": False}, "avg")
    axes = _axes(op, x)
    if 1 < len(axes) < x.rank:
        raise op.refuse("axis")
    kept = [1 if axis in axes else size for axis, size in enumerate(e.shape(x))]
    x, axis = (x, axes[0]) if len(axes) == 1 else (e.flatten(x, 0, x.rank), 0)
    x = pad_if_empty(e, x, axis)
    length = e.size(x, axis)
    order, is_nan = e.top_k(x, length, axis, largest=False), e.cast(e.binary("not_equal", x, x), np.int32)

    def middle(twice: Size) -> Value:
        positions = e.gather(order, e.pack([e.compute("div", twice, 2)]), axis)
        return e.where(e.cast(e.reduce("max", is_nan, [axis]), bool), e.top_k(is_nan, 1, axis), positions)

    lower = middle(e.compute("sub", length, 1))
    results = {"Out": e.gather_along(x, lower, axis)}
    if averages:
        results["Out"] = e.mul(e.add(results["Out"], e.gather_along(x, middle(length), axis)), 0.5)
    else:
        results["Indices"] = lower
    return {slot: _dropped(e, op, e.reshape(y, kept), axes) for slot, y in results.items()}
