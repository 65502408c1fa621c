"""Each rule on a graph where it fires, and on a near miss where it must not. Both must keep their answers."""

import numpy as np
import pytest

from graphs import Builder
from oarlock.ops.conv import conv_transpose
from oarlock.ops.matmul import matmul
from oarlock.ops.movement import reshape, transpose
from oarlock.ops.normalize import softmax
from oarlock.runtime.passes import combine, epilogues, layout

RULES = {rule.apply.__name__.lstrip("_"): rule for module in (layout, epilogues, combine) for rule in module.RULES}
CASES = []


def shows(rule, *ops):
    """Declares build(b, hit), which gives the outputs. With `hit`, the rule fires and the graph ends as `ops`."""

    def declare(build):
        CASES.append(pytest.param(rule, list(ops), build, id=f"{rule}-{build.__name__}"))

    return declare


def image(b, channels=6, unknown=()):
    return b.input(2, 5, 6, channels, unknown=unknown)


def product(b):
    """With as many columns as channels, so that a mistaken axis still broadcasts."""
    return b.conv(image(b), 6)


@shows("merge_transposes")
def inverses(b, hit):
    x = b.nchw(image(b))
    return [b.nhwc(x) if hit else x]


@shows("merge_transposes")
def identity(b, hit):
    return [b.op(transpose, b.input(3, 4), order=(0, 1) if hit else (1, 0))]


@shows("size_of_source", "size")
def moved_axis(b, hit):
    x = image(b, unknown=(1, 2))
    return [b.size(b.nchw(x) if hit else b.unary("abs", x), 2)]


@shows("through_all_operands", "binary", "transpose")
def one_layout(b, hit):
    return [b.mul(b.nchw(image(b)), b.nchw(image(b)) if hit else b.input(2, 6, 5, 6))]


@shows("through_all_operands", "reshape", "transpose", "binary", "transpose")
def lower_rank(b, hit):
    return [b.mul(b.nchw(image(b)), b.input(6, 1, 1) if hit else b.input(5, 6))]


@shows("through_all_operands", "concat", "transpose")
def channels_joined(b, hit):
    return [b.concat([b.nchw(image(b)), b.nchw(image(b, 3)) if hit else b.input(2, 3, 5, 6)], 1)]


@shows("along_moved_axis", "reduce", "transpose")
def axes_that_stay_adjacent(b, hit):
    return [b.reduce("sum", b.nchw(image(b)), (2, 3) if hit else (1, 2))]


@shows("along_moved_axis", "softmax", "transpose")
def long_softmax(b, hit):
    return [b.op(softmax, b.nchw(image(b, 16 if hit else 15)), axis=1)]


@shows("along_moved_axis", "slice", "transpose")
def sliced_channels(b, hit):
    return [b.slice(b.nchw(image(b)) if hit else b.nhwc(image(b)), 1, 1, 4)]


@shows("spell_out_size", "size", "reshape")
def flattened(b, hit):
    x = image(b, unknown=(0,) if hit else (0, 1))
    return [b.op(reshape, x, b.size(x, 0), -1)]


@shows("through_reshape", "reshape", "transpose")
def squeezed(b, hit):
    return [b.reshape(b.nchw(b.input(2, 1, 5, 6)), [2, 6, 5] if hit else [2, 5, 6])]


@shows("through_reshape", "reshape")
def transpose_that_moves_nothing(b, hit):
    return [b.reshape(b.nchw(b.input(2, 1, 1 if hit else 2, 6)), [3, 4 if hit else 8])]


@shows("transposed_operand", "matmul")
def last_two_axes(b, hit):
    return [b.op(matmul, b.input(4, 3, 4), b.transpose(b.input(4, 4, 4), *((0, 2, 1) if hit else (1, 0, 2))))]


@shows("read_planes_directly", "conv")
def few_planes(b, hit):
    return [b.conv(b.nhwc(b.input(2, 4 if hit else 5, 6, 7)), 8)]


@shows("read_planes_directly", "conv")
def ungrouped(b, hit):
    return [b.conv(b.nhwc(b.input(2, 4, 6, 7)), 8, groups=1 if hit else 2)]


@shows("fixed_right_side", "dense")
def one_matrix(b, hit):
    return [b.op(matmul, b.input(2, 3, 4), b.weights(5, 4) if hit else b.weights(2, 5, 4), transpose_b=True)]


@shows("as_add_or_mul", "conv")
def constant_subtracted(b, hit):
    return [b.sub(product(b), b.weights(6)) if hit else b.sub(b.weights(6), product(b))]


@shows("as_add_or_mul", "conv")
def tiny_divisor(b, hit):
    return [b.div(product(b), 3 if hit else 1e-31)]


@shows("as_add_or_mul", "binary", "conv")
def huge_divisor(b, hit):
    return [b.div(b.conv(b.mul(image(b), 1e37), 6), 1e29 if hit else 2e38)]


