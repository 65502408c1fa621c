"""Branches and loops, which the executor runs as jumps and moves."""

import resource

import numpy as np
import pytest

from builders.graphs import Builder
from oarlock.runtime import InputError


@pytest.fixture
def b():
    return Builder()


@pytest.fixture(params=[0, 1, 2, 5])
def trips(request, b):
    return b.feed(np.int64(request.param))


@pytest.fixture(params=[True, False])
def condition(request, b):
    return b.feed(np.array([request.param]))


def test_branches_may_give_different_shapes(b, condition):
    x = b.unary("abs", b.input(4, 3))
    outputs = b.branch(condition, lambda: [b.unary("exp", x), x], lambda: [b.slice(x, 0, 1, 3), b.weights(4, 3)])
    model = b.check(*outputs, b.unary("sqrt", outputs[0]))
    assert not any("[GIL]" in line for line in model.lines)


def test_the_branch_not_taken_does_not_run(b):
    x = b.feed(np.array([6, 0]))
    model = b.compile(*b.branch(b.feed(True), lambda: [b.div(12, x)], lambda: [x]))
    assert model.run([np.array([6, 0]), np.array(False)])[0].tolist() == [6, 0]
    with pytest.raises(InputError, match="integer division by zero"):
        model.run([np.array([6, 0]), np.array(True)])


def test_a_condition_of_the_wrong_size(b):
    x = b.input(2)
    model = b.compile(*b.branch(b.feed([True], unknown=(0,)), lambda: [x], lambda: [x]))
    for count in (0, 2):
        with pytest.raises(InputError, match=rf"the op: a condition must have one element, got \[{count}\]"):
            model.run([b.feeds[0], np.ones(count, bool)])


def test_fibonacci(b):
    one = b.constant(1, np.int64)
    model = b.check(*b.repeat(b.feed(np.int64(3)), [one, one], lambda m, n: [n, b.add(m, n)]))
    assert not any("[GIL]" in line for line in model.lines)
    assert [model.run([np.array(trips)])[0] for trips in (0, 1, 2, 10, 60)] == [1, 1, 2, 89, 2504730781961]


def test_rotated_state(b, trips):
    b.check(*b.repeat(trips, [b.unary("abs", b.input(7)) for _ in range(3)], lambda x, y, z: [y, z, x]))


def test_state_that_is_one_value_twice(b, trips):
    x = b.unary("abs", b.input(7))
    b.check(*b.repeat(trips, [x, x], lambda u, v: [b.add(b.mul(u, 2), b.unary("tanh", v))] * 2), x)


def test_state_that_is_unread_or_replaced(b, trips):
    x = b.unary("abs", b.input(7))
    b.check(*b.repeat(trips, [b.input(7), b.input(7)], lambda u, v: [x, b.weights(7)]))


def test_a_captured_value_is_never_overwritten(b, trips):
    captured = b.unary("abs", b.input(7))
    b.check(*b.repeat(trips, [b.input(7)], lambda x: [b.sub(b.unary("sqrt", captured), b.mul(x, 0.5))]))


def test_the_first_state_is_never_overwritten(b, trips):
    first = b.unary("abs", b.input(7))
    b.check(b.sub(*b.repeat(trips, [first], lambda x: [b.mul(x, 2)]), first))


def test_growing_state(b, trips):
    def body(x):
        return [b.concat([x, b.unary("tanh", b.slice(x, 0, -2, 99))], 0)]

    b.check(*b.repeat(trips, [b.input(1, 3)], body, growing=(0,)))


def test_nested(b, trips, condition):
    step = b.unary("abs", b.input(5))

    def outer(x, y):
        def inner(z):
            return b.branch(condition, lambda: [b.add(z, step)], lambda: b.repeat(2, [z], lambda w: [b.sub(y, w)]))

        return [b.mul(y, 0.5), *b.repeat(trips, [x], inner)]

    b.check(*b.repeat(trips, [b.input(5), b.input(5)], outer))


def test_a_loop_frees_each_trip(b):
    """Kept, its temporaries would take 1 GB."""
    model = b.compile(*b.repeat(1000, [b.input(500, 500)], lambda x: [b.slice(x, 0, -1, -999, -1)]))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    np.testing.assert_array_equal(model.run(b.feeds)[0], b.feeds[0])
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 400_000  # KB


def test_passes_reach_inside(b, trips):
    def body(x):
        return [b.nhwc(b.unary("tanh", b.add(b.nchw(b.conv(x, 6)), b.weights(6, 1, 1))))]

    b.check(*b.repeat(trips, [b.input(1, 4, 5, 6)], body))
    assert b.ops(b.graph.main.nodes[-1].regions[0]) == ["binary", "binary", "conv"]


def test_a_read_inside_counts_as_a_use(b, condition):
    x = b.conv(b.input(1, 4, 5, 6), 6)
    y = b.unary("tanh", x)
    b.check(*b.branch(condition, lambda: [x], lambda: [y]))


def test_no_work_is_fused_into_a_loop(b, trips):
    outside = b.conv(b.input(1, 4, 5, 6), 6)
    b.check(*b.repeat(trips, [b.input(1, 4, 5, 6)], lambda x: [b.add(x, outside)]))
    assert b.ops() == ["conv", "binary", "loop"]
