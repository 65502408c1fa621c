"""The ONNX Runtime shell, beside the real one."""

import queue
import re
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as real
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as real_errors

from manual import section
from oarlock.runtime import build
from oarlock.runtime.compat import onnxruntime as ours
from oarlock.runtime.compat.onnxruntime.capi import onnxruntime_pybind11_state as errors
from oarlock.threadpool import scope

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
MODEL = """
    <ir_version: 8, opset_import: ["" : 17], producer_name: "maker", model_version: 7, doc_string: "adds",
     metadata_props: ["character": "a b"]>
    pair (float[batch, 3] x, int64[?, 3] n) => (float[batch, 2] y, int64[?, 3] twice)
    <float[3, 2] w = {1, -2, 3, -4, 5, 6}>
    {
        f = Cast<to = 1>(n)
        s = Add(x, f)
        p = MatMul(s, w)
        y = Relu(p)
        twice = Add(n, n)
    }
"""
X, N = np.arange(6, dtype=np.float32).reshape(2, 3), np.ones((2, 3), np.int64)
FEED = {"x": X, "n": N}


def serialised(text=MODEL):
    return onnx.parser.parse_model(text).SerializeToString()


def options(module, **values):
    made = module.SessionOptions()
    for name, value in values.items():
        setattr(made, name, value)
    return made


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def fields(thing):
    return {name: getattr(thing, name) for name in public(thing) if not callable(getattr(thing, name))}


def same(outputs, expected):
    return [(each.dtype, each.tolist()) for each in outputs] == [(each.dtype, each.tolist()) for each in expected]


@pytest.fixture(scope="module")
def sessions():
    return [module.InferenceSession(serialised(), providers=[CPU]) for module in (ours, real)]


def test_every_public_name_is_the_originals(sessions):
    assert public(ours) <= public(real) and public(errors) <= public(real_errors)
    for name in ("InferenceSession", "SessionOptions", "RunOptions"):
        assert public(getattr(ours, name)) <= public(getattr(real, name))
    assert public(sessions[0]) <= public(sessions[1])
    for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        members = [{key: int(v) for key, v in getattr(module, name).__members__.items()} for module in (ours, real)]
        assert members[0] == members[1]


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_defaults_and_are_all_in_the_manual(name):
    mine, theirs = (fields(getattr(module, name)()) for module in (ours, real))
    assert mine == {key: getattr(value, "value", value) for key, value in theirs.items()}
    listed = section("onnxruntime.md", "Options that act") + section("onnxruntime.md", "Options that have no effect")
    assert set(mine) <= set(re.findall(r"(\w+)`", listed))
    with pytest.raises(AttributeError):
        getattr(ours, name)().intra_op_threads = 1


def test_config_entries_read_back():
    session, run = ours.SessionOptions(), ours.RunOptions()
    session.add_session_config_entry("a", "1")
    run.add_run_config_entry("b", "2")
    kept = ours.InferenceSession(serialised(), session).get_session_options()
    assert (kept.get_session_config_entry("a"), run.get_run_config_entry("b")) == ("1", "2")
    with pytest.raises(RuntimeError, match="no entry 'a'"):
        run.get_run_config_entry("a")


def test_it_describes_a_model_as_the_original_does(sessions):
    mine, theirs = (
        [*map(fields, [*each.get_inputs(), *each.get_outputs(), each.get_modelmeta()]), each.get_provider_options()]
        for each in sessions
    )
    assert mine == theirs
    assert str(sessions[0].get_inputs()[0]) == str(sessions[1].get_inputs()[0])


@pytest.mark.parametrize("names", [None, [], ["twice"], ["twice", "y"]])
@pytest.mark.parametrize(
    "feed", [FEED, {"x": [[1, 2, 3]], "n": [[4, 5, 6]]}, {"x": X[::-1, ::-1], "n": N}, {"x": X[:0], "n": N[:0]}]
)
def test_it_answers_as_the_original_does(sessions, names, feed):
    assert same(*(session.run(names, feed) for session in sessions))


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {"x": X}, r"\['n'\] are missing"),
        (None, {**FEED, "z": X}, "unknown input 'z'"),
        (["z"], FEED, "unknown output 'z'"),
        (None, {"x": X.astype(float), "n": N}, "'x': expected float32, got float64"),
        (None, {"x": X[0], "n": N}, "'x': expected rank 2"),
        (None, {"x": X.T, "n": N}, "'x': expected shape"),
        (None, {"x": [[1, 2, 3], [1]], "n": N}, "input 'x'"),
        (None, {"x": X, "n": np.ones((5, 3), np.int64)}, "Add"),
    ],
)
def test_bad_feeds_raise_the_originals_classes(sessions, names, feed, message):
    with pytest.raises(Exception, match=message) as mine:
        sessions[0].run(names, feed)
    with pytest.raises(Exception) as theirs:
        sessions[1].run(names, feed)
    assert (mine.type.__name__, mine.type.__bases__) == (theirs.type.__name__, theirs.type.__bases__)
    assert same(*(session.run(None, FEED) for session in sessions))


