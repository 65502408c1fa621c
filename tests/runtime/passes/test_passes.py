"""Each rule on a graph where it fires, and on a near miss where it must not. Both must keep their answers."""

import numpy as np
import pytest

from builders.graphs import Builder
from oarlock.ops.image.conv import conv, conv_transpose
from oarlock.ops.image.window import Window
from oarlock.ops.linear.epilogue import Epilogue
from oarlock.ops.linear.matmul import matmul
from oarlock.ops.tensor.elementwise import binary
from oarlock.ops.tensor.movement import reshape, transpose
from oarlock.ops.tensor.normalize import layer_norm, softmax
from oarlock.ops.tensor.reductions import reduce
from oarlock.runtime.cpu.model import CpuModel
from oarlock.runtime.errors import InputError
from oarlock.runtime.graph.ir import Graph
from oarlock.runtime.passes import combine, epilogues, layout, merge, optimize

RULES = {
    rule.apply.__name__.lstrip("_"): rule for module in (layout, epilogues, merge, combine) for rule in module.RULES
}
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


@shows("merge_reshapes", "reshape")
def twice_reshaped(b, hit):
    x = b.reshape(b.input(3, 4), [2, 6])
    return [b.reshape(x, [4, 3]) if hit else x]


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


@shows("same_shape")
def reshaped_to_itself(b, hit):
    x = b.input(3, 3, unknown=(0, 1))
    return [b.op(reshape, x, *b.shape(x)[:: 1 if hit else -1])]


@shows("through_all_operands", "size", "expand", "concat", "transpose")
def padded_image(b, hit):
    x = b.nchw(image(b, unknown=(1,)))
    return [b.concat([x, b.expand(b.weights() if hit else b.weights(2), [2, 6, b.size(x, 2), 2])], 3)]


@shows("pad_in_window", "conv")
def zeros_on_two_sides(b, hit):
    x = b.concat([b.input(2, 5, 6, 6), b.full([2, 5, 2, 6], 0, np.float32)], 2)
    return [b.conv(b.concat([b.full([2, 1, 8, 6], 0 if hit else 1, np.float32), x], 1), 4, stride=(2, 2))]


@shows("pad_in_window", "conv")
def zeros_beside_planes(b, hit):
    x = b.concat([b.input(2, 3, 5, 6), b.full([2, 3, 5, 1], 0 if hit else 1, np.float32)], 3)
    return [b.conv(b.nhwc(x), 4, stride=(2, 2))]


@shows("shuffled_channels", "size", "reshape", "transpose", "reshape")
def two_groups(b, hit):
    x = b.nchw(image(b, unknown=(1,)))
    split = b.reshape(x, [2, 2, 3, b.size(x, 2), 6] if hit else [2, 3, 2, 6, b.size(x, 2)])
    return [b.nhwc(b.reshape(b.transpose(split, 0, 2, 1, 3, 4), b.shape(x)))]


@shows("activation_before", "conv", "conv")
def normalised_channels(b, hit):
    x = b.add(b.mul(image(b, 8), b.weights(8)), b.weights(8) if hit else b.weights(6, 1))
    return [b.conv(b.unary("tanh", x), 4)]


@shows("two_products", "conv")
def no_bottleneck(b, hit):
    return [b.conv(b.conv(image(b), 8 if hit else 1), 4, size=1)]


@shows("mean_of_a_product", "reduce", "conv")
def pointwise_and_linear(b, hit):
    return [b.op(reduce, b.conv(image(b), 8, size=1 if hit else 3), axes=(1, 3), kind="mean")]


@shows("through_merge", "reshape")
def patches(b, hit):
    x = b.nchw(image(b))
    return [b.transpose(b.flatten(x, 2, 4) if hit else b.flatten(x, 1, 3), 0, 2, 1)]


@shows("batched_transpose", "transpose")
def keys_swapped_in_one_batch(b, hit):
    swapped = b.transpose(b.reshape(b.input(2, 3, 4, 5), [6, 4, 5]), 0, 2, 1)
    return [b.reshape(swapped, [2, 3, 5, 4] if hit else [3, 2, 5, 4])]


@shows("along_moved_axis", "slice", "transpose")
def sliced_sequence(b, hit):
    return [b.slice(b.transpose(b.input(2, 5, 6), *((0, 2, 1) if hit else (1, 0, 2))), 1, 1, 2)]


@shows("on_row_image", "conv", "reshape")
def activation_of_a_sequence(b, hit):
    x = b.input(2, 1, 5, 6) if hit else b.input(2, 5, 1, 6)
    return [b.unary("tanh", b.reshape(b.conv(x, 4), [2, 5, 4]))]


