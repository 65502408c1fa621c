"""Paddle's simulated quantisation: floats that are rounded to a grid, and weights that are stored as integers.

These ops always act as at inference: they never update a scale. Levels of 8 bits or fewer pass through bytes, and
constant weights remember theirs, so that the products between them can take the integer kernels.
"""

import numpy as np

from ....ops.quantized import grids
from ...graph.ir import Value, is_single
from ..emit import Emitter, Operand
from ..quantized import StoredWeights
from .op import PaddleOp, lowers
from .padding import pad_constant

_TRAINING = ("moving_rate", "window_size")
_STATISTICS = ("InAccum", "InState", "Iter")
_MIDDLE = 128  # the byte that stands for level 0
_SHORTER = 1 - 2**-22  # makes a float32 a few last bits smaller


class _OnGrid(Value):
    """Constant floats that were made of 8-bit integers."""

    __slots__ = ("stored",)
    stored: StoredWeights


def _as_stored(integers: Value, steps: np.ndarray, floats: Value) -> StoredWeights | None:
    """None unless `integers` is a constant that int8 holds."""
    if integers.const is None or not integers.const.size or floats.dtype != np.float32 or integers.dims != floats.dims:
        return None
    levels = integers.const.astype(np.int8, copy=False)
    if levels is not integers.const and not np.array_equal(levels, integers.const):
        return None
    return StoredWeights(levels, steps, np.zeros((), np.int8), lambda _: floats)


def _scaled(e: Emitter, x: Value, steps: Value) -> Value:
    """Levels times their steps, which have their rank or none."""
    y = e.mul(e.cast(x, steps.dtype), steps)
    if y.const is None or steps.const is None or not (stored := _as_stored(x, steps.const, y)):
        return y
    weights = _OnGrid(y.dtype, y.dims, y.const)
    weights.stored = stored
    return weights


def integer_weights(x: Value, w: Value) -> StoredWeights | None:
    """The weights of a product by x, if both are of 8 bits. A frozen model's are floats that hold their levels."""
    if not (x.node and x.node.op is grids.dequantize):
        return None
    return w.stored if isinstance(w, _OnGrid) else _as_stored(w, np.ones((), np.float32), w)


def stored_weight(e: Emitter, op: PaddleOp, slot: str, x: Value, channel_axis: int) -> Value:
    """A product's weight, in x's dtype. One that is stored as integers may have its scales in an attribute."""
    w = op.input(slot, least_rank=1)
    if x.dtype.kind != "f" or w.dtype not in (np.int8, np.int16):
        return w
    name = f"{op.desc.inputs[slot][0]}_quant_scale"
    scales = op.numbers(name) or [1]
    steps = e.tensor(np.array(scales), x.dtype)
    if len(scales) not in (1, w.dims[channel_axis]) or not np.isfinite(np.asarray(steps.const)).all():
        raise op.refuse(name)
    return _scaled(e, w, e.along(steps, channel_axis % w.rank, w.rank))


def _levels(op: PaddleOp, bits: int | None = None) -> int:
    """On each side of zero."""
    bits = op.integer("bit_length", 8) if bits is None else bits
    if not 1 <= bits <= 32:
        raise op.error(f"cannot quantise to {bits} bits")
    return 2 ** (bits - 1) - 1


def _spread(e: Emitter, op: PaddleOp, name: str, scale: Value, x: Value, axis: int | None) -> Value:
    """One scale for each index of an axis, or else the first for all. `name` is its variable's."""
    scales = e.along(scale, 0, 1)
    count, wanted = scales.dims[0], -1 if axis is None else x.dims[axis]
    if scale.dtype.kind != "f" or not (count in (1, wanted) or count < 0 or wanted < 0 < count):
        each = "" if axis is None else f", or one for each index of axis {axis} of {x}"
        raise op.error(f"the scale {name!r} must hold a float{each}, got {scale}")
    spread = e.reshape(e.slice(scales, 0, 0, 1), []) if axis is None else e.along(scales, axis, x.rank)
    if spread.const is not None and not np.isfinite(spread.const).all():
        raise op.error(f"the scale {name!r} must be finite")
    return spread


