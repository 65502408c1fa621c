"""A small file that asks for too much is refused at once, and running out of memory breaks nothing."""

import gc
import json
import os
import subprocess
import sys
import weakref
from functools import reduce
from pathlib import Path

import numpy as np
import onnx
import pytest

from builders.dialects import DIALECTS, Desc, Onnx
from builders.onnx_models import check, noise, steps
from builders.onnx_models import model as onnx_model
from builders.programs import record
from oarlock.runtime import ModelError, Predictor, limits
from oarlock.runtime.graph import folding, ir
from oarlock.runtime.memory import limit as memory

MB, WIDE = 1 << 20, 1 << 19  # WIDE squared floats are a terabyte
TENSOR = "a tensor is limited to"


def again(times, step, x):
    return reduce(lambda x, _: step(x), range(times), x)


def narrow_weights(m, count=40):
    """Packing pads each one's column to a vector, in 64 MB."""
    x, columns = m.input(1, 1 << 20), [m.expand(m.fill(1, 1, value=value), 1 << 20, 1) for value in range(count)]
    return m.concat(*(m.matmul(x, w) for w in columns))


def rescaled_weight(m):
    two = m.fill(1024, value=2)
    return again(400, lambda x: m.mul(x, two), m.matmul(m.input(1, 1024), m.fill(1024, 1024)))


def slow_products(m):
    square = m.fill(1024, 1024, integer=True)
    return again(100, lambda x: m.matmul(x, square), square)