@shows("size_before_product", "dense", "size")
def size_of_a_product(b, hit):
    x = b.input(3, 4, unknown=(0,))
    y = b.op(matmul, x, b.weights(4, 5)) if hit else b.unary("abs", x)
    return [b.size(y, 0), b.unary("tanh", y)]


@shows("gated_by_itself", "unary")
def swish(b, hit):
    x = b.input(5, 7)
    return [b.mul(b.unary("sigmoid", b.mul(x, 1.702) if hit else b.add(x, 1.702)), x)]


@shows("gated_by_itself", "conv")
def hard_swish(b, hit):
    x = product(b)
    return [b.div(b.mul(x, b.unary("clamp", b.add(x, 3), 0 if hit else 1, 6)), 6)]


@shows("gated_by_itself", "unary")
def hard_swish_of_a_hard_sigmoid(b, hit):
    x = b.input(5, 7)
    return [b.mul(x, b.unary("hard_sigmoid", x if hit else b.input(5, 7), 0.2, 0.4))]


@shows("gated_by_itself", "unary")
def gelu_halved_last(b, hit):
    x = b.input(5, 7)
    return [b.mul(b.mul(x, b.add(b.unary("erf", b.div(x, 2**0.5 if hit else 1.41)), 1)), 0.5)]


@shows("gated_by_itself", "unary")
def gelu_halved_first(b, hit):
    x = b.input(5, 7)
    return [b.mul(b.mul(x, 0.5), b.add(b.unary("erf", b.mul(x, 0.5**0.5)), 1 if hit else 2))]


@shows("gated_by_itself", "unary")
def gelu_by_tanh(b, hit):
    x = b.input(5, 7)
    inner = b.mul(b.add(x, b.mul(b.binary("pow", x, 3), 0.044715 if hit else 0.045)), (2 / np.pi) ** 0.5)
    return [b.mul(x, b.mul(b.add(b.unary("tanh", inner), 1), 0.5))]


@shows("gated_by_itself", "unary")
def gelu_by_tanh_factored(b, hit):
    x = b.input(5, 7)
    square = b.mul(b.mul(x, 0.044715), x if hit else b.mul(x, x))
    return [b.mul(b.mul(x, 0.5), b.add(b.unary("tanh", b.mul(b.mul(x, 0.7978845608), b.add(square, 1))), 1))]


@shows("hard_sigmoid", "unary")
def clamped_and_divided(b, hit):
    return [b.div(b.unary("clamp", b.add(b.input(5, 7), 3), 0, 6), 6 if hit else 5)]


@shows("two_factors", "binary")
def numbers(b, hit):
    return [b.mul(b.mul(b.input(5, 7), 3), b.weights(1, 1) if hit else b.weights(1, 1, 1))]


def spelled_out_norm(b, x, axis, square):
    centred = b.sub(x, b.reduce("mean", x, [axis]))
    return centred, b.unary("sqrt", b.add(b.reduce("mean", square(centred), [axis]), 1e-3))


@shows("layer_norm", "layer_norm")
def divided_by_deviation(b, hit):
    y = b.div(*spelled_out_norm(b, b.input(7, 7), 1 if hit else 0, lambda c: b.binary("pow", c, 2)))
    return [b.add(b.mul(y, b.weights(7)), b.weights(7))]


@shows("layer_norm", "layer_norm")
def times_reciprocal(b, hit):
    x = b.input(5, 7)
    centred, deviation = spelled_out_norm(b, x, 1, lambda c: b.mul(c, c) if hit else b.mul(x, x))
    return [b.mul(b.div(1, deviation), centred)]


@shows("norm_affine", "layer_norm")
def second_scale(b, hit):
    y = b.op(layer_norm, b.input(7, 7), b.weights(7), b.weights(7), epsilon=1e-5)
    return [b.mul(y, b.weights(7) if hit else b.weights(7, 1))]


@shows("scaled_scores", "binary", "matmul")
def scores(b, hit):
    return [b.div(b.op(matmul, b.input(2, 5, 3), b.input(2, 3, 5)), 8 if hit else b.weights(5))]


@shows("scaled_keys", "binary", "matmul")
def queries_and_keys(b, hit):
    keys = b.mul(b.input(2, 3, 5), 0.3)
    return [b.op(matmul, b.mul(b.input(2, 5, 3), 0.3), keys), *([] if hit else [keys])]


