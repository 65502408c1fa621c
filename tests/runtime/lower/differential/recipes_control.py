"""Loops, branches and tensor arrays, written with Paddle 1.x's own layers."""

from model import base, recipe
from recipes_sequences import counts_of, lods, noise, sequences, some_lods

layers = getattr(base, "layers", None)


def number(value, dtype="int64"):
    return layers.fill_constant([1], dtype, value)


def count(m, low=0, high=5):
    return m.feed([1], "int64", low, high)


def dense(m, x, width=3):
    return layers.tanh(layers.mul(x, m.weight(x.shape[-1], width)))


@recipe(only=1)
def while_with_arrays(m):
    x, limit, i = m.feed([m.batch(), 3]), count(m, 1), number(0)
    states, late = layers.array_write(x, i), layers.create_array("float32")
    running = layers.less_than(i, limit)
    with layers.While(running, is_test=m.flip()).block():
        y = dense(m, layers.reshape(layers.array_read(states, i), [-1, 3]))
        layers.array_write(y * 2.0, i, late)
        layers.increment(i)
        layers.array_write(y, i, states)
        layers.less_than(i, limit, cond=running)
    joined = layers.tensor_array_to_tensor(late, m.randint(0, 1), use_stack=m.flip())
    return (*joined, layers.array_length(states), layers.array_read(states, i))


@recipe(only=1)
def while_loop_with_cond(m):
    x, limit = m.feed([m.batch(), 3]), layers.assign(count(m))

    def body(i, x, grown):
        y = layers.cond(layers.equal(i % number(2), number(0)), lambda: dense(m, x), lambda: x + 1.0)
        return i + 1, y, layers.concat([grown, y], 1)

    return [*layers.while_loop(lambda i, *_: i < limit, body, [number(0), x * 1.0, x * 2.0], m.flip()), limit]


@recipe(only=1)
def switch(m):
    step, rate = m.feed([1]), layers.create_global_var([1], 0.5, "float32", persistable=True)
    with layers.Switch() as choice:
        for bound in (-2, 0, 2)[: m.randint(1, 3)]:
            with choice.case(step < number(bound, "float32")):
                layers.assign(step * float(bound), rate)
        with choice.default():
            layers.assign(number(7, "float32"), rate)
    return m.feed([m.batch(), 2]) * rate


@recipe(only=1)
def cases(m):
    x, index = m.feed([m.batch(), 3]), count(m, -1, 4)
    branches = [lambda: (dense(m, x), index + 1), lambda: (x * 2.0, index * 2), lambda: (dense(m, x, 5), number(3))]
    tests = [(index < number(k), branch) for k, branch in enumerate(branches)]
    return (*layers.switch_case(index, list(enumerate(branches))), *layers.case(tests))


@recipe(only=1)
def if_else(m):
    x = m.feed([m.batch(), 3])
    choice = layers.IfElse(layers.reduce_sum(x, 1, keep_dim=True) < number(0, "float32"))
    with choice.true_block():
        choice.output(choice.input(x) * 2.0)
    with choice.false_block():
        choice.output(layers.tanh(choice.input(x)))
    return choice()


@recipe(only=1)
def dynamic_rnn_with_attention(m):
    made = some_lods(m, least=1)
    x, source = sequences(m, made, [3]), sequences(m, lods(m, least=1, counts=counts_of(made)), [3])
    boot, rnn = layers.sequence_last_step(source), layers.DynamicRNN()
    with rnn.block():
        step, context = rnn.step_input(x), rnn.static_input(source)
        state, total = rnn.memory(init=boot, need_reorder=True), rnn.memory(shape=[3], value=0.5)
        weights = layers.sequence_softmax(dense(m, context + layers.sequence_expand(state, context), 1))
        attended = layers.sequence_pool(layers.elementwise_mul(context, layers.reshape(weights, [-1]), 0), "sum")
        new = dense(m, layers.concat([step, attended, total], 1))
        rnn.update_memory(state, new)
        rnn.update_memory(total, total + step)
        rnn.output(new, attended)
    states, attention = rnn()
    return states, attention, layers.sequence_last_step(states)


