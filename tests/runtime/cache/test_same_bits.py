"""Every kind of op and model is cached, and gives the bits of a fresh load."""

import logging
import pickle
import struct
import threading

import numpy as np
import onnx
import pytest

from builders import ml_models
from builders.onnx_models import model, noise
from builders.programs import Builder
from cases import LINE_READER, MODELS, load_case
from oarlock.ops.base._isa import available, chosen
from oarlock.ops.linear._matmul import Dense
from oarlock.ops.linear.matmul import dense
from oarlock.runtime import Predictor, custom_op
from oarlock.runtime.cache.entry import Entry
from oarlock.runtime.cache.layout import Contents, open_values
from oarlock.runtime.cache.values import Unstorable, makers
from oarlock.runtime.cpu.model import CpuModel, plan_graph
from oarlock.runtime.graph.customs import CUSTOMS
from oarlock.runtime.lower.onnx import op as onnx_op
from oarlock.runtime.lower.paddle import op as paddle_op
from processes import run_python
from tests.ops.harness import ALL_OPS, case_graph, case_label

X = noise(2, 3)


def bits(value):
    if isinstance(value, list):
        return list(map(bits, value))
    if value is None or isinstance(value, dict):
        return repr(value)
    array = np.asarray(value)
    data = array.tolist() if array.dtype == object else array.tobytes()
    return array.dtype, array.shape, data, getattr(value, "lod", None)


def described(predictor):
    ports = [(spec, vars(spec) | {"_form": type(spec._form)}) for spec in predictor.inputs + predictor.outputs]
    return ports, predictor.metadata, predictor.explain()


def assert_cached(load, source, feeds, **options):
    fresh = Predictor(*source, **options)
    expected = [bits(fresh.run(feed)) for feed in feeds]
    for hit in (False, True):
        cached = load(*source, hit=hit, **options)
        assert described(cached) == described(fresh)
        assert [bits(cached.run(feed)) for feed in feeds] == expected


@pytest.mark.parametrize("name", [name for name, op in ALL_OPS.items() if not op.calls_python])
def test_every_op(name, folder):
    op = ALL_OPS[name]
    for number, case in enumerate(op.make_cases()):
        graph, feeds = case_graph(op, case)
        entry = Entry(str(folder), b"", None, number, 0)
        found = entry.fill(plan := plan_graph(graph))
        assert found, f"{case_label(op, case)}: {entry.failure}"
        assert bits(found.model.run(feeds)) == bits(CpuModel(plan).run(feeds)), case_label(op, case)


@pytest.mark.parametrize(
    "saved", sorted(case.parent for case in MODELS.rglob("case0.npz")), ids=lambda p: f"{p.parent.name}/{p.name}"
)
def test_every_saved_model(saved, load):
    assert_cached(load, [saved], [load_case(saved / "case0.npz")[0]])


@pytest.mark.parametrize("precision", ["float32", "float16", "int16", "int8"])
def test_each_precision_on_each_instruction_set(precision, load, monkeypatch):
    text = "(float[N, 512] x) => (float[N, 24] y) { h = MatMul(x, a)\n r = Relu(h)\n y = MatMul(r, b) }"
    data = model(text, a=noise(512, 512), b=noise(512, 24)).SerializeToString()
    for isa in available():
        monkeypatch.setenv("OARLOCK_ISA", isa)
        assert_cached(load, [data], [noise(7, 512)], precision=precision)


@pytest.mark.parametrize(
    ("outputs", "nodes"),
    [
        ("float[N, 3] y", "y = RandomNormalLike<seed = 3.0>(x)"),
        ("float[2, 3] y", "y = RandomUniform<seed = 3.0, shape = [2, 3]>()"),
        ("seq(float) y", "y = SplitToSequence(x)"),
        ("uint32[N, 3] y", "a = Abs(x)\n y = Cast<to = 12>(a)"),
        ("float16[N, 3] y", "a = Cast<to = 10>(x)\n y = Add(a, a)"),
    ],
)
def test_ports_and_steps_in_python(outputs, nodes, load):
    made = model(f"(float[N, 3] x) => ({outputs}) {{ {nodes} }}")
    onnx.helper.set_model_props(made, {"alphabet": "aß字"})
    assert_cached(load, [made.SerializeToString()], [X, X])


