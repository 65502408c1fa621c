"""Large tensors are read where they lie, and the rest of the file means what it did."""

import os
import subprocess
import sys
import threading
import tracemalloc
from io import BytesIO

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from oarlock.runtime import ModelError, Predictor
from oarlock.runtime.formats import read_ahead
from oarlock.runtime.formats.onnx import hollow
from oarlock.runtime.formats.onnx import model as onnx_model
from oarlock.runtime.formats.parse import parse_file
from oarlock.runtime.memory import limit

SIZE = 100_003
ARRAYS = np.random.default_rng(0).standard_normal((4, SIZE)).astype(np.float32)


def port(name, dtype=onnx.TensorProto.FLOAT, shape=(SIZE,)):
    return helper.make_tensor_value_info(name, dtype, shape)


@pytest.fixture(scope="module")
def data():
    """Its tensors are a weight, a constant, and one of each inside a branch."""
    weight, constant, inner_weight, inner_constant = map(numpy_helper.from_array, ARRAYS, "wcvd")
    then = helper.make_graph([helper.make_node("Add", ["s", "v"], ["t"])], "then", [], [port("t")], [inner_weight])
    otherwise = helper.make_graph(
        [helper.make_node("Constant", [], ["d"], value=inner_constant)], "else", [], [port("d")]
    )
    nodes = [
        helper.make_node("Constant", [], ["c"], value=constant),
        helper.make_node("Add", ["w", "c"], ["s"]),
        helper.make_node("If", ["x"], ["y"], then_branch=then, else_branch=otherwise),
    ]
    graph = helper.make_graph(nodes, "main", [port("x", onnx.TensorProto.BOOL, ())], [port("y")], [weight])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def hollowed(data):
    reader = hollow._Search(BytesIO(data))
    return reader.read(len(data)), reader.spans


def no_thread(thread):
    raise RuntimeError("can't start new thread")


@pytest.fixture(params=["an idle core", "no idle core", "no thread"])
def reader(request, monkeypatch):
    monkeypatch.setattr(read_ahead, "_WORTH_A_THREAD", 1)
    monkeypatch.setattr(read_ahead, "has_idle_core", lambda: request.param != "no idle core")
    if request.param == "no thread":
        monkeypatch.setattr(read_ahead, "Thread", type("Refused", (threading.Thread,), {"start": no_thread}))
    yield request.param
    assert "oarlock-reader" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("from_file", [True, False])
@pytest.mark.parametrize("most_fields", [5, 200_000])
def test_each_tensor_is_read_from_its_place(data, tmp_path, monkeypatch, reader, from_file, most_fields):
    monkeypatch.setattr(hollow, "_MOST_FIELDS", most_fields)
    (path := tmp_path / "model.onnx").write_bytes(data)
    predictor = Predictor(path if from_file else data)
    np.testing.assert_array_equal(predictor.run([np.array(True)])[0], ARRAYS[0] + ARRAYS[1] + ARRAYS[2])
    np.testing.assert_array_equal(predictor.run([np.array(False)])[0], ARRAYS[3])


