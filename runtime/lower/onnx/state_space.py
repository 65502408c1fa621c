"""ONNX's layers for decoders that carry a state of fixed size in place of a growing cache."""

from typing import Any

import numpy as np

from ...graph.ir import Value
from ..arrays import TensorArray
from ..control import loop
from ..emit import END, Emitter, Size
from .op import COUNTS, OnnxOp, lowers
from .sizes import Tracer
from .windows import Slide


@lowers("CausalConvWithState", attrs="activation dilation", since=27)
def _causal_conv(e: Emitter, op: OnnxOp) -> list[Value]:
    x = op.input(rank=3)
    batch, channels, length = e.shape(x)
    w = op.shaped(1, channels, 1, None)
    if w.dims[2] < 1:
        raise op.unfit(1, "have a fixed number of taps")
    slide = Slide(w.dims[2], dilation=op.within("dilation", COUNTS, 1))
    kept = [batch, channels, slide.span - 1]
    history = e.concat([op.shaped(3, *kept) if op.optional(3) else e.full(kept, 0, x.dtype), x], 2)
    y = e.along(op.shaped(2, channels), 1, 3) if op.optional(2) else None
    for index, tap in enumerate(slide.taps(e, op, history, 2)):
        term = e.mul(tap, e.along(e.slice(w, 2, index, index + 1), 1, 3))
        y = e.add(term, y) if y else term
    assert y
    if op.word("activation", "none silu swish") != "none":
        y = e.mul(y, e.unary("sigmoid", y))
    return [y, e.slice(history, 2, length, END)]


def _by_head(e: Tracer, op: OnnxOp, index: int, heads: Size, copies: int = 1) -> Value:
    """That input as [batch, tokens, heads * copies, width], with each head's copies side by side."""
    lead = e.shape(op.input(rank=3))[:2]
    x = e.cast(e.widened(op.shaped(index, *lead, None)), np.float32)
    width = e.compute("div", e.size(x, 2), e.compute("max", heads, 1))
    x = e.reshape(e.require_size(x, 2, e.product([heads, width])), [*lead, heads, 1, width])
    return e.flatten(e.expand(x, [*lead, heads, copies, width]), 2, 4)


@lowers(
    "LinearAttention",
    attrs="chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads",  # chunk_size changes no result
    since=27,
    own_types=True,
)
def _linear_attention(e: Tracer, op: OnnxOp) -> list[Value]:
    """Token by token. Each head's state is a matrix, [key width, value width]."""
    query_heads, key_heads = op.within("q_num_heads", COUNTS), op.within("kv_num_heads", COUNTS)
    own_heads = op.within("v_num_heads", range(COUNTS.stop), 0)
    if query_heads % key_heads or own_heads % key_heads or (own_heads and query_heads != key_heads):
        raise op.error(f"{query_heads} query, {key_heads} key and {own_heads} value heads do not go together")
    heads, rule = own_heads or key_heads, op.word("update_rule", "gated_delta linear gated delta")
    q, k = _by_head(e, op, 0, query_heads, heads // key_heads), _by_head(e, op, 1, key_heads, heads // key_heads)
    v = _by_head(e, op, 2, heads)
    (batch, length, _, depth), width = e.shape(k), e.size(v, 3)
    q = e.reshape(e.require_size(q, 3, depth), [batch, length, heads, query_heads // key_heads, depth])
    decay = e.unary("exp", _by_head(e, op, 4, heads)) if "gated" in rule else None
    rate = _by_head(e, op, 5, e.size(op.input(5, rank=3), 2)) if "delta" in rule else None
    shape = [batch, heads, depth, width]
    past = op.shaped(3, *shape) if op.optional(3) else e.full(shape, 0, op.input().dtype)
    outer = e

    def token(carried: list[Any]) -> tuple[Value, list[Any]]:
        e = Tracer(outer.graph, outer)
        step, state, outputs, states = carried

        def now(x: Value) -> Value:
            return e.gather(x, e.reshape(step, []), 1)

        key, value = e.unsqueeze(now(k), 2), e.unsqueeze(now(v), 2)
        if decay:
            state = e.mul(state, e.unsqueeze(now(decay), 3))
        if rate:
            value = e.mul(e.sub(value, e.matmul(key, state)), e.unsqueeze(now(rate), 3))
        state = e.reshape(e.add(state, e.mul(e.transpose(key, 0, 1, 3, 2), value)), shape)
        outputs = outputs.append(e, e.matmul(now(q), state))
        states = states.append(e, state) if op.wants(2) else states
        return e.binary("less", after := e.add(step, 1), length), [after, state, outputs, states]

    first: list[Any] = [e.pack([0]), e.cast(past, np.float32), TensorArray(), TensorArray()]
    _, state, outputs, states = loop(e, e.binary("less", 0, e.product([batch, length])), first, token)
    y = e.reshape(outputs.stack(e, 1), [batch, length, e.product([heads * query_heads // key_heads, width])])
    scale = op.real("scale", 0)
    y = e.mul(y, scale) if scale else e.div(y, e.unary("sqrt", e.cast(e.pack([depth]), np.float32)))
    results = [e.cast(y, op.input().dtype), e.cast(state, past.dtype)]
    if op.wants(2):
        results.append(e.cast(e.reshape(states.stack(e, 1), [batch, length, *shape[1:]]), past.dtype))
    return results