def test_bad_models(tmp_path, resnet):
    unsupported = tmp_path / "unsupported.onnx"  # a name that must not decide the class
    unsupported.write_bytes(serialised(MODEL.replace("Relu(p)", "Relu(nowhere)")))
    for source, kind, message in [
        (tmp_path / "absent.onnx", errors.NoSuchFile, "absent.onnx"),
        (str(tmp_path), errors.InvalidProtobuf, tmp_path.name),
        (serialised()[:90], errors.InvalidProtobuf, "truncated"),
        (next(resnet.folder.glob("*.pdmodel")), errors.InvalidProtobuf, "is not ONNX"),
        (b"", errors.InvalidArgument, "is empty"),
        (serialised(MODEL.replace("Relu", "Rowing")), errors.NotImplemented, "Rowing"),
        (serialised(MODEL.replace(": 17", ": 999")), errors.NotImplemented, "opset 999"),
        (unsupported, errors.InvalidGraph, "nowhere"),
        (3, TypeError, "path or its bytes"),
    ]:
        with pytest.raises(kind, match=message):
            ours.InferenceSession(source)


def test_disabling_optimisation_leaves_more_steps_and_the_same_answers(sessions):
    level = ours.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain = ours.InferenceSession(serialised(), options(ours, graph_optimization_level=level))
    assert plain._predictor.explain().count("\n") > sessions[0]._predictor.explain().count("\n")
    assert same(plain.run(None, FEED), sessions[1].run(None, FEED))


def test_a_thread_count_caps_the_run(monkeypatch):
    caps, compile_graph = [], build.compile_graph
    monkeypatch.setattr(build, "compile_graph", lambda *given: caps.append(given[3]) or compile_graph(*given))
    for count in (0, 1, 3):
        ours.InferenceSession(serialised(), options(ours, intra_op_num_threads=count))
    assert caps == [0, 1, 3]


def test_terminate(sessions):
    stop = ours.RunOptions()
    assert same(sessions[0].run(None, FEED, stop), sessions[1].run(None, FEED))
    stop.terminate = True
    with pytest.raises(errors.Fail, match="terminate"):
        sessions[0].run(None, FEED, stop)
    stop.terminate = False
    assert same(sessions[0].run(None, FEED, stop), sessions[1].run(None, FEED))


ENDLESS = """<ir_version: 8, opset_import: ["": 17]> g (bool start, float[1] x) => (float[1] y) {
    y = Loop("", start, x) <body = b (int64 i, bool go, float[1] a) => (bool again, float[1] c) {
        again = Identity(go)
        c = Sin(a)
    }>
}"""


@pytest.mark.timeout(30)
def test_terminate_stops_every_run_under_way():
    session, stop = ours.InferenceSession(onnx.parser.parse_model(ENDLESS).SerializeToString()), ours.RunOptions()
    feed, messages = {"start": np.array(True), "x": np.ones(1, np.float32)}, queue.Queue()
    session.run_async(None, feed, lambda outputs, tag, error: messages.put(error), None, stop)
    threading.Timer(0.1, setattr, [stop, "terminate", True]).start()
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, feed, stop)
    assert "terminate" in messages.get()


def test_run_async_calls_back_with_outputs_or_an_error(sessions):
    calls = queue.Queue()
    sessions[0].run_async(["y"], FEED, lambda *given: calls.put(given), "good")
    outputs, *rest = calls.get(timeout=30)
    assert same(outputs, sessions[1].run(["y"], FEED)) and rest == ["good", ""]
    sessions[0].run_async(None, {"x": X, "n": np.ones((5, 3), np.int64)}, lambda *given: calls.put(given), "bad")
    outputs, tag, error = calls.get(timeout=30)
    assert (outputs, tag) == ([], "bad") and "Add" in error


def test_a_scope_stops_runs_and_run_async_still_calls_back(sessions):
    messages = queue.Queue()
    with scope() as cancelled:
        cancelled.cancel()
        sessions[0].run_async(None, FEED, lambda outputs, tag, error: messages.put(error), None)
        with pytest.raises(CancelledError):
            sessions[0].run(None, FEED)
    with scope(timeout=0):
        sessions[0].run_async(None, FEED, lambda outputs, tag, error: messages.put(error), None)
        with pytest.raises(TimeoutError):
            sessions[0].run(None, FEED)
    assert "cancelled" in messages.get(timeout=30) and "timeout" in messages.get(timeout=30)