def test_a_large_tensor_of_bools_holds_only_zeros_and_ones(tmp_path, reader):
    stored = np.random.default_rng(0).integers(0, 4, 3_000_001, np.uint8)
    mask = helper.make_tensor("mask", onnx.TensorProto.BOOL, stored.shape, stored.tobytes(), raw=True)
    ports = [[port(name, onnx.TensorProto.BOOL, stored.shape)] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Equal", ["x", "mask"], ["y"])], "main", *ports, [mask])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path := tmp_path / "model.onnx")
    assert Predictor(path).run([stored != 0])[0].all()


def test_a_child_that_is_forked_in_mid_load_reads_what_its_parents_reader_had_taken(data, tmp_path, monkeypatch):
    def vanish(ahead):
        ahead._reading.abandon()
        ahead._thread, ahead._process = threading.Thread(), -1

    monkeypatch.setattr(read_ahead, "_WORTH_A_THREAD", 1)
    monkeypatch.setattr(read_ahead, "has_idle_core", lambda: True)
    monkeypatch.setattr(read_ahead.ReadAhead, "_start_thread", vanish)
    (path := tmp_path / "model.onnx").write_bytes(data)
    np.testing.assert_array_equal(Predictor(path).run([np.array(False)])[0], ARRAYS[3])


def test_a_refused_file_leaves_no_reader(data, tmp_path, reader):
    (path := tmp_path / "model.onnx").write_bytes(data + b"\xff")
    with pytest.raises(ModelError, match="does not parse"):
        Predictor(path)


LOAD = """
import ctypes, sys
from oarlock.runtime import Predictor
from oarlock.runtime.formats import read_ahead

def load(path=sys.argv[1]):
    return Predictor(path)

load()  # for its imports
read_ahead._WORTH_A_THREAD, read_ahead.has_idle_core = 1, lambda: True
"""
CIRCUMSTANCES = {
    "at exit": """
import os
class Late:
    def __del__(self, write=os.write):
        load()
        write(1, b"loaded")
late = Late()
late.cycle = late
del late
""",
    "once the only permit is taken": """
from oarlock.threadpool._pool import _C_API
find = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
table = (ctypes.c_void_p * 4).from_address(find(_C_API, b"oarlock.threadpool._pool._C_API"))
enter, leave = map(ctypes.CFUNCTYPE(None), table[2:])
enter()
load()
leave()
print("loaded")
""",
    "under gevent": """
import gevent.monkey
gevent.monkey.patch_all()
other = gevent.spawn(print, "another greenlet ran")
load()
other.kill()
print("loaded")
""",
}


@pytest.mark.parametrize("circumstance", CIRCUMSTANCES)
def test_a_load_does_not_wait_for_a_reader_that_cannot_run(data, tmp_path, circumstance):
    if "gevent" in circumstance:
        pytest.importorskip("gevent")
    (path := tmp_path / "model.onnx").write_bytes(data)
    command = [sys.executable, "-c", LOAD + CIRCUMSTANCES[circumstance], path]
    done = subprocess.run(command, env=os.environ | {"OARLOCK_NUM_THREADS": "1"}, capture_output=True, timeout=60)
    assert done.stdout.strip() == b"loaded", done.stderr


def test_ctrl_c_as_the_reader_starts_leaves_it_nothing_to_read(tmp_path, monkeypatch):
    late = []

    def interrupted(thread):
        late.append(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(read_ahead, "_WORTH_A_THREAD", 1)
    monkeypatch.setattr(read_ahead, "has_idle_core", lambda: True)
    monkeypatch.setattr(read_ahead, "Thread", type("Interrupted", (threading.Thread,), {"start": interrupted}))
    (path := tmp_path / "zeros").write_bytes(bytes(SIZE))
    with path.open("rb") as file:
        ahead = read_ahead.ReadAhead(file, {b"all": (0, SIZE)})
        ahead.arrays[b"all"][:] = 1
        with pytest.raises(KeyboardInterrupt), ahead:
            pass
        late[0].run()
    assert ahead.arrays[b"all"].all()


def save_with_weights(path, *weights, sparse=()):
    outputs = [port(weight.name, shape=None) for weight in (*weights, *(each.values for each in sparse))]
    graph = helper.make_graph([], "main", [], outputs, weights, sparse_initializer=sparse)
    path.write_bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())


def test_the_copies_of_listed_numbers_are_asked_for(tmp_path, monkeypatch):
    save_with_weights(path := tmp_path / "model.onnx", helper.make_tensor("w", 1, ARRAYS.shape, ARRAYS.ravel()))
    room = path.stat().st_size * 3 // 2
    monkeypatch.setattr(limit, "_fits", lambda size: tracemalloc.get_traced_memory()[0] + size <= room)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match="reading the"):
            parse_file(path)
        assert tracemalloc.get_traced_memory()[1] <= room
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("other", ["external", "sparse"])
def test_no_memory_is_asked_for_while_that_of_the_weights_looks_free(tmp_path, monkeypatch, other):
    weight, second = numpy_helper.from_array(ARRAYS, "w"), numpy_helper.from_array(ARRAYS[0], "v")
    if other == "external":
        (tmp_path / "data").write_bytes(second.raw_data)
        onnx.external_data_helper.set_external_data(second, "data")
        second.ClearField("raw_data")
        save_with_weights(path := tmp_path / "model.onnx", weight, second)
    else:
        sparse = helper.make_sparse_tensor(second, numpy_helper.from_array(np.arange(SIZE)), [SIZE])
        save_with_weights(path := tmp_path / "model.onnx", weight, sparse=[sparse])
    events = []

    def noting(name):
        method = getattr(read_ahead.ReadAhead, name)
        monkeypatch.setattr(read_ahead.ReadAhead, name, lambda self: events.append(name) or method(self))

    noting("__enter__"), noting("wait")
    monkeypatch.setattr(limit, "_fits", lambda size: events.append("ask") or True)
    parse_file(path)
    later = events[events.index("__enter__") + 1 :]
    assert later[0] == "wait" and "ask" in later


def test_protobuf_gets_none_of_them(data):
    rest, spans = hollowed(data)
    assert len(rest) < 1000 and len(spans) == len(ARRAYS)


def filled(message, data, spans):
    for field, value in message.ListFields():
        if field.name == "raw_data" and value in spans:
            message.raw_data = data[spans[value][0] : sum(spans[value])]
        elif field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                filled(each, data, spans)
    return message


def parsed(data):
    try:
        return onnx.ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError):  # the second, from protobuf in pure Python
        return None


def test_a_damaged_file_parses_as_it_would_whole(data):
    rng, spans = np.random.default_rng(0), hollowed(data)[1].values()
    is_structure = np.ones(len(data), bool)
    for start, length in spans:
        is_structure[start : start + length] = False
    verdicts = set()
    for at in rng.choice(np.flatnonzero(is_structure), 400):
        damaged = data[:at] + bytes([rng.integers(256)]) + data[at + 1 :]
        (rest, spans), whole = hollowed(damaged), parsed(damaged)
        message = parsed(rest)
        verdicts.add(whole is None)
        assert (message is None) == (whole is None), at
        assert whole is None or filled(message, damaged, spans).SerializeToString() == whole.SerializeToString(), at
    assert verdicts == {True, False}


@pytest.mark.parametrize("fault", ["cut short", "written to", "replaced"])
def test_a_file_that_changes_between_its_structure_and_its_weights(data, tmp_path, monkeypatch, reader, fault):
    (path := tmp_path / "model.onnx").write_bytes(data)
    other, decode = data.replace(ARRAYS[3].tobytes(), (-ARRAYS[3]).tobytes()), onnx_model._decode
    os.utime(path, (0, 0))

    def decode_and_change(rest):
        if fault == "replaced":
            path.unlink()
        path.write_bytes(other[: len(other) // 2] if fault == "cut short" else other)
        return decode(rest)

    monkeypatch.setattr(onnx_model, "_decode", decode_and_change)
    if fault == "replaced":
        np.testing.assert_array_equal(Predictor(path).run([np.array(False)])[0], ARRAYS[3])
    else:
        seen = "(cut short|written to)" if reader == "an idle core" else fault  # that may have read all by then
        with pytest.raises(ModelError, match=f"model.onnx: .*was {seen} while"):
            Predictor(path)
