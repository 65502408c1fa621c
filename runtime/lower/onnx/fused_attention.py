"""The com.microsoft domain's attention with padding masks, spelled out in the form that the passes make one step of.

Queries, keys and values are [batch, heads, tokens, depth] here.
"""

from functools import reduce
from itertools import accumulate
from math import inf

from ....ops.tensor.normalize import softmax
from ...graph.ir import Value
from ..emit import Size, dim_of
from .fused_layers import with_bias
from .op import COUNTS, OnnxOp, lowers
from .sizes import Tracer

_ATTRS = "mask_filter_value num_heads scale unidirectional"
_PROJECTING_ATTRS = f"{_ATTRS} do_rotary past_present_share_buffer"


def refuse_flags(op: OnnxOp, *names: str) -> None:
    """Exporters write these attributes even when they are off."""
    for name in names:
        if op.flag(name):
            raise op.refuse(name)


def depth_of(e: Tracer, op: OnnxOp, x: Value, heads: int) -> Size:
    if x.dims[2] >= 0 and x.dims[2] % heads:
        raise op.error(f"the last axis of {x} does not divide into {heads} heads")
    return e.compute("div", e.size(x, 2), heads)


def heads_apart(e: Tracer, op: OnnxOp, x: Value, heads: int) -> Value:
    return e.transpose(e.reshape(x, [*e.shape(x)[:2], heads, depth_of(e, op, x, heads)]), 0, 2, 1, 3)


def heads_joined(e: Tracer, y: Value) -> Value:
    return e.flatten(e.transpose(y, 0, 2, 1, 3), 2, 4)


def attend(e: Tracer, op: OnnxOp, q: Value, k: Value, v: Value, bias: Value | None, cap: float = 0) -> Value:
    """A scale of 0 stands for the usual one. `cap` bounds the scores, before the bias."""
    if q.dtype.kind != "f":
        raise op.unfit(0, "hold floats")
    scale = op.real("scale", 0) or e.div(1, e.unary("sqrt", e.cast(e.pack([e.size(q, 3)]), q.dtype)))
    scores = e.matmul(e.mul(q, scale), k, transpose_b=True)
    scores = e.mul(e.unary("tanh", e.div(scores, cap)), cap) if cap > 0 else scores
    return e.matmul(e.graph.add(softmax, e.add(scores, bias) if bias else scores, axis=3), v)


def read_score_bias(op: OnnxOp, index: int, q: Value, count: Size, seen: Size) -> Value:
    """Its batch and its heads may each be 1."""
    bias = op.shaped(index, None, None, count, seen)
    if any(min(own, dim) >= 0 and own not in (1, dim) for own, dim in zip(bias.dims[:2], q.dims)):
        raise op.unfit(index, "have the batch and the heads of the queries, or 1 for either")
    return bias


def _entry(e: Tracer, x: Value, index: int) -> Value:
    return e.gather(x, e.graph.constant(index, "int64"), 0)


def _in_spans(e: Tracer, op: OnnxOp, index: int, batch: Size, seen: Size) -> Value:
    """[batch, seen], from a mask that lists where each sequence ends, and perhaps then where each starts."""
    mask, places = e.indices(op.input(index)), e.count_up(seen)
    if mask.dims[0] == dim_of(batch):
        return e.binary("less", places, e.unsqueeze(mask, 1))
    if isinstance(batch, int) and mask.dims[0] >= 0 and mask.dims[0] != 2 * batch:
        raise op.unfit(index, "have one or two numbers for each sequence")
    lists = e.where(e.binary("equal", e.size(mask, 0), batch), 1, 2)
    bounds = e.concat([e.reshape(mask, [lists, batch]), e.full([1, batch], 0, mask.dtype)], 0)
    ends, starts = (e.unsqueeze(_entry(e, bounds, row), 1) for row in range(2))
    return e.binary("and", e.binary("less", places, ends), e.binary("less_equal", starts, places))


def _padding(e: Tracer, op: OnnxOp, index: int, q: Value, seen: Size) -> Value:
    """What that mask adds to the scores."""
    mask, (batch, _, count, _) = op.input(index, range(1, 4)), e.shape(q)
    if mask.dtype.kind != "i":
        raise op.unfit(index, "hold integers")
    if mask.rank == 1:
        kept = _in_spans(e, op, index, batch, seen)
    else:
        kept = e.binary("less", 0, op.shaped(index, batch, *[count] * (mask.rank - 2), seen))
    return e.where(e.unsqueeze(kept, 1, 4 - kept.rank), e.tensor(0, q.dtype), op.real("mask_filter_value", -10000))


