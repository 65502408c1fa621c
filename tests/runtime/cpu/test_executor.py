"""Memory, errors and the numpy fallback."""

import gc

import numpy as np
import pytest

from builders.graphs import Builder
from oarlock.ops.linear.matmul import matmul
from oarlock.ops.tensor.elementwise import binary
from oarlock.ops.tensor.movement import reshape
from oarlock.ops.tensor.normalize import softmax
from oarlock.runtime import InputError


@pytest.fixture
def b():
    return Builder()


def sizes(*values):
    return [np.array([value]) for value in values]


def test_only_steps_without_a_kernel_take_the_gil(b):
    x = b.cast(b.input(3, 4, unknown=(0,)), np.float64)
    model = b.check(b.cast(b.op(softmax, b.transpose(x, 1, 0), axis=1), np.float32))
    assert ["<numpy [GIL]>" in line for line in model.lines] == [False, False, True, False]


def test_an_error_in_a_numpy_step(b, monkeypatch):
    def reference(a, b, *, kind):
        return a + int(b.item())

    y = b.add(b.constant([2], np.float16), b.feed(np.zeros(1, np.float16)))
    monkeypatch.setattr(binary, "reference", reference)
    model = b.compile(y)
    with pytest.raises(InputError, match="the op: cannot convert float NaN"):
        model.run([np.array([np.nan], np.float16)])
    assert model.run([np.array([10], np.float16)])[0].tolist() == [12]


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, MemoryError])
def test_a_numpy_step_does_not_blame_the_input_for(b, monkeypatch, error):
    def reference(a, b, *, kind):
        raise error

    y = b.add(b.feed(np.zeros(1, np.float16)), 2)
    monkeypatch.setattr(binary, "reference", reference)
    with pytest.raises(error):
        b.compile(y).run(b.feeds)


def test_outputs_own_their_memory(b):
    x = b.input(4, 6)
    y = b.unary("abs", x)
    views = [b.reshape(x, [24]), b.reshape(y, [24]), b.slice(b.unary("exp", x), 0, 1, 3)]
    model = b.check(x, x, y, y, *views, b.weights(3), b.slice(x, 1, 0, 0))
    outputs = model.run(b.feeds)
    expected = [output.copy() for output in outputs]
    for index, output in enumerate(outputs):
        assert output.flags.owndata and output.flags.writeable and output.flags.c_contiguous
        assert not any(np.shares_memory(output, other) for other in [*b.feeds, *outputs[:index]])
        output[...] = -7
    again = model.run(b.feeds)
    del model
    gc.collect()
    assert all((output == -7).all() for output in outputs)
    assert all(map(np.array_equal, again, expected))


def test_an_output_can_grow_in_place(b):
    (output,) = b.compile(b.add(b.feed([1, 2]), 1)).run(b.feeds)
    output.resize(100_000, refcheck=False)
    assert output[:3].tolist() == [2, 3, 0]


def test_inputs_and_constants_are_never_written(b):
    x, condition = b.input(4, 6), b.feed(True)
    (constant,) = b.branch(condition, lambda: [b.weights(24)], lambda: [b.weights(24)])
    model = b.check(b.unary("abs", b.add(b.unary("exp", b.reshape(x, [24])), b.unary("exp", constant))))
    b.feeds[0].flags.writeable = False
    np.testing.assert_array_equal(model.run(b.feeds), model.run(b.feeds))


def test_a_value_outlives_work_on_its_view(b):
    x = b.unary("abs", b.input(4, 6))
    part = b.unary("sqrt", b.slice(x, 0, 1, 3))
    b.check(b.concat([part, x], 0))


def test_shapes_that_clash_in_the_middle(b):
    x, y = (b.unary("abs", b.input(2, 3, unknown=(0, 1))) for _ in range(2))
    early = b.unary("exp", x)
    b.graph.origin = "matmul_v2 'scores'"
    model = b.check(early, b.op(matmul, x, y, transpose_b=True))
    before = model.run(b.feeds)
    with pytest.raises(InputError, match=r"^matmul_v2 'scores': matrices don't multiply: \[2, 3\] and \[2, 5\]$"):
        model.run([b.noise(2, 3), b.noise(2, 5)])
    assert all(map(np.array_equal, model.run(b.feeds), before))


@pytest.mark.parametrize("index", [-1, 4, 2**40])
def test_an_index_out_of_range(b, index):
    model = b.compile(b.gather(b.weights(4, 3), b.feed([0, 1]), 0))
    with pytest.raises(InputError, match=rf"the op: index {index} is outside \[0, 4\)"):
        model.run([np.array([0, index])])


@pytest.mark.parametrize("where", ["output", "temporary"])
def test_absurd_sizes(b, where):
    y = b.full([b.feed([2]), b.feed([3])], 1, np.float32)
    model = b.compile(y if where == "output" else b.reduce("sum", y, (0, 1)))
    with pytest.raises(MemoryError, match=f"the op: no memory for {2**42} bytes"):
        model.run(sizes(2**20, 2**20))
    with pytest.raises(InputError, match=r"the op: a tensor is limited to .* got \[1073741824, 1073741824\]"):
        model.run(sizes(2**30, 2**30))
    for size in (-1, 2**31):
        with pytest.raises(InputError, match=f"the op: a size must be from 0 to .* got {size}"):
            model.run(sizes(size, 1))
    assert model.run(sizes(2, 3))[0].sum() == 6


def test_an_empty_batch_through_a_flatten(b):
    x = b.conv(b.input(2, 4, 5, 3, unknown=(0,)), 6)
    model = b.check(b.op(matmul, b.op(reshape, x, b.size(x, 0), -1), b.weights(120, 7)))
    assert model.run([b.noise(0, 4, 5, 3)])[0].shape == (0, 7)