def _read_scale(e: Emitter, op: PaddleOp, slot: str, x: Value, axis: int | None = None) -> Value:
    scale = op.input(slot)
    return _spread(e, op, op.desc.inputs[slot][0], scale, x, axis)


def _clamped(e: Emitter, x: Value, bound: Value) -> Value:
    if bound.const is not None and bound.const.size == 1:
        return e.unary("clamp", x, -bound.const.item(), bound.const.item())
    return e.binary("min", e.binary("max", x, e.mul(bound, -1)), bound)


def _through_bytes(e: Emitter, x: Value, step: Value, lowest: int, highest: int) -> Value:
    """The levels of x, as floats."""
    middle = e.tensor(_MIDDLE, np.uint8)
    y = e.graph.add(grids.quantize, x, step, middle)
    function = x.node.attrs.get("function") if x.node else None
    if function and function.kind == "clamp" and 0 <= function.a <= function.b:  # as after a ReLU
        lowest = -_MIDDLE
    if highest - lowest < 255:
        y = e.graph.add(grids.look_up, y, e.graph.constant(grids.EVERY_BYTE.clip(_MIDDLE + lowest, _MIDDLE + highest)))
    return e.graph.add(grids.dequantize, y, e.tensor(1, np.float32), middle)


def _step(e: Emitter, scale: Value, levels: int, ties_away: bool) -> Value:
    """What to divide by, for a kernel that rounds ties to even. A shorter step takes them away from zero.

    So one that float32 cannot hold is shortened too: half the scale is a tie, and its even side is the far one.
    """
    step = e.div(scale, levels)
    is_exact = step.const is not None and scale.const is not None and step.const.item() * levels == scale.const.item()
    return step if is_exact and not ties_away else e.mul(step, _SHORTER)


def _quantised(e: Emitter, op: PaddleOp, x: Value, scale: Value, spans_x: bool = False) -> Value:
    """In floats, it scales before it clamps, which gives the same numbers and lets a product absorb the scaling."""
    levels, rounding = _levels(op), op.integer("round_type", 0 if op.type == "quantize_linear" else 1)
    if rounding not in (0, 1):
        raise op.refuse("round_type")
    # 1.x rounds whole vectors to even, and only the few elements left over away from zero.
    kind = "round_away" if rounding and op.program.written_since(2) else "round_even"
    divisor = e.where(e.binary("less_equal", scale, 1e-30), e.add(scale, 1e-6), scale)
    is_plain = spans_x or (scale.const is not None and bool((scale.const > 1e-30).all()))
    if x.const is None and x.dtype == scale.dtype == np.float32 and is_single(scale) and is_plain and 0 < levels < 128:
        bounds = (-_MIDDLE, _MIDDLE - 1) if spans_x else (-levels - (rounding == 0), levels)
        return _through_bytes(e, x, _step(e, divisor, levels, kind == "round_away"), *bounds)
    factor = e.mul(e.div(1, divisor), levels)
    if rounding == 0:
        return e.unary(kind, e.unary("clamp", e.mul(x, factor), -levels - 1.0, levels))
    return e.unary(kind, _clamped(e, e.mul(x, factor), e.mul(scale, factor)))


def _dequantised(e: Emitter, x: Value, scale: Value, levels: Operand) -> Value:
    steps, source = e.div(scale, levels), x.node
    if source and source.op is grids.dequantize and steps.dtype == np.float32 and is_single(steps):
        stored, step, middle = source.inputs
        return e.graph.add(grids.dequantize, stored, e.mul(step, steps), middle)
    return _scaled(e, x, steps)


def _on_grid(e: Emitter, op: PaddleOp, x: Value, scale: Value, spans_x: bool = False) -> Value:
    y = _quantised(e, op, x, scale, spans_x)
    return _dequantised(e, y, scale, _levels(op)) if "dequantize" in op.type else y


