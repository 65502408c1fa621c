"""Quantised files, dynamic graphs and scopes on the GPU, whichever side each step runs on.

Every test also runs on the CPU, so that a machine without a GPU keeps it true.
"""

from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

from builders.onnx_models import model, noise, peer
from oarlock.runtime import Predictor
from oarlock.runtime.compile import Options, prepare_graph
from oarlock.runtime.cpu.model import CpuModel
from oarlock.runtime.cuda.partition import Partition
from oarlock.threadpool import scope

pytestmark = pytest.mark.timeout(120)


def integers(dtype, *shape):
    return np.random.default_rng(shape).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def rows(*counts):
    """The last has the first one's shape, so that a replay must read its own input."""
    return [*({"x": noise(count, 32)} for count in counts), {"x": -noise(counts[0], 32)}]


# The scales are powers of two and the weights are small, so that sums are exact and no rounding can go either way.
QUANTISED = {"s": np.float32(2**-4), "z": np.uint8(128), "ws": np.float32(2**-6), "wz": np.int8(0)}
LOOP = """(float[N, 32] x, int64 n) => (float[N, 32] y) {
    first = Relu(x)
    last = Loop(n, "", first) <body = step (int64 i, bool go, float[N, 32] h) => (bool on, float[N, 32] next) {
        on = Identity(go)
        mixed = Add(h, x)
        next = Tanh(mixed)
    }>
    y = MatMul(last, w)
}"""
CASES = {
    "QDQ convolution": (
        """(float[N, 8, 6, 6] x) => (float[N, 16, 4, 4] y) {
            q = QuantizeLinear(x, s, z)
            d = DequantizeLinear(q, s, z)
            f = DequantizeLinear(w, ws, wz)
            c = Conv(d, f)
            cq = QuantizeLinear(c, s, z)
            cd = DequantizeLinear(cq, s, z)
            y = Sigmoid(cd)
        }""",
        QUANTISED | {"w": integers(np.int8, 16, 8, 3, 3) // 8},
        [{"x": noise(1, 8, 6, 6)}, {"x": noise(3, 8, 6, 6)}, {"x": -noise(1, 8, 6, 6)}],
    ),
    "quantised product": (
        """(float[N, 32] x) => (float[N, 16] y) {
            q = QuantizeLinear(x, s, z)
            p = QLinearMatMul(q, s, z, w, ws, wz, s, z)
            y = DequantizeLinear(p, s, z)
        }""",
        QUANTISED | {"w": integers(np.int8, 32, 16) // 8},
        rows(1, 5),
    ),
    "dynamic quantisation": (
        """(float[N, 32] x) => (float[N, 16] y) {
            r = Relu(x)
            q, s, z = DynamicQuantizeLinear(r)
            p = MatMulInteger(q, w, z)
            f = Cast<to = 1>(p)
            both = Mul(s, ws)
            y = Mul(f, both)
        }""",
        {"w": integers(np.int8, 32, 16) // 8, "ws": QUANTISED["ws"]},
        rows(1, 5),
    ),
    "four bits": (
        """(float[N, 32] x) => (float[N, 16] y) {
            p = com.microsoft.MatMulNBits<K = 32, N = 16, bits = 4, block_size = 32>(x, w, scales)
            y = Relu(p)
        }""",
        {"w": integers(np.uint8, 16, 1, 16), "scales": noise(16) / 8},
        rows(1, 5),
    ),
    "sizes from data": (
        """(float[N, 32] x) => (float[M, 32] y) {
            sums = ReduceSum<keepdims = 0>(x, one)
            kept = Greater(sums, zero)
            chosen = Compress<axis = 0>(x, kept)
            y = MatMul(chosen, w)
        }""",
        {"w": noise(32, 32), "one": np.array([1]), "zero": np.float32(0)},
        rows(7, 1),
    ),
    "loop": (LOOP, {"w": noise(32, 32)}, [feed | {"n": np.array(n)} for feed in rows(2, 3) for n in (0, 3)]),
    "branch": (
        """(float[N, 32] x) => (float[N, 32] y) {
            total = ReduceSum<keepdims = 0>(x)
            above = Greater(total, zero)
            picked = If(above) <
                then_branch = yes () => (float[N, 32] a) { a = MatMul(x, w) },
                else_branch = no () => (float[N, 32] b) { b = Neg(x) }
            >
            y = Relu(picked)
        }""",
        {"w": noise(32, 32), "zero": np.float32(0)},
        rows(2, 3),
    ),
}


def file_of(case):
    text, weights, _ = CASES[case]
    return model(text, **weights).SerializeToString()


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")


def assert_right(case, predictor):
    feeds, session = CASES[case][2], peer(file_of(case), optimised=False)
    with ThreadPoolExecutor(5) as threads:
        for feed, (actual,) in zip(feeds * 7, [*map(predictor.run, feeds * 2), *threads.map(predictor.run, feeds * 5)]):
            np.testing.assert_allclose(actual, session.run(None, feed)[0], rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("case", CASES)
def test_answers_are_onnx_runtimes_from_one_thread_and_from_five(case, device):
    assert_right(case, Predictor(file_of(case), device=device))


@pytest.mark.parametrize("case", CASES)
def test_the_graph_for_a_gpu_is_right_and_its_steps_on_the_host_compile(case, monkeypatch):
    def prepare_for_gpu(graph, _):
        prepare_graph(graph, Options(device="cuda"))
        partition = Partition(graph)
        partitions.append(partition)
        for alone in partition.on_host.values():
            CpuModel(alone)

    partitions = []
    monkeypatch.setattr("oarlock.runtime.build.prepare_graph", prepare_for_gpu)
    assert_right(case, Predictor(file_of(case)))
    assert partitions


def test_a_scope_stops_a_loop_and_the_predictor_works_afterwards(device):
    predictor = Predictor(file_of("loop"), device=device)
    with pytest.raises(TimeoutError), scope(timeout=0.2):
        predictor.run({"x": noise(2, 32), "n": np.array(2**62)})
    with scope(timeout=100):
        assert_right("loop", predictor)


def test_a_cancelled_scope_starts_no_run_not_even_a_replay(device):
    predictor = Predictor(model("(float[N] x) => (float[N] y) { y = Abs(x) }").SerializeToString(), device=device)
    x, answers = noise(9), []
    with pytest.raises(CancelledError), scope() as current:
        answers += [*predictor.run([x]), *predictor.run([x])]
        current.cancel()
        answers += predictor.run([x])
    np.testing.assert_array_equal([*answers, *predictor.run([x])], [abs(x)] * 3)
