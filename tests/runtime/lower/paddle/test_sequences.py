"""Sequence ops on what Paddle's recorded cases lack: LoD that doesn't fit, NaN, and batches of nothing."""

import numpy as np
import pytest

from builders.programs import Builder
from cases import MODELS, load_case, public_model
from oarlock.ops.base.registry import f32
from oarlock.ops.linear.epilogue import Epilogue
from oarlock.ops.linear.matmul import dense
from oarlock.ops.sequence.recurrent import Cell, recur_packed
from oarlock.ops.tensor.movement import concat
from oarlock.runtime import InputError, LoDTensor, ModelError, Predictor
from oarlock.runtime.cpu.model import CpuModel
from oarlock.runtime.graph.ir import Graph
from oarlock.runtime.passes import directions
from oarlock.runtime.passes.rewrite import Rewriter

FAMILIES = ("beam", "crf", "ctc", "gru", "im2sequence", "lod", "lstm", "sequence")
FOLDERS = [
    *(folder for folder in sorted((MODELS / "fluid_ops").iterdir()) if folder.name.startswith(FAMILIES)),
    *(MODELS / name for name in ("fluid/step_rnn", "fluid/ocr_attention", "paddle2/lstm_gru")),
]


def one_op(kind, feeds, output="Out", weights=None, **attrs):
    """Each input is named after its slot, and declared as it is fed."""
    model = Builder(version=1_008_005)
    for col, (slot, x) in enumerate(feeds.items()):
        model.feed(slot, [-1, *x.shape[1:]], col, dtype=x.dtype, lod_level=len(getattr(x, "lod", [])))
    for slot, array in (weights or {}).items():
        model.weight(slot, array)
    model.op(kind, {slot: slot for slot in [*feeds, *model.weights]}, {output: "y"}, **attrs).fetch("y")
    return Predictor(model.program, model.params).run(feeds)[0]


def rows(*lengths, width=2):
    return LoDTensor(f32(sum(lengths), width), [np.cumsum([0, *lengths])])


def column(*values):
    return np.array(values)[:, None]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_step_is_native_and_survives_nan(folder):
    predictor, (inputs, _) = Predictor(folder), load_case(folder / "case0.npz")
    assert "[GIL]" not in predictor.explain()
    for garbage in (np.nan, np.inf, -np.inf):
        for name, x in inputs.items():
            if x.dtype.kind == "f" and name != "init_ids":
                np.asarray(x).flat[::2] = garbage
        for y in predictor.run(inputs, timeout=20):
            assert all(level == sorted(level) for level in getattr(y, "lod", []))


@pytest.mark.parametrize("name", ["fluid/step_rnn", "fluid/ocr_attention", "paddle2/lstm_gru", "lac_seg"])
def test_a_batch_of_nothing_gives_nothing(name):
    folder = MODELS / name if "/" in name else public_model(name)
    inputs, _ = load_case(folder / "case0.npz")
    empty = {name: LoDTensor(np.asarray(x)[:0], [[0]] * len(getattr(x, "lod", []))) for name, x in inputs.items()}
    for y in Predictor(folder).run(empty, timeout=20):
        assert 0 in y.shape
        assert all(level == [0] for level in getattr(y, "lod", []))


GRU = {"output": "Hidden", "weights": {"Weight": f32(2, 6)}}


@pytest.mark.parametrize(
    ("kind", "feeds", "options", "message"),
    [
        ("lod_reset", {"X": f32(4, 2), "Y": np.int32([0, 2, 5])}, {}, "ends at 5, but there are 4 rows"),
        ("lod_reset", {"X": f32(4, 2), "Y": np.int32([0, 5, 4])}, {}, "must not fall"),
        ("lod_reset", {"X": f32(4, 2), "Y": np.int32([-1, 4])}, {}, "must start at 0"),
        ("lod_reset", {"X": f32(4, 2), "Y": rows(2, 3)}, {}, "ends at 5"),
        ("sequence_expand", {"X": f32(3, 2), "Y": rows(2, 3)}, {}, "has 3 sequences to repeat"),
        ("sequence_expand", {"X": rows(4), "Y": rows(2, 3)}, {}, "has 1 sequences to repeat"),
        ("sequence_reshape", {"X": rows(1, 3)}, {"new_dim": 4}, "multiple of 4"),
        ("sequence_slice", {"X": rows(2, 3), "Offset": column(1, 0), "Length": column(2, 1)}, {}, "outside"),
        ("sequence_slice", {"X": rows(2, 3), "Offset": column(0, -1), "Length": column(1, 1)}, {}, "outside"),
        ("sequence_pad", {"X": rows(2, 3), "PadValue": f32(1)}, {"padded_length": 2}, "3 rows cannot be padded to 2"),
        ("sequence_unpad", {"X": f32(2, 3), "Length": np.array([4, 1])}, {}, "more than the padded length"),
        ("sequence_unpad", {"X": f32(2, 3), "Length": np.array([1, -1])}, {}, "outside"),
        ("gru", {"Input": rows(2, 3, width=6), "H0": f32(3, 2)}, GRU, "initial state"),
        ("gather_tree", {"Ids": np.zeros((2, 1, 2), int), "Parents": np.full((2, 1, 2), 2)}, {}, "parent 2"),
    ],
)
def test_sequences_that_do_not_fit(kind, feeds, options, message):
    with pytest.raises(InputError, match=f"{kind} 'y': .*{message}"):
        one_op(kind, feeds, **options)


