"""ONNX's Resize. What the resizing kernel cannot do is a weighted sum of gathers, one axis at a time."""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from ....ops.image.resize import moves_words, resize
from ....ops.quantized.grids import BYTES
from ...graph.ir import Value
from ..checks import side_by_side
from ..control import branch
from ..emit import Emitter, Size, dim_of
from ..quantized import dequantize, quantize, signed_as, unsigned
from .op import OnnxOp, lowers
from .sizes import Tracer

_MAPPINGS = (
    "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_half_pixel_for_nn "
    "tf_crop_and_resize"
)
_ROUNDINGS = "round_prefer_floor round_prefer_ceil floor ceil"
_BY_DIRECTION = "by_direction"  # ONNX Runtime's rounding before opset 11: up where an axis shrinks, and else down
_TIE = 1e-6  # how near to a half ONNX Runtime takes for one
_MOST_REPEATS = 40  # in float32, 41 * (1 / 41) is below 1
# The kernel's name for each mapping that it has, by the rounding of nearest, or by "linear".
_NATIVE = {
    ("floor", "asymmetric"): "asymmetric",
    (_BY_DIRECTION, "asymmetric"): "asymmetric",
    # Nearest uses the kernel only to repeat pixels, and then these have no ties to round.
    **{
        (rounding, mapping): "asymmetric"
        for rounding in ("round_prefer_floor", "round_prefer_ceil")
        for mapping in ("half_pixel", "pytorch_half_pixel")
    },
    ("linear", "asymmetric"): "asymmetric",
    ("linear", "pytorch_half_pixel"): "half_pixel",
    ("linear", "half_pixel"): "half_pixel",
    ("linear", "align_corners"): "corners",
}


@dataclass(eq=False, repr=False)
class _Axis:
    """The Values are float32 vectors of one element."""

    length: Size
    count: Size
    scale: Value
    crop: tuple[Value, Value] | None
    by_scale: bool  # or else the scale is count / length


def _real(e: Emitter, n: Size) -> Value:
    return e.cast(e.pack([n]), np.float32)


def _is_modern(op: OnnxOp) -> bool:
    return op.type == "Resize" and op.opset >= 11


def _mapping(op: OnnxOp) -> str:
    return op.word("coordinate_transformation_mode", _MAPPINGS) if _is_modern(op) else "asymmetric"


def _method(op: OnnxOp) -> str:
    """One of "linear", "cubic" and the roundings of nearest."""
    mode = op.word("mode", "nearest linear cubic")
    return mode if mode != "nearest" else op.word("nearest_mode", _ROUNDINGS) if _is_modern(op) else _BY_DIRECTION


def _policy(op: OnnxOp) -> str:
    """How one scale is picked from those that the sizes imply, if one is."""
    return op.choice("keep_aspect_ratio_policy", {"stretch": "", "not_larger": "min", "not_smaller": "max"}, "stretch")


def _read_axes(e: Emitter, op: OnnxOp) -> dict[int, _Axis]:
    """Those that may change."""
    x, given = op.input(), [op.optional(index) for index in ((1, 2, 3) if _is_modern(op) else (2, 1, 3))]
    crop, scales, sizes = (each if each and 0 not in each.dims else None for each in given)
    if op.has("scales"):
        scales = e.graph.constant(op.listed("scales", float), np.float32)
    axes = op.axes(x.rank, range(x.rank))
    lengths = [e.size(x, axis) for axis in axes]

    def elements(vector: Value, count: int) -> list[Value]:
        vector = e.require_size(e.flatten(e.cast(vector, np.float32), 0, vector.rank), 0, count)
        return [e.slice(vector, 0, index, index + 1) for index in range(count)]

    policy = _policy(op)
    if sizes:
        counts = e.unpack(sizes)
        pairs = side_by_side(e, sizes=counts, axes=lengths)
        factors = [e.div(_real(e, count), _real(e, length)) for count, length in pairs]
        if policy:
            factors = [e.reduce(policy, e.concat(factors, 0), [0])] * len(axes)
    elif scales:
        factors = elements(scales, len(axes))
    else:
        raise op.error("needs either scales or sizes")
    crops: list[Any] = [None] * len(axes)
    if crop and _mapping(op) == "tf_crop_and_resize":
        bounds = elements(crop, 2 * len(axes))
        crops = list(zip(bounds, bounds[len(axes) :]))
    found, by_scale = {}, bool(policy or not sizes)
    for index, (axis, length, scale) in enumerate(zip(axes, lengths, factors)):
        ends_empty = not by_scale and counts[index] == 0
        if scale.const is not None and not ends_empty and not 0 < scale.const.item() < np.inf:
            raise op.error(f"a scale must be positive and finite, got {scale.const.item()}")
        if scale.const is not None and scale.const.item() == 1:
            count = length
        elif by_scale:
            (count,) = e.unpack(e.cast(e.add(e.mul(_real(e, length), scale), 0.5 if sizes else 0), np.int64))
        else:
            count = counts[index]
        kept = count == length if by_scale else dim_of(count) == x.dims[axis]
        if crops[index] or not kept or (by_scale and (scale.const is None or scale.const.item() != 1)):
            found[axis] = _Axis(length, count, scale, crops[index], by_scale)
    return found


