"""The layer norms that ONNX Runtime's optimiser fuses with a residual sum, or with a transformer's embeddings."""

from collections.abc import Callable

import numpy as np

from ...graph.ir import Value
from ..quantized import dequantize
from .fused_layers import with_bias
from .op import OnnxOp, lowers
from .quantization import read_bytes, read_scale, read_zero, require_fit
from .sizes import Tracer

_EPSILON = 1e-12


@lowers("SimplifiedLayerNormalization", attrs="axis epsilon stash_type")
def _rms_norm(e: Tracer, op: OnnxOp) -> Value:
    """ONNX Runtime puts this op in the standard's domain."""
    return op.part("RMSNormalization", 0, 1)


@lowers("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization", attrs="epsilon")
def _skip_norm(e: Tracer, op: OnnxOp) -> list[Value]:
    """The fourth output is the sum. The two before it are for training."""
    if op.wants(1) or op.wants(2):
        raise op.error("the outputs mean and inv_std_var are not supported")
    x, is_rms = op.input(rank=range(2, 4)), "Simplified" in op.type
    width, skip = e.size(x, x.rank - 1), op.input(1, range(2, x.rank + 1))
    skip = op.shaped(1, *[None] * (skip.rank - 1), width)
    total = e.add(with_bias(e, op, x, 3 if is_rms else 4), skip)
    kind, epsilon = "RMSNormalization" if is_rms else "LayerNormalization", op.real("epsilon", _EPSILON)
    y = op.part(kind, total, op.shaped(2, width), epsilon=epsilon)
    return [y if is_rms else with_bias(e, op, y, 3), total, total, total]


def _embedded(
    e: Tracer, op: OnnxOp, as_floats: Callable[[int, Value], Value], positions: Value | None = None
) -> list[Value]:
    """The norm, the length of each sequence and the sum. `as_floats` takes an input's index, and all or part of it."""
    ids, width = op.input(rank=2), e.size(op.input(2, 2), 1)
    batch, tokens = e.shape(ids)

    def rows(index: int, picked: Value) -> Value:
        return as_floats(index, e.gather(op.shaped(index, None, width), picked, 0))

    total = e.add(rows(2, ids), rows(3, positions or e.count_up(tokens)))
    if op.optional(1) or op.optional(4):
        total = e.add(total, rows(4, op.shaped(1, batch, tokens)))
    scale, shift = (as_floats(index, op.shaped(index, width)) for index in (5, 6))
    y = op.part("LayerNormalization", total, scale, shift, epsilon=op.real("epsilon", _EPSILON))
    if not op.optional(7):
        return [y, e.full([batch], 0, np.int32), total]
    kept = e.cast(e.binary("equal", op.shaped(7, batch, tokens), 1), np.int32)
    return [y, e.reshape(e.reduce("sum", kept, [1]), [batch]), total]


@lowers("com.microsoft.EmbedLayerNormalization", attrs="epsilon mask_index_type")
def _embed(e: Tracer, op: OnnxOp) -> list[Value]:
    op.within("mask_index_type", range(2), 1)  # 0 says only that nothing reads the lengths
    positions = op.optional(8) and op.shaped(8, None, e.size(op.input(rank=2), 1))
    return _embedded(e, op, lambda index, x: x, positions)


@lowers("com.microsoft.QEmbedLayerNormalization", attrs="epsilon mask_index_type")
def _embed_bytes(e: Tracer, op: OnnxOp) -> list[Value]:
    """Inputs 2 to 6 are bytes, whose scales are inputs 8 to 12, and whose zero points follow those."""

    def as_floats(index: int, x: Value) -> Value:
        require_fit(op, read_bytes(op, index), None, index + 6, index + 11)
        grid = e.cast(read_scale(op, index + 6), np.float32), read_zero(e, op, index + 11, x)
        return dequantize(e, x, *(e.reshape(number, []) for number in grid))

    op.within("mask_index_type", range(2), 1)
    return _embedded(e, op, as_floats)[:2]
