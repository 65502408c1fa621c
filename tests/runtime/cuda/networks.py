"""ResNet-50 and a MiniLM-shaped encoder with seeded weights, in the plain form that a lowering emits."""

import numpy as np

from oarlock.ops.image.conv import conv
from oarlock.ops.image.pooling import pool
from oarlock.ops.image.window import centred
from oarlock.ops.linear.epilogue import Epilogue
from oarlock.ops.linear.matmul import matmul
from oarlock.ops.tensor.elementwise import RELU, Function, binary, cast, unary
from oarlock.ops.tensor.movement import gather, reshape, slice_, transpose
from oarlock.ops.tensor.normalize import layer_norm, softmax
from oarlock.ops.tensor.reductions import reduce
from oarlock.runtime.compile import Options, prepare_graph
from oarlock.runtime.graph.ir import Graph


class Network(Graph):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def noise(self, *shape, scale, mean=0):
        return self.constant(self.rng.standard_normal(shape, np.float32) * scale + mean, np.float32)

    def plus(self, a, b):
        return self.add(binary, a, b, kind="add")

    def times(self, a, factor):
        return self.add(binary, a, self.constant(factor, np.float32), kind="mul")

    def linear(self, x, outputs):
        product = self.add(matmul, x, self.noise(x.dims[-1], outputs, scale=x.dims[-1] ** -0.5))
        return self.plus(product, self.noise(outputs, scale=0.1))

    def conv(self, x, outputs, size, stride=1):
        w = self.noise(size, size, x.dims[3], outputs, scale=(size * size * x.dims[3]) ** -0.5)
        y = self.add(conv, x, w, window=centred(size, (stride, stride)), groups=1, epilogue=Epilogue())
        return self.plus(y, self.noise(outputs, scale=0.1))

    def relu(self, x):
        return self.add(unary, x, function=RELU)

    def norm(self, x):
        width = x.dims[-1]
        return self.add(
            layer_norm, x, self.noise(width, scale=0.1, mean=1), self.noise(width, scale=0.1), epsilon=1e-12
        )

    def finished(self, y):
        self.output("y", y)
        prepare_graph(self, Options(device="cuda"))
        return self


def resnet50():
    g = Network()
    x = g.add(transpose, g.input("image", np.float32, [-1, 3, 224, 224]), order=(0, 2, 3, 1))
    x = g.add(pool, g.relu(g.conv(x, 64, 7, 2)), window=centred(3, (2, 2)), kind="max")
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = g.conv(g.relu(g.conv(g.relu(g.conv(x, width, 1)), width, 3, stride)), 4 * width, 1)
            x = g.relu(g.plus(y, g.conv(x, 4 * width, 1, stride) if block == 0 else x))
    return g.finished(g.linear(g.add(reshape, g.add(reduce, x, axes=(1, 3), kind="mean"), -1, 2048), 1000))


def minilm():
    g = Network()
    ids, mask = g.input("ids", np.int64, [-1, -1]), g.input("mask", np.int64, [-1, -1])
    batch, length = g.size(ids, 0), g.size(ids, 1)
    positions = g.add(slice_, g.noise(512, 384, scale=1), 0, length, axis=0)
    x = g.norm(g.plus(g.add(gather, g.noise(30522, 384, scale=1), ids, axis=0), positions))
    hidden = g.plus(g.add(cast, mask, dtype=np.dtype(np.float32)), g.constant(-1, np.float32))
    penalty = g.add(reshape, g.times(hidden, 1e4), batch, 1, 1, length)
    for _ in range(6):
        q, k, v = (g.add(reshape, g.linear(x, 384), batch, length, 12, 32) for _ in range(3))
        scores = g.add(matmul, g.add(transpose, q, order=(0, 2, 1, 3)), g.add(transpose, k, order=(0, 2, 3, 1)))
        attention = g.add(softmax, g.plus(g.times(scores, 32**-0.5), penalty), axis=3)
        heads = g.add(transpose, g.add(matmul, attention, g.add(transpose, v, order=(0, 2, 1, 3))), order=(0, 2, 1, 3))
        x = g.norm(g.plus(x, g.linear(g.add(reshape, heads, batch, length, 384), 384)))
        x = g.norm(g.plus(x, g.linear(g.add(unary, g.linear(x, 1536), function=Function("gelu")), 384)))
    return g.finished(x)


def resnet50_inputs(batch):
    return [np.random.default_rng(batch).standard_normal((batch, 3, 224, 224), np.float32)]


def minilm_inputs(batch, length):
    ids = np.random.default_rng(length).integers(0, 30522, (batch, length))
    return [ids, (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)]