def _natively(e: Tracer, op: OnnxOp, x: Value, plane: dict[int, _Axis]) -> Value | None:
    """x is NHWC, and `plane` has either or both of its axes 1 and 2."""
    method, mapping, axes = _method(op), _mapping(op), [plane.get(1), plane.get(2)]
    if op.flag("antialias") or any(axis.crop for axis in plane.values()):
        return None
    if x.dtype == np.int8:
        y = _natively(e, op, unsigned(e, x), plane)
        return y and signed_as(e, y, x.dtype)
    if x.dtype != np.float32 and not moves_words(x, {"mode": op.word("mode", "nearest linear cubic")}):
        return None
    scales = [axis.scale.const if axis else np.ones(1) for axis in axes]
    factor = tuple(float(scale.item()) for scale in scales if scale is not None)
    by_scale, native = next(iter(plane.values())).by_scale, _NATIVE.get((method, mapping))
    if not native or (by_scale and (len(factor) < 2 or _policy(op))):
        return None
    attrs: dict[str, Any] = {"mode": "linear" if method == "linear" else "nearest", "mapping": native}
    sizes = [axis.count if axis else e.size(x, index) for index, axis in enumerate(axes, 1)]
    if by_scale:
        attrs |= {"factor": factor, "step": tuple(1 / f for f in factor)}

    def kernel() -> list[Value]:
        return [e.graph.add(resize, x, *([] if by_scale else sizes), **attrs)]

    if method != "linear":
        # The kernel multiplies by a step where ONNX divides by a scale, so at other scales a tie may fall differently.
        fits = reduce(partial(e.binary, "and"), [_is_repetition(e, axis) for axis in plane.values()])
    elif mapping == "half_pixel" and not (len(factor) == 2 and min(factor) >= 1):
        # The kernel takes a lone output pixel from the first, as only pytorch_half_pixel does.
        fits = e.binary("not_equal", e.compute("min", *sizes), 1)
    else:
        return kernel()[0]
    return branch(e, fits, kernel, lambda: [_by_gathers(Tracer(e.graph, e), op, x, plane)])[0]


def _is_repetition(e: Emitter, axis: _Axis) -> Value:
    return e.binary("equal", axis.scale, e.binary("min", e.unary("floor", axis.scale), _MOST_REPEATS))


def _sources(e: Emitter, mapping: str, axis: _Axis) -> Value:
    """Where each output pixel lies in the input."""
    index, length, count = e.count_up(axis.count, np.float32), _real(e, axis.length), _real(e, axis.count)
    last, several = e.sub(length, 1), e.binary("less", 1, count)
    if mapping == "asymmetric":
        return e.div(index, axis.scale)
    if mapping in ("align_corners", "tf_crop_and_resize"):
        start, stop = axis.crop or (_real(e, 0), _real(e, 1))
        spread = e.add(e.div(e.mul(index, e.mul(e.sub(stop, start), last)), e.sub(count, 1)), e.mul(start, last))
        return e.where(
            several, spread, 0 if mapping == "align_corners" else e.mul(e.add(start, stop), e.mul(last, 0.5))
        )
    centre = e.div(e.add(index, 0.5), axis.scale)
    if mapping == "tf_half_pixel_for_nn":
        return centre
    if mapping == "half_pixel_symmetric" and axis.by_scale:
        exact = e.mul(length, axis.scale)  # the count before it was rounded
        centre = e.add(centre, e.mul(e.mul(length, 0.5), e.sub(1, e.div(count, exact))))
    return e.where(several, e.sub(centre, 0.5), 0) if mapping == "pytorch_half_pixel" else e.sub(centre, 0.5)


def _cubic(e: Emitter, distance: Value, a: float) -> Value:
    """Keys's cubic, for distances up to 2."""
    near = e.add(e.mul(e.sub(e.mul(distance, a + 2), a + 3), e.mul(distance, distance)), 1)
    far = e.mul(e.sub(e.mul(e.add(e.mul(e.sub(distance, 5), distance), 8), distance), 4), a)
    return e.where(e.binary("less", distance, 1), near, far)


