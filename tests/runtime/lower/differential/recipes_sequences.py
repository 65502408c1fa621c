"""Ops on sequences, recurrent cells and decoders, and the networks that Paddle's users built from them."""

import numpy as np
from model import CASES, OLD, base, paddle, recipe

FUNCTIONS = ["sigmoid", "tanh", "relu", "identity"]


def lods(m, levels=1, least=0, counts=None):
    """A LoD for each case. The last case has no sequences, unless `counts` says how many each has."""
    made = []
    for count in counts or [*m.ints(CASES - 1, 1, 4), 0]:
        lod = []
        for level in range(levels):
            lengths = m.ints(count, least if level == levels - 1 else 1, 4)
            lod.append(np.cumsum([0, *lengths[:-1], *[max(n, 1) for n in lengths[-1:]]]))
            count = lod[-1][-1]
        made.append(lod)
    return made


def some_lods(m, least=0):
    """Paddle's recurrent ops hang or crash on no sequences."""
    return lods(m, least=least, counts=m.ints(CASES, 1, 4))


def counts_of(made, level=-1):
    return tuple(len(lod[level]) - 1 for lod in made)


def sequences(m, made, row, dtype="float32", low=-1, high=1):
    cases = [(m.values([lod[-1][-1], *row], dtype, low, high), lod) for lod in made]
    return m.feed_cases([-1, *row], dtype, cases, len(made[0]))


def noise(m, shape):
    """An input without near ties."""
    return m.feed(shape, make=m.numpy.standard_normal)


@recipe
def sequence_pool(m):
    x = sequences(m, lods(m, m.randint(1, 2)), m.ints(m.randint(1, 2), 1, 9))
    kinds = m.sample(["SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"], 3)
    return [m.op("sequence_pool", x, "Out MaxIndex", pooltype=k, pad_value=m.random(), is_test=True)[0] for k in kinds]


@recipe
def sequence_softmax_reverse(m):
    scores, rows = (
        sequences(m, lods(m, m.randint(1, 2)), [1]),
        sequences(m, lods(m), [3], m.choice(["float32", "int64"])),
    )
    return m.op("sequence_softmax", scores), m.op("sequence_reverse", rows, "Y")


@recipe
def sequence_conv(m):
    width, count, start, trained = m.randint(1, 4), m.randint(1, 4), m.randint(-3, 1), m.flip()
    padding = max(-start, 0) + max(start + count - 1, 0)
    inputs = {"X": sequences(m, lods(m), [width]), "Filter": m.weight(count * width, 3)}
    inputs["PaddingData"] = m.weight(padding, width) if trained and padding else None
    return m.op(
        "sequence_conv", inputs, contextLength=count, contextStart=start, paddingTrainable=trained and padding > 0
    )


@recipe
def row_conv(m):
    x = sequences(m, lods(m, least=1), [3]) if m.flip() else m.feed([m.batch(), m.size(), 3])
    return m.op("row_conv", {"X": x, "Filter": m.weight(m.randint(1, 4), 3)})


@recipe
def sequence_expand(m):
    levels = m.randint(1, 2)
    made, level = lods(m, levels), m.randrange(-1, levels)
    counts = counts_of(made, level)
    x = sequences(m, lods(m, counts=counts), [2]) if m.flip() else m.feed([counts, 2])
    return m.op("sequence_expand", {"X": x, "Y": sequences(m, made, [1])}, ref_level=level)


@recipe
def sequence_expand_as(m):
    made = lods(m)
    return m.op("sequence_expand_as", {"X": m.feed([counts_of(made), 2, 2]), "Y": sequences(m, made, [1])})


@recipe
def sequence_concat(m):
    counts = counts_of(lods(m))
    parts = [sequences(m, lods(m, counts=counts), [2]) for _ in range(m.randint(2, 3))]
    return m.op("sequence_concat", {"X": parts}), m.op("concat", {"X": parts}, axis=0)


@recipe
def sequence_reshape(m):
    return m.op("sequence_reshape", sequences(m, lods(m), [6]), new_dim=m.choice([1, 2, 3, 6]))