def test_trees_with_labels(load):
    zipped = ml_models.ml("ZipMap", "y", "z", classlabels_strings=["a", "b", "c"])
    data = ml_models.file_of([ml_models.classifier(["a", "b", "c"], 3), zipped], outputs=["label", "z"])
    assert_cached(load, [data], [noise(9, ml_models.FEATURES)])


def test_a_hit_in_another_process_imports_no_compiler_and_maps_the_entry(folder, tmp_path):
    script = f"""
import pickle, sys
from oarlock.runtime import Predictor
predictor = Predictor({str(LINE_READER)!r})
print(predictor.run(pickle.load(open("feeds", "rb")))[0].tobytes().hex())
unwanted = ".lower", ".passes", ".formats.p", ".formats.onnx", ".cpu.plan", "protobuf"
print([name for name in sys.modules if any(part in name for part in unwanted)])
print([line.split()[1] for line in open("/proc/self/maps") if {str(folder)!r} in line])
"""
    feeds = load_case(LINE_READER / "case0.npz")[0]
    (tmp_path / "feeds").write_bytes(pickle.dumps(feeds))
    Predictor(LINE_READER, cache=folder)
    printed = run_python("-c", script, cwd=tmp_path, OARLOCK_CACHE=str(folder), OARLOCK_NUM_THREADS="1").stdout
    assert printed.splitlines() == [Predictor(LINE_READER).run(feeds)[0].tobytes().hex(), "[]", "['r--s']"]


def test_variants_are_cached_and_outlast_the_files(load, lowered, tmp_path):
    text = "(float[N, M] x) => (y) { s = Squeeze(x)\n y = Add(s, one) }"
    path, feeds = tmp_path / "model.onnx", [noise(2, 3), noise(1, 3), noise(1, 1)]
    onnx.save(model(text, one=np.float32(1)), path)
    load(path, hit=False)
    first, second = load(path, hit=True), load(path, hit=True)
    path.unlink()
    for predictor, lowerings in [(first, 1), (second, 0)]:
        lowered.clear()
        assert [bits(predictor.run(x)) for x in feeds] == [bits([x.squeeze() + 1]) for x in feeds]
        assert len(lowered) == lowerings


@pytest.mark.parametrize("params", ["model.pdiparams", None], ids=["one file", "a file each"])
def test_variants_of_paddles(params, load, tmp_path):
    builder = Builder(2_001_000).feed("x", [-1, 3, -1]).weight("w", noise(3)).weight("v", noise(1))
    builder.op("squeeze2", {"X": "x"}, {"Out": "s"}, axes=[2])
    builder.op("elementwise_add", {"X": "s", "Y": "w"}, {"Out": "t"}, axis=1)
    builder.op("elementwise_mul", {"X": "t", "Y": "v"}, {"Out": "y"}).fetch("y")
    assert_cached(load, [builder.save(tmp_path / "model", params=params)], [noise(2, 3, 1), noise(2, 3, 4)])
    assert len(list(tmp_path.glob("cache/*"))) == 2


def test_bfloat16(load):
    pytest.importorskip("ml_dtypes")
    data = model("(bfloat16[N, 3] x) => (bfloat16[N, 3] y) { y = Abs(x) }").SerializeToString()
    assert_cached(load, [data], [X])


def test_strings(load):
    data = model('(string[N] x) => (y, x) { w = Constant<value_strings = ["gnu"]>()  y = Equal(x, w) }', 21)
    assert_cached(load, [data.SerializeToString()], [np.array(["yak", "gnu"], object)])


@pytest.mark.parametrize(
    ("text", "feeds"),
    [
        ("(float[] x) => (y) { s = Squeeze(x)  y = Add(s, w) }", [noise(3), X, noise(1, 3), noise(2, 2, 3)]),
        ("(float[N, 3] x, float[3] w) => (y) { y = Add(x, w) }", [X, {"x": X, "w": X[0]}]),
    ],
    ids=["open ranks", "fed weights"],
)
def test_what_is_compiled_for_a_call(text, feeds, load, lowered):
    data = model(text, w=noise(3)).SerializeToString()
    fresh = Predictor(data)
    for hit in (False, True):
        cached = load(data, hit=hit)
        lowered.clear()
        assert [bits(cached.run(x)) for x in feeds] == [bits(fresh.run(x)) for x in feeds]
        assert described(cached) == described(fresh) and cached.overridable == fresh.overridable
        assert bool(lowered) != hit


