"""Branches, loops and tensor arrays, whose types are worked out as they are lowered."""

import numpy as np
import pytest

from builders.graphs import Builder
from oarlock.runtime import InputError, ModelError
from oarlock.runtime.lower.arrays import TensorArray
from oarlock.runtime.lower.control import branch, loop


def count_to(g, trips, state, body):
    def counted(items):
        index = g.add(items[0], 1)
        return g.binary("less", index, trips), [index, *body(items[0], *items[1:])]

    return loop(g, g.binary("less", 0, trips), [g.pack([0]), *state], counted)[1:]


def test_only_the_sizes_that_a_loop_changes_become_unknown():
    g = Builder()
    x = g.input(2, 3)
    grown, lagging = count_to(g, g.feed([3]), [x, x], lambda i, a, b: [g.concat([a, x], 0), a])
    assert [str(grown), str(lagging)] == ["float32[?, 3]"] * 2
    assert [y.shape for y in g.check(grown, lagging).run(g.feeds)] == [(8, 3), (6, 3)]


def test_a_variable_that_is_first_set_in_the_loop_takes_its_type():
    g = Builder()
    x, stand_in = g.input(2, 3), g.constant([1.77113e27], np.float64)
    results = count_to(g, g.feed([2]), [None, stand_in], lambda i, a, b: [x, x])
    for y in g.check(*results).run(g.feeds):
        np.testing.assert_array_equal(y, g.feeds[0], strict=True)


def test_branches_of_different_ranks_are_refused_or_unreadable():
    g = Builder()
    sides = (g.feed([True]), lambda: [g.input(2, 3)], lambda: [g.input(4)])
    assert "float32[2, 3] and float32[4]" in branch(g, *sides, lenient=True)[0]
    with pytest.raises(ModelError, match="the op: a variable cannot be both"):
        branch(g, *sides)


def test_a_constant_condition_lowers_one_side_only():
    g = Builder()
    x = g.input(2)
    assert branch(g, g.constant([False]), pytest.fail, lambda: [x]) == [x]


def test_nesting_is_limited():
    g = Builder()
    condition = g.feed([True])

    def nest():
        return branch(g, condition, nest, list)

    with pytest.raises(ModelError, match="limited to 64 levels"):
        nest()


def test_branches_that_multiply_are_limited():
    g = Builder()
    condition = g.feed([True])

    def nest(depth):
        return branch(g, condition, lambda: nest(depth - 1), lambda: nest(depth - 1)) if depth else []

    with pytest.raises(ModelError, match="limited to 20000"):
        nest(60)


@pytest.mark.parametrize("axis", range(3))
def test_an_array_joins_what_was_written_last_at_each_position(axis):
    g = Builder()
    parts = [g.input(*(n if i == axis else 2 + i for i in range(3)), unknown=range(3)) for n in (1, 4, 0, 2)]
    array = TensorArray()
    for index, part in zip([2, 0, 1, 0], parts):
        array = array.write(g, index, part)
    joined, first = g.check(array.concat(g, axis), array.read(g, 0)).run(g.feeds)
    np.testing.assert_array_equal(joined, np.concatenate([g.feeds[i] for i in (3, 2, 0)], axis), strict=True)
    np.testing.assert_array_equal(first, g.feeds[3], strict=True)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("trips", [0, 5])
def test_an_array_stacks_what_a_loop_appended(axis, trips):
    g = Builder()
    x = g.input(2, 3)
    (array,) = count_to(
        g, g.feed([trips]), [TensorArray()], lambda i, array: [array.append(g, g.mul(x, g.cast(i, x.dtype)))]
    )
    (stacked,) = g.check(array.stack(g, axis)).run(g.feeds)
    expected = np.moveaxis(np.arange(trips, dtype="f")[:, None, None] * g.feeds[0], 0, axis)
    np.testing.assert_array_equal(stacked, expected, strict=True)


def test_two_appends_to_one_array_do_not_see_each_other():
    g = Builder()
    a, b, c = (g.input(3) for _ in range(3))
    shared = TensorArray().append(g, a).append(g, a)
    left, right = shared.append(g, b), shared.append(g, c)
    outputs = g.check(left.stack(g), right.stack(g)).run(g.feeds)
    np.testing.assert_array_equal([y[2] for y in outputs], g.feeds[1:])


@pytest.mark.timeout(20)
def test_appending_is_not_quadratic():
    """Copying the array on each of these trips would move terabytes."""
    g = Builder()
    x = g.input(128)
    (array,) = count_to(g, g.feed([200_000]), [TensorArray()], lambda i, array: [array.append(g, x)])
    np.testing.assert_array_equal(g.compile(array.read(g, 199_999)).run(g.feeds)[0], g.feeds[0])


@pytest.mark.parametrize("index", [-1, 1, 3])
def test_a_position_that_was_never_written_is_an_error(index):
    g = Builder()
    x = g.input(3)
    model = g.compile(TensorArray().write(g, 0, x).write(g, 2, x).read(g, g.feed([index])))
    with pytest.raises(InputError, match="the op: "):
        model.run(g.feeds)


def test_tensors_of_different_shapes_do_not_stack():
    g = Builder()
    array = TensorArray().append(g, g.input(2, 3, unknown=[0, 1])).append(g, g.input(3, 2, unknown=[0, 1]))
    with pytest.raises(InputError, match="the op: "):
        g.compile(array.stack(g)).run(g.feeds)