@recipe
def sequence_slice(m):
    made = lods(m, least=1)
    starts = [m.numpy.randint(0, 9, len(lod[0]) - 1) % np.diff(lod[0]) for lod in made]
    lengths = [1 + m.numpy.randint(0, 9, len(at)) % (np.diff(lod[0]) - at) for lod, at in zip(made, starts)]
    offset, length = (m.feed_cases([-1, 1], "int64", [n[:, None] for n in cases]) for cases in (starts, lengths))
    return m.op("sequence_slice", {"X": sequences(m, made, [2, 2]), "Offset": offset, "Length": length})


@recipe
def sequence_pad(m):
    row = m.ints(m.randint(1, 2), 1, 3)
    inputs = {"X": sequences(m, lods(m), row), "PadValue": m.weight(*m.choice([[1], row]))}
    padded, lengths = m.op("sequence_pad", inputs, "Out Length", padded_length=m.choice([-1, 4, 6]))
    return padded, lengths, m.op("sequence_unpad", {"X": padded, "Length": lengths})


@recipe
def sequence_unpad(m):
    batch = m.batch()
    inputs = {
        "X": m.feed([batch, m.size(4, 6), *m.ints(m.randint(0, 2), 1, 3)]),
        "Length": m.feed([batch], "int64", 1, 5),
    }
    return m.op("sequence_unpad", inputs)


@recipe
def sequence_mask(m):
    inputs = {"X": m.feed(m.shape(1, 2), m.choice(["int64", "int32", "float32"]), 1, 6)}
    inputs["MaxLenTensor"] = m.tensor([m.randint(1, 7)]) if m.flip(0.3) else None
    return m.op("sequence_mask", inputs, "Y", maxlen=m.choice([-1, 3, 8]), out_dtype=m.choice([2, 3, 5]))


@recipe
def sequence_enumerate_erase(m):
    ids = sequences(m, lods(m), [1], m.choice(["int32", "int64"]), 0, 5)
    windows = m.op("sequence_enumerate", ids, win_size=m.randint(2, 4), pad_value=m.randint(-1, 9))
    return windows, m.op("sequence_erase", ids, tokens=m.ints(m.randint(1, 2), 0, 5))


@recipe
def sequence_scatter(m):
    made = lods(m, least=1)
    ids, updates = sequences(m, made, [1], "int64", 0, 5), sequences(m, made, [1])
    return m.op("sequence_scatter", {"X": m.feed([counts_of(made), 5]), "Ids": ids, "Updates": updates})


@recipe
def lod_reset(m):
    made = lods(m, m.randint(1, 2))
    x = m.feed([tuple(lod[-1][-1] for lod in made), 2])
    offsets = m.feed_cases([-1], "int32", [lod[-1].astype("int32") for lod in made])
    grouped = m.op("lod_reset", {"X": x, "Y": sequences(m, made, [1])})
    again = m.op("lod_reset", {"X": grouped, "Y": offsets}, append=m.flip())
    return grouped, again, m.op("lod_reset", m.feed([5, 1]), target_lod=[0, m.randint(0, 5), 5])


@recipe
def im2sequence(m):
    batch = m.batch()
    inputs = {"X": m.feed([batch, m.randint(1, 3), m.size(3, 4), m.size(4, 7)])}
    inputs["Y"] = m.feed([batch, 2], low=5, high=7) if m.flip(0.3) else None
    attrs = {"kernels": m.ints(2, 1, 3), "strides": m.ints(2, 1, 2), "paddings": m.ints(4, 0, m.randint(0, 2))}
    return m.op("im2sequence", inputs, out_stride=[2, 2], **attrs)


