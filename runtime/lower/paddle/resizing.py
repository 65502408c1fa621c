"""Paddle's image interpolation."""

from typing import Any

from ....ops.resize import resize
from ...ir import Value
from ..emit import Emitter, Size
from .op import PaddleOp, lowers


@lowers("nearest_interp", "nearest_interp_v2", "bilinear_interp", "bilinear_interp_v2", ignoring=("out_d",))
def _interpolate(e: Emitter, op: PaddleOp) -> Value:
    planar = op.is_planar("data_layout")
    x = e.to_nhwc(op.input(), planar)
    mode = op.choice("interp_method", {"nearest": "nearest", "bilinear": "linear"}, op.type.partition("_")[0])
    centred = op.integer("align_mode", 1) == 0 and mode == "linear"
    mapping = "corners" if op.flag("align_corners", True) else "half_pixel" if centred else "asymmetric"
    attrs: dict[str, Any] = {"mode": mode, "mapping": mapping}

    # In order of precedence: sizes in tensors, a factor, sizes in attributes.
    fixed: list[Size] = [op.integer("out_h", -1), op.integer("out_w", -1)]
    factor = _factor(op)
    sizes = op.tensor_sizes("SizeTensor", "OutSize") or ([] if factor else fixed)
    if not sizes:
        attrs["factor"] = factor
    elif len(sizes) != 2 or any(isinstance(n, int) and n < 1 for n in sizes):
        raise op.error("needs a positive scale, or a positive height and width")
    if factor and op.type.endswith("_v2") and not op.inputs("SizeTensor"):
        attrs["step"] = (1 / factor[0], 1 / factor[1])
    return e.from_nhwc(e.graph.add(resize, x, *sizes, **attrs), planar)


def _factor(op: PaddleOp) -> tuple[float, float] | None:
    factors, tensor = op.numbers("scale"), op.optional("Scale")
    if tensor:
        if tensor.const is None:
            raise op.error("Scale must be known at load, but is computed from the model's inputs")
        factors = tensor.const.ravel().tolist()
    if len(factors) > 2:
        raise op.refuse("scale")
    return (float(factors[0]), float(factors[-1])) if factors and min(factors) > 0 else None
