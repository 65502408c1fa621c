"""ONNX's random numbers, which numpy draws on every run."""

import numpy as np

from ....ops.tensor.calls import Random
from ...graph.ir import Value
from ..emit import Emitter
from ..foreign import noise
from .op import OnnxOp, lowers

_NORMAL, _UNIFORM = "standard_normal", "random"


def _numbers(e: Emitter, op: OnnxOp, draw: str, like: Value | None) -> Value:
    """A seed fixes the series of runs that follow a load."""
    seed = int(np.float32(op.real("seed", 0)).view(np.uint32)) if op.has("seed") else None
    sizes = e.shape(like) if like else op.integers("shape")
    return noise(e, Random(draw, {"dtype": np.float32}, np.dtype(np.float32), seed, continues=True), sizes)


def _drawn(e: Emitter, op: OnnxOp, draw: str, scale: float, shift: float) -> Value:
    like = op.input() if op.type.endswith("Like") else None
    drawn = _numbers(e, op, draw, like)
    return e.cast(e.add(e.mul(drawn, scale), shift), op.dtype("dtype", like.dtype if like else np.float32))


@lowers("RandomNormal", "RandomNormalLike", attrs="dtype mean scale seed shape", own_types=True)
def _normal(e: Emitter, op: OnnxOp) -> Value:
    return _drawn(e, op, _NORMAL, op.real("scale", 1), op.real("mean", 0))


@lowers("RandomUniform", "RandomUniformLike", attrs="dtype high low seed shape", own_types=True)
def _uniform(e: Emitter, op: OnnxOp) -> Value:
    return _drawn(e, op, _UNIFORM, op.real("high", 1) - op.real("low", 0), op.real("low", 0))


@lowers("Bernoulli", attrs="dtype seed", since=15, own_types=True)
def _bernoulli(e: Emitter, op: OnnxOp) -> Value:
    """The input is the chance of a 1."""
    chances = op.input()
    ones = e.binary("less", _numbers(e, op, _UNIFORM, chances), e.cast(chances, np.float32))
    return e.cast(ones, op.dtype("dtype", chances.dtype))


@lowers("Dropout", attrs="ratio seed", since=7)
def _dropout(e: Emitter, op: OnnxOp) -> list[Value]:
    """In training mode, the mask is the one that the standard's reference draws from the same seed."""
    x, ratio, training = op.input(), op.optional(1), op.optional(2)
    if training is None or (training.const is not None and not training.const.any()):
        return [x, e.full(e.shape(x), 1, bool if op.opset >= 10 else x.dtype)]
    seed = op.integer("seed") % 2**32 if op.has("seed") else None
    dropped = e.where(training, e.cast(ratio or e.graph.constant(0.5), np.float64), 0)
    drawn = noise(e, Random("uniform", {}, dropped.dtype, seed, is_legacy=True), e.shape(x))
    kept = e.binary("less_equal", dropped, drawn)
    return [e.mul(e.mul(x, e.cast(kept, x.dtype)), e.cast(e.div(1, e.sub(1, dropped)), x.dtype)), kept]
