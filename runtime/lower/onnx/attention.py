"""ONNX's fused transformer ops, as the products and softmax that other exporters spell out."""

from functools import reduce
from math import inf

from ....ops.tensor.normalize import softmax
from ...graph.ir import Value
from ..checks import shape_of_rank
from ..emit import END, Emitter, dim_of
from .op import COUNTS, OnnxOp, lowers
from .padding import pad
from .products import product


def _heads_apart(e: Emitter, op: OnnxOp, x: Value, count: str) -> Value:
    """As [batch, heads, tokens, depth]."""
    if x.rank == 4:
        return x
    (batch, tokens, width), heads = shape_of_rank(e, x, 3), op.within(count, COUNTS)
    return e.transpose(e.reshape(x, [batch, tokens, heads, e.compute("div", width, heads)]), 0, 2, 1, 3)


def _heads_joined(e: Emitter, y: Value, like: Value) -> Value:
    return y if like.rank == 4 else e.flatten(e.transpose(y, 0, 2, 1, 3), 2, 4)


def _for_each_query_head(e: Emitter, x: Value, queries: Value) -> Value:
    if x.dims[1] in (1, queries.dims[1]):
        return x
    sizes = e.shape(x)
    copies = e.compute("div", e.size(queries, 1), sizes[1])
    return e.flatten(e.expand(e.unsqueeze(x, 2), [*sizes[:2], copies, *sizes[2:]]), 1, 3)


def _bias(e: Emitter, op: OnnxOp, queries: Value, keys: Value) -> Value | None:
    """What the masks add to the scores."""
    mask, past, lengths = op.optional(3, rank=range(1, 5)), op.optional(4), op.optional(6)
    count, seen = e.size(queries, 2), e.size(keys, 2)
    lengths = lengths and e.along(lengths, 0, 4)
    start = e.size(past, 2) if past else e.sub(lengths, count) if lengths else 0
    ahead = e.sub(e.count_up(seen), e.add(e.unsqueeze(e.count_up(count), 1), start))
    left, right = op.integer("left_window_size", -1), 0 if op.flag("is_causal") else op.integer("right_window_size", -1)
    allowed = [e.binary("less", e.count_up(seen), lengths)] if lengths else []
    allowed += [e.binary("less_equal", e.mul(ahead, sign), n) for sign, n in ((-1, left), (1, right)) if n >= 0]
    parts = [e.where(each, e.graph.constant(0, queries.dtype), -inf) for each in allowed]
    if mask:
        mask = (
            e.where(mask, e.graph.constant(0, queries.dtype), -inf)
            if mask.dtype == bool
            else e.cast(mask, queries.dtype)
        )
        missing = 0 if mask.dims[-1] == dim_of(seen) else e.compute("sub", seen, e.size(mask, mask.rank - 1))
        parts.append(pad(e, mask, mask.rank - 1, 0, e.compute("max", missing, 0), -inf))
    return reduce(e.add, parts) if parts else None


@lowers(
    "Attention",
    attrs="is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap "
    "softmax_precision",  # which asks for no more than the float32 that float16 is computed in
    since=23,
)
def _attention(e: Emitter, op: OnnxOp) -> list[Value]:
    queries = _heads_apart(e, op, op.input(), "q_num_heads")
    keys, values = (_heads_apart(e, op, op.input(index), "kv_num_heads") for index in (1, 2))
    if op.optional(4):
        keys, values = e.concat([op.input(4, rank=4), keys], 2), e.concat([op.input(5, rank=4), values], 2)
    usual = e.div(1, e.unary("sqrt", e.cast(e.pack([e.size(queries, 3)]), queries.dtype)))
    scaled = e.mul(queries, op.real("scale", 1) if op.has("scale") else usual)
    stages, cap = [product(e, scaled, _for_each_query_head(e, keys, queries), True)], op.real("softcap", 0)
    stages.append(e.mul(e.unary("tanh", e.div(stages[0], cap)), cap) if cap > 0 else stages[0])
    bias = _bias(e, op, queries, keys)
    stages.append(e.add(stages[1], bias) if bias else stages[1])
    weights = e.graph.add(softmax, stages[2], axis=3)
    # A query that may see no key gives zeros, not NaN.
    blind = bias and e.binary("equal", e.reduce("max", bias, [bias.rank - 1]), -inf)
    stages.append(e.where(blind, 0, weights) if blind else weights)
    y = product(e, e.cast(stages[3], values.dtype), _for_each_query_head(e, values, queries))
    shown = op.within("qk_matmul_output_mode", range(len(stages)), 0)
    return [_heads_joined(e, y, op.input()), keys, values, stages[shown]]


@lowers("RotaryEmbedding", attrs="interleaved num_heads rotary_embedding_dim", since=23)
def _rotary_embedding(e: Emitter, op: OnnxOp) -> Value:
    x, positions = _heads_apart(e, op, op.input(), "num_heads"), op.optional(3)
    cos, sin = (e.unsqueeze(e.gather(t, positions, 0) if positions else t, 1) for t in (op.input(1), op.input(2)))
    turned = op.within("rotary_embedding_dim", range(COUNTS.stop), 0) or e.size(x, 3)
    half, interleaved = e.compute("div", turned, 2), op.flag("interleaved")
    spans = [(0, turned, 2), (1, turned, 2)] if interleaved else [(0, half, 1), (half, turned, 1)]
    a, b = (e.slice(x, 3, *span) for span in spans)
    parts = [e.sub(e.mul(a, cos), e.mul(b, sin)), e.add(e.mul(a, sin), e.mul(b, cos))]
    if interleaved:
        parts = [e.flatten(e.concat([e.unsqueeze(part, 4) for part in parts], 4), 3, 5)]
    rest = [] if dim_of(turned) == x.dims[3] else [e.slice(x, 3, turned, END)]
    return _heads_joined(e, e.concat([*parts, *rest], 3), op.input())
