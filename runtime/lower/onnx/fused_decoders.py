"""The com.microsoft ops of decoders: rotary positions, and attention whose heads share a cache of keys and values.

Queries, keys and values are [batch, heads, tokens, depth] here.
"""

from itertools import pairwise
from math import inf

from ....ops.sequence.tokens import extend_cache
from ...graph.ir import Value
from ..emit import Size
from .fused_attention import attend, heads_apart, heads_joined, read_score_bias, refuse_flags
from .op import COUNTS, OnnxOp, lowers
from .sizes import Tracer


def _turned_width(op: OnnxOp, tables: int) -> int:
    """How much of each head is rotated by the cosines at that index, and the sines after them."""
    half = op.input(tables, 2).dims[1]
    if half < 1:
        raise op.unfit(tables, "have a fixed number of columns")
    return 2 * half


def _rotated(e: Tracer, op: OnnxOp, x: Value, positions: Value, tables: int, interleaved: bool) -> Value:
    turned = _turned_width(op, tables)
    if 0 <= x.dims[3] < turned:
        raise op.unfit(tables, f"have at most half as many columns as a head, which has {x.dims[3]}")
    cos, sin = (op.shaped(index, None, turned // 2) for index in (tables, tables + 1))
    return op.part("RotaryEmbedding", x, cos, sin, positions, interleaved=int(interleaved), rotary_embedding_dim=turned)


@lowers("com.microsoft.RotaryEmbedding", attrs="interleaved is_packed_batching num_heads rotary_embedding_dim scale")
def _rotary_embedding(e: Tracer, op: OnnxOp) -> Value:
    """One position alone is that of the first token of each sequence."""
    refuse_flags(op, "is_packed_batching")
    x, turned, positions = op.input(rank=range(3, 5)), _turned_width(op, 2), e.indices(op.input(1, range(3)))
    if op.real("scale", 1) != 1:
        raise op.refuse("scale")
    if op.integer("rotary_embedding_dim", 0) not in (0, turned):
        raise op.refuse("rotary_embedding_dim")
    if x.rank == 3:
        heads = op.within("num_heads", range(COUNTS.stop), 0) or x.dims[2] // turned
        if heads < 1:
            raise op.unfit(0, f"have a fixed width of {turned} or more, if there is no num_heads")
        x = heads_apart(e, op, x, heads)
    if not op.integer("rotary_embedding_dim", 0):
        x = e.require_size(x, 3, turned)
    batch, _, count, _ = e.shape(x)
    if positions.rank == 2:
        positions = op.shaped(1, batch, count)
    else:
        positions = e.add(e.reshape(positions, [1, 1]), e.count_up(count))
    y = _rotated(e, op, x, positions, 2, op.flag("interleaved"))
    return y if op.input().rank == 4 else heads_joined(e, y)


def _projections(e: Tracer, op: OnnxOp, heads: int, shared: int) -> list[Value]:
    """With no keys and values, the first input holds all three."""
    if not op.optional(1) and not op.optional(2):
        whole = heads_apart(e, op, op.input(rank=3), heads + 2 * shared)
        bounds = 0, heads, heads + shared, heads + 2 * shared
        return [e.slice(whole, 1, start, stop) for start, stop in pairwise(bounds)]
    q = heads_apart(e, op, op.input(rank=3), heads)
    batch, _, count, depth = e.shape(q)
    others = (op.shaped(index, batch, count, e.compute("mul", depth, shared)) for index in (1, 2))
    return [q, *(e.transpose(e.reshape(x, [batch, count, shared, depth]), 0, 2, 1, 3) for x in others)]


def _visible(e: Tracer, op: OnnxOp, positions: Value, last: Value, length: Size) -> Value:
    """[batch, queries, keys]: whether each query sees each key. Padding sees what the last token does."""
    places, own = e.count_up(length), e.unsqueeze(e.binary("min", positions, e.checked(last, length)), 2)
    seen, window = e.binary("less_equal", places, own), op.integer("local_window_size", -1)
    if window == -1:
        return seen
    return e.binary("and", seen, e.binary("less", e.sub(own, op.within("local_window_size", COUNTS)), places))


@lowers(
    "com.microsoft.GroupQueryAttention",
    attrs="do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale smooth_softmax softcap",
)
def _group_query_attention(e: Tracer, op: OnnxOp) -> list[Value]:
    """Input 5 is the last position in each sequence, and input 6 the length of the longest. If the new tokens are that
    many, they are a prompt, padded on the right. The past may have room to spare, which the present keeps."""
    heads, shared = op.within("num_heads", COUNTS), op.within("kv_num_heads", COUNTS)
    if heads % shared:
        raise op.error(f"num_heads must be a multiple of kv_num_heads, got {heads} and {shared}")
    if op.integer("smooth_softmax", 0) > 0:
        raise op.refuse("smooth_softmax")
    q, k, v = _projections(e, op, heads, shared)
    batch, _, count, depth = e.shape(q)
    if op.optional(3) or op.optional(4):
        pasts = [op.shaped(index, batch, shared, e.size(op.input(3, 4), 2), depth) for index in (3, 4)]
    else:
        pasts = [e.full([batch, shared, 0, depth], 0, k.dtype)] * 2
    longest = op.size(6)
    length = e.compute("max", e.size(pasts[0], 2), longest)
    # The positions depend on nothing of this layer's, so that all layers share them, and their sines and cosines.
    last = e.indices(e.reshape(op.input(5, range(3)), [batch, 1]))
    starts = e.where(e.binary("equal", longest, count), 0, e.sub(e.add(last, 1), count))
    positions = e.add(starts, e.count_up(count))
    if op.flag("do_rotary"):
        q, k = (_rotated(e, op, x, positions, 7, op.flag("rotary_interleaved")) for x in (q, k))
    else:
        op.optional(7), op.optional(8)  # the tables have no use
    starts = e.reshape(starts, [batch])
    presents = [e.graph.add(extend_cache, past, new, starts, length) for past, new in zip(pasts, (k, v))]
    # Attention stops at the longest sequence's end, since the rest of a caller's buffer may hold anything.
    used = e.size(e.count_up(e.add(e.binary("max", e.reduce("max", starts, [0]), 0), count)), 0)
    k, v = (e.reshape(e.slice(x, 2, 0, used), [batch, shared, used, depth]) for x in presents)

    # The heads that share keys become one head with that many times the queries, so the cache is read once.
    group = heads // shared
    rows = e.compute("mul", count, group)
    repeated = e.reshape(e.expand(e.unsqueeze(positions, 1), [batch, group, count]), [batch, rows])
    bias = e.unsqueeze(e.where(_visible(e, op, repeated, last, used), e.tensor(0, q.dtype), -inf), 1)
    if op.optional(10):
        added = e.require_size(e.slice(read_score_bias(op, 10, q, count, longest), 3, 0, used), 3, used)
        bias = e.add(bias, e.reshape(e.expand(added, [batch, heads, count, used]), [batch, shared, rows, used]))
    y = attend(e, op, e.reshape(q, [batch, shared, rows, depth]), k, v, bias, op.real("softcap", 0))
    return [heads_joined(e, e.reshape(y, [batch, heads, count, depth])), *presents]
