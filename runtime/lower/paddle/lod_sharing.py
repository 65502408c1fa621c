"""Which ops hand an input's LoD on to their output, as Paddle 1.8.5 and 2.6.2 were seen to.

Most do, from their first data input, so the tables list the others. Handing on adds no node, and the few nodes made
here are dropped unless something reads the offsets.
"""

from collections.abc import Callable
from math import prod

import numpy as np

from ...graph.ir import Value
from ..emit import END, Emitter, Size
from ..values import Lod, lod_of, rows_of
from .op import PaddleOp


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_REDUCTIONS = _names("reduce_sum reduce_mean reduce_max reduce_min reduce_prod reduce_all reduce_any")
_NEVER = _names(
    """
    arg_max arg_min bicubic_interp bicubic_interp_v2 bilinear_interp bilinear_interp_v2 channel_shuffle conv2d_transpose
    conv3d_transpose crop crop_tensor depthwise_conv2d_transpose dot expand_as expand_as_v2
    fill_constant_batch_size_like isfinite isfinite_v2 isinf isinf_v2 isnan isnan_v2 linear_interp linear_interp_v2
    masked_select max_pool2d_with_index maxout mean meshgrid multiplex nearest_interp nearest_interp_v2 norm p_norm
    pixel_shuffle pixel_unshuffle shape share_data shuffle_channel size take_along_axis transpose transpose2
    trilinear_interp trilinear_interp_v2 unique unstack where_index
    beam_search crf_decoding ctc_align cudnn_lstm gather_tree gru_unit lstm_unit rnn sequence_expand sequence_mask
    sequence_pad sequence_pool sequence_scatter viterbi_decode
    """
)
# Paddle rewrote its shape rules in 2.3, and these changed sides.
_ONLY_BEFORE = _REDUCTIONS | _names("abs conv2d conv3d depthwise_conv2d matmul_v2")
_ONLY_SINCE = _names("gather reverse scatter")
# These hand it on whatever becomes of the rows. An op in no table does only if its rows are provably the input's.
_ALWAYS = _names(
    """
    bitwise_and bitwise_or bitwise_xor bmm concat cos_sim elementwise_add elementwise_div elementwise_floordiv
    elementwise_max elementwise_min elementwise_mod elementwise_mul elementwise_pow elementwise_sub equal gather
    gather_nd greater_equal greater_than index_select less_equal less_than logical_and logical_or logical_xor matmul
    matmul_v2 minus not_equal stack strided_slice sum unbind where
    """
)
_RESHAPES = _names("reshape reshape2")
_DATA_SLOTS = ("X", "Input", "Ids", "Logits", "In")
_OWN_SLOT = {"index_sample": "Index"}


def shared_lod(e: Emitter, op: PaddleOp, slot: str, output: Value) -> Lod:
    """The LoD of an output in `slot` whose lowering gave it none."""
    source = _OWN_SLOT.get(op.type) or next((name for name in _DATA_SLOTS if op.desc.inputs.get(name)), "")
    lod, rewritten = op.lod(source), op.program.written_since(2, 3)
    if not lod or not output.rank or op.type in _NEVER or op.type in (_ONLY_BEFORE if rewritten else _ONLY_SINCE):
        return ()
    x = op.inputs(source)[0]
    if not x.rank:
        return ()
    if op.type in _RESHAPES:
        sizes_are_inputs = any(op.desc.inputs.get(name) for name in ("Shape", "ShapeTensor"))
        return lod if rewritten or sizes_are_inputs else _if_rows_stay(e, lod, x, output)
    if op.type == "concat" and op.axis("axis", x.rank, 0, "AxisTensor") == 0:
        return _joined(e, op)
    if op.type in _LEAVES_ROWS:
        return lod if _LEAVES_ROWS[op.type](op, x) else ()
    return lod if op.type in _ALWAYS or x.dims[:1] == output.dims[:1] else ()


def batch_size(e: Emitter, op: PaddleOp, slot: str, axis: int) -> Size:
    """What fill_constant_batch_size_like takes for the batch: along axis 0, the sequences, if there are any."""
    rows, lod = e.size(op.input(slot), axis), op.lod(slot)
    return e.replaced(e.compute("sub", e.size(lod[-1], 0), 1), -1, rows) if lod and axis == 0 else rows


def _reduces_later_axes(op: PaddleOp, x: Value) -> bool:
    axes = op.axes("dim", x.rank, [0])
    return bool(axes) and axes[0] != 0 and not op.flag("reduce_all")


_LEAVES_ROWS: dict[str, Callable[[PaddleOp, Value], bool]] = {
    **dict.fromkeys(_REDUCTIONS, _reduces_later_axes),
    "slice": lambda op, x: op.axes("axes", x.rank)[:1] != [0],
    "split": lambda op, x: op.axis("axis", x.rank, 0, "AxisTensor") != 0,
}


def _if_rows_stay(e: Emitter, lod: Lod, x: Value, y: Value) -> Lod:
    if x.dims[0] == y.dims[0]:
        return lod
    if min(x.dims[1:] + y.dims[1:], default=0) >= 0:
        return lod if prod(x.dims[1:]) == prod(y.dims[1:]) else ()
    stay = e.cast(e.binary("equal", e.size(x, 0), e.size(y, 0)), np.int64)
    return tuple(e.slice(offsets, 0, 0, e.mul(stay, END)) for offsets in lod)


def _joined(e: Emitter, op: PaddleOp) -> Lod:
    """The sequences of each input, one after another."""
    parts = op.with_lod("X")
    lods = [lod_of(part) for part in parts]
    if any(len(lod) != len(lods[0]) for lod in lods) or not all(rows_of(part).rank for part in parts):
        return lods[0]
    levels = []
    for level, first in enumerate(lods[0]):
        pieces = [first]
        before: Size = 0
        for part, lod, following in zip(parts, lods, lods[1:]):
            is_last = level == len(lod) - 1
            items = e.size(rows_of(part), 0) if is_last else e.compute("sub", e.size(lod[level + 1], 0), 1)
            before = e.compute("add", items, before)
            pieces.append(e.add(e.slice(following[level], 0, 1, END), before))
        levels.append(e.concat(pieces, 0))
    return tuple(levels)
