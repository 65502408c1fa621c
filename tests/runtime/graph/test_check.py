"""What the shape rules and the checker refuse at load."""

import numpy as np
import pytest

from builders.graphs import Builder
from oarlock.ops.image.conv import conv
from oarlock.ops.image.pooling import adaptive_pool, pool
from oarlock.ops.image.resize import resize
from oarlock.ops.image.window import Window, centred
from oarlock.ops.linear.epilogue import Epilogue
from oarlock.ops.linear.matmul import dense, matmul
from oarlock.ops.tensor.elementwise import RELU, binary, unary
from oarlock.ops.tensor.movement import gather, reshape
from oarlock.ops.tensor.normalize import layer_norm, softmax
from oarlock.ops.tensor.reductions import reduce
from oarlock.runtime import ModelError
from oarlock.runtime.graph.check import MAX_NESTING, check
from oarlock.runtime.graph.ir import Region


@pytest.fixture
def b():
    return Builder()


def refused(b, message, *outputs):
    with pytest.raises(ModelError, match=message):
        check(b.finish(*outputs))


def flag(b):
    return b.feed(np.array([True]))


CONV = {"window": centred(3), "groups": 1, "epilogue": Epilogue()}


@pytest.mark.parametrize(
    ("op", "dtype", "shapes", "attrs", "message"),
    [
        (matmul, "f4", [(2, 3)], {}, "matmul cannot take 1 input"),
        (gather, "f4", [(2, 3)], {"axis": 0}, "gather cannot take 1 input"),
        (conv, "f4", [(1, 4, 4, 2)], CONV, "conv cannot take 1 input"),
        (unary, "f4", [(2,), (2,)], {"function": RELU}, "unary cannot take 2 input"),
        (matmul, "f4", [(2, 3), (4, 2)], {}, r"matrices don't multiply: \[2, 3\] and \[4, 2\]"),
        (binary, "f4", [(2, 3), (-1, 4)], {"kind": "add"}, r"shapes don't broadcast: \[2, 3\] and \[\?, 4\]"),
        (binary, "?", [(2,), (2,)], {"kind": "sub"}, "bool tensors have no difference"),
        (conv, "f4", [(1, 4, 4, 2), (3, 3, 5, 4)], CONV, "the filter takes 5 channels, got 2"),
        (conv, "f4", [(4, 4, 2), (3, 3, 2, 4)], CONV, "an image must have rank 4"),
        (conv, "f4", [(1, 4, 4, 2), (3, 3, 2, 4), (1, 4, 4, 1)], CONV, "the addends' shapes differ"),
        (dense, "f4", [(2, 3), (3, 4)], {"epilogue": Epilogue(np.ones(5))}, "the bias must have one value for each"),
        (pool, "f4", [(1, 2, 9, 1)], {"window": Window((3, 3)), "kind": "max"}, "the image is too small"),
        (pool, "f4", [(1, 9, 9, 1)], {"window": Window((3, 3), (0, 1)), "kind": "max"}, "a window needs positive"),
        (reduce, "f4", [(2, 0)], {"axes": (1, 3), "kind": "max"}, "the reduced axes must be the input's"),
        (reduce, "f4", [(2, 3)], {"axes": (1, 2), "kind": "median"}, "expected one of sum, .* got 'median'"),
        (resize, "f4", [(1, 2, 2, 1)], {"mode": "cubic", "mapping": "corners"}, "expected one of .* got 'cubic'"),
        (reshape, "f4", [(2, 3)], {}, "cannot reshape between different numbers of elements"),
        (softmax, "f4", [(1,) * 9], {"axis": 0}, "a tensor is limited to rank 8, got 9"),
        (softmax, "f4", [(2**30, 2**30)], {"axis": 0}, r"a tensor is limited to 2\^31"),
        (softmax, "c8", [(2,)], {"axis": 0}, "complex64 tensors are not supported"),
        *(
            (op, "i4", shapes, attrs, "the input must be floating point")
            for op, shapes, attrs in [
                (unary, [(2,)], {"function": RELU}),
                (softmax, [(2,)], {"axis": 0}),
                (layer_norm, [(2,)] * 3, {"epsilon": 0.1}),
                (pool, [(1, 4, 4, 2)], {"window": centred(3), "kind": "max"}),
                (adaptive_pool, [(1, 4, 4, 2)], {"size": (2, 2), "kind": "mean"}),
                (resize, [(1, 4, 4, 2)], {"mode": "linear", "mapping": "corners", "factor": (2, 2)}),
            ]
        ),
    ],
)
def test_operands_that_dont_fit(b, op, dtype, shapes, attrs, message):
    with pytest.raises(ModelError, match=f"^the op: {message}"):
        b.op(op, *(b.graph.param(dtype, shape) for shape in shapes), **attrs)