@recipe(only=1)  # 2.6.2 cannot run its own export, which leaves out outputs that it requires
def gru(m):
    made, size = some_lods(m), m.choice([3, 8, 17])
    inputs = {"Input": sequences(m, made, [3 * size]), "Weight": m.weight(size, 3 * size, low=-0.3, high=0.3)}
    inputs["Bias"] = m.weight(1, 3 * size) if m.flip(0.8) else None
    inputs["H0"] = m.feed([counts_of(made), size], low=-1, high=1) if m.flip() else None
    attrs = {"activation": m.choice(FUNCTIONS), "gate_activation": m.choice(FUNCTIONS[:2])}
    slots = "Hidden BatchGate BatchResetHiddenPrev BatchHidden"
    return m.op("gru", inputs, slots, is_reverse=m.flip(), origin_mode=m.flip(), **attrs)[0]


@recipe
def lstm(m):
    made, size, peepholes, kind = some_lods(m), m.choice([3, 8, 17]), m.flip(), m.choice(["lstm", "lstmp"][: 1 + OLD])
    state = size if kind == "lstm" else m.randint(2, 5)
    inputs = {"Input": sequences(m, made, [4 * size]), "Weight": m.weight(state, 4 * size, low=-0.3, high=0.3)}
    inputs["Bias"] = m.weight(1, (7 if peepholes else 4) * size, low=-0.5, high=0.5)
    if m.flip():
        inputs.update({slot: m.feed([counts_of(made), n], low=-1, high=1) for slot, n in (("H0", state), ("C0", size))})
    attrs = {f"{name}_activation": m.choice(FUNCTIONS) for name in ("cell", "candidate")}
    attrs.update(gate_activation=m.choice(FUNCTIONS[:2]), use_peepholes=peepholes, is_reverse=m.flip())
    slots = "Hidden Cell BatchGate BatchCellPreAct"
    if kind == "lstmp":
        inputs["ProjWeight"], slots = m.weight(size, state), "Projection Cell BatchGate BatchCellPreAct BatchHidden"
        attrs.update(
            proj_activation=m.choice(FUNCTIONS), cell_clip=m.choice([0.0, 0.4]), proj_clip=m.choice([0.0, 0.3])
        )
    return m.op(kind, inputs, slots, **attrs)[: m.randint(1, 2)]


@recipe
def gru_unit(m):
    batch, size = m.batch(), m.randint(1, 9)
    inputs = {
        "Input": m.feed([batch, 3 * size]),
        "HiddenPrev": m.feed([batch, size]),
        "Weight": m.weight(size, 3 * size),
    }
    inputs["Bias"] = m.weight(1, 3 * size) if m.flip() else None
    attrs = {"activation": m.randrange(4), "gate_activation": m.randint(1, 2), "origin_mode": m.flip()}
    return m.op("gru_unit", inputs, "Hidden Gate ResetHiddenPrev", **attrs)


@recipe(only=1)
def lstm_unit(m):
    batch, size = m.batch(), m.randint(1, 9)
    inputs = {"X": m.feed([batch, 4 * size]), "C_prev": m.feed([batch, size])}
    return m.op("lstm_unit", inputs, "H C", forget_bias=m.random())


@recipe(only=2)
def rnn(m):
    kind, layers, sides, size = m.choice(["LSTM", "GRU", "SimpleRNN"]), *m.ints(2, 1, 2), m.choice([3, 9])
    options = {"direction": ["forward", "bidirect"][sides - 1], "time_major": m.flip()}
    if kind == "SimpleRNN":
        options["activation"] = m.choice(["tanh", "relu"])
    layer = getattr(paddle.nn, kind)(4, size, layers, dropout=m.choice([0.0, 0.5]), **options)
    layer.eval()
    batch, steps = m.batch(), m.size(3, 5)
    x = m.feed([steps, batch, 4] if options["time_major"] else [batch, steps, 4])
    states = [m.feed([layers * sides, batch, size]) for _ in range(1 + (kind == "LSTM"))] if m.flip() else None
    lengths = m.feed([batch], m.choice(["int32", "int64"]), 0, 4) if m.flip() else None
    y, last = layer(x, states and (tuple(states) if kind == "LSTM" else states[0]), lengths)
    return [y, *last] if kind == "LSTM" else [y, last]