def _masked(
    e: Tracer, op: OnnxOp, q: Value, k: Value, v: Value, earlier: Size, mask: int | None, bias: int | None
) -> Value:
    """`earlier` of the keys came from the past. `mask` and `bias` are the indices of optional inputs."""
    count, seen = e.size(q, 2), e.size(k, 2)
    parts = [_padding(e, op, mask, q, seen)] if mask and op.optional(mask) else []
    parts += [read_score_bias(op, bias, q, count, seen)] if bias and op.optional(bias) else []
    if op.flag("unidirectional"):
        rows = e.unsqueeze(e.count_up(count), 1)
        # The last query sees every key, even where there are more new keys than queries.
        own = e.where(e.binary("equal", e.add(rows, 1), count), seen, e.add(rows, earlier))
        ahead = e.binary("less", own, e.count_up(seen))
        parts.append(e.where(ahead, -inf, e.tensor(0, q.dtype)))
    return heads_joined(e, attend(e, op, q, k, v, reduce(e.add, parts) if parts else None))


def _thirds(e: Tracer, op: OnnxOp, x: Value, heads: int) -> list[Value]:
    """Queries, keys and values, from their projections side by side."""
    widths = op.listed("qkv_hidden_sizes", int, [])
    if widths and (len(widths) != 3 or widths[0] != widths[1] or min(widths) < 1 or sum(widths) != x.dims[2]):
        raise op.error(f"attribute qkv_hidden_sizes must be [n, n, m] and sum to the width of {x}, got {widths!r:.80}")
    if len(set(widths)) > 1:
        parts = [e.slice(x, 2, end - width, end) for width, end in zip(widths, accumulate(widths))]
        return [heads_apart(e, op, part, heads) for part in parts]
    whole = e.transpose(e.reshape(x, [*e.shape(x)[:2], 3, heads, depth_of(e, op, x, 3 * heads)]), 2, 0, 3, 1, 4)
    return [_entry(e, whole, index) for index in range(3)]


def _self_attention(
    e: Tracer, op: OnnxOp, projected: Value, mask: int, past: int, bias: int | None = None
) -> list[Value]:
    """The past and the present are the keys and the values, stacked."""
    refuse_flags(op, "do_rotary", "past_present_share_buffer")
    q, k, v = _thirds(e, op, with_bias(e, op, projected, 2), op.within("num_heads", COUNTS))
    earlier: Size = 0
    if op.optional(past):
        cache = op.shaped(past, 2, *e.shape(k)[:2], None, e.size(k, 3))
        earlier, (k, v) = e.size(cache, 3), (e.concat([_entry(e, cache, at), x], 2) for at, x in enumerate((k, v)))
    given = op.optional(mask)
    is_uniform = given is not None and given.dims[1:] == (1,)  # one entry for all the keys hides none of them
    y = _masked(e, op, q, k, v, earlier, None if is_uniform else mask, bias)
    return [y, e.concat([e.unsqueeze(k, 0), e.unsqueeze(v, 0)], 0)] if op.wants(1) else [y]


@lowers("com.microsoft.Attention", attrs=f"{_PROJECTING_ATTRS} qkv_hidden_sizes")
def _attention(e: Tracer, op: OnnxOp) -> list[Value]:
    return _self_attention(e, op, e.matmul(op.input(rank=3), op.input(1, 2)), mask=3, past=4, bias=5)


@lowers("com.microsoft.QAttention", attrs=_PROJECTING_ATTRS)
def _attention_of_bytes(e: Tracer, op: OnnxOp) -> list[Value]:
    op.input(0, 3), op.input(1, 2)
    projected = op.part("com.microsoft.MatMulIntegerToFloat", 0, 1, 3, 4, 6, 7)
    return _self_attention(e, op, projected, mask=5, past=8)


@lowers("com.microsoft.MultiHeadAttention", attrs=_ATTRS)
def _multi_head_attention(e: Tracer, op: OnnxOp) -> list[Value]:
    """Keys and values whose heads are already apart come from a cache, and take no bias."""
    q, heads = op.input(rank=3), op.within("num_heads", COUNTS)
    (batch, _, width), is_cached = e.shape(q), op.input(1, range(3, 5)).rank == 4
    if is_cached:
        k = op.shaped(1, batch, heads, None, depth_of(e, op, q, heads))
        v = op.shaped(2, batch, heads, e.size(k, 2), None)
    else:
        k = op.shaped(1, batch, None, width)
        v = op.shaped(2, batch, e.size(k, 1), None)
    flat = [q] if is_cached else [q, k, v]
    if op.optional(3):
        starts = [0, width, e.compute("mul", width, 2)]
        v_width = e.compute("mul", e.size(v, 3), heads) if is_cached else e.size(v, 2)
        bias = op.shaped(3, e.compute("add", starts[2], v_width))
        flat = [e.add(x, e.slice(bias, 0, at, e.compute("add", at, e.size(x, 2)))) for x, at in zip(flat, starts)]
    q, k, v = [*(heads_apart(e, op, x, heads) for x in flat), k, v][:3]
    earlier: Size = 0
    if not is_cached and (op.optional(6) or op.optional(7)):
        earlier = e.size(op.input(6, 4), 2)
        k, v = (e.concat([op.shaped(at, batch, heads, earlier, e.size(x, 3)), x], 2) for at, x in ((6, k), (7, v)))
    return [_masked(e, op, q, k, v, earlier, mask=4, bias=5), k, v]
