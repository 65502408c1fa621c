"""Ops that normalise along an axis."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..base.registry import LARGEST_GAIN, Attrs, Case, Folding, Operand, always, case, f32, on_float32, op, within_rows
from ..base.stacking import along_own_axis, each_vector
from ._normalize import LayerNorm, RmsNorm, Softmax


@op(
    Softmax,
    native=on_float32,
    folding=Folding.FUNCTION,
    rows=within_rows,
    keeps_scale=True,
    drowns=True,
    stacks=along_own_axis,
)
def softmax(x: np.ndarray, *, axis: int) -> np.ndarray:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


@softmax.cases
def _short_and_long_axes() -> Iterator[Case]:
    for length in (1, 2, 7, 16, 40, 131):
        for axis, shape in [(1, (37, length)), (1, (3, length, 21)), (0, (length, 2))]:
            yield case(f32(*shape, scale=30), axis=axis)
    yield case(np.array([[-np.inf, 0, 1] * 7, [-1e30] * 21], np.float32), axis=1)
    yield case(f32(1, 2, 200, 300), axis=1)
    yield case(f32(2, 40, 6625, scale=5), axis=2)


def _may_have_huge_gain(operands: Sequence[Operand], attrs: Attrs) -> bool:
    scale = operands[1].const
    return scale is None or attrs["epsilon"] < LARGEST_GAIN**-2 or float(np.abs(scale).max(initial=0)) > LARGEST_GAIN


@op(
    LayerNorm,
    native=on_float32,
    weights=(1, 2),
    folding=Folding.FUNCTION,
    rows=always,
    keeps_scale=True,
    magnifies=_may_have_huge_gain,
    moderate=always,
    stacks=each_vector,
)
def layer_norm(x: np.ndarray, scale: np.ndarray, shift: np.ndarray, *, epsilon: float) -> np.ndarray:
    """Over the last axis; scale and shift are vectors of its length."""
    if not x.size:  # numpy would warn
        return x
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + epsilon) * scale + shift


@layer_norm.cases
def _lengths() -> Iterator[Case]:
    for rows, length in [(3, 1), (3, 5), (3, 16), (240, 120), (128, 384)]:
        yield case(f32(rows, length) + 10, f32(length), f32(length, scale=2), epsilon=1e-5)


@op(
    RmsNorm,
    native=on_float32,
    weights=(1,),
    folding=Folding.FUNCTION,
    keeps_scale=True,
    magnifies=_may_have_huge_gain,
    moderate=always,
    stacks=each_vector,
)
def rms_norm(x: np.ndarray, scale: np.ndarray, *, epsilon: float) -> np.ndarray:
    """Over the last axis; scale is a vector of its length."""
    if not x.size:  # numpy would warn
        return x
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * scale


@rms_norm.cases
def _rows() -> Iterator[Case]:
    for rows, length in [(3, 1), (3, 5), (1, 576), (240, 120)]:
        yield case(f32(rows, length) + 1, f32(length), epsilon=1e-5)
    yield case(np.zeros((2, 1, 20), np.float32), f32(20), epsilon=1e-5)
