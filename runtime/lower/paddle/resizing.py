"""Paddle's image interpolation."""

from functools import reduce
from typing import Any

import numpy as np

from ....ops.image.resize import resize
from ...graph.ir import Value
from ..emit import Emitter, Size
from .op import PaddleOp, lowers

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
_SHARPNESS = -0.75  # of the cubic kernel


@lowers(*(f"{method}_interp{version}" for method in _MODES for version in ("", "_v2")))
def _interpolate(e: Emitter, op: PaddleOp) -> Value:
    x, planar = op.input(), op.is_planar("data_layout")
    axes = x.rank - 2
    if not 1 <= axes <= 3:
        raise op.error(f"needs rank 3, 4 or 5, got {x}")
    x = e.move_axis(x, 1, x.rank - 1) if planar else x
    mode = op.choice("interp_method", _MODES, op.type.partition("_")[0])
    centred = (op.integer("align_mode", 1) == 0 and mode == "linear") or mode == "cubic"
    mapping = "corners" if op.flag("align_corners", True) else "half_pixel" if centred else "asymmetric"

    # In order of precedence: sizes in tensors, a factor, sizes in attributes.
    fixed: list[Size] = [op.integer(name, -1) for name in ("out_d", "out_h", "out_w")]
    factors = _factors(e, op, axes)
    sizes = op.tensor_sizes("SizeTensor", "OutSize") or ([] if factors else fixed[-axes:])
    if sizes and (len(sizes) != axes or any(isinstance(n, int) and n < 1 for n in sizes)):
        raise op.error("needs a positive scale, or a positive size for each axis")
    # The second version spaces its pixels by the factor, and the first by the sizes that come of it.
    spacing = factors if op.type.endswith("_v2") and not op.inputs("SizeTensor") else None

    if axes == 2 and mode != "cubic" and (not factors or factors.const is not None):
        attrs: dict[str, Any] = {"mode": mode, "mapping": mapping}
        if factors and factors.const is not None:
            attrs |= {} if sizes else {"factor": tuple(factors.const.tolist())}
            attrs |= {"step": tuple(1 / factor for factor in factors.const.tolist())} if spacing else {}
        x = e.graph.add(resize, x, *sizes, **attrs)
    else:
        if factors and not sizes:
            sizes = e.unpack(e.cast(e.mul(e.cast(e.pack(e.shape(x)[1:-1]), np.float32), factors), np.int64))
        for axis in reversed(range(axes)):
            step = e.div(1, e.slice(spacing, 0, axis, axis + 1)) if spacing else None
            x = _resampled(e, x, 1 + axis, _sources(e, e.size(x, 1 + axis), sizes[axis], mode, mapping, step), mode)
    return e.move_axis(x, x.rank - 1, 1) if planar else x


def _factors(e: Emitter, op: PaddleOp, axes: int) -> Value | None:
    numbers, tensor = op.numbers("scale"), op.optional("Scale")
    factors = e.along(e.cast(tensor, np.float32), 0, 1) if tensor else e.graph.constant(numbers, np.float32)
    if factors.const is not None and not (factors.const.size and factors.const.min() > 0):
        return None
    return e.expand(e.slice(factors, 0, 0, axes), [axes])


def _sources(e: Emitter, length: Size, count: Size, mode: str, mapping: str, step: Value | None) -> Value:
    """Where each output pixel lies in the input. A lone one is spaced by 0."""
    above, below = (e.cast(e.pack([n]), np.float32) for n in (length, count))
    if mapping == "corners":
        step = e.div(e.sub(above, 1), e.sub(below, 1))
    step = e.where(e.binary("less", 1, below), step or e.div(above, below), 0)
    index = e.count_up(count, np.float32)
    if mapping == "half_pixel":
        sources = e.sub(e.mul(e.add(index, 0.5), step), 0.5)
        return sources if mode == "cubic" else e.binary("max", sources, 0)
    return e.add(e.mul(index, step), 0.5 if mode == "nearest" and mapping == "corners" else 0)


def _resampled(e: Emitter, x: Value, axis: int, sources: Value, mode: str) -> Value:
    """A weighted sum of gathers, for what the resize kernel does not cover."""
    floor = e.unary("floor", sources)
    low, last, t = e.cast(floor, np.int64), e.compute("sub", e.size(x, axis), 1), e.sub(sources, floor)

    def tap(offset: int) -> Value:
        return e.gather(x, e.binary("min", e.binary("max", e.add(low, offset), 0), last), axis)

    def cubic(distance: Value, *terms: float) -> Value:
        return reduce(lambda total, term: e.add(e.mul(total, distance), term), terms[1:], e.tensor(terms[0], t.dtype))

    if mode == "nearest":
        return tap(0)
    weights = {0: e.sub(1, t), 1: t}
    if mode == "cubic":
        a = _SHARPNESS
        near, far = (a + 2, -a - 3, 0, 1), (a, -5 * a, 8 * a, -4 * a)
        weights = {-1: cubic(e.add(t, 1), *far), 0: cubic(t, *near), 1: cubic(weights[0], *near)}
        weights[2] = cubic(e.sub(2, t), *far)
    return reduce(e.add, [e.mul(tap(k), e.along(e.cast(w, x.dtype), axis, x.rank)) for k, w in weights.items()])
