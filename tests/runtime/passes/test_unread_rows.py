"""Rows that nothing reads are not computed, and the answer stays that of the graph as it was written."""

from pathlib import Path
from random import Random

import numpy as np
import pytest

from builders.graphs import Builder, interpret
from oarlock.ops.linear.matmul import matmul
from oarlock.ops.linear.padding import live_rows
from oarlock.ops.quantized.grids import find_grid
from oarlock.ops.tensor.elementwise import Function, unary, where
from oarlock.ops.tensor.movement import expand, gather
from oarlock.ops.tensor.normalize import layer_norm, softmax
from oarlock.ops.tensor.reductions import reduce
from oarlock.runtime import InputError, Predictor
from oarlock.runtime.cpu.model import CpuModel
from oarlock.runtime.passes import optimize
from oarlock.runtime.passes.unread import bounds

LOWEST = np.finfo(np.float32).min
WIDTH, HEADS = 16, 2
EXPORTS = Path(__file__).parents[2] / "models/onnx_exports"


@pytest.fixture
def b():
    return Builder()


def linear(b, x, outputs=WIDTH, scale=0.3):
    return b.add(b.op(matmul, x, b.weights(x.dims[-1], outputs, scale=scale)), b.weights(outputs))


def normalised(b, x):
    return b.op(layer_norm, x, b.weights(WIDTH), b.weights(WIDTH), epsilon=1e-5)