@shows("scale", "conv")
def scale_by_channel(b, hit):
    return [b.mul(b.weights(6) if hit else b.weights(6, 1), b.add(product(b), b.weights(6)))]


@shows("scale", "conv")
def scale_after_function(b, hit):
    x = b.add(b.unary("tanh", product(b)), b.weights(6))
    return [b.mul(x, 3)] if hit else [b.mul(x, 3), x]


@shows("scale", "conv")
def scale_after_residual(b, hit):
    return [b.mul(b.add(product(b), image(b)), b.weights(1, 1, 1, 6) if hit else b.weights(1, 1, 1, 1, 6))]


@shows("scale", "conv")
def finite_scale(b, hit):
    return [b.unary("tanh", b.mul(product(b), 2 if hit else np.inf))]


@shows("shift", "conv_transpose")
def shift_by_channel(b, hit):
    return [b.add(b.conv(image(b), 6, op=conv_transpose), b.weights(6) if hit else b.weights(6, 1))]


@shows("shift", "conv")
def never_through_padding(b, hit):
    return [b.add(product(b), 2) if hit else b.conv(b.add(image(b), 2), 6)]


@shows("residual", "conv")
def proven_shape(b, hit):
    x = image(b, unknown=(0,))
    return [b.add(x if hit else b.input(1, 5, 6, 6, unknown=(0,)), b.conv(x, 6))]


@shows("residual", "conv")
def residual_before_function(b, hit):
    return [b.unary("tanh", b.add(product(b), image(b))) if hit else b.add(b.unary("tanh", product(b)), image(b))]


@shows("residual", "conv")
def not_transposed(b, hit):
    return [b.add(product(b) if hit else b.conv(image(b), 6, op=conv_transpose), image(b))]


@shows("function", "conv")
def sole_reader(b, hit):
    x = product(b)
    return [b.unary("sigmoid", x)] if hit else [b.unary("sigmoid", x), x]


@shows("gated_shortcut", "reduce", "conv", "binary")
def same_image(b, hit):
    x = image(b)
    gate = b.unary("sigmoid", b.conv(b.reduce("mean", x, (1, 2)), 6, 1))
    return [b.add(x if hit else image(b), b.mul(gate, x))]


@shows("multiply_add", "multiply_add")
def unshared_product(b, hit):
    x = b.mul(b.input(3, 1), b.input(4))
    return [b.add(b.input(2, 1, 1), x), *[x] * (not hit)]


@shows("multiply_add", "multiply_add")
def floats_only(b, hit):
    x = b.feed(np.arange(5, dtype=np.float32 if hit else np.int64))
    return [b.add(b.mul(x, x), x)]


@pytest.mark.parametrize("hit", [True, False], ids=["fires", "near_miss"])
@pytest.mark.parametrize(("rule", "ops", "build"), CASES)
def test_rule(monkeypatch, rule, ops, build, hit):
    apply, results = RULES[rule].apply, []

    def spy(rewriter, node):
        results.append(apply(rewriter, node))
        return results[-1]

    monkeypatch.setattr(RULES[rule], "apply", spy)
    b = Builder()
    b.check(*build(b, hit))
    assert any(results) == hit
    if hit:
        assert b.ops() == ops


def test_every_rule_has_a_case():
    assert {case.values[0] for case in CASES} == set(RULES)


def test_a_second_function_stays_outside_the_epilogue():
    b = Builder()
    b.check(b.unary("exp", b.unary("tanh", product(b))))
    assert b.ops() == ["conv", "unary"]


def test_a_block_keeps_one_transpose():
    b = Builder()
    x = b.input(2, 3, 9, 11, unknown=(0, 2, 3))
    for _ in range(3):
        x = b.nchw(b.conv(b.nhwc(x), 8))
        x = b.unary("clamp", b.add(b.mul(x, b.weights(8, 1, 1)), b.weights(8, 1, 1)), 0, 6)
    b.check(x)
    assert b.ops() == ["conv", "conv", "conv", "transpose"]


def test_constants_fold_and_unused_nodes_go():
    b = Builder()
    x = b.input(3, 4)
    b.unary("exp", x)
    b.check(b.binary("max", x, b.unary("exp", b.transpose(b.weights(4, 3), 1, 0))))
    assert b.ops() == ["binary"]


def test_a_huge_constant_is_left_to_run_time():
    b = Builder()
    b.check(b.full([1100, 1000], 2, np.int8))
    assert b.ops() == ["expand"]


def test_merged_reshapes_keep_a_known_size():
    b = Builder()
    b.check(b.op(reshape, b.reshape(b.input(3, 4, unknown=(0, 1)), [2, 6]), -1))
    assert b.graph.main.results[0].dims == (12,)
