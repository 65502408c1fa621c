"""Builds small graphs, and runs them on the ops' numpy references: the oracle for the passes and the executor."""

import numpy as np

from oarlock.ops.image.conv import conv
from oarlock.ops.image.window import centred
from oarlock.ops.linear.epilogue import Epilogue
from oarlock.runtime.cpu.model import CpuModel
from oarlock.runtime.graph.ir import IF, LOOP, Graph, Region
from oarlock.runtime.lower.emit import Emitter
from oarlock.runtime.passes import optimize


class Builder(Emitter):
    def __init__(self):
        super().__init__(Graph())
        self.graph.origin = "the op"
        self.op, self.constant = self.graph.add, self.graph.constant
        self.feeds = []
        self._random = np.random.default_rng(0)

    def noise(self, *shape):
        return np.asarray(self._random.standard_normal(shape), np.float32)

    def weights(self, *shape, scale=1.0):
        return self.constant(self.noise(*shape) * scale, np.float32)

    def feed(self, array, unknown=()):
        """The next input, whose `unknown` axes have no size at load."""
        self.feeds.append(np.asarray(array))
        dims = [-1 if axis in unknown else size for axis, size in enumerate(self.feeds[-1].shape)]
        return self.graph.input(f"x{len(self.feeds) - 1}", self.feeds[-1].dtype, dims)

    def input(self, *shape, unknown=()):
        return self.feed(self.noise(*shape), unknown)

    def conv(self, x, outputs, size=3, stride=(1, 1), groups=1, op=conv):
        """On an NHWC image."""
        depth = x.dims[3] // groups
        w = self.weights(size, size, depth, outputs, scale=(size * size * depth) ** -0.5)
        return self.op(op, x, w, window=centred(size, stride), groups=groups, epilogue=Epilogue())

    def nchw(self, x):
        return self.transpose(x, 0, 3, 1, 2)

    def nhwc(self, x):
        return self.transpose(x, 0, 2, 3, 1)

    def region(self, build, params=()):
        region = Region(list(params))
        with self.graph.inside(region):
            region.results = list(build(*params))
        return region

    def branch(self, condition, then, otherwise):
        return self.graph.add_if(condition, self.region(then), self.region(otherwise))

    def repeat(self, trips, state, body, growing=()):
        """Maps the state by `body`, `trips` times. Its `growing` axes may change size."""

        def counted(index, *values):
            index = self.add(index, 1)
            return [self.binary("less", index, trips), index, *body(*values)]

        state = [self.constant(0, np.int64), *state]
        params = [self.graph.param(x.dtype, [-1 if i in growing else n for i, n in enumerate(x.dims)]) for x in state]
        return self.graph.add_loop(self.binary("less", state[0], trips), state, self.region(counted, params))[1:]

    def finish(self, *outputs):
        for index, value in enumerate(outputs):
            self.graph.output(f"y{index}", value)
        return self.graph

    def compile(self, *outputs):
        optimize(self.finish(*outputs))
        return CpuModel(self.graph)

    def check(self, *outputs, tolerance=1e-4):
        """Optimised and compiled, the graph gives what it gave on the references, and leaves its inputs alone."""
        expected = interpret(self.finish(*outputs), self.feeds)
        model, feeds = self.compile(), [array.copy() for array in self.feeds]
        plan = "\n".join(model.lines)
        for got, want, declared in zip(model.run(feeds), expected, self.graph.main.results, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), plan
            assert all(dim < 0 or dim == size for dim, size in zip(declared.dims, got.shape, strict=True)), plan
            scale = np.abs(want.astype(float)).max(initial=1)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=plan)
        for after, before in zip(feeds, self.feeds):
            np.testing.assert_array_equal(after, before)
        return model

    def ops(self, region=None):
        return [node.op.name for node in (region or self.graph.main).nodes]


def interpret(graph, feeds):
    with np.errstate(all="ignore"):
        return _run_region(graph.main, feeds, {})


def _run_region(region, arguments, outer):
    values = outer | dict(zip(region.params, arguments, strict=True))

    def read(operands):
        return [values[x] if x.const is None else x.const for x in operands]

    for node in region.nodes:
        inputs = read(node.inputs)
        if node.op is IF:
            results = _run_region(node.regions[0 if inputs[0].item() else 1], [], values)
        elif node.op is LOOP:
            condition, *results = inputs
            while condition.item():
                condition, *results = _run_region(node.regions[0], results, values)
        else:
            results = [np.asarray(node.op.reference(*inputs, **node.attrs), node.output.dtype)]
        values.update(zip(node.outputs, results, strict=True))
    return read(region.results)