ANY_FORMAT = {
    "input": (lambda m: m.input(WIDE, WIDE), TENSOR),
    "fill": (lambda m: m.fill(WIDE, WIDE), TENSOR),
    "range": (lambda m: m.range(1 << 37), "2^31 - 1"),
    "tile": (lambda m: m.tile(m.fill(2, 2), WIDE // 2, WIDE // 2), TENSOR),
    "expand": (lambda m: m.expand(m.fill(1, 1), WIDE, WIDE), TENSOR),
    "pad": (lambda m: m.pad(m.fill(1, 1), WIDE // 2), TENSOR),
    "one_hot": (lambda m: m.one_hot(m.range(WIDE), WIDE), "depend on no input"),
    "outer": (lambda m: m.matmul(m.fill(WIDE, 1), m.fill(1, WIDE)), TENSOR),
    "broadcast": (lambda m: m.mul(m.fill(WIDE, 1), m.fill(1, WIDE)), TENSOR),
    "broadcast_weights": (lambda m: m.matmul(m.input(1, WIDE), m.expand(m.fill(1, WIDE), WIDE, WIDE)), TENSOR),
    "doublings": (lambda m: again(28, lambda x: m.concat(x, x), m.fill(1, 1024)), "depend on no input"),
    "many": (lambda m: again(20, lambda x: m.mul(x, x), m.fill(1 << 17, 1 << 17)), "depend on no input"),
    "slow_conv": (lambda m: m.conv(m.fill(1, 1, 1024, 1024), m.fill(1, 1, 1023, 1023), 511), "multiply-adds"),
    "slow_products": (slow_products, "multiply-adds"),
    "narrow_weights": (narrow_weights, "packed weights"),
    "rescaled_weight": (rescaled_weight, "rewritten weights"),
}
ONNX_ONLY = {
    "calls": (lambda m: m.repeated(25, lambda f, x: f.op("Identity", x))(m.input(1)), "1,000,000 ops"),
    "nodes": (lambda m: m.repeated(16, lambda f, x: f.pad(f.op("Selu", x), 1))(m.input(1, 1)), "nodes once"),
    "small_folds": (lambda m: m.repeated(14, lambda f, x: f.mul(x, x))(m.fill(1 << 20, integer=True)), "no input"),
}
CASES = {
    f"{dialect.__name__}-{name}": (dialect, *case)
    for dialect in DIALECTS
    for name, case in (ANY_FORMAT | (ONNX_ONLY if dialect is Onnx else {})).items()
}


def built(dialect, build):
    model = dialect()
    return model.finish(build(model))


def saved(path, data):
    path.write_bytes(data)
    return path


def under_cap(function, *paths):
    if "asan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("AddressSanitizer needs terabytes of address space")
    command = [sys.executable, Path(__file__).with_name("capped.py"), function, *paths]
    done = subprocess.run(command, capture_output=True, text=True, timeout=110, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("greedy")
    paths = [saved(folder / name, built(dialect, build)) for name, (dialect, build, _) in CASES.items()]
    return dict(zip(CASES, under_cap("load_each", *paths)))


@pytest.mark.parametrize("name", CASES)
def test_greedy_file_is_refused(outcomes, name):
    message = outcomes[name]
    assert message.startswith("ModelError") and f"{name}: " in message and CASES[name][2] in message


def with_zeros(path, head, count):
    """A sparse file, which takes no room."""
    with open(path, "wb") as file:
        file.write(head)
        file.truncate(len(head) + count)
    return path


def paddle_with_weight(folder, *dims):
    model = Desc().model.declare("w", dims, persistable=True).fetch("w")

    class Header:
        dtype, shape, tobytes = np.dtype("f4"), dims, staticmethod(bytes)

    with_zeros(folder / f"m{dims[0]}.pdiparams", record(Header), 4 * int(np.prod(dims)))
    return saved(folder / f"m{dims[0]}.pdmodel", model.program)


def onnx_with_weights(folder, dims, offsets):
    model = Onnx()
    made = onnx.load_from_string(model.finish(model.concat(*(f"w{index}" for index in range(len(offsets))))))
    for index, offset in enumerate(offsets):
        entries = [{"key": "location", "value": f"data{dims[0]}"}, {"key": "offset", "value": str(offset)}]
        made.graph.initializer.add(name=f"w{index}", data_type=1, dims=dims, data_location=1, external_data=entries)
    with_zeros(folder / f"data{dims[0]}", b"", 4 * int(np.prod(dims)) + max(offsets))
    return saved(folder / f"m{dims[0]}.onnx", made.SerializeToString())


def test_huge_files_are_refused_unread(tmp_path):
    programs = [built(dialect, lambda m: m.fill(1)) for dialect in DIALECTS]
    expected = {with_zeros(tmp_path / str(n), data, 2 << 30): "limited to 2 GiB" for n, data in enumerate(programs)}
    expected[paddle_with_weight(tmp_path, WIDE, WIDE)] = TENSOR
    expected[onnx_with_weights(tmp_path, [WIDE, WIDE], [0])] = TENSOR
    expected[onnx_with_weights(tmp_path, [MB], range(1000))] = "external data overlap"
    for message, words in zip(under_cap("load_each", *expected), expected.values(), strict=True):
        assert message.startswith("ModelError") and words in message


@pytest.mark.parametrize("dims", [(2**31, 0), (1,) * 9])
@pytest.mark.parametrize("place", ["output", "branch", "loop", "input"])
def test_tensors_that_no_op_reads_are_limited_too(place, dims):
    graphs = {
        "output": "() => (float w) {}",
        "branch": "(bool c) => (float y) { y = If <then_branch = a () => (w) {}, else_branch = b () => (v) {}> (c) }",
        "loop": '(int64 n) => (float y) { y = Loop <body = b (i, c, s) => (c, v) {}> (n, "", w) }',
        "input": f"(float{list(dims)} x) => (float v) {{}}",
    }
    made = onnx_model(graphs[place], w=np.zeros(dims, np.float32), v=np.zeros((1,) * len(dims), np.float32))
    with pytest.raises(ModelError, match=TENSOR):
        Predictor(made.SerializeToString())


def test_tied_external_weights_are_read_once(tmp_path):
    assert Predictor(onnx_with_weights(tmp_path, [MB], [0] * 100)).outputs[0].shape == (100 * MB,)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_counts_of_ops_and_nodes(monkeypatch, dialect):
    program = built(dialect, lambda m: again(50, lambda x: m.mul(x, x), m.input(1)))
    monkeypatch.setattr(ir, "MAX_NODES", 40)
    with pytest.raises(ModelError, match="limited to 40 nodes"):
        Predictor(program)
    monkeypatch.setattr(limits, "MAX_OPS", 40)
    with pytest.raises(ModelError, match="limited to 40 ops"):
        Predictor(program)


def test_what_is_not_folded_is_computed_in_the_run():
    def halvings(m):
        half = m.fill(MB, value=0.5)
        return again(80, lambda x: m.mul(x, half), m.fill(MB, value=2**80))

    predictor = Predictor(built(Desc, halvings))
    assert 10 < predictor.explain().count(" = binary") < 40
    assert (predictor.run([])[0] == 1).all()


TIED_STEPS = {
    "conv": ("float[1, 48, 4, 4]", "{y} = Conv <pads = [1, 1, 1, 1]> ({x}, {w})", [48, 48, 3, 3]),
    "lstm": ("float[1, 1, 64]", "{y}_, {y} = LSTM <hidden_size = 64> ({x}, {w}, {w})", [1, 256, 64]),
    "scaled": ("float[1, 128]", "{y}_ = Mul({w}, {s}) {y} = MatMul({x}, {y}_)", [128, 128]),
}


@pytest.mark.parametrize("kind", TIED_STEPS)
def test_the_steps_of_an_unrolled_network_share_their_folds(monkeypatch, kind):
    """Two weights and three scales take turns, so that folds that differ in one operand are told apart."""
    monkeypatch.setattr(folding, "FOLDED_BYTES", limits.Allowance(4 * MB, 0, ""))
    port, step, dims = TIED_STEPS[kind]
    body = [step.format(x=f"x{n}", y=f"y{n}", w=f"w{n % 2}", s=f"s{n % 3}") for n in range(100)]
    body = " ".join(f"{text} x{n + 1} = Sigmoid(y{n})" for n, text in enumerate(body))
    weights = {f"w{n}": w / 16 for n, w in enumerate(noise(2, *dims))}
    weights |= {f"s{n}": s for n, s in enumerate(noise(3, 128))}
    made = onnx_model(f"({port} x0) => ({port} x100) {{ {body} }}", **weights)
    predictor = check(made, {"x0": noise(*json.loads(port.removeprefix("float")))})
    assert "[GIL]" not in predictor.explain() and not {"binary", "gather"} & set(steps(predictor))


@pytest.mark.parametrize("fault", ["z = Add(y, w) bad = Concat <axis = 9> (z)", "bad = Expand(y, huge)"])
def test_a_load_that_fails_frees_its_weights_at_once(monkeypatch, fault):
    arrays, constant = [], ir.Graph.constant

    def watched(graph, *arguments):
        arrays.append(weakref.ref((value := constant(graph, *arguments)).const))
        return value

    monkeypatch.setattr(ir.Graph, "constant", watched)
    text = f"(float[9] x) => (float bad) {{ y = Mul(x, w) {fault} }}"
    data = onnx_model(text, w=noise(9), huge=[WIDE, WIDE, 1]).SerializeToString()
    gc.disable()
    try:
        with pytest.raises(ModelError):
            Predictor(data)
        assert arrays and all(array() is None for array in arrays)
    finally:
        gc.enable()


def outer_product(m):
    return m.mul(m.input(-1, 1), m.fill(1, 20_000, value=2))


def test_a_terabyte_that_only_a_run_can_see():
    m = Onnx()
    side = m.op("ReduceMax", m.fill(2 * MB, value=WIDE, integer=True))  # too large to fold
    predictor = Predictor(m.finish(m.op("Expand", m.fill(1), m.concat(side, side))))
    with pytest.raises(MemoryError, match=f"Expand .* no memory for {1 << 40} bytes"):
        predictor.run([])


def test_a_want_of_address_space_breaks_nothing(tmp_path):
    def heavy(m):
        return narrow_weights(m, 12)

    models = [paddle_with_weight(tmp_path, 1000 * MB), onnx_with_weights(tmp_path, [1000 * MB], [0])]
    models += [saved(tmp_path / dialect.__name__, built(dialect, heavy)) for dialect in DIALECTS]
    seen = under_cap("starve", saved(tmp_path / "outer", built(Onnx, outer_product)), *models)
    assert seen == [["huge", "MemoryError"], ["load", "MemoryError"], ["small", "done"]]


def test_an_idle_arena_gives_way_to_a_load(tmp_path):
    reduced = saved(tmp_path / "reduced", built(Onnx, lambda m: m.op("ReduceMax", outer_product(m))))
    assert under_cap("load_after_runs", reduced, onnx_with_weights(tmp_path, [20 * MB], [0])) == "done"


@pytest.fixture(params=["machine", "cgroup", "cgroup2"])
def only_100_mb(request, tmp_path):
    """Files like those of /proc and /sys, which say that so much is free."""
    kind, group = request.param, tmp_path / "groups"
    (group / "inner").mkdir(parents=True)
    (tmp_path / "self").mkdir()
    (tmp_path / "meminfo").write_text(f"MemAvailable: {100 * 1024 if kind == 'machine' else 1 << 30} kB\n")
    (tmp_path / "self/cgroup").write_text("4:memory:/inner\n1:cpu:/\n0::/inner\n")
    (tmp_path / "self/mountinfo").write_text(f"30 20 0:26 / {group} rw - {kind} cgroup rw,memory\n")
    limit, usage = ("limit_in_bytes", "usage_in_bytes") if kind == "cgroup" else ("max", "current")
    (group / f"inner/memory.{limit}").write_text(f"{1000 * MB}\n")
    (group / f"inner/memory.{usage}").write_text(f"{900 * MB}\n")
    memory.watch(tmp_path)
    yield
    memory.watch(Path("/proc"))


@pytest.mark.usefixtures("only_100_mb")
def test_memory_that_is_not_free_is_not_granted(tmp_path):
    result = Predictor(built(Onnx, outer_product))
    intermediate = Predictor(built(Onnx, lambda m: m.op("ReduceMax", outer_product(m))))
    for predictor in (result, intermediate):
        with pytest.raises(MemoryError, match=r"Mul .* no memory for 96000000 bytes"):
            predictor.run([np.ones((1200, 1), np.float32)])
        for start in (predictor.run, predictor.submit):
            with pytest.raises(MemoryError, match="input 'x'"):
                start([np.broadcast_to(np.float32(1), (100 * MB, 1))])
        for _ in range(5):  # what a run was promised is handed back
            assert predictor.run([np.ones((500, 1), np.float32)])[0].max() == 2
    for model in (paddle_with_weight(tmp_path, 24 * MB), onnx_with_weights(tmp_path, [24 * MB], [0])):
        with pytest.raises(MemoryError, match="weight 'w"):
            Predictor(model)
    with pytest.raises(MemoryError, match="packing"):
        Predictor(built(Desc, lambda m: narrow_weights(m, 2)))


@pytest.mark.usefixtures("only_100_mb")
def test_memory_that_a_step_has_filled_is_not_counted_twice():
    def three_results(m):
        x = outer_product(m)
        return m.op("ReduceMax", m.op("Sum", *[m.op(kind, x) for kind in ("Abs", "Neg", "Relu")], x))

    # The files never change, so each step's 40 MB fit, unless the promises to earlier steps still stand.
    assert Predictor(built(Onnx, three_results)).run([np.ones((500, 1), np.float32)])[0].item() == 4