@lowers("fake_quantize_abs_max", "fake_quantize_dequantize_abs_max")
@lowers("fake_channel_wise_quantize_abs_max", "fake_channel_wise_quantize_dequantize_abs_max")
def _by_own_range(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    x = op.input()
    kept = op.axis("quant_axis", x.rank, 0) if "channel" in op.type else None
    sizes = e.unary("abs", x)
    if kept is None and min(x.dims, default=0) < 0:  # a batch of 0 has no largest element
        sizes = pad_constant(e, e.flatten(sizes, 0, x.rank), 0, 0, 1, 0)
    scale = e.reduce("max", sizes, [axis for axis in range(sizes.rank) if axis != kept])
    if op.type == "fake_channel_wise_quantize_abs_max" and op.flag("is_test") and (stored := _stored_scale(op)):
        scale = _spread(e, op, op.desc.outputs["OutScale"][0], stored, x, kept)
    return {"Out": _on_grid(e, op, x, scale, spans_x=kept is None), "OutScale": e.along(scale, 0, 1)}


def _stored_scale(op: PaddleOp) -> Value | None:
    """What the output OutScale already holds, as a weight."""
    held = op.scope.get(op.desc.outputs.get("OutScale", [""])[0])
    return held if isinstance(held, Value) else None


@lowers("fake_quantize_range_abs_max", "fake_quantize_moving_average_abs_max", ignoring=_TRAINING)
@lowers("fake_quantize_dequantize_moving_average_abs_max", ignoring=_TRAINING)
def _by_learned_range(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    x, scale = op.input(), op.input("InScale")
    op.skip(*_STATISTICS)
    return {"Out": _on_grid(e, op, x, _read_scale(e, op, "InScale", x)), "OutScale": _stored_scale(op) or scale}


@lowers("moving_average_abs_max_scale", output="", ignoring=_TRAINING)
def _observe(e: Emitter, op: PaddleOp) -> None:
    op.skip(*_STATISTICS)
    op.scope.update(zip(op.desc.outputs.get("Out", []), op.with_lod("X")))


@lowers("fake_dequantize_max_abs", "dequantize_abs_max")
def _dequantize(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return _dequantised(e, x, _read_scale(e, op, "Scale", x), op.real("max_range"))


@lowers("fake_channel_wise_dequantize_max_abs")
def _dequantize_channels(e: Emitter, op: PaddleOp) -> Value:
    """With one scale x is a weight. With two it is a product, and the second is that of the other operand."""
    x, (scale, *other), bits = op.input(), op.several("Scales"), op.integers("quant_bits", [8])
    if len(bits) < 1 + bool(other):
        raise op.refuse("quant_bits")
    weight_axis, product_axis = op.integer("quant_axis", 0), max(op.integer("x_num_col_dims", 1), 1)
    axis, names = op.wrap(product_axis if other else weight_axis, x.rank), op.desc.inputs["Scales"]
    scale, levels = _spread(e, op, names[0], scale, x, axis), _levels(op, bits[0])
    if other:
        scale, levels = e.mul(scale, _spread(e, op, names[1], other[0], x, None)), levels * _levels(op, bits[1])
    return _dequantised(e, x, scale, levels)


@lowers("dequantize_log")
def _dequantize_log(e: Emitter, op: PaddleOp) -> Value:
    """A negative code stands for the negation of the entry 128 above it."""
    table = e.slice(op.input("Dict"), 0, 0, 128)
    return e.gather(e.concat([e.mul(table, -1), table], 0), e.add(e.indices(op.input()), 128), 0)


@lowers("quantize_linear", "dequantize_linear", output="Y", ignoring=_TRAINING)
def _linear(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    """Paddle's kernels never read the zero point."""
    x, scale, axis, levels = op.input(), op.input("Scale"), op.integer("quant_axis", 0), _levels(op)
    op.skip("ZeroPoint", *_STATISTICS)
    op.integer("round_type", 0)
    for name, bounds in {"qmin": (-levels - 1, -levels), "qmax": (levels,)}.items():
        if op.integer(name, bounds[0]) not in bounds:
            raise op.refuse(name)
    if not op.flag("only_observer"):
        spread = _read_scale(e, op, "Scale", x, op.wrap(axis, x.rank) if axis >= 0 else None)
        x = _quantised(e, op, x, spread) if op.type == "quantize_linear" else _dequantised(e, x, spread, levels)
    return {"Y": x, "OutScale": _stored_scale(op) or scale}
