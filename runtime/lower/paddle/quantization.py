"""Paddle's simulated quantisation: floats that are rounded to a grid, and weights that are stored as integers.

These ops always act as at inference: they never update a scale.
"""

import numpy as np

from ...graph.ir import Value
from ..emit import Emitter, Operand
from .op import PaddleOp, lowers
from .padding import pad_constant

_TRAINING = ("moving_rate", "window_size")
_STATISTICS = ("InAccum", "InState", "Iter")


def stored_weight(e: Emitter, op: PaddleOp, slot: str, x: Value, channel_axis: int) -> Value:
    """A product's weight, in x's dtype. One that is stored as integers may have its scales in an attribute."""
    w = op.input(slot, least_rank=1)
    if x.dtype.kind != "f" or w.dtype not in (np.int8, np.int16):
        return w
    scales = op.numbers(f"{op.desc.inputs[slot][0]}_quant_scale") or [1]
    return e.mul(e.cast(w, x.dtype), e.along(e.tensor(np.array(scales), x.dtype), channel_axis % w.rank, w.rank))


def _levels(op: PaddleOp, bits: int | None = None) -> int:
    """On each side of zero."""
    bits = op.integer("bit_length", 8) if bits is None else bits
    if not 1 <= bits <= 32:
        raise op.error(f"cannot quantise to {bits} bits")
    return 2 ** (bits - 1) - 1


def _spread(e: Emitter, scale: Value, x: Value, axis: int | None) -> Value:
    """One scale for each index of an axis, or else the first for all."""
    if axis is None:
        return e.reshape(e.slice(e.along(scale, 0, 1), 0, 0, 1), [])
    return e.along(scale, axis, x.rank)


def _clamped(e: Emitter, x: Value, bound: Value) -> Value:
    if bound.const is not None and bound.const.size == 1:
        return e.unary("clamp", x, -bound.const.item(), bound.const.item())
    return e.binary("min", e.binary("max", x, e.mul(bound, -1)), bound)


def _quantised(e: Emitter, op: PaddleOp, x: Value, scale: Value) -> Value:
    """Scales before it clamps, which gives the same numbers and lets a product absorb the scaling."""
    levels, rounding = _levels(op), op.integer("round_type", 0 if op.type == "quantize_linear" else 1)
    if rounding not in (0, 1):
        raise op.refuse("round_type")
    factor = e.mul(e.div(1, e.where(e.binary("less_equal", scale, 1e-30), e.add(scale, 1e-6), scale)), levels)
    if rounding == 0:
        return e.unary("round_even", e.unary("clamp", e.mul(x, factor), -levels - 1.0, levels))
    # 1.x rounds whole vectors to even, and only the few elements left over away from zero.
    kind = "round_away" if op.program.written_since(2) else "round_even"
    return e.unary(kind, _clamped(e, e.mul(x, factor), e.mul(scale, factor)))


def _dequantised(e: Emitter, x: Value, scale: Value, levels: Operand) -> Value:
    return e.mul(e.cast(x, scale.dtype), e.div(scale, levels))


def _on_grid(e: Emitter, op: PaddleOp, x: Value, scale: Value) -> Value:
    y = _quantised(e, op, x, scale)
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
        scale = _spread(e, stored, x, kept)
    return {"Out": _on_grid(e, op, x, scale), "OutScale": e.along(scale, 0, 1)}


def _stored_scale(op: PaddleOp) -> Value | None:
    """What the output OutScale already holds, as a weight."""
    held = op.scope.get(op.desc.outputs.get("OutScale", [""])[0])
    return held if isinstance(held, Value) else None


@lowers("fake_quantize_range_abs_max", "fake_quantize_moving_average_abs_max", ignoring=_TRAINING)
@lowers("fake_quantize_dequantize_moving_average_abs_max", ignoring=_TRAINING)
def _by_learned_range(e: Emitter, op: PaddleOp) -> dict[str, Value]:
    x, scale = op.input(), op.input("InScale")
    op.skip(*_STATISTICS)
    return {"Out": _on_grid(e, op, x, _spread(e, scale, x, None)), "OutScale": _stored_scale(op) or scale}


@lowers("moving_average_abs_max_scale", output="", ignoring=_TRAINING)
def _observe(e: Emitter, op: PaddleOp) -> None:
    op.skip(*_STATISTICS)
    op.scope.update(zip(op.desc.outputs.get("Out", []), op.with_lod("X")))


@lowers("fake_dequantize_max_abs", "dequantize_abs_max")
def _dequantize(e: Emitter, op: PaddleOp) -> Value:
    x = op.input()
    return _dequantised(e, x, _spread(e, op.input("Scale"), x, None), op.real("max_range"))


@lowers("fake_channel_wise_dequantize_max_abs")
def _dequantize_channels(e: Emitter, op: PaddleOp) -> Value:
    """With one scale x is a weight. With two it is a product, and the second is that of the other operand."""
    x, (scale, *other), bits = op.input(), op.several("Scales"), op.integers("quant_bits", [8])
    if len(bits) < 1 + bool(other):
        raise op.refuse("quant_bits")
    weight_axis, product_axis = op.integer("quant_axis", 0), max(op.integer("x_num_col_dims", 1), 1)
    scale, levels = _spread(e, scale, x, op.wrap(product_axis if other else weight_axis, x.rank)), _levels(op, bits[0])
    if other:
        scale, levels = e.mul(scale, _spread(e, other[0], x, None)), levels * _levels(op, bits[1])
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
    spread = _spread(e, scale, x, op.wrap(axis, x.rank) if axis >= 0 else None)
    if not op.flag("only_observer"):
        x = _quantised(e, op, x, spread) if op.type == "quantize_linear" else _dequantised(e, x, spread, levels)
    return {"Y": x, "OutScale": _stored_scale(op) or scale}