def layer(b, x, mask, function="gelu", sharpness=0.3, clears_nans=False, fill=0):
    sizes = [b.size(x, 0), b.size(x, 1), HEADS, WIDTH // HEADS]
    q, k, v = (b.transpose(b.reshape(linear(b, x, scale=s), sizes), 0, 2, 1, 3) for s in (sharpness, sharpness, 0.3))
    scores = b.div(b.op(matmul, q, b.transpose(k, 0, 1, 3, 2)), 2.8)
    if fill:
        is_hidden = b.binary("less", mask, b.constant(0, np.float32))
        scores = b.op(where, is_hidden, b.constant(fill, np.float32), scores)
    weights = b.op(softmax, scores if mask is None or fill else b.add(scores, mask), axis=3)
    if clears_nans:
        weights = b.op(where, b.binary("not_equal", weights, weights), b.constant(0, np.float32), weights)
    mixed = b.transpose(b.op(matmul, weights, v), 0, 2, 1, 3)
    x = normalised(b, b.add(x, linear(b, b.reshape(mixed, [b.size(mixed, 0), sizes[1], WIDTH]))))
    return normalised(b, b.add(x, linear(b, b.op(unary, linear(b, x, 24), function=Function(function)))))


def encoder(b, queries=1, **options):
    """Of three layers. Its inputs are the embeddings and the mask, which may have a row for each query."""
    x = normalised(b, b.input(3, 9, WIDTH, unknown=(0, 1)))
    mask = b.feed(np.repeat(padding([9, 4, 6]), queries, 2), unknown=(0, 2, 3) if queries > 1 else (0, 3))
    for _ in range(3):
        x = layer(b, x, mask, **options)
    return x


def padding(lengths, penalty=LOWEST):
    is_pad = np.arange(max(lengths)) >= np.reshape(lengths, (-1, 1, 1, 1))
    return np.where(is_pad, np.float32(penalty), np.float32(0))


def first(b, x):
    return b.op(gather, x, b.constant(0, np.int64), axis=1)


def mean(b, x):
    """As sentence-transformers pools, by a third input."""
    counts = b.feed((b.feeds[1][:, 0, :1] == 0).swapaxes(1, 2).astype(np.int64), unknown=(0, 1))
    factor = b.cast(b.op(expand, counts, b.size(x, 0), b.size(x, 1), WIDTH), np.float32)
    return b.op(reduce, b.mul(x, factor), axes=(1, 2), kind="sum")


HEADS_OF_MODELS = {
    "first": first,
    "last": lambda b, x: b.op(gather, x, b.reshape(b.add(b.graph.size(x, 1), -1), []), axis=1),
    "several": lambda b, x: b.op(gather, x, b.constant([2, 0, 2], np.int64), axis=1),
    "first two": lambda b, x: b.slice(x, 1, 0, 2),
    "last three": lambda b, x: b.slice(x, 1, -3, 2**62),
    "mean": mean,
}


def rows_multiplied(b):
    """By each dense layer, on the builder's own inputs."""
    main = b.graph.main
    results, main.results = main.results, [node.output for node in main.nodes if node.op.name == "dense"]
    rows = [y.size // y.shape[-1] for y in interpret(b.graph, b.feeds)]
    main.results = results
    return rows


@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize(
    ("head", "live", "picked"),
    [
        ("first", 19, 3),
        ("last", 21, 3),
        ("several", 19, 9),
        ("first two", 19, 6),
        ("last three", 25, 9),
        ("mean", 19, 19),
    ],
)
def test_only_the_rows_that_are_read_are_multiplied(b, head, live, picked, queries):
    b.check(HEADS_OF_MODELS[head](b, encoder(b, queries)))
    assert rows_multiplied(b) == [live] * 9 + [picked] * 3


@pytest.mark.parametrize(("penalty", "live"), [(-np.inf, 19), (-1e9, 19), (-1e4, 19), (-200, 27), (-1, 27)])
def test_a_pad_stays_if_a_score_could_make_up_for_its_penalty(b, penalty, live):
    x = encoder(b)
    b.feeds[1] = padding([9, 4, 6], penalty)
    b.check(first(b, x))
    assert rows_multiplied(b)[0] == live


@pytest.mark.parametrize(("fill", "live"), [(LOWEST, 19), (-np.inf, 19), (-5, 27)])
def test_a_mask_that_takes_the_place_of_scores(b, fill, live):
    b.check(first(b, encoder(b, fill=fill)))
    assert rows_multiplied(b)[0] == live


def test_large_weights_outdo_a_penalty_of_ten_thousand(b):
    x = encoder(b, sharpness=40)
    b.feeds[1] = padding([9, 4, 6], -1e4)
    b.check(first(b, x), tolerance=1e-2)
    assert rows_multiplied(b)[0] == 27


def test_no_input_takes_a_score_past_its_bound(b):
    """Queries and keys that stretch one direction alike, and a row that lies along it, come close."""
    along = np.resize(np.float32([1, -1]), WIDTH)
    ones, zeros = b.constant(np.ones(WIDTH), np.float32), b.constant(np.zeros(WIDTH), np.float32)
    x, mask = b.feed(np.tile(along, (1, 2, 1))), b.feed(padding([2]))
    for _ in range(2):
        x = b.op(layer_norm, x, ones, zeros, epsilon=1e-12)
        q = b.reshape(b.op(matmul, x, b.constant(np.outer(along, along))), [1, 2, HEADS, WIDTH // HEADS])
        q = b.transpose(q, 0, 2, 1, 3)
        weights = b.op(softmax, b.add(b.op(matmul, q, b.transpose(q, 0, 1, 3, 2)), mask), axis=3)
        x = b.reshape(b.transpose(b.op(matmul, weights, q), 0, 2, 1, 3), [1, 2, WIDTH])
    b.check(first(b, x))
    (search,) = (node for node in b.graph.main.nodes if node.op is live_rows)
    assert 1 <= search.attrs["largest_score"] / (WIDTH**2 * WIDTH // HEADS) < 1.1


@pytest.mark.parametrize("kind", sorted(bounds._TAME))
def test_the_tame_functions_are_tame(b, kind):
    sizes = np.geomspace(1e-3, bounds._LARGEST, 200, dtype=np.float32)
    x, function = np.concatenate([-sizes, sizes]), Function(kind, 1.5, 2.0)
    (y,) = b.compile(b.op(unary, b.feed(x), function=function)).run(b.feeds)
    assert (np.abs(y) <= 1.001 * bounds._after(function, np.abs(x))).all()


def draw_inputs(random, queries):
    batch, length = random.choice([0, 1, 2, 5]), random.choice([3, 8, 30])
    position, ends = np.arange(length), random.integers(length + 1, size=(batch, 1, 1, 1))
    hidden = [position >= ends, position < ends, random.random((batch, 1, 1, length)) < 0.6][random.integers(3)]
    if queries > 1:
        others = [
            position > position[:, None],
            random.random((length, length)) < 0.8,
            False,
            np.zeros((length, 1), bool),
        ]
        hidden = hidden | others[random.integers(4)]
    mask = np.where(hidden, random.choice(np.float32([LOWEST, -np.inf, -1e4, -3])), np.float32(0))
    x = random.standard_normal((batch, length, WIDTH), np.float32)
    counts = (~hidden[:, 0, -1, :, None] | (random.random((batch, length, 1)) < 0.05)).astype(np.int64)
    oddity = random.integers(8) if batch else None
    if oddity == 0:
        x.flat[random.integers(x.size)] = random.choice([np.nan, np.inf, 1e12])
    elif oddity == 1:
        mask.flat[random.integers(mask.size)] = random.choice([np.nan, np.inf, 1e30, 50])
    elif oddity == 2:
        x = x[:1]
    elif oddity == 3:
        mask = mask[:1]
    return [x, mask, counts]


@pytest.mark.parametrize("options", [{}, {"clears_nans": True}, {"fill": LOWEST}, {"fill": -np.inf}], ids=str)
@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize("head", HEADS_OF_MODELS)
def test_any_mask_gives_the_answer_of_the_plain_graph(head, queries, options):
    models = []
    for b in (Builder(), Builder()):
        b.finish(HEADS_OF_MODELS[head](b, encoder(b, queries, **options)))
        optimize(b.graph, *[()] * len(models))
        models.append(CpuModel(b.graph))
    assert "pack_rows" in "".join(models[0].lines) and "attention" not in "".join(models[1].lines)
    random = np.random.default_rng([len(head), queries, len(str(options))])
    for _ in range(40):
        feeds = draw_inputs(random, queries)[: len(b.feeds)]
        (got,), (want,) = (model.run(feeds) for model in models)
        # Where all keys get -10000, adding that rounds the scores to three decimals.
        np.testing.assert_allclose(got, want, atol=0.2 if (feeds[1].max(3) == -1e4).any() else 2e-3, strict=True)


def test_a_model_that_gives_every_row_computes_its_pads(b):
    x = encoder(b)
    b.check(first(b, x), x)
    assert rows_multiplied(b) == [27] * 12


def test_rows_are_left_alone_up_to_a_layer_that_is_also_read(b):
    x, mask = normalised(b, b.input(3, 9, WIDTH, unknown=(0, 1))), b.feed(padding([9, 4, 6]), unknown=(0, 3))
    shown = layer(b, x, mask)
    b.check(first(b, layer(b, layer(b, shown, mask), mask)), shown)
    assert rows_multiplied(b) == [27] * 4 + [19] * 5 + [3] * 3


def test_rows_are_left_alone_up_to_a_range_that_is_found_over_all_of_them(b):
    x = encoder(b)
    b.check(first(b, b.add(linear(b, x), b.slice(b.op(find_grid, x), 0, 0, 1))))
    assert rows_multiplied(b)[:12] == [27] * 12


def test_layers_with_another_mask_keep_their_pads(b):
    x = encoder(b)
    mask = b.feed(padding([9, 2, 2]), unknown=(0, 3))
    b.check(first(b, layer(b, layer(b, x, mask), mask)))
    assert rows_multiplied(b)[:9] == [27] * 9 and rows_multiplied(b)[12:] == [13] * 5 + [3] * 3


def test_a_function_that_may_overflow_keeps_the_pads(b):
    b.check(first(b, encoder(b, function="exp")))
    assert rows_multiplied(b) == [27] * 9 + [3] * 3


def test_weights_that_may_overflow_keep_the_pads(b):
    b.compile(first(b, encoder(b, sharpness=1e15)))
    assert "live_rows" not in b.ops()


def test_a_pick_moves_into_attention_that_has_no_mask(b):
    b.check(first(b, layer(b, b.input(3, 9, WIDTH), None)))
    assert rows_multiplied(b) == [27, 3, 3, 3]


def test_a_pick_takes_its_rows_of_a_constant_and_leaves_what_broadcasts(b):
    x = b.add(b.add(linear(b, b.input(3, 9, WIDTH)), b.weights(1, 9, WIDTH)), b.input(3, 1, WIDTH))
    b.check(b.slice(b.op(softmax, x, axis=2), 1, 3, 7))
    assert rows_multiplied(b) == [12]


NEAR_MISSES = {
    "most of the rows": lambda b, x: b.slice(x, 1, 1, 2**62),
    "another axis": lambda b, x: b.op(gather, x, b.constant(0, np.int64), axis=2),
    "a softmax over the rows": lambda b, x: first(b, b.op(softmax, x, axis=1)),
    "a length that may be 1": lambda b, x: first(b, b.add(x, b.input(3, 1, WIDTH, unknown=(1,)))),
    "rows that are regrouped": lambda b, x: first(b, b.reshape(x, [b.size(x, 1), b.size(x, 0), WIDTH])),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_pick_that_must_not_move(b, name):
    b.check(NEAR_MISSES[name](b, linear(b, b.input(3, 9, WIDTH, unknown=(0, 1)))))
    assert rows_multiplied(b) == [27]


def test_a_size_that_is_read_afterwards_keeps_no_layer_running(b):
    x = encoder(b)
    b.check(first(b, x), b.size(x, 0), b.size(x, 1))
    assert rows_multiplied(b) == [19] * 9 + [3] * 3


def test_the_sizes_of_a_reshape_that_no_longer_runs(b):
    x = b.input(3, 9, 2, 8, unknown=(0, 1))
    x = linear(b, b.reshape(x, [-1, b.size(x, 1), WIDTH]))
    b.check(first(b, x), b.size(x, 0), b.size(x, 1))
    assert rows_multiplied(b) == [3]


def split_by_first_input(b, heads, joined_width):
    """As PyTorch's dynamo exporter writes BERT, whose embeddings are the sum of two inputs'."""
    words, kinds = (b.input(3, 9, WIDTH, unknown=(0, 1)) for _ in range(2))
    sizes = [b.size(words, 0), b.size(words, 1)]
    mask = b.op(expand, b.feed(padding([9, 4, 6]), unknown=(0, 3)), sizes[0], 1, 1, sizes[1])
    x = normalised(b, b.add(words, kinds))
    for _ in range(2):
        q, k, v = (b.transpose(b.reshape(linear(b, x), [*sizes, heads, 8]), 0, 2, 1, 3) for _ in range(3))
        weights = b.op(softmax, b.add(b.op(matmul, q, b.transpose(k, 0, 1, 3, 2)), mask), axis=3)
        mixed = b.transpose(b.op(matmul, weights, v), 0, 2, 1, 3)
        joined = b.reshape(mixed, [b.size(mixed, 0), sizes[1], -1])
        x = normalised(b, b.add(x, b.op(matmul, joined, b.weights(joined_width, WIDTH, scale=0.3))))
        if joined_width != WIDTH:
            break
    return first(b, x)


@pytest.mark.parametrize("heads", [HEADS, -1])
def test_inputs_that_must_have_one_size_are_known_to(b, heads):
    b.check(split_by_first_input(b, heads, WIDTH))
    assert rows_multiplied(b) == [19, 19, 19, 3]


def test_inputs_that_may_broadcast_are_not(b):
    y = split_by_first_input(b, -1, 3 * WIDTH)
    b.feeds[0], b.feeds[2] = b.feeds[0][:1], b.feeds[2][:1]
    b.check(y)


@pytest.mark.parametrize(("outer", "is_same"), [(1, True), (0, False)])
def test_a_size_that_is_replaced_only_where_it_is_two_numbers_at_once(b, outer, is_same):
    n, other = b.size(b.input(0, unknown=(0,)), 0), b.size(b.input(5, unknown=(0,)), 0)
    for special in (0, outer):
        other = b.op(where, b.binary("equal", n, b.constant([special], np.int64)), other, n)
    b.check(other)
    assert ("where" not in b.ops()) == is_same


def test_a_fill_that_was_spread_over_the_scores_is_not(b):
    q, k, v = (b.input(2, 3, 7, 4, unknown=(2,)) for _ in range(3))
    scores = b.op(matmul, q, b.transpose(k, 0, 1, 3, 2))
    is_shown = b.op(expand, b.feed(b.noise(2, 1, 1, 7) > 0), b.size(scores, 0), 3, b.size(q, 2), b.size(k, 2))
    b.check(b.op(matmul, b.op(softmax, b.op(where, is_shown, scores, b.constant(LOWEST)), axis=3), v))
    (step,) = (node for node in b.graph.main.nodes if node.op.name == "attention")
    assert step.inputs[3].dims[1:3] == (1, 1)


def test_bad_inputs_are_still_refused(b):
    model = b.compile(HEADS_OF_MODELS["several"](b, encoder(b, queries=9)))
    x, mask = b.feeds
    for feeds in ([x[:, :2], mask[:, :, :2, :2]], [x, mask[:, :, :5]], [x, mask[..., :5]], [x, mask[:2]]):
        with pytest.raises(InputError, match="the op"):
            model.run([np.ascontiguousarray(array) for array in feeds])


@pytest.mark.parametrize("precision", ["float32", "float16", "int16", "int8"])
@pytest.mark.parametrize("exporter", ["script", "dynamo"])
def test_a_sequence_scores_the_same_in_a_padded_batch_as_alone(exporter, precision):
    model = Predictor(EXPORTS / f"distilbert_{exporter}.onnx", precision=precision)
    assert "pack_rows" in model.explain()
    lengths = [40, 3, 17, 1]
    ids, mask = np.random.default_rng(0).integers(100, size=(4, 40)), (padding(lengths)[:, 0, 0] == 0).astype(np.int64)
    alone = [model.run([ids[i : i + 1, :n], mask[i : i + 1, :n]])[0][0] for i, n in enumerate(lengths)]
    np.testing.assert_allclose(model.run([ids, mask])[0], alone, atol=1e-4)
    ids[1, -1] = 100
    with pytest.raises(InputError, match="index 100"):
        model.run([ids, mask])


def test_threads_change_no_bit(b):
    optimize(b.finish(first(b, encoder(b))))
    feeds = [b.noise(24, 200, WIDTH), padding(range(16, 201, 8))]
    np.testing.assert_array_equal(*(CpuModel(b.graph, threads=threads).run(feeds)[0] for threads in (1, 0)))


def test_a_gpu_gets_no_step_that_it_lacks(b):
    optimize(b.finish(first(b, encoder(b))), on_cpu=False)
    assert not {"live_rows", "pack_rows", "attention"} & set(b.ops())


@pytest.mark.parametrize("seed", range(40))
def test_random_stretches(b, seed):
    """Layers that share values, broadcast, are measured and are shown, with picks and means anywhere among them."""
    pick = Random(seed).choice
    b.input(3, 9, WIDTH, unknown=pick([(), (0,), (0, 1), (0, 1)]))
    masks = [b.feed(padding(lengths), unknown=pick([(), (0, 3)])) for lengths in ([9, 4, 6], [2, 9, 1])]
    values, outputs = [normalised(b, b.graph.main.params[0])], []
    steps = [
        *[lambda x: layer(b, x, masks[0])] * 5,
        lambda x: layer(b, x, pick([None, *masks])),
        lambda x: b.add(x, pick(values)),
        lambda x: b.mul(x, b.input(*pick([(3, 1, WIDTH), (WIDTH,), (1, 9, 1), (9, WIDTH)]), unknown=pick([(), (0,)]))),
        lambda x: b.add(x, b.weights(*pick([(3, 1, WIDTH), (1, 9, WIDTH), (9, 1)]))),
        lambda x: b.reshape(b.op(softmax, b.reshape(x, [-1, b.size(x, 1), 4, 4]), axis=2), [b.size(x, 0), -1, WIDTH]),
    ]
    ends = list(HEADS_OF_MODELS.values())
    for _ in range(5):
        x = pick(steps)(pick([values[-1]] * 8 + values[-2:]))
        values.append(x)
        outputs += pick(
            [list] * 9 + [lambda x=x: [b.graph.size(x, 0), b.graph.size(x, 1)]] * 3 + [lambda x=x: [pick(ends)(b, x)]]
        )()
    b.check(pick(ends)(b, values[-1]), *outputs, tolerance=1e-3)