def test_threads_share_a_session(sessions):
    def agrees(number):
        return same(*(session.run(None, {"x": X + number, "n": N * number}) for session in sessions))

    with ThreadPoolExecutor(5) as threads:
        assert all(threads.map(agrees, range(200), timeout=60))


def test_cuda_is_used_where_it_is_preferred(two_gpus):
    assert (ours.get_device(), ours.get_available_providers()) == ("GPU", [CUDA, CPU])
    session = ours.InferenceSession(serialised(), providers=[(CUDA, {"device_id": 1})])
    assert session.get_provider_options() == {CUDA: {"device_id": "1"}, CPU: {}}
    session.set_providers([CPU, CUDA])
    ours.InferenceSession(serialised(), providers=[CUDA, CPU], provider_options=[{}, {}])
    ours.InferenceSession(serialised())
    assert [compiled.device for compiled in two_gpus] == ["cuda:1", "cpu", "cuda:0", "cpu"]


def test_a_provider_that_is_not_there_is_left_out_with_a_warning(no_gpu):
    assert (ours.get_device(), ours.get_available_providers()) == ("CPU", [CPU])
    with pytest.warns(UserWarning, match=f"{CUDA} is not available"):
        assert ours.InferenceSession(serialised(), providers=[CUDA]).get_providers() == [CPU]
    for providers in (CPU, [3], [(CPU, 3)]):
        with pytest.raises(ValueError, match="provider"):
            ours.InferenceSession(serialised(), providers=providers)


def test_install_wins_over_the_real_one(script):
    code = """
        import pytest
        from oarlock.runtime import compat
        compat.install()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
        from onnxruntime.capi import _pybind_state
        assert _pybind_state.get_available_providers() == onnxruntime.get_available_providers()
        with pytest.raises(NoSuchFile):
            onnxruntime.InferenceSession("absent.onnx")
        for statement in ["import onnxruntime.quantization", "onnxruntime.SparseTensor"]:
            with pytest.raises(Exception, match="is not among the parts"):
                exec(statement)
        print(onnxruntime.InferenceSession is compat.onnxruntime.InferenceSession, onnxruntime.__version__)
    """
    assert script(code) == "True 1.32.0"


def pair(text, *rest):
    return [
        module.InferenceSession(serialised(f'<ir_version: 8, opset_import: ["": 17]> g {text}'), *rest)
        for module in (ours, real)
    ]


@pytest.mark.parametrize(("given", "declared"), [("b, w", "b, 6"), ("b, 3", "q, w"), ("b, 3", "5, 3")])
def test_outputs_have_their_declared_sizes(given, declared):
    mine, theirs = pair(f"(float[{given}] x) => (float[{declared}] y) {{ y = Relu(x) }}")
    assert mine.get_outputs()[0].shape == theirs.get_outputs()[0].shape


def test_none_is_passed_over_unless_it_is_read_and_a_scalar_may_be_a_vector():
    sessions = pair("(float x, float[n, 2] unread) => (float y) { y = Neg(x) }")
    feed = {"x": np.array(2, np.float32), "unread": None, "unknown": None}
    assert same(*(session.run(None, feed) for session in sessions))
    assert sessions[0].run(None, feed | {"x": np.float32([2])})[0] == -2
    with pytest.raises(errors.Fail, match="'x' is None"):
        sessions[0].run(None, feed | {"x": None})


def test_entries_name_the_folder_of_external_data_and_forbid_the_cpu(tmp_path, sessions):
    model, path = onnx.parser.parse_model(MODEL), tmp_path / "model.onnx"
    model.graph.initializer[0].CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(model.graph.initializer[0]), "w")
    )
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    (tmp_path / "data").mkdir()
    (tmp_path / "w.bin").rename(tmp_path / "data/w.bin")
    settings = ours.SessionOptions()
    settings.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path / "data"))
    for source in (path, path.read_bytes()):
        assert same(ours.InferenceSession(source, settings).run(None, FEED), sessions[1].run(None, FEED))
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(errors.Fail, match="forbids"):
        ours.InferenceSession(path, settings)


def test_other_providers_never_load_another_model(tmp_path, sessions, two_gpus):
    (path := tmp_path / "model.onnx").write_bytes(serialised())
    session = ours.InferenceSession(path)
    session.set_providers([CUDA])
    path.write_bytes(serialised(MODEL.replace("Relu", "Tanh")))
    with pytest.raises(errors.InvalidGraph, match="has changed"):
        session.set_providers([CPU])
    assert session.get_providers() == [CUDA, CPU] and same(session.run(None, FEED), sessions[1].run(None, FEED))