@pytest.fixture
def _forget_registrations():
    yield
    for table in (CUSTOMS, onnx_op.CUSTOM, paddle_op.CUSTOM):
        table.clear()


@pytest.mark.usefixtures("_forget_registrations")
def test_custom_ops(load):
    data = model("(float[N, 3] x) => (y) { y = LeakyRelu<alpha = 0.5>(x) }").SerializeToString()
    load(data, hit=False)
    register = custom_op("LeakyRelu", results=[("float32", [None, 3])])
    for function, hit, expected in [
        (lambda x: x + 1, False, X + 1),
        (lambda x: x + 2, True, X + 2),
        (lambda x, alpha: x + alpha, False, X + 0.5),
    ]:
        register(function)
        assert bits(load(data, hit=hit).run(X)) == bits([expected])
    custom_op("LeakyRelu", results=[("float64", [None, 3])])(lambda x: x)
    assert load(data, hit=False).run(X)[0].dtype == np.float64


@pytest.mark.usefixtures("_forget_registrations")
def test_a_custom_op_of_paddles(load):
    builder = Builder().feed("x", [-1, 3])
    builder.op("scale", {"X": "x"}, {"Out": "x"}, scale=2.0, bias=0.0, bias_after_scale=True).fetch("x")
    custom_op("scale")(lambda x, scale: x + scale)
    for hit in (False, True):
        assert bits(load(builder.program, builder.params, hit=hit).run(X)) == bits([X + 2])


def test_a_kernel_that_reads_its_weights_behind_the_store_is_not_cached(load, folder, monkeypatch, caplog):
    class Peeking(Dense):
        __module__ = Dense.__module__

        def prepare(self, operands, isa, store):
            np.abs(operands[1].const)
            super().prepare(operands, isa, store)

    monkeypatch.setattr(f"{Dense.__module__}.Peeking", Peeking, raising=False)
    monkeypatch.setattr(dense, "kernels", [entry._replace(build=Peeking) for entry in dense.kernels])
    data = model("(float[N, 3] x) => (y) { y = MatMul(x, w) }", w=noise(3, 40)).SerializeToString()
    with caplog.at_level(logging.INFO, "oarlock.cache"):
        np.testing.assert_allclose(load(data, hit=False).run(X)[0], X @ noise(3, 40), atol=1e-5)
    assert "other than through the store" in caplog.text and list(folder.iterdir()) == []


def test_values_come_back_exactly(tmp_path):
    nan = struct.unpack("d", b"\1\0\0\0\0\0\xf8\xff")[0]
    plain = [None, True, 1, 1.0, -0.0, -(2**58), 2**59, -(2**80), "", "\udc80é", b"\0", (), {1: [()]}, frozenset([2])]
    values = [
        plain,
        np.float16(0.1),
        np.int32,
        np.dtype(bool),
        noise(3, 4).T,
        np.zeros((0, 2)),
        np.array(["a"], object),
    ]
    with open(tmp_path / "entry", "wb+") as file:
        Contents([values, nan], chosen()).write(file)
    reader = open_values(str(tmp_path / "entry"), chosen())
    assert repr(reader.read()) == repr(values) and struct.pack("d", reader.read()) == struct.pack("d", nan)
    with pytest.raises(ValueError, match="cut short"):
        reader.read()


@pytest.mark.parametrize("value", [lambda: 0, print, threading.Thread, threading.Event(), np.ma.array([1])])
def test_code_and_others_classes_are_not_stored(value):
    with pytest.raises(Unstorable):
        Contents([value], chosen())


@pytest.mark.parametrize("named", [("subprocess", "Popen"), ("oarlock.ops.base.registry", "partial")])
def test_an_entry_can_name_only_our_classes(named):
    with pytest.raises(ValueError, match="that an entry may name"):
        makers(b"", chosen())["class"](*named)