@recipe
def crf_decoding(m):
    tags, made, batch = m.choice([2, 5, 19]), lods(m), m.batch()
    inputs = {"Transition": m.constant(m.numpy.standard_normal([tags + 2, tags]), "float32")}
    if m.flip():
        inputs.update(Emission=sequences(m, made, [tags]), Label=sequences(m, made, [1], "int64", 0, 2))
    else:
        inputs.update(Emission=noise(m, [batch, 5, tags]), Label=m.feed([batch, 5], "int64", 0, 2))
        inputs["Length"] = m.feed([batch, 1], "int64", 0, 6)
    return [m.op("crf_decoding", given, "ViterbiPath") for given in (inputs, dict(inputs, Label=None))]


@recipe(only=2)
def viterbi_decode(m):
    tags, batch = m.choice([3, 5, 19]), m.batch()
    inputs = {"Input": noise(m, [batch, 5, tags]), "Transition": noise(m, [tags, tags])}
    inputs["Length"] = m.feed([batch], "int64", 1, 6)
    return m.op("viterbi_decode", inputs, "Path Scores", include_bos_eos_tag=m.flip())


@recipe
def ctc_align(m):
    attrs, dtype, batch = (
        {"blank": m.randint(0, 2), "merge_repeated": m.flip()},
        m.choice(["int32", "int64"]),
        m.batch(),
    )
    if m.flip():
        return m.op("ctc_align", {"Input": sequences(m, lods(m), [1], dtype, 0, 3)}, "Output", **attrs)
    inputs = {"Input": m.feed([batch, 6], dtype, 0, 3), "InputLength": m.feed([batch, 1], dtype, 0, 7)}
    return m.op("ctc_align", inputs, "Output OutputLength", padding_value=m.randint(-1, 4), **attrs)


@recipe
def gather_tree(m):
    shape, dtype = [m.size(), m.batch(), 3], m.choice(["int32", "int64"])
    return m.op("gather_tree", {"Ids": m.feed(shape, dtype, 0, 99), "Parents": m.feed(shape, dtype, 0, 3)})


@recipe
def beam_search(m):
    made, columns = lods(m, 2), m.randint(1, 5)
    inputs = {"pre_ids": sequences(m, made, [1], "int64", 0, 3), "pre_scores": sequences(m, made, [1], low=-1, high=0)}
    inputs["scores"] = sequences(m, made, [columns], low=0.1, high=1)
    inputs["ids"] = sequences(m, made, [columns], "int64", 0, 9) if m.flip(0.7) else None
    attrs = {"level": m.randint(0, 1), "beam_size": m.randint(1, 4), "end_id": 1, "is_accumulated": m.flip()}
    return m.op("beam_search", inputs, "selected_ids selected_scores parent_idx", **attrs)


@recipe
def lod_sharing(m):
    x = sequences(m, lods(m, m.randint(1, 2), least=1), [6], low=0.5, high=2)
    return [
        m.op("reshape2", x, "Out XShape", shape=m.choice([[-1, 2, 3], [-1, 3], [0, 6]]))[0],
        m.op(m.choice(["abs", "relu", "softmax", "sign", "cumsum", "assign", "fill_zeros_like"]), x),
        m.op("reduce_sum", x, dim=[m.randint(-1, 1)], keep_dim=m.flip()),
        m.op("slice", {"Input": x}, axes=[m.randint(0, 1)], starts=[0], ends=[1], infer_flags=[1]),
        m.op("unsqueeze2", x, "Out XShape", axes=[m.randint(0, 2)])[0],
        m.op("flatten2", x, "Out XShape", axis=m.randint(0, 1))[0],
        m.op("expand", x, expand_times=m.ints(2, 1, 2)),
        m.op("pad", x, paddings=[0, m.randint(0, 1), 1, 1]),
        m.op("layer_norm", x, "Y Mean Variance")[0],
        m.op("split", x, "Out*2", axis=1, num=2)[1],
        m.op("transpose2", x, "Out XShape", axis=[0, 1])[0],
        *m.op("top_k", x, "Out Indices", k=6)[:1],
    ]


