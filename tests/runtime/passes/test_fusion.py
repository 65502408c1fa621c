"""Attention and products in a row: each rule where it fires, and on near misses. All must keep their answers."""

import pytest

from builders.graphs import Builder
from oarlock.ops.linear.matmul import matmul
from oarlock.ops.tensor.normalize import softmax


@pytest.fixture
def b():
    return Builder()


def heavy(b):
    return [name for name in b.ops() if name not in ("size", "reshape")]


def linear(b, x, outputs):
    return b.add(b.op(matmul, x, b.weights(x.dims[-1], outputs, scale=0.3)), b.weights(outputs))


def split(b, x, heads=3):
    return b.transpose(b.reshape(x, [b.size(x, 0), b.size(x, 1), heads, x.dims[2] // heads]), 0, 2, 1, 3)


def weigh(b, q, k, mask=None, axis=3):
    scores = b.div(b.op(matmul, q, b.transpose(k, 0, 1, 3, 2)), 1.7)
    return b.op(softmax, scores if mask is None else b.add(mask, scores), axis=axis)


def attend(b, q, k, v, mask=None):
    return b.transpose(b.op(matmul, weigh(b, q, k, mask), v), 0, 2, 1, 3)


def test_self_attention_is_one_product_and_one_step(b):
    x, mask = b.input(2, 7, 10, unknown=(0, 1)), b.input(2, 1, 1, 7, unknown=(0, 3))
    b.check(attend(b, *(split(b, linear(b, x, 12)) for _ in range(3)), mask))
    assert heavy(b) == ["dense", "attention"]


def test_projections_of_different_inputs_stay_apart(b):
    x, memory = b.input(2, 7, 10, unknown=(0, 1)), b.input(2, 4, 10, unknown=(0, 1))
    b.check(attend(b, *(split(b, linear(b, source, 12)) for source in (x, memory, memory))))
    assert heavy(b) == ["dense"] * 3 + ["attention"]


def test_a_projection_that_is_also_an_output_stays_apart(b):
    x = b.input(2, 7, 10)
    q, k, v = (linear(b, x, 12) for _ in range(3))
    b.check(attend(b, split(b, q), split(b, k), split(b, v)), k)
    assert heavy(b) == ["dense"] * 3 + ["attention"]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_parts_of_one_projection_are_read_where_they_lie(b, order):
    x = b.input(2, 7, 3, 4, 5, unknown=(0, 1))
    parts = b.transpose(x, 2, 0, 3, 1, 4)
    q, k, v = order
    sliced = [b.squeeze(b.slice(parts, 0, index, index + 1), [0]) for index in (q, k)]
    b.check(attend(b, b.mul(sliced[0], 0.4), sliced[1], b.gather(parts, b.constant(v), 0)))
    assert heavy(b) == ["attention"]


def test_operands_that_are_stored_head_by_head_are_not_moved(b):
    b.check(attend(b, b.input(2, 3, 7, 4), split(b, b.input(2, 5, 12)), b.input(2, 3, 5, 6)))
    assert heavy(b) == ["attention"]


@pytest.mark.parametrize("miss", ["weights are read", "other axis", "mask adds queries", "one head of keys"])
def test_what_is_not_quite_attention_is_left(b, miss):
    q, k, v = b.input(2, 3, 1, 4), b.input(2, 1 if miss == "one head of keys" else 3, 5, 4), b.input(2, 3, 5, 4)
    weights = weigh(b, q, k, b.input(6, 5) if miss == "mask adds queries" else None, 1 if miss == "other axis" else 3)
    b.check(b.op(matmul, weights, v), *[weights] * (miss == "weights are read"))
    assert "attention" not in b.ops()


@pytest.mark.parametrize("stand_in", [0, 1])
def test_pytorchs_guard_against_masked_rows_is_part_of_the_step(b, stand_in):
    q = b.input(2, 3, 2, 4)
    p = weigh(b, q, q, b.constant([[0], [float("-inf")]], "float32"))
    b.check(b.op(matmul, b.where(b.binary("not_equal", p, p), stand_in, p), q))
    assert ("attention" in b.ops()) == (stand_in == 0)


def test_a_wide_layer_between_two_products_disappears(b):
    x = b.input(1, 6, 7, 5)
    wide = b.add(b.conv(x, 40), b.weights(40))
    b.check(b.unary("tanh", b.add(b.conv(wide, 4, size=1), b.weights(4))), linear(b, linear(b, x, 30), 4))
    assert heavy(b) == ["conv", "dense"]


@pytest.mark.parametrize("miss", ["bottleneck", "activation", "window", "stride", "read twice"])
def test_products_that_must_not_merge(b, miss):
    middle = b.conv(b.input(1, 6, 7, 12), 2 if miss == "bottleneck" else 40, size=1)
    middle = b.unary("tanh", middle) if miss == "activation" else middle
    y = b.conv(middle, 12, size=3 if miss == "window" else 1, stride=(2, 2) if miss == "stride" else (1, 1))
    b.check(y, *[middle] * (miss == "read twice"))
    assert heavy(b) == ["conv", "conv"]


def test_a_batch_size_that_is_read_after_the_mask_does_not_keep_attention_apart(b):
    q, mask = b.input(1, 3, 7, 4, unknown=(0,)), b.input(2, 1, 1, 7, unknown=(0,))
    y = b.op(matmul, weigh(b, q, q, mask), q)
    b.check(b.reshape(y, [b.size(y, 0), 84]))
    assert "attention" in b.ops()


def test_what_every_trip_would_repeat_leaves_the_loop(b):
    x, ids = b.input(3, 4), b.feed([9])
    b.check(*b.repeat(b.feed(2), [x], lambda h: [b.mul(linear(b, h, 4), b.unary("tanh", linear(b, x, 4)))]))
    assert heavy(b)[-2:] == ["dense", "loop"] and b.ops(b.graph.main.nodes[-1].regions[0]).count("dense") == 1
    b.graph.main.results.clear()
    b.graph.output_names.clear()
    b.check(*b.repeat(b.feed(0), [x], lambda h: [b.add(h, b.gather(x, ids, 0))]))  # which would fail, were it run
