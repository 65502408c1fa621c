"""Integer sums are exact, and narrowed floats stay close, with every multiplier that this CPU can run."""

import numpy as np
import pytest

from builders.graphs import Builder
from oarlock.ops.base._isa import available, chosen
from oarlock.ops.base.registry import case, f32
from oarlock.ops.image.conv import conv
from oarlock.ops.image.window import centred
from oarlock.ops.linear.epilogue import Epilogue, sample_epilogue
from oarlock.ops.linear.matmul import dense
from oarlock.ops.linear.narrow import MOST_DEPTH
from oarlock.ops.quantized.products import integer_conv, integer_dense
from oarlock.ops.sequence.recurrent import Cell, recur_padded
from oarlock.runtime.cpu.model import CpuModel
from tests.ops.harness import assert_matches, case_graph, case_label, expected
from tests.ops.random_cases import draw_cases

PLAIN = {
    f"{name} without dot products": isa for name, isa in available(False).items() if name.startswith(("avx", "neon"))
}
ISAS = available() | PLAIN
every_isa = pytest.mark.parametrize("isa", ISAS.values(), ids=ISAS)
each_precision = pytest.mark.parametrize("precision", ["int8", "int16"])


@pytest.mark.parametrize("isa", PLAIN.values(), ids=PLAIN)
@pytest.mark.parametrize("op", [integer_dense, integer_conv], ids=lambda op: op.name)
def test_sums_are_exact_without_dot_products(op, isa):
    for drawn in [*op.make_cases(), *draw_cases(op.name, 30)]:
        graph, feeds = case_graph(op, drawn)
        assert_matches(*CpuModel(graph, isa).run(feeds), expected(op, drawn), case_label(op, drawn))


def test_a_cap_at_avx2_leaves_out_its_later_dot_products(monkeypatch):
    monkeypatch.setenv("OARLOCK_ISA", "avx2")
    assert chosen().features == available(False)["baseline"].features
    monkeypatch.setenv("OARLOCK_ISA", "AVX-VNNI")
    assert chosen().features == available()["baseline"].features and chosen().name != "avx512"


def run(op, isa, x, w, *residual, epilogue=None, **attrs):
    drawn = case(x, w, *residual, epilogue=epilogue or Epilogue(), **attrs)
    graph, feeds = case_graph(op, drawn)
    return *CpuModel(graph, isa).run(feeds), expected(op, drawn)


def relative_error(got, want):
    return np.sqrt(np.mean((got.astype(float) - want) ** 2) / np.mean(want.astype(float) ** 2))


TOLERANCE = {"int8": 0.025, "int16": 8e-4}


@every_isa
@each_precision
def test_narrowed_products_are_close_but_rounded(precision, isa):
    for variant, (rows, depth, outputs) in enumerate([(1, 33, 7), (13, 64, 64), (101, 387, 200), (7, 1536, 47)]):
        residual = [f32(rows, outputs)] * (variant % 2)
        w, epilogue = f32(depth, outputs, scale=depth**-0.5), sample_epilogue(outputs, variant)
        got, want = run(dense, isa, f32(rows, depth), w, *residual, epilogue=epilogue, precision=precision)
        assert 2e-6 < relative_error(got, want) < TOLERANCE[precision]
    for window, depth, groups in [(centred(1), 40, 1), (centred(3, (2, 2)), 19, 1), (centred(3, dilation=2), 9, 2)]:
        x, w = f32(2, 9, 14, depth * groups), f32(*window.size, depth, 70)
        got, want = run(conv, isa, x, w, window=window, groups=groups, precision=precision)
        assert 2e-6 < relative_error(got, want) < TOLERANCE[precision]


@every_isa
@each_precision
@pytest.mark.parametrize("depth", [1, 2, 1000, MOST_DEPTH])
def test_no_sum_overflows(precision, isa, depth):
    """A row and a column that point the same way have the largest sum."""
    signs = np.sign(f32(depth, 3))
    signs[:, 0], signs[:, 1] = 1, -1
    got, want = run(dense, isa, signs.T.copy(), signs, precision=precision)
    np.testing.assert_allclose(got, want, rtol=6e-3, atol=1e-6)


@every_isa
@each_precision
def test_a_row_depends_on_no_other(precision, isa):
    x, w = f32(30, 100), f32(100, 40)
    x[3], x[4, 7], x[5, 9], x[6, 2] = 0, np.nan, np.inf, -np.inf
    x[7:11] *= np.float32([[1e30], [1e-30], [1e15], [1e-15]])
    w[[2, 9]] = np.sign(w[[2, 9]])
    got, want = run(dense, isa, x, w, precision=precision)
    np.testing.assert_array_equal(got[3:7], want[3:7])
    assert all(relative_error(got[row], want[row]) < TOLERANCE[precision] for row in range(7, 30))
    for row in (0, 8, 29):
        np.testing.assert_array_equal(run(dense, isa, x[row : row + 1], w, precision=precision)[0][0], got[row])


@each_precision
def test_any_number_of_threads_gives_the_same_bits(precision):
    b = Builder()
    x = b.op(dense, b.input(130, 384), b.weights(384, 1536), epilogue=Epilogue(), precision=precision)
    graph = b.finish(b.op(dense, x, b.weights(1536, 384), epilogue=Epilogue(), precision=precision))
    np.testing.assert_array_equal(*(CpuModel(graph, threads=threads).run(b.feeds)[0] for threads in (0, 1)))


@every_isa
@pytest.mark.parametrize(("lowest", "precision"), [(-128, "int8"), (-255, "int16")])
@pytest.mark.parametrize(("size", "sequences", "directions"), [(19, 5, 2), (7, 60, 1), (400, 2, 1)])
def test_an_lstm_of_integer_weights_rounds_its_state(isa, lowest, precision, size, sequences, directions):
    rng, gates = np.random.default_rng(0), 4 * size
    levels = rng.integers(lowest, lowest + 256, (directions, size, gates)).astype(np.float32)
    scales = rng.choice([-1, 1], (directions, gates)) * rng.uniform(0.5, 1, (directions, gates)) / 128 / size**0.5
    cells = tuple(Cell("lstm", bool(index), scales=each.astype(np.float32)) for index, each in enumerate(scales))
    x, bias = f32(6, sequences, directions * gates), f32(directions, gates, scale=0.2)
    drawn = case(x, levels, bias, np.zeros(0, np.int64), cells=cells)
    graph, feeds = case_graph(recur_padded, drawn)
    assert 2e-6 < relative_error(*CpuModel(graph, isa).run(feeds), expected(recur_padded, drawn)) < TOLERANCE[precision]