def test_a_fold_that_fails(b):
    with pytest.raises(ModelError, match="the op: integer division by zero"):
        b.div(4, 0)


def test_assigned_twice(b):
    y = b.unary("abs", b.input(2))
    b.graph.main.nodes *= 2
    refused(b, "the op: a value is assigned twice", y)


def test_read_before_it_is_assigned(b):
    y = b.unary("exp", b.unary("abs", b.input(2)))
    b.graph.main.nodes.reverse()
    refused(b, "the op: a value is read outside its scope", y)


def test_read_outside_its_branch(b):
    x = b.input(2)
    then = b.region(lambda: [b.unary("abs", x)])
    b.graph.add_if(flag(b), then, Region(results=[x]))
    refused(b, "a region's results: a value is read outside its scope", *then.results)


def test_an_output_of_the_wrong_type(b):
    y = b.unary("abs", b.input(2))
    y.dims = (3,)
    refused(b, r"the output: expected \[float32\[3\]\], got \[float32\[2\]\]", y)


@pytest.mark.parametrize("other", [[], [np.zeros(2, np.int64)], [np.zeros((2, 1), np.float32)]])
def test_branches_that_disagree(b, other):
    x = b.input(2)
    refused(b, "a branch's results: expected", *b.branch(flag(b), lambda: [x], lambda: map(b.constant, other)))


def test_a_branch_with_an_unproven_size(b):
    fixed, free = b.input(2), b.input(2, unknown=(0,))
    (y,) = b.branch(flag(b), lambda: [fixed], lambda: [free])
    y.dims = (2,)
    refused(b, "a branch's results may change a size that is declared fixed", y)


@pytest.mark.parametrize("condition", [np.ones(1, np.int64), np.ones(2, bool), np.ones(0, bool)])
def test_a_condition_that_is_not_one_bool(b, condition):
    x = b.input(2)
    refused(b, "a condition must be one bool", *b.branch(b.feed(condition), lambda: [x], lambda: [x]))


def test_a_loop_without_a_condition(b):
    b.graph.add_loop(flag(b), [], Region())
    refused(b, "the loop's body gives no condition")


def test_a_loop_whose_state_changes_type(b):
    refused(b, "the loop's state: expected", *b.repeat(2, [b.input(2)], lambda x: [b.cast(x, np.int32)]))


def test_a_loop_with_an_unproven_size(b):
    free = b.input(2, unknown=(0,))
    refused(b, "the loop's state may change a size", *b.repeat(2, [b.input(2)], lambda x: [free]))


def test_nesting_is_limited(b):
    condition = flag(b)

    def nest(depth):
        return b.branch(condition, lambda: nest(depth - 1), lambda: [condition]) if depth else [condition]

    check(b.finish(*nest(MAX_NESTING)))
    refused(b, "limited to 64 levels", *nest(MAX_NESTING + 1))


@pytest.mark.parametrize(("array", "message"), [(np.ones(2, np.uint16), "uint16"), (np.ones((1,) * 9), "rank 8")])
def test_unsupported_tensors_that_no_op_reads(array, message):
    b = Builder()
    refused(b, f"'x0': .*{message}", b.feed(array))
    b = Builder()
    refused(b, f"'y0': .*{message}", b.constant(array))
    b = Builder()
    b.branch(flag(b), lambda: [b.constant(array)], lambda: [b.constant(array)])
    refused(b, f"the op: .*{message}")
