"""The same few ops in each of the three formats. Every method gives the name or id of its result."""

from itertools import count

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from builders import pir_programs, programs


class Desc:
    def __init__(self):
        self.model, self.names = programs.Builder(), (f"v{n}" for n in count())

    def op(self, kind, inputs, slot="Out", **attrs):
        self.model.op(kind, inputs, {slot: (name := next(self.names))}, **attrs)
        return name

    def input(self, *dims):
        self.model.feed("x", dims)
        return "x"

    def fill(self, *dims, value=1, integer=False):
        return self.op("fill_constant", {}, shape=list(dims), value=float(value), dtype=3 if integer else 5)

    def range(self, stop):
        start, stop, step = (self.fill(1, value=n, integer=True) for n in (0, stop, 1))
        return self.op("range", {"Start": start, "End": stop, "Step": step})

    def tile(self, x, *times):
        return self.op("tile", {"X": x}, repeat_times=list(times))

    def expand(self, x, *dims):
        return self.op("expand_v2", {"X": x}, shape=list(dims))

    def pad(self, x, width):
        return self.op("pad", {"X": x}, paddings=[width] * 4)

    def one_hot(self, x, depth):
        return self.op("one_hot_v2", {"X": x}, depth=depth)

    def mul(self, a, b):
        return self.op("elementwise_mul", {"X": a, "Y": b})

    def matmul(self, a, b):
        return self.op("matmul_v2", {"X": a, "Y": b})

    def concat(self, *parts):
        return self.op("concat", {"X": " ".join(parts)}, axis=0)

    def conv(self, x, w, pad):
        return self.op("conv2d", {"Input": x, "Filter": w}, "Output", paddings=[pad] * 2, strides=[1, 1])

    def finish(self, y):
        return self.model.fetch(y).program


class Pir:
    def __init__(self):
        self.model = pir_programs.Builder()
        self.op = self.model.op

    def input(self, *dims):
        return self.model.data("x", dims)

    def integers(self, values):
        return self.op("1.full_int_array", value=list(values), dtype="int64")

    def fill(self, *dims, value=1, integer=False):
        return self.op("1.full", shape=list(dims), value=float(value), dtype="int64" if integer else "float32")

    def range(self, stop):
        return self.op("1.arange", *(self.fill(1, value=n, integer=True) for n in (0, stop, 1)), dtype="int64")

    def tile(self, x, *times):
        return self.op("1.tile", x, self.integers(times))

    def expand(self, x, *dims):
        return self.op("1.expand", x, self.integers(dims))

    def pad(self, x, width):
        return self.op("1.pad", x, self.fill(1), paddings=[width] * 4)

    def one_hot(self, x, depth):
        return self.op("1.one_hot", x, self.integers([depth]))

    def mul(self, a, b):
        return self.op("1.multiply", a, b)

    def matmul(self, a, b):
        return self.op("1.matmul", a, b)

    def concat(self, *parts):
        listed = {"#": "0.t_vec", "D": [pir_programs.tensor([-1])] * len(parts)}
        return self.op("1.concat", self.op("0.combine", *parts, gives=[listed]), self.integers([0]))

    def conv(self, x, w, pad):
        return self.op("1.conv2d", x, w, paddings=[pad] * 2, strides=[1, 1])

    def finish(self, y):
        return self.model.fetch(y).program


class Onnx:
    def __init__(self):
        self.nodes, self.inputs, self.functions = [], [], []

    def op(self, kind, *inputs, **attrs):
        self.nodes.append(helper.make_node(kind, inputs, [name := f"v{len(self.nodes)}"], **attrs))
        return name

    def input(self, *dims):
        self.inputs.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, dims))
        return "x"

    def integers(self, values):
        return self.op("Constant", value_ints=values)

    def fill(self, *dims, value=1, integer=False):
        value = numpy_helper.from_array(np.array([value], np.int64 if integer else np.float32))
        return self.op("ConstantOfShape", self.integers(dims), value=value)

    def range(self, stop):
        return self.op("Range", *(self.op("Constant", value_int=n) for n in (0, stop, 1)))

    def tile(self, x, *times):
        return self.op("Tile", x, self.integers(times))

    def expand(self, x, *dims):
        return self.op("Expand", x, self.integers(dims))

    def pad(self, x, width):
        return self.op("Pad", x, self.integers([width] * 4))

    def one_hot(self, x, depth):
        return self.op("OneHot", x, self.integers([depth]), self.integers([0, 1]))

    def mul(self, a, b):
        return self.op("Mul", a, b)

    def matmul(self, a, b):
        return self.op("MatMul", a, b)

    def concat(self, *parts):
        return self.op("Concat", *parts, axis=0)

    def conv(self, x, w, pad):
        return self.op("Conv", x, w, pads=[pad] * 4)

    def repeated(self, doublings, body):
        """A function that applies `body`, a function of an Onnx and a name, 2 ** doublings times."""
        for level in range(doublings + 1):
            inner, last = Onnx(), f"f{level - 1}"
            y = inner.op(last, inner.op(last, "a", domain="own"), domain="own") if level else body(inner, "a")
            self.functions.append(helper.make_function("own", f"f{level}", ["a"], [y], inner.nodes, []))
        return lambda x: self.op(f"f{doublings}", x, domain="own")

    def finish(self, y):
        graph = helper.make_graph(self.nodes, "main", self.inputs, [helper.make_empty_tensor_value_info(y)])
        opsets = [helper.make_opsetid("", 18)]
        return helper.make_model(graph, opset_imports=opsets, functions=self.functions).SerializeToString()


DIALECTS = [Desc, Pir, Onnx]
