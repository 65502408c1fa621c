"""Random small graphs give the same answers optimised and compiled as on the references."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from builders.graphs import Builder, interpret
from oarlock.ops.image.conv import conv_transpose
from oarlock.ops.image.pooling import pool
from oarlock.ops.image.resize import resize
from oarlock.ops.image.window import centred
from oarlock.ops.linear.matmul import matmul
from oarlock.ops.tensor.movement import reshape
from oarlock.ops.tensor.normalize import softmax
from oarlock.runtime.graph.ir import Graph, Region


class Grower(Builder):
    """Each move makes a value of rank 4 from earlier ones, or None where they don't suit it."""

    def __init__(self, random):
        super().__init__()
        self.random, self.pick, self.shapes, self.made = random, random.choice, {}, []
        for _ in range(self.pick([1, 1, 2])):
            shape = [self.pick([1, 2]), self.pick([1, 3, 4, 17]), self.pick([1, 4, 5]), self.pick([1, 4, 6])]
            self.keep(self.input(*shape, unknown=self.pick([(), (0,), (0, 2, 3), (3,), (0, 1, 2, 3)])))

    def keep(self, value):
        probe = Graph()
        probe.main = Region(self.graph.main.params, self.graph.main.nodes, [value])
        (array,) = interpret(probe, self.feeds)
        if 0 < array.size < 4000:
            self.shapes[value] = array.shape
            self.made.append(value)

    def grow(self):
        moves = [self.convolve, self.affine, self.activate, self.combine] * 3 + [self.shortcut]
        moves += [self.resample, self.gate, self.reorder, self.regroup, self.along_axis, self.join, self.multiply]
        value = self.pick(moves)(self.pick([*self.made, *self.made[-1:] * 2 * len(self.made)]))
        if value:
            self.keep(value)

    def partner(self, x, fits):
        return self.pick([y for y in self.made if fits(self.shapes[x], self.shapes[y])])

    def convolve(self, x):
        if (channels := x.dims[1]) < 0:
            return None
        outputs, groups = self.pick([(channels, 1), (channels, channels), (4, 1), (17, 1)])
        stride, op = self.pick([(1, 1), (1, 1), (2, 1)]), self.pick([{}, {}, {}, {"op": conv_transpose}])
        return self.nchw(self.conv(self.nhwc(x), outputs, self.pick([1, 3]), stride, groups, **op))

    def resample(self, x):
        if self.pick([True, False]):
            return self.nchw(self.op(pool, self.nhwc(x), window=centred(3, (2, 2)), kind=self.pick(["max", "mean"])))
        return self.nchw(self.op(resize, self.nhwc(x), mode="linear", mapping="half_pixel", factor=(2.0, 1.5)))

    def affine(self, x):
        varying = self.pick([(), (1,), (1,), (3,), (2, 3), (0, 1, 2, 3)])
        shape = [size if axis in varying else 1 for axis, size in enumerate(self.shapes[x])][self.pick([0, 0, 1, 3]) :]
        constant, kind = self.weights(*shape), self.pick(["add", "sub", "mul", "div"])
        if kind == "div":
            return self.div(x, abs(constant.const) + 0.5)
        return self.binary(kind, *self.random.sample([x, constant], 2))

    def activate(self, x):
        return self.unary(self.pick(["clamp", "hard_swish", "tanh", "abs"]), x, 0.2, 0.5)

    def combine(self, x):
        y = self.partner(x, lambda a, b: all(m == n or 1 in (m, n) for m, n in zip(a, b)))
        return self.binary(self.pick(["add", "add", "mul", "sub", "max"]), *self.random.sample([x, y], 2))

    def shortcut(self, x):
        if x.dims[1] < 0:
            return None
        other = self.partner(x, lambda a, b: all(n in (m, 1) for m, n in zip(a, b)))
        return self.add(other, self.nchw(self.conv(self.nhwc(x), x.dims[1], groups=self.pick([1, x.dims[1]]))))

    def gate(self, x):
        if x.dims[1] < 0:
            return None
        squeezed = self.reduce("mean", self.nhwc(x), (1, 2))
        return self.add(x, self.mul(x, self.unary("sigmoid", self.nchw(self.conv(squeezed, x.dims[1], 1)))))

    def reorder(self, x):
        return self.transpose(x, *self.random.sample(range(4), 4))

    def regroup(self, x):
        sizes = self.shape(x)
        if self.pick([True, False]):
            self.random.shuffle(sizes)
        else:
            axis = self.pick(range(3))
            sizes[axis : axis + 2] = [self.product(sizes[axis : axis + 2])]
            x = self.unary("abs", self.reshape(x, sizes)) if self.pick([True, False]) else x
            sizes.insert(self.pick(range(4)), 1)
        if self.pick([True, False]):
            sizes[self.pick(range(4))] = -1
        return self.op(reshape, x, *sizes)

    def along_axis(self, x):
        axis, kind = self.pick(range(4)), self.pick(["softmax", "slice", "mean", "max"])
        if kind == "softmax":
            return self.op(softmax, self.unary("tanh", x), axis=axis)
        if kind == "slice":
            return self.slice(x, axis, *self.pick([(0, 2, 1), (1, 99, 1), (-1, -99, -1), (0, 2**62, 2)]))
        return self.reduce(kind, x, range(axis, self.pick(range(axis, 4)) + 1))

    def join(self, x):
        axis = self.pick(range(4))
        return self.concat(
            [x, self.partner(x, lambda a, b: (a[:axis], a[axis + 1 :]) == (b[:axis], b[axis + 1 :]))], axis
        )

    def multiply(self, x):
        if self.pick([True, False]):
            return self.op(matmul, x, self.weights(self.shapes[x][3], 5, scale=0.3))
        return self.op(matmul, self.unary("tanh", x), self.transpose(x, 0, 1, 3, 2))


@settings(max_examples=300, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.randoms(use_true_random=True), st.integers(3, 14))
def test_same_answers(random, moves):
    b = Grower(random)
    for _ in range(moves):
        b.grow()
    b.check(b.made[-1], *random.choices(b.made, k=random.choice([0, 0, 1, 3])), tolerance=3e-4)
