"""Paddle's random numbers, which numpy draws on every run. They have Paddle's distribution, not its values."""

from typing import Any

import numpy as np

from ....ops.tensor.calls import Random
from ...graph.ir import Value
from ..emit import Emitter
from ..foreign import noise
from .op import PaddleOp, lowers


def _drawn(e: Emitter, op: PaddleOp, method: str, **keywords: Any) -> Value:
    """As in Paddle, a seed other than 0 gives the same numbers on every run."""
    sizes, seed = op.sizes("shape", [], "ShapeTensor", "ShapeTensorList"), op.integer("seed", 0) % 2**32
    dtype = op.dtype("dtype", np.int64 if op.type == "randint" else np.float32)
    if op.type.endswith("_like"):
        like = op.input("Input")
        sizes[op.axis("output_dim_idx", len(sizes), 0)] = e.size(like, op.axis("input_dim_idx", like.rank, 0))
    return noise(e, Random(method, keywords, np.dtype(dtype), seed or None), sizes)


@lowers("gaussian_random", "gaussian_random_batch_size_like")
def _gaussian(e: Emitter, op: PaddleOp) -> Value:
    normal = _drawn(e, op, "standard_normal")
    return e.add(e.mul(normal, op.real("std", 1)), op.real("mean", 0))


@lowers("uniform_random", "uniform_random_batch_size_like", ignoring=("diag_step", "diag_val"))
def _uniform(e: Emitter, op: PaddleOp) -> Value:
    if op.integer("diag_num", 0):
        raise op.refuse("diag_num")
    low, high = op.real("min", -1), op.real("max", 1)
    return e.add(e.mul(_drawn(e, op, "random", dtype=np.float32), high - low), low)


@lowers("randint")
def _randint(e: Emitter, op: PaddleOp) -> Value:
    low, high = op.integer("low", 0), op.integer("high")
    if high <= low:
        raise op.refuse("high")
    return _drawn(e, op, "integers", low=low, high=high)