def _blended(e: Emitter, op: OnnxOp, x: Value, index: int, axis: _Axis, sources: Value) -> Value:
    radius, last = 1 if _method(op) == "linear" else 2, e.sub(_real(e, axis.length), 1)
    # Against aliasing, the filter widens as the image shrinks.
    shrink = e.binary("min", axis.scale, 1) if op.flag("antialias") else _real(e, 1)
    (reach,) = e.unpack(e.cast(e.unary("ceil", e.div(radius, shrink)), np.int64))
    offsets = e.sub(e.count_up(e.compute("mul", reach, 2), np.float32), e.sub(_real(e, reach), 1))
    sources = e.unsqueeze(sources, 1)
    positions = e.add(e.unary("floor", sources), offsets)
    distance = e.binary("min", e.mul(e.unary("abs", e.sub(positions, sources)), shrink), radius)
    weights = e.sub(1, distance) if radius == 1 else _cubic(e, distance, op.real("cubic_coeff_a", -0.75))
    inside = e.binary("min", e.binary("max", positions, 0), last)
    if op.flag("exclude_outside"):
        weights = e.where(e.binary("equal", positions, inside), weights, 0)
    weights = e.cast(e.div(weights, e.reduce("sum", weights, [1])), x.dtype)
    terms = e.mul(e.gather(x, e.cast(inside, np.int64), index), e.unsqueeze(weights, 2, x.rank - 1 - index))
    return e.squeeze(e.reduce("sum", terms, [index + 1]), [index + 1])


def _nearest(e: Emitter, rounding: str, x: Value, index: int, axis: _Axis, sources: Value) -> Value:
    positions = e.unary("ceil" if rounding == "ceil" else "floor", sources)
    if rounding == _BY_DIRECTION:
        positions = e.where(e.binary("less", axis.scale, 1), e.unary("ceil", sources), positions)
    elif rounding.startswith("round"):
        past_half = e.sub(e.sub(sources, positions), 0.5)
        positions = e.add(positions, e.less(_TIE if rounding == "round_prefer_floor" else -_TIE, past_half, np.float32))
    positions = e.cast(positions, np.int64)
    return e.gather(x, e.binary("min", e.binary("max", positions, 0), e.compute("sub", axis.length, 1)), index)


def _by_gathers(e: Emitter, op: OnnxOp, x: Value, axes: dict[int, _Axis]) -> Value:
    method = _method(op)
    blends, beyond = method in ("linear", "cubic"), []
    if blends and x.dtype == bool:
        raise op.error(f"mode {method!r} needs numbers, got {x}")
    y = e.cast(x, np.float32) if blends and x.dtype.kind != "f" else x
    for index, axis in axes.items():
        sources = _sources(e, _mapping(op), axis)
        y = _blended(e, op, y, index, axis, sources) if blends else _nearest(e, method, y, index, axis, sources)
        if axis.crop:
            outside = e.binary(
                "or", e.binary("less", sources, 0), e.binary("less", e.sub(_real(e, axis.length), 1), sources)
            )
            beyond.append(e.along(outside, index, x.rank))
    for outside in beyond:
        y = e.where(outside, op.real("extrapolation_value", 0), y)
    if y.dtype != x.dtype:
        limits = np.iinfo(x.dtype)
        y = e.cast(e.unary("round_even", e.unary("clamp", y, float(limits.min), float(limits.max))), x.dtype)
    return y


@lowers("Upsample", attrs="mode scales", since=7)
@lowers(
    "Resize",
    attrs="antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
    "keep_aspect_ratio_policy mode nearest_mode",
)
def _resize(e: Tracer, op: OnnxOp) -> Value:
    x, axes = op.input(), _read_axes(e, op)
    if x.dtype in BYTES and _method(op) in ("linear", "cubic"):
        grid = e.tensor(1, np.float32), e.tensor(0, x.dtype)
        return quantize(e, _resized(e, op, dequantize(e, x, *grid), axes), *grid)
    return _resized(e, op, x, axes)


def _resized(e: Tracer, op: OnnxOp, x: Value, axes: dict[int, _Axis]) -> Value:
    planar = not axes.keys() <= {1, 2} or 1 not in axes
    plane = {index - planar: axis for index, axis in axes.items() if index - planar in (1, 2)}
    if x.rank == 4 and plane and (y := _natively(e, op, e.to_nhwc(x, planar), plane)):
        x, axes = e.from_nhwc(y, planar), {index: axis for index, axis in axes.items() if index - planar not in plane}
    return _by_gathers(e, op, x, axes)