def test_weights_that_do_not_fit():
    with pytest.raises(ModelError, match="gru 'y': the input doesn't fit"):
        one_op("gru", {"Input": rows(2, width=9)}, **GRU)


def test_lod_that_is_only_handed_on_costs_no_step():
    def steps(levels):
        model = Builder(version=1_008_005).feed("x", [-1, 4], lod_level=levels).weight("w", f32(4, 4))
        model.op("mul", {"X": "x", "Y": "w"}, {"Out": "a"}).op("reshape2", {"X": "a"}, {"Out": "b"}, shape=[-1, 2, 2])
        model.op("softmax", {"X": "b"}, {"Out": "y"}).fetch("y")
        predictor = Predictor(model.program, model.params)
        assert predictor.outputs[0].lod_level == levels
        return len(predictor.explain().splitlines())

    assert steps(2) == steps(0)


def test_the_batch_that_a_fill_copies_is_the_number_of_sequences():
    for x, batch in ((rows(2, 0, 4), 3), (f32(6, 2), 6)):
        assert one_op("fill_constant_batch_size_like", {"Input": x}, shape=[-1, 5]).shape == (batch, 5)


def test_a_float_length_masks_the_positions_below_it():
    assert one_op("sequence_mask", {"X": np.float32([1.5, 0])}, "Y", maxlen=3).tolist() == [[1, 1, 0], [0, 0, 0]]


def test_cudnn_lstm_reads_the_weights_of_rnn_from_one_buffer():
    sizes = [(12, width) for inputs in (5, 5, 6, 6) for width in (inputs, 3)] + [(12,)] * 8
    arrays = [f32(index + 1, *shape, scale=0.3)[0] for index, shape in enumerate(sizes)]
    model = Builder().feed("x", [-1, -1, 5]).feed("h", [4, -1, 3], 1).feed("c", [4, -1, 3], 2)
    model.weight("all", np.concatenate([array.ravel() for array in arrays]))
    for index, array in enumerate(arrays):
        model.weight(f"w{index}", array)
    attrs, listed = {"hidden_size": 3, "num_layers": 2, "is_bidirec": True}, " ".join(f"w{i}" for i in range(16))
    inputs = {"Input": "x", "PreState": "h c", "WeightList": listed}
    model.op("rnn", inputs, {"Out": "y0", "State": "y1 y2"}, mode="LSTM", **attrs)
    inputs = {"Input": "x", "InitH": "h", "InitC": "c", "W": "all"}
    model.op("cudnn_lstm", inputs, {"Out": "y3", "LastH": "y4", "LastC": "y5"}, **attrs)
    for col in range(6):
        model.fetch(f"y{col}", col)
    outputs = Predictor(model.program, model.params).run([f32(4, 2, 5), f32(4, 2, 3), f32(4, 2, 3) / 2])
    for a, b in zip(outputs[:3], outputs[3:]):
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("same_offsets", [True, False])
def test_two_directions_over_the_same_sequences_become_one_layer(same_offsets):
    def build(rules):
        graph = Graph()
        x, offsets = graph.input("x", "float32", [-1, 4]), [graph.input(name, "int64", [-1]) for name in "ab"]
        layers = []
        for index in (0, 1):
            w, state, bias = (graph.constant(f32(2, *shape)[index]) for shape in [(4, 9), (1, 3, 9), (1, 9)])
            gates = graph.add(dense, x, w, epilogue=Epilogue(f32(9) if index else None))
            given = offsets[0 if same_offsets else index]
            layers.append(graph.add(recur_packed, gates, state, bias, given, cells=(Cell("gru", bool(index)),)))
        graph.output("y", graph.add(concat, *layers, axis=1))
        Rewriter(graph).run(rules)
        return len(graph.main.nodes), CpuModel(graph).run([f32(7, 4), np.array([0, 2, 7]), np.array([0, 4, 7])])[0]

    (_, expected), (nodes, y) = build([]), build(directions.RULES)
    assert nodes == (2 if same_offsets else 5)
    np.testing.assert_allclose(y, expected, atol=1e-6)


def test_lod_that_only_a_reshape_hands_on_may_be_left_out():
    model = Builder(version=1_008_005).feed("x", [-1, -1], lod_level=1)
    predictor = Predictor(model.op("reshape2", {"X": "x"}, {"Out": "y"}, shape=[-1, 2]).fetch("y").program)
    assert predictor.run([rows(1, 2)])[0].lod == [[0, 1, 3]]
    (y,) = predictor.run([np.asarray(rows(1, 2))])
    assert (type(y), y.shape) == (np.ndarray, (3, 2))