@shows("scale_before_moves", "dense", "reshape", "transpose")
def heads(b, hit):
    y = b.op(matmul, b.input(5, 4), b.weights(4, 6))
    return [b.mul(b.transpose(b.reshape(y, [5, 2, 3]), 1, 0, 2), 0.3), *([] if hit else [y])]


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


def test_nothing_is_computed_twice():
    b = Builder()
    x = b.input(3, 4, unknown=(0,))
    twins = [b.binary("max", b.unary("exp", x), 2) for _ in range(2)]
    b.check(*twins, b.binary("max", b.unary("exp", x), 3), b.size(x, 0), b.size(twins[0], 0))
    assert b.ops() == ["unary", "binary", "binary", "size"]


def test_what_a_branch_computes_is_not_used_outside_it():
    b = Builder()
    x = b.input(3, 4)
    (chosen,) = b.branch(b.feed(False), lambda: [b.unary("exp", x)], lambda: [b.unary("abs", x)])
    b.check(chosen, b.unary("exp", x))


def test_reading_a_new_size_keeps_nothing_out_of_the_epilogue():
    b = Builder()
    y = b.op(conv, image(b, unknown=(1,)), b.weights(2, 2, 6, 4), window=Window((2, 2)), groups=1, epilogue=Epilogue())
    b.check(b.size(y, 1), b.unary("tanh", b.add(y, b.weights(4))))
    assert b.ops() == ["conv", "size"]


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


def test_an_image_is_enlarged_just_before_it_is_read():
    b = Builder()
    x = image(b)
    wide, narrow = b.conv(x, 8), b.conv(x, 2)
    other = b.op(softmax, x, axis=3)
    b.check(other, b.op(softmax, wide, axis=3), b.op(softmax, narrow, axis=3))
    assert [node.output.dims[3] for node in b.graph.main.nodes] == [2, 6, 8, 8, 2]


def test_a_long_sum_does_not_keep_all_its_terms():
    b = Builder()
    term = total = image(b)
    for _ in range(20):
        term = b.op(softmax, term, axis=3)
        total = b.add(total, b.unary("tanh", term))
    b.check(total)
    ahead = np.cumsum([{"softmax": 1, "unary": -1}.get(name, 0) for name in b.ops()])
    assert ahead.max() <= 5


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


@pytest.mark.parametrize("flattened", [False, True])
def test_merged_reshapes_still_check_each_size(flattened):
    b = Builder()
    x = b.require_size(b.require_size(b.input(3, 4, unknown=(0, 1)), 0, 3), 1, 4)
    model = b.check(b.reshape(x, [12]) if flattened else x)
    with pytest.raises(InputError):
        model.run([b.noise(4, 3)])


def test_merged_reshapes_keep_a_known_size():
    b = Builder()
    b.check(b.op(reshape, b.reshape(b.input(3, 4, unknown=(0, 1)), [2, 6]), -1))
    assert b.graph.main.results[0].dims == (12,)


@pytest.mark.parametrize(("batch", "shape"), [(0, (0, 4)), (2, (2, 24))])
def test_merged_reshapes_infer_the_same_size_beside_a_zero(batch, shape):
    b = Builder()
    x = b.input(batch, 4, 6, unknown=(0,))
    b.finish(b.op(reshape, b.op(reshape, x, -1, 4), b.size(x, 0), -1))
    optimize(b.graph)
    assert CpuModel(b.graph).run(b.feeds)[0].shape == shape


def sweeps_of(graph, monkeypatch):
    """Each sweep that changes something is followed by a clearing up."""
    counted, free_unused = [], Graph.free_unused
    monkeypatch.setattr(Graph, "free_unused", lambda self: counted.append(0) or free_unused(self))
    optimize(graph, ["layout"])
    return len(counted)


def test_transposes_that_move_nothing_are_not_traded_for_ever(monkeypatch):
    g = Graph()
    row, column = g.input("row", np.float32, [1, -1]), g.input("column", np.float32, [7, 1])
    g.output("y", g.add(binary, g.add(transpose, column, order=(1, 0)), row, kind="add"))
    assert sweeps_of(g, monkeypatch) <= 2


def test_a_size_goes_back_through_any_number_of_products_at_once(monkeypatch):
    g = Graph()
    y = x = g.input("x", np.float32, [-1, 4])
    for _ in range(40):
        y = g.add(matmul, y, g.constant(np.eye(4), np.float32), transpose_b=False)
    g.output("rows", g.size(y, 0))
    assert sweeps_of(g, monkeypatch) <= 2
    assert [node.inputs for node in g.main.nodes] == [[x]]
