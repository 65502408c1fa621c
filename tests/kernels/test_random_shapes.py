"""Random shapes and windows against the references, on every instruction set that this machine has."""

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from oarlock.ops._isa import available
from oarlock.ops.elementwise import BINARY, FUNCTIONS, Function
from oarlock.ops.epilogue import sample_epilogue
from oarlock.ops.pooling import REDUCERS
from oarlock.ops.registry import case
from oarlock.ops.resize import MAPPINGS
from oarlock.ops.window import Window
from oarlock.runtime.compile import CpuModel
from oarlock.runtime.harness import ALL_OPS, assert_matches, case_graph, case_label, expected

MOVABLE = ["float32", "float32", "int64", "int32", "int16", "uint8", "bool", "float16", "float64"]


class Cases:
    """One method for each op, which draws a case."""

    def __init__(self, random):
        self.random, self.pick, self.between = random, random.choice, random.randint
        self.values = np.random.default_rng(random.getrandbits(32))

    def noise(self, *shape, scale=1.0, dtype="float32"):
        values = np.asarray(self.values.standard_normal(shape) * scale)
        return values.astype(dtype) if "float" in dtype else np.asarray(values * 50).astype(int).astype(dtype)

    def anything(self, *shape):
        return self.noise(*shape, dtype=self.pick(MOVABLE))

    def flag(self):
        return self.pick([False, True])

    def pair(self, low, high):
        return self.between(low, high), self.between(low, high)

    def length(self):
        """Often one, and often beside a multiple of a vector's lanes."""
        return self.pick([1, self.between(1, 9), self.between(1, 70), self.pick([8, 16, 32, 48]) + self.between(-1, 1)])

    def shape(self, least_rank=0, empty=True):
        shape = [self.pick([1, 2, 3, 5]) for _ in range(self.between(least_rank, 5))]
        for axis in self.random.sample(range(len(shape)), min(len(shape), 2)):
            shape[axis] = 0 if empty and self.between(0, 24) == 0 else self.length()
        return shape

    def narrowed(self, shape):
        return [self.pick([size, size, 1]) for size in shape][self.pick([0, self.between(0, len(shape))]) :]

    def image(self, channels):
        return self.noise(self.pick([1] * 6 + [2, 2, 3, 0]), self.between(1, 13), self.length(), channels)

    def window(self, x, size=None, plain=False, dilated=True):
        stride = (1, 1) if plain else self.pick([(1, 1), (2, 2), self.pair(1, 4)])
        dilation = self.pair(1, 3) if dilated and not plain and self.between(0, 2) == 0 else (1, 1)
        pads, same, ceil = (self.pair(0, 4), self.pair(0, 4)), self.between(0, 3) == 0, self.between(0, 3) == 0
        pads = self.pick([pads, pads, ((0, 0), (0, 0))])
        window = Window(
            size or self.pick([(1, 1), (3, 3), (5, 5), self.pair(1, 7)]), stride, pads, dilation, same, ceil
        )
        assume(min(window.count(axis, x.shape[1 + axis]) for axis in (0, 1)) > 0)
        return window

    def filter(self, size, depth, outputs):
        return self.noise(*size, depth, outputs, scale=0.5 * (depth * size[0] * size[1]) ** -0.5)

    def epilogue(self, outputs):
        return sample_epilogue(outputs, self.between(0, 4))

    def conv(self):
        kind = self.pick(["direct", "grouped", "planar", "depthwise", "depthwise", "winograd"])
        groups, depth, each = {
            "direct": (1, self.length(), self.length()),
            "grouped": (self.between(2, 4), self.between(1, 9), self.length()),
            "planar": (1, self.between(1, 4), self.length()),
            "depthwise": (self.length(), 1, 1),
            "winograd": (1, *self.pair(16, 70)),
        }[kind]
        x, outputs = self.image(groups * depth), groups * each
        window = self.window(x, (3, 3), plain=True) if kind == "winograd" else self.window(x)
        shape = (len(x), window.count(0, x.shape[1]), window.count(1, x.shape[2]), outputs)
        operands = [self.filter(window.size, depth, outputs), *[self.noise(*shape)] * self.flag()]
        attrs = {"window": window, "groups": groups, "epilogue": self.epilogue(outputs), "planar": kind == "planar"}
        return case(x.transpose(0, 3, 1, 2) if kind == "planar" else x, *operands, **attrs)

    def conv_transpose(self):
        groups, depth, size = self.pick([1, 1, 2, 5]), self.between(1, 19), self.pair(1, 4)
        x, outputs = self.image(groups * depth), groups * self.length()
        window, extra = Window(size, size), (0, 0)
        if self.between(0, 2):
            window = Window(size, self.pair(1, 3), (self.pair(0, 3), self.pair(0, 3)), self.pair(1, 2))
            extra = self.pair(0, 2)
        for axis in (0, 1):
            full = (x.shape[1 + axis] - 1) * window.stride[axis] + window.span(axis) + extra[axis]
            assume(full > sum(window.pads[axis]))
        w = self.filter(size, depth, outputs)
        return case(x, w, window=window, groups=groups, epilogue=self.epilogue(outputs), extra=extra)

    def dense(self):
        (*rows, inputs), outputs = [*self.shape()[:3], self.length()], self.length() * self.between(1, 3)
        residual = [self.noise(*rows, outputs)] * self.flag()
        w = self.noise(inputs, outputs, scale=inputs**-0.5)
        return case(self.noise(*rows, inputs), w, *residual, epilogue=self.epilogue(outputs))

    def matmul(self):
        batch, transposed = [self.between(1, 3) for _ in range(self.between(0, 3))], self.flag()
        rows, depth, cols = (self.length() * self.pick([1] * 8 + [3, 3, 0]) for _ in range(3))
        b = self.noise(*self.narrowed(batch), *((cols, depth) if transposed else (depth, cols)), scale=0.2)
        return case(self.noise(*self.narrowed(batch), rows, depth), b, transpose_b=transposed)

    def pool(self):
        x, divisor = self.image(self.length()), self.pick(["inside", "padded", "window"])
        return case(x, window=self.window(x, dilated=False), kind=self.pick(["max", "mean"]), divisor=divisor)

    def adaptive_pool(self):
        return case(self.image(self.length()), size=self.pair(1, 9), kind=self.pick(["max", "mean"]))

    def reduce(self):
        shape = self.shape(empty=False)
        axes = tuple(sorted(self.pair(0, len(shape))))
        return case(self.noise(*shape, scale=0.1), axes=axes, kind=self.pick(list(REDUCERS)))

    def resize(self):
        x, attrs = self.image(self.length()), {"mode": self.pick(["nearest", "linear"]), "mapping": self.pick(MAPPINGS)}
        if self.flag():
            return case(x, *self.pair(1, 30), **attrs)
        factor = tuple(self.pick([0.3, 0.5, 1.0, 1.7, 2.0, 3.0]) for _ in range(2))
        assume(min(x.shape[1] * factor[0], x.shape[2] * factor[1]) >= 1)
        return case(x, factor=factor, step=self.pick([None, (1 / factor[0], 1 / factor[1])]), **attrs)

    def softmax(self):
        shape = self.shape(1)
        return case(self.noise(*shape, scale=self.pick([1, 50])), axis=self.random.randrange(len(shape)))

    def layer_norm(self):
        shape = [*self.shape()[:3], self.length()]
        return case(self.noise(*shape), self.noise(shape[-1]), self.noise(shape[-1]), epsilon=1e-2)

    def unary(self):
        function = Function(self.pick(list(FUNCTIONS)), *map(float, self.noise(2)))
        return case(self.noise(*self.shape(), scale=self.pick([0.01, 1, 20])), function=function)

    def binary(self):
        shape, kind = self.shape(), self.pick(list(BINARY))
        dtype = "float32" if kind == "pow" else self.pick(["float32", "float32", "int32", "int64"])
        a, b = (self.noise(*self.narrowed(shape), dtype=dtype) for _ in range(2))
        return case(a, np.where(b == 0, -1, b).astype(dtype), kind=kind)

    def multiply_add(self):
        shape = self.shape()
        return case(*(self.noise(*self.narrowed(shape)) for _ in range(3)))

    def cast(self):
        return case(np.asarray(abs(self.anything(*self.shape()))), dtype=np.dtype(self.pick(MOVABLE)))

    def size(self):
        shape = self.shape(1)
        return case(self.anything(*shape), axis=self.random.randrange(len(shape)))

    def reshape(self):
        shape = self.shape(1, empty=False)
        sizes = self.random.sample(shape, len(shape))
        if self.flag():
            sizes[self.random.randrange(len(sizes)) :] = [-1]
        return case(self.anything(*shape), *sizes)

    def transpose(self):
        shape = self.shape()
        return case(self.anything(*shape), order=tuple(self.random.sample(range(len(shape)), len(shape))))

    def slice(self):
        shape = self.shape(1)
        axis = self.random.randrange(len(shape))
        bounds = (self.pick([-(2**63), 2**63 - 1, *self.pair(-shape[axis] - 2, shape[axis] + 2)]) for _ in range(2))
        return case(self.anything(*shape), *bounds, axis=axis, step=self.pick([1, 1, 1, -1, 2, -3, 2**31 - 1]))

    def concat(self):
        shape, dtype = self.shape(1), self.pick(MOVABLE)
        axis = self.random.randrange(len(shape))
        lengths = [self.between(0, 9) for _ in range(self.between(1, 4))]
        return case(*(self.noise(*shape[:axis], n, *shape[axis + 1 :], dtype=dtype) for n in lengths), axis=axis)

    def expand(self):
        shape = self.shape()
        return case(self.anything(*self.narrowed(shape)), *shape)

    def gather(self):
        shape = self.shape(1, empty=False)
        axis = self.random.randrange(len(shape))
        indices = self.values.integers(shape[axis], size=[self.between(0, 4) for _ in range(self.between(0, 2))])
        return case(self.anything(*shape), np.asarray(indices), axis=axis)


