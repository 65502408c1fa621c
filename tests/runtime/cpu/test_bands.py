"""A chain of steps gives the same bits in bands as step by step."""

import numpy as np
import pytest

from builders.graphs import Builder
from oarlock.ops.base._isa import available, chosen
from oarlock.ops.image.conv import conv, conv_transpose
from oarlock.ops.image.pooling import pool
from oarlock.ops.image.resize import MAPPINGS, resize
from oarlock.ops.image.window import Window, centred
from oarlock.ops.linear.epilogue import sample_epilogue
from oarlock.ops.linear.matmul import dense
from oarlock.ops.tensor.elementwise import RELU, multiply_add, unary
from oarlock.ops.tensor.movement import concat
from oarlock.ops.tensor.normalize import layer_norm, softmax
from oarlock.runtime.cpu._executor import Program, RunControl
from oarlock.runtime.cpu.plan import Plan
from oarlock.runtime.cpu.profile import RECORD_LENGTH, _Record

HUGE_CACHE = 1 << 40


class Chains(Builder):
    """Each layer maps an NHWC image to another."""

    def __init__(self, seed=0, isa=None):
        super().__init__()
        self.isa = isa or chosen()
        self.random = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def window(self, *strides, dilations=(1, 1, 2)):
        size, dilation = (self.pick(1, 1, 2, 3, 3, 4, 5, 7), self.pick(1, 3)), (self.pick(*dilations), 1)
        pads = self.pick(
            *[((before, after), (size[1] // 2,) * 2) for before, after in [(0, 0), (1, 1), (0, 2), (9, 8)]]
        )
        return Window(size, (self.pick(*strides), 1), pads, dilation, same=self.pick(False, True))

    def product(self, op, x, outputs, window, groups=1, *residual, **attrs):
        depth = x.dims[1 if attrs.get("planar") else 3] // groups
        w = self.weights(*window.size, depth, outputs, scale=(depth * window.size[0] * window.size[1]) ** -0.5)
        w = self.constant(w.const, self.pick(np.float32, np.float32, np.float16))
        epilogue = sample_epilogue(outputs, self.pick(0, 1, 2, 3))
        return self.op(op, x, w, *residual, window=window, groups=groups, epilogue=epilogue, **attrs)

    def convolved(self, x):
        return self.product(conv, x, self.pick(3, 16, 20), self.window(1, 1, 2, 3))

    def transformed(self, x):
        """By Winograd's method, in tiles of each height."""
        size = self.pick((3, 3), (4, 3), (5, 1), (2, 5), (7, 1), (1, 4))
        window = Window(size, dilation=(self.pick(1, 1, 2), self.pick(1, 2)), same=True)
        return self.product(conv, self.product(conv, x, 32, centred(1)), 33, window)

    def forked(self, x):
        """Two readers that want different rows of one image."""
        window = Window((self.pick(1, 3, 9), 1), dilation=(self.pick(1, 4), 1), same=True)
        return self.add(self.transformed(x), self.product(conv, x, 33, window))

    def grouped(self, x):
        return self.product(conv, self.product(conv, x, 18, centred(1)), 24, self.window(1, 2), self.pick(2, 6))

    def depthwise(self, x):
        return self.product(conv, x, x.dims[3], self.window(1, 2), x.dims[3])

    def shortcut(self, x):
        return self.product(conv, self.product(conv, x, 17, centred(1)), x.dims[3], centred(3), 1, x)

    def deconvolved(self, x):
        window = self.pick(Window((2, 2), (2, 2)), Window((4, 1), (2, 1), ((1, 1), (0, 0))), Window((1, 1), (3, 1)))
        return self.product(conv_transpose, x, self.pick(1, 9), window)

    def resized(self, x):
        factor = (self.pick(0.4, 1.5, 2.0), 1.0)
        return self.op(resize, x, mode=self.pick("nearest", "linear"), mapping=self.pick(*MAPPINGS), factor=factor)

    def pooled(self, x):
        divisor = self.pick("inside", "padded", "window")
        return self.op(pool, x, window=self.window(1, 2, dilations=[1]), kind=self.pick("max", "mean"), divisor=divisor)

    def joined(self, x):
        axis = self.pick(1, 2, 3, 3)
        part = self.op(unary, self.slice(x, axis, x.dims[axis] // 2, x.dims[axis]), function=RELU)
        return self.op(concat, part, x, self.input(*x.dims), axis=axis)

    def broadcast(self, x):
        n, h, w, c = x.dims
        shapes = (n, 1, 1, c), (c,), (1, h, w, 1), (h, 1, c), (n, h, w, c)
        return self.op(multiply_add, x, self.input(*self.pick(*shapes)), self.weights(*self.pick(*shapes)))

    def by_pixel(self, x):
        x = self.op(layer_norm, x, self.weights(x.dims[3]), self.weights(x.dims[3]), epsilon=1e-3)
        x = self.op(dense, x, self.weights(x.dims[3], 11), epilogue=sample_epilogue(11, 2))
        return self.op(softmax, x, axis=self.pick(1, 2, 3))

    def run(self, threads, cache_bytes, control=None):
        """The outputs, and how many steps ran in bands."""
        plan = Plan(self.graph, self.isa)
        records = np.zeros((len(plan.steps), RECORD_LENGTH))
        outputs = Program(plan, self.isa, threads, threads, cache_bytes).run(self.feeds, records, control)
        return outputs, np.count_nonzero(records[:, _Record._fields.index("band_rows")])

    def banded_steps(self, *caches):
        expected, banded = self.run(0, HUGE_CACHE)
        assert banded == 0
        for cache_bytes in caches:
            for threads in (0, 1):
                outputs, count = self.run(threads, cache_bytes)
                banded = max(banded, count)
                for got, want in zip(outputs, expected, strict=True):
                    np.testing.assert_array_equal(got, want)
        return banded


LAYERS = ["convolved", "depthwise", "shortcut", "deconvolved", "resized", "pooled", "joined", "broadcast", "by_pixel"]
LAYERS += ["transformed", "forked", "grouped"]
ISAS = list(available().values())


@pytest.mark.parametrize("layer", LAYERS)
def test_random_chains_give_the_same_bits(layer):
    chains_in_bands = 0
    for seed in range(16):
        b = Chains([seed, LAYERS.index(layer)], dict(enumerate(ISAS, 1)).get(seed))  # the portable ones are slow
        x = b.input(b.pick(1, 2), 3, b.pick(301, 410), b.pick(8, 26))
        images = [b.product(conv, x, 16, centred(3), planar=True)]
        for name in [b.pick(*LAYERS), layer, b.pick(*LAYERS)]:
            images.append(getattr(b, name)(images[-1]))
        b.finish(images[-1], *[b.pick(*images)] * (seed % 4 == 0))
        chains_in_bands += b.banded_steps(50_000, 200_000) > 0
    assert chains_in_bands >= 12


def test_a_chain_whose_kernel_wants_too_much_scratch_runs_step_by_step():
    b = Chains()
    wide = b.op(resize, b.input(1, 8, 2, 1), mode="nearest", mapping="asymmetric", factor=(1.0, 100_000.0))
    b.finish(b.op(unary, wide, function=RELU))
    assert b.banded_steps(3 << 20) == 0


def test_a_chain_whose_middle_is_all_padding_is_judged_by_its_other_bands():
    b = Chains()
    x = b.op(unary, b.input(1, 400, 30, 16), function=RELU)
    b.finish(b.product(conv, x, 3, Window((2, 1), pads=((0, 4000), (0, 0)), dilation=(300, 1))))
    assert b.banded_steps(50_000) == 0


@pytest.mark.parametrize("shape", [(1, 200, 8, 16), (2, 1, 8, 16)])
def test_a_step_that_is_broadcast_over_images_or_rows_stays_out_of_the_chain(shape):
    b = Chains()
    x, small = b.op(unary, b.input(2, 200, 8, 16), function=RELU), b.op(unary, b.input(*shape), function=RELU)
    b.finish(b.add(x, small))
    assert b.banded_steps(50_000) == 0


def test_a_convolution_of_planes_takes_its_input_whole():
    b = Chains()
    b.finish(b.product(conv, b.op(unary, b.input(1, 100, 100, 20), function=RELU), 2, centred(1), planar=True))
    assert b.banded_steps(100_000) == 0


def test_a_tall_band_may_start_in_the_middle_of_a_tile():
    b = Chains()
    b.finish(b.unary("tanh", b.unary("tanh", b.product(conv, b.input(7, 1001, 8, 32), 32, centred(3)))))
    assert b.banded_steps(500_000, 1_000_000) == 3


def test_a_lane_keeps_no_rows_from_the_image_before():
    b = Chains()
    b.finish(b.shortcut(b.input(300, 4, 20, 16)))
    assert b.banded_steps(100_000) == 2


def test_a_lane_holds_the_rows_under_the_zeros_that_end_a_window():
    b = Chains()
    x = b.op(unary, b.input(1, 2000, 8, 32), function=RELU)
    b.finish(b.product(conv, x, 32, Window((13, 1), same=True)))  # five pieces of three taps
    assert b.banded_steps(300_000) == 2


def test_chains_run_in_loops_and_branches_and_into_a_repeated_output():
    b = Chains()
    x = b.input(2, 300, 20, 16)
    (x,) = b.repeat(b.feed(3), [x], lambda x: [b.shortcut(x)])
    (x,) = b.branch(b.feed(False), lambda: [b.shortcut(x)], lambda: [b.shortcut(x)])
    y = b.shortcut(x)
    b.finish(y, y, x)
    assert b.banded_steps(100_000) == 6


def test_a_timeout_stops_a_chain_whose_images_no_memory_could_hold():
    b = Chains()
    x = b.op(resize, b.input(1, 4, 8, 16), mode="nearest", mapping="asymmetric", factor=(5e7, 1.0))
    b.finish(b.op(pool, x, window=Window((1000, 8), (1000, 8)), kind="max", divisor="inside"))
    with pytest.raises(TimeoutError, match="the op: the run has passed its timeout"):
        b.run(0, 1 << 20, RunControl(0.2))


def test_a_later_step_of_a_chain_reports_its_own_error():
    b = Chains()
    x = b.op(unary, b.op(unary, b.input(1, 400, 30, 16), function=RELU), function=RELU)
    b.graph.origin = "the sum"
    b.finish(b.binary("add", x, b.input(1, 399, 30, 16, unknown=[1])))
    with pytest.raises(ValueError, match=r"the sum: .*399"):
        b.run(0, 100_000)
