"""The tables that ONNX's spectrograms are made with: tapering windows and mel filters."""

from math import pi

import numpy as np

from ...graph.ir import Value
from ..emit import Emitter
from .op import OnnxOp, lowers

_MEL_CORNER = 700  # Hz


def _real(e: Emitter, op: OnnxOp, index: int, dtype: type = np.float64) -> Value:
    return e.reshape(e.cast(op.input(index), dtype), [])


def _cosine_weights(op: OnnxOp) -> tuple[float, ...]:
    """Of the cosines that make 0, 1 and 2 turns over the window."""
    if op.type == "HammingWindow":
        alpha, beta = (0.54, 0.46) if op.opset >= 29 else (25 / 46, 21 / 46)
        return op.real("alpha", alpha), -op.real("beta", beta)
    return (0.5, -0.5) if op.type == "HannWindow" else (0.42, -0.5, 0.08)


@lowers("BlackmanWindow", "HannWindow", attrs="output_datatype periodic", since=17)
@lowers("HammingWindow", attrs="alpha beta output_datatype periodic", since=17)
def _window(e: Emitter, op: OnnxOp) -> Value:
    length, (level, *weights) = op.size(0), _cosine_weights(op)
    period = e.add(_real(e, op, 0, np.float32), 0 if op.flag("periodic", True) else -1)
    angles = e.mul(e.count_up(length, np.float32), e.div(2 * pi, period))
    y = e.full([length], level, np.float32)
    for turns, weight in enumerate(weights, 1):
        y = e.add(y, e.mul(e.unary("cos", e.mul(angles, turns)), weight))
    return e.cast(y, op.dtype("output_datatype", np.float32))


@lowers("MelWeightMatrix", attrs="output_datatype", since=17, own_types=True)
def _mel_filters(e: Emitter, op: OnnxOp) -> Value:
    """Each filter is a triangle between the bins at which its neighbours peak. Those are evenly spaced in mels."""
    filters, bins = op.size(0), e.compute("add", e.compute("div", op.size(1), 2), 1)
    low, high = (e.add(_real(e, op, index), _MEL_CORNER) for index in (3, 4))
    shares = e.div(e.count_up(e.compute("add", filters, 2), np.float64), e.add(_real(e, op, 0), 2))
    hertz = e.sub(e.mul(e.binary("pow", e.div(high, low), shares), low), _MEL_CORNER)
    places = e.div(e.mul(hertz, e.add(_real(e, op, 1), 1)), _real(e, op, 2))
    peaks = e.cast(e.cast(places, np.int64), np.float32)
    left, peak, right = (e.slice(peaks, 0, at, e.compute("add", filters, at)) for at in range(3))
    offsets = e.sub(e.unsqueeze(e.count_up(bins, np.float32), 1), peak)
    reach = e.where(e.binary("less", offsets, 0), e.sub(peak, left), e.sub(right, peak))
    heights = e.sub(1, e.div(e.unary("abs", offsets), e.binary("max", reach, 1)))
    return e.cast(e.binary("max", heights, 0), op.dtype("output_datatype", np.float32))