def check(op, drawn):
    reference = expected(op, drawn)
    graph, feeds = case_graph(op, drawn)
    for isa in available():
        assert_matches(*CpuModel(graph, isa).run(feeds), reference, f"{case_label(op, drawn)} on {isa}")


@pytest.mark.parametrize("name", ALL_OPS)
def test_random_case(name):
    examples = 300 if name == "conv" else 60

    @settings(max_examples=examples, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=True))
    def matches(random):
        check(ALL_OPS[name], getattr(Cases(random), name)())

    matches()


@pytest.mark.parametrize("channels", [1, 19])
@pytest.mark.parametrize("fill", [-np.inf, np.inf, np.nan])
def test_pooling_what_is_not_finite(fill, channels):
    x = np.full((1, 4, 5, channels), fill, np.float32)
    x[0, 0, 0] = 1
    for kind in ("max", "mean"):
        check(ALL_OPS["pool"], case(x, window=Window((2, 2), pads=((1, 1), (0, 3))), kind=kind))
        check(ALL_OPS["adaptive_pool"], case(x, size=(2, 2), kind=kind))
    for kind in REDUCERS:
        check(ALL_OPS["reduce"], case(x, axes=(2, 3), kind=kind))


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_functions_of_infinity(kind):
    check(ALL_OPS["unary"], case(np.array([-np.inf, np.inf], np.float32), function=Function(kind, 0.25, 0.5)))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("kind", ["add", "sub", "mul", "div"])
def test_integers_wrap_around(kind, dtype):
    extremes = np.array([np.iinfo(dtype).min, -1, np.iinfo(dtype).max], dtype)
    check(ALL_OPS["binary"], case(extremes[:, None], extremes, kind=kind))


def test_same_padding_ignores_ceil():
    drawn = case(np.ones((1, 4, 4, 1), np.float32), window=Window((1, 1), (2, 2), same=True, ceil=True), kind="max")
    assert expected(ALL_OPS["pool"], drawn).shape == (1, 2, 2, 1)
    check(ALL_OPS["pool"], drawn)