# Whole networks, in the layers that Paddle 1 gave for them.


def embedded(m, made, size=8):
    return base.layers.embedding(sequences(m, made, [1], "int64", 0, 20), [20, size])


def both_ways(layer, x, size):
    layers = base.layers
    if layer == "gru":
        return [layers.dynamic_gru(layers.fc(x, 3 * size), size, is_reverse=back) for back in (False, True)]
    return [layers.dynamic_lstm(layers.fc(x, 4 * size), 4 * size, is_reverse=back)[0] for back in (False, True)]


@recipe(only=1)
def sentiment(m):
    layers, words = base.layers, embedded(m, some_lods(m, 1))
    both = layers.concat(both_ways(m.choice(["gru", "lstm"]), words, 5), 1)
    features = [
        layers.tanh(layers.sequence_pool(words, "sum")),
        base.nets.sequence_conv_pool(words, 6, 3, act="tanh", pool_type="max"),
        layers.sequence_last_step(both),
    ]
    return layers.fc(layers.fc(features, 7, act="tanh"), 2, act="softmax")


@recipe(only=1)
def simnet(m):
    layers, counts = base.layers, counts_of(lods(m))
    pooled = [layers.sequence_pool(embedded(m, lods(m, least=1, counts=counts)), "sum") for _ in range(2)]
    return layers.cos_sim(*(layers.fc(layers.softsign(each), 6) for each in pooled))


@recipe(only=1)
def crnn_ctc(m):
    layers = base.layers
    image = layers.pool2d(
        layers.conv2d(noise(m, [m.size(1, 3), 1, 4, m.size(6, 16)]), 4, 3, padding=1, act="relu"), 2, "max", 2
    )
    columns = layers.im2sequence(image, [m.choice([1, 2]), 1], [1, 1])
    scores = layers.fc(both_ways(m.choice(["gru", "lstm"]), columns, 5), 7)
    return layers.ctc_greedy_decoder(scores, blank=6), layers.softmax(scores)


@recipe(only=1)
def translation(m):
    """An encoder, and a decoder with attention under a beam search."""
    layers, made, beam, size = base.layers, some_lods(m, 1), m.randint(2, 3), 6
    encoded = layers.fc(both_ways("gru", embedded(m, made), size), size)
    singles = [[np.arange(count + 1)] * 2 for count in counts_of(made)]
    step, limit = layers.zeros([1], "int64"), layers.fill_constant([1], "int64", m.randint(3, 7))
    first = sequences(m, singles, [1], "int64", 0, 1), sequences(m, singles, [1], low=0, high=0)
    arrays = [layers.array_write(x, step) for x in (*first, layers.sequence_last_step(encoded), encoded)]
    going = layers.less_than(step, limit)
    with layers.While(going).block():
        ids, scores, state, memory = (layers.array_read(array, step) for array in arrays)
        state, memory = layers.sequence_expand(state, scores), layers.sequence_expand(memory, scores)
        energy = layers.fc(layers.tanh(memory + layers.sequence_expand_as(state, memory)), 1)
        context = layers.sequence_pool(layers.elementwise_mul(memory, layers.sequence_softmax(energy), axis=0), "sum")
        state = layers.gru_unit(layers.fc([context, layers.embedding(ids, [6, 4])], 3 * size), state, 3 * size)[0]
        best, words = layers.topk(layers.softmax(layers.fc(layers.lod_reset(state, scores), 6) * 6.0), beam)
        totals = layers.elementwise_add(layers.log(best), layers.reshape(scores, [-1]), axis=0)
        ids, scores = layers.beam_search(ids, scores, words, totals, beam, end_id=1)
        layers.increment(step)
        for x, array in zip((ids, scores, state, memory), arrays):
            layers.array_write(x, step, array)
        layers.logical_and(layers.less_than(step, limit), layers.logical_not(layers.is_empty(ids)), going)
    return layers.beam_search_decode(arrays[0], arrays[1], beam, end_id=1)