@recipe(only=1)
def dynamic_rnn_of_two_levels(m):
    x = sequences(m, lods(m, 2, least=1, counts=m.ints(3, 1, 3)), [3])
    outer = layers.DynamicRNN()
    with outer.block():
        sentence, summary = outer.step_input(x), outer.memory(shape=[3])
        inner = layers.DynamicRNN()
        with inner.block():
            word, state = inner.step_input(sentence), inner.memory(shape=[3], value=0.25)
            new = dense(m, word + state)
            inner.update_memory(state, new)
            inner.output(new)
        words = inner()
        new = dense(m, layers.sequence_last_step(words) + summary)
        outer.update_memory(summary, new)
        outer.output(*[new, words][: m.randint(1, 2)])
    return outer()


@recipe(only=1)
def static_rnn(m):
    batch, rnn = m.batch(), layers.StaticRNN()
    x, boot = m.feed([m.randint(1, 4), batch, 3]), m.feed([batch, 3])
    with rnn.step():
        step = rnn.step_input(x)
        state = rnn.memory(init=boot)
        total = rnn.memory(shape=[-1, 3], batch_ref=step, init_value=0.5)
        new = dense(m, step + state + total)
        rnn.update_memory(state, new)
        rnn.update_memory(total, total + step)
        rnn.output(new, step * 2.0)
    return rnn()


def cell_and_state(m, batch):
    if m.flip():
        return layers.GRUCell(4), noise(m, [batch, 4])
    return layers.LSTMCell(4), [noise(m, [batch, 4]), noise(m, [batch, 4])]


@recipe(only=1)
def rnn_of_cells(m):
    batch = m.batch()
    x, (cell, state) = m.feed([batch, m.size(3, 5), 3]), cell_and_state(m, batch)
    lengths = m.feed([batch], "int64", 1, 4) if m.flip() else None
    y, last = layers.rnn(cell, x, state if m.flip() else None, lengths, is_reverse=m.flip())
    return (y, *layers.utils.flatten(last))


@recipe(only=1)
def dynamic_decode(m):
    (cell, state), out = cell_and_state(m, (2, 3, 1)), noise(m, [4, 7])

    def embed(ids):
        return base.embedding(ids, [7, 4], param_attr="table")

    def project(x):
        return layers.mul(x, out, len(x.shape) - 1)

    beams = m.flip(0.7)  # imputing gives finished beams equal scores, whose order Paddle leaves open
    if beams:
        decoder = layers.BeamSearchDecoder(cell, 0, 1, m.randint(1, 3), embed, project)
    else:
        start = layers.fill_constant_batch_size_like(layers.utils.flatten(state)[0], [-1], "int64", 0)
        decoder = layers.BasicDecoder(cell, layers.GreedyEmbeddingHelper(embed, start, 1), project)
    options = {"output_time_major": m.flip(), "impute_finished": not beams and m.flip(), "is_test": m.flip()}
    ids, _, lengths = layers.dynamic_decode(decoder, state, m.randint(2, 5), return_length=True, **options)
    return (*layers.utils.flatten(ids), lengths)


@recipe(only=1)
def array_written_in_a_branch(m):
    x, array = m.feed([m.batch(), 3]), layers.create_array("float32")
    with layers.Switch() as choice:
        with choice.case(count(m) < number(2)):
            layers.array_write(x, number(0), array)
            layers.array_write(x + 1.0, number(1), array)
        with choice.default():
            layers.array_write(x * 3.0, number(0), array)
    return layers.concat(array, m.randint(0, 1)), layers.array_length(array), layers.array_read(array, number(0))


@recipe(only=1)
def array_read_before_its_write(m):
    limit, i, seen = layers.assign(count(m, 2)), number(0), layers.create_array("float32")
    y, running = m.feed([m.batch(), 3]) * 1.0, layers.less_than(i, limit)
    with layers.While(running, is_test=True).block():
        with layers.Switch() as choice, choice.case(number(0) < i):
            layers.assign(layers.array_read(seen, i - 1) + y, y)
        layers.array_write(y * 0.5, i, seen)
        layers.less_than(layers.increment(i), limit, cond=running)
    return y, limit
