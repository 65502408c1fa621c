"""Python's control flow as paddle.jit.to_static rewrites it, and Paddle 2's own loops and decoders."""

from model import paddle, recipe
from recipes_sequences import noise


def converted(function):
    """Makes a recipe of `function(x, n)`, where x has rows of 3 and n is a small count."""

    def build(m):
        x, n = m.feed([m.batch(), 3]), m.feed([1], "int64", 0, 5)
        return paddle.utils.flatten(paddle.jit.dy2static.convert_to_static(function)(x, n))

    build.__name__ = function.__name__
    return recipe(build, only=2)


def break_and_continue(x, n):
    for i in range(n):
        if i == 1:
            continue
        x = x * 1.5 + i
        if x.sum() > 12:
            break
    return x


def early_return(x, n):
    if n > 3:
        return x + 1
    y = x * 2
    if n > 1:
        return y.sum(1, keepdim=True)
    return y - 1


def return_in_a_loop(x, n):
    for i in range(n):
        x = x + 1
        if x.mean() > 1:
            return x * i
    return x


def append_to_nothing(x, n):
    seen = []
    for i in range(n + 1):
        if i % 2 == 0:
            seen.append(x + i)
    return paddle.concat(seen), len(seen)


def read_before_append(x, n):
    seen = []
    for i in range(n + 1):
        if i > 0:
            x = x + seen[i - 1]
        seen.append(x * 0.5)
    return x, paddle.concat(seen[::-1])


def tail_of_a_list(x, n):
    seen = []
    for i in range(n + 2):
        seen.append(x * i)
    return paddle.concat(seen[1:]), seen[-1]


def pop(x, n):
    seen = []
    for i in range(n + 3):
        seen.append(x * i)
    last = seen.pop()
    first = seen.pop(0)
    return first + last, paddle.concat(seen, 1)


def pop_in_a_loop(x, n):
    seen = []
    for i in range(n + 1):
        seen.append(x * i)
    while len(seen) > 1:
        x = x + seen.pop()
    return x, seen[0]


def first_set_inside(x, n):
    for i in range(n + 1):
        y = x * i
        index = paddle.argmax(y, 1)
        flags = y > 0
    if n > 2:
        z, unused = y + 1, index * 2
        z = z + unused.astype("float32").unsqueeze(1)
    else:
        z = y
    return z, index, flags


def over_rows(x, n):
    total, rows = paddle.zeros([3]), []
    for i, row in enumerate(x):
        total = total + row * i
        rows.append(total)
    return total + n, paddle.stack(rows)


def nested_loops(x, n):
    steps, scale = 0, 1.0
    while steps < n and x.abs().sum() < 90:
        for j in range(steps):
            x = x + j if j > 0 else x * 2
        steps += 1
        scale *= 0.5
    return x * scale, steps


def set_items(x, n):
    y = paddle.zeros([paddle.shape(x)[0], 6, 3])
    for i in range(n):
        y = paddle.static.setitem(y, (slice(None), i), x * i)
        y = paddle.static.setitem(y, (slice(None), i + 1, 0), 1.0)
    return y


def greedy_decoding(x, n):
    ids, state = paddle.zeros([paddle.shape(x)[0], 1], "int64"), None
    for i in range(n + 1):
        state = paddle.sin(x * (ids[:, -1:] + i + 1).astype("float32"))
        ids = paddle.concat([ids, state.argmax(1, keepdim=True)], 1)
        if paddle.all(ids[:, -1] == 2):
            break
    return ids, state


def masks_and_dicts(x, n):
    kept = paddle.masked_select(x, x > 2)
    if paddle.shape(kept)[0] == 0:
        found = {"values": paddle.to_tensor([-1.0]), "count": paddle.zeros([1], "int64")}
    else:
        found = {"values": kept, "count": n.reshape([1])}
    return found["values"], found["count"]


# Not as a decorator, which Paddle would apply again to the rewritten source.
for function in (
    break_and_continue,
    early_return,
    return_in_a_loop,
    append_to_nothing,
    read_before_append,
    tail_of_a_list,
    pop,
    pop_in_a_loop,
    first_set_inside,
    over_rows,
    nested_loops,
    set_items,
    greedy_decoding,
    masks_and_dicts,
):
    converted(function)


@recipe(only=2)
def static_cases(m):
    x, index, nn = m.feed([m.batch(), 3]), m.feed([1], "int32", -1, 4), paddle.static.nn
    branches = [lambda: (x.tanh(), index + 1), lambda: (x * 2, index * 2), lambda: (x.tile([1, 2]), index)]
    tests = [(index < k, branch) for k, branch in enumerate(branches)]
    return (*nn.switch_case(index, list(enumerate(branches))), *nn.case(tests))


@recipe(only=2)
def cells_in_a_loop(m):
    nn, batch = paddle.nn, m.batch()
    cell = m.choice([nn.GRUCell, nn.LSTMCell, nn.SimpleRNNCell])
    layer = nn.BiRNN(cell(3, 4), cell(3, 4)) if m.flip() else nn.RNN(cell(3, 4), m.flip())
    lengths = m.feed([batch], "int64", 1, 4) if m.flip() else None
    return paddle.utils.flatten(layer(m.feed([batch, m.size(3, 5), 3]), sequence_length=lengths))


@recipe(only=2)
def beam_search_decoder(m):
    nn, state, out = paddle.nn, noise(m, [m.batch(), 4]), noise(m, [4, 7])
    cell, state = (nn.GRUCell(4, 4), state) if m.flip() else (nn.LSTMCell(4, 4), (state, state * 2))
    decoder = nn.BeamSearchDecoder(cell, 0, 1, m.randint(1, 3), nn.Embedding(7, 4), lambda x: x @ out)
    options = {"output_time_major": m.flip(), "impute_finished": m.flip(), "is_test": m.flip()}
    ids, _, lengths = nn.dynamic_decode(decoder, state, m.randint(2, 5), return_length=True, **options)
    return ids, lengths
