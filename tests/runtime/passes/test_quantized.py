"""Bytes stay bytes between layers, and every rounding of the file is kept."""

import numpy as np
import pytest

from builders.graphs import Builder, interpret
from oarlock.ops.base._isa import chosen
from oarlock.ops.image.conv import conv
from oarlock.ops.image.pooling import pool
from oarlock.ops.image.resize import resize
from oarlock.ops.image.window import centred
from oarlock.ops.linear.epilogue import Epilogue
from oarlock.ops.linear.matmul import dense
from oarlock.ops.quantized import grids
from oarlock.ops.quantized.products import integer_dense
from oarlock.runtime.cpu._executor import Program
from oarlock.runtime.cpu.model import CpuModel
from oarlock.runtime.cpu.plan import Plan
from oarlock.runtime.cpu.profile import RECORD_LENGTH, _Record
from oarlock.runtime.passes import optimize


class Quantized(Builder):
    """Scales are powers of two, so that no order of the arithmetic rounds."""

    def grid(self, scale, zero):
        return map(self.constant, grids.sample_grid(scale, zero))

    def bytes(self, *shape, scale=0.125, zero=100):
        x = self.feed(self._random.integers(256, size=shape, dtype=np.uint8))
        return self.op(grids.dequantize, x, *self.grid(scale, zero))

    def rounded(self, x, scale=0.25, zero=90):
        return self.op(grids.quantize, x, *self.grid(scale, zero))

    def on_grid(self, x, scale=0.25, zero=90):
        return self.op(grids.dequantize, self.rounded(x, scale, zero), *self.grid(scale, zero))

    def levels(self, *shape):
        return self.constant(self._random.integers(-127, 128, shape), np.int8)

    def layer(self, x, outputs, groups=1):
        w = self.levels(3, 3, x.dims[3] // groups, outputs)
        y = self.op(conv, x, w, window=centred(3), groups=groups, epilogue=Epilogue())
        return self.add(self.mul(y, 2.0 ** -(9 + np.arange(outputs) % 2)), np.arange(outputs) / 4)

    def steps(self, *outputs):
        self.check(*outputs, tolerance=0)
        return self.ops()


@pytest.fixture
def b():
    return Quantized()


def test_a_residual_block_has_no_floats(b):
    x = b.bytes(1, 9, 10, 16)
    y = b.on_grid(b.unary("clamp", b.layer(x, 24), 0, np.inf), zero=0)
    y = b.unary("clamp", b.add(b.on_grid(b.layer(y, 16)), x), 0, np.inf)
    assert b.steps(b.rounded(y, 0.5, 7)) == ["integer_conv", "integer_conv", "binary_bytes"]


def test_a_float_residual_and_a_long_function_stay_in_the_epilogue(b):
    x = b.bytes(1, 9, 10, 16)
    with_residual = b.rounded(b.add(b.layer(x, 16), b.feed(np.rint(b.noise(1, 9, 10, 16)))))
    assert b.steps(with_residual, b.rounded(b.unary("abs", b.layer(x, 8)))) == [*["integer_conv"] * 2, "quantize"]


def test_a_float_input_takes_float_weights_and_a_depthwise_filter_does_not(b):
    depthwise, of_floats = (
        b.layer(b.bytes(1, 9, 10, 16), 16, groups=16),
        b.layer(b.feed(np.ones((1, 4, 4, 4), "f4")), 8),
    )
    assert b.steps(depthwise, of_floats) == ["integer_conv", "conv"]


def test_a_gate_multiplies_bytes(b):
    gated = b.mul(b.bytes(2, 5, 5, 24), b.bytes(2, 1, 1, 24, scale=2**-8, zero=0))
    assert b.steps(b.rounded(gated)) == ["binary_bytes"]


def test_a_function_of_one_byte_is_a_table(b):
    x = b.bytes(3, 200)
    gate = b.on_grid(b.unary("sigmoid", x), 2**-8, 0)
    assert b.steps(b.rounded(b.add(b.mul(x, gate), 3))) == ["look_up"]


@pytest.mark.parametrize("other", ["another tensor", "a vector"])
def test_a_function_of_more_is_no_table(b, other):
    x = b.bytes(3, 200)
    factor = b.bytes(3, 200) if other == "another tensor" else np.arange(200) / 64
    assert "look_up" not in b.steps(b.rounded(b.mul(x, factor)))


def test_picks_are_made_among_bytes(b):
    x, other = b.bytes(1, 8, 8, 12, scale=0.25, zero=90), b.bytes(1, 8, 8, 4)
    small = b.on_grid(b.op(pool, x, window=centred(3, (2, 2)), kind="max"))
    large = b.on_grid(b.op(resize, small, mode="nearest", mapping="asymmetric", factor=(2.0, 2.0)))
    joined = b.rounded(b.concat([b.slice(large, 3, 0, 5), other], 3))
    assert sorted(b.steps(joined)) == ["concat", "look_up", "pool", "resize", "slice"]


def test_a_mean_and_a_negative_scale_are_no_picks(b):
    x = b.bytes(1, 8, 8, 12)
    mean, largest = (b.op(pool, x, window=centred(2, (2, 2)), kind=kind) for kind in ("mean", "max"))
    assert b.steps(b.rounded(largest, -0.25), b.mul(mean, 1)).count("dequantize") == 1
    assert all(node.output.dtype == np.float32 for node in b.graph.main.nodes if node.op is pool)


def test_transposes_cancel_across_the_roundings(b):
    x = b.on_grid(b.nchw(b.layer(b.bytes(1, 6, 7, 8), 16)))
    assert b.steps(b.layer(b.nhwc(x), 8)) == ["integer_conv", "integer_conv"]


@pytest.mark.parametrize("weight_scales", [[2.0**-6], 2.0 ** -np.arange(20)])
def test_a_scale_that_the_run_finds_joins_its_product(b, weight_scales):
    x, scale, zero = b.feed(grids.u8(5, 33)), b.feed(np.float32(0.5)), b.feed(np.uint8(77))
    sums = b.op(integer_dense, x, b.levels(33, 20), b.constant(1, np.float32), zero, epilogue=Epilogue(), sums=True)
    y = b.add(b.mul(b.cast(sums, np.float32), b.mul(scale, np.array(weight_scales))), np.arange(20))
    assert b.steps(y) == ["integer_dense"]


@pytest.mark.parametrize("on_cpu", [True, False])
def test_without_passes_or_integer_products_the_answer_is_the_same(b, on_cpu):
    y = b.op(dense, b.on_grid(b.layer(b.bytes(1, 5, 5, 8), 16)), b.levels(16, 9), epilogue=Epilogue())
    (want,) = interpret(b.finish(y), b.feeds)
    optimize(b.graph, (), on_cpu=on_cpu)
    model = CpuModel(b.graph)
    assert ("integer_dense" in b.ops()) == on_cpu and "[GIL]" not in "".join(model.lines)
    np.testing.assert_array_equal(model.run(b.feeds)[0], want)


def test_bands_of_bytes_give_the_same_bits(b):
    x = b.on_grid(b.layer(b.on_grid(b.layer(b.bytes(2, 300, 40, 8), 32)), 32, groups=32))
    x = b.on_grid(b.unary("tanh", b.on_grid(b.op(pool, x, window=centred(3, (2, 2)), kind="max"))), 2**-7, 128)
    optimize(b.finish(b.rounded(b.layer(x, 12))))
    whole, banded = (Program(Plan(b.graph, chosen()), chosen(), 0, 0, cache) for cache in (1 << 30, 1 << 17))
    records = np.zeros((len(b.graph.main.nodes), RECORD_LENGTH))
    np.testing.assert_array_equal(banded.run(b.feeds, records)[0], whole.run(b.feeds)[0])
    assert records[:, _Record._fields.index("band_rows")].astype(bool).sum() >= 4
