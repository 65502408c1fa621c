"""The ONNX models that the race writes itself, so that it needs no training framework."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

RESNET_STAGES = [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]  # width, blocks and first stride
LAYERS, HEADS, WIDTH = 6, 12, 384  # MiniLM's


class Builder:
    """Weights are seeded noise, scaled to keep activations near 1. A dense layer's speed does not depend on them."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self.rng = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def weight(self, scale: float, *shape: int) -> str:
        array = self.rng.standard_normal(shape, np.float32) * np.float32(scale)
        self.weights.append(numpy_helper.from_array(array, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def constant(self, value: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x: str, inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 2.0) -> str:
        weight = self.weight((gain / (inputs * size**2)) ** 0.5, outputs, inputs, size, size)
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return self.add("Conv", x, weight, self.weight(0.05, outputs), **window)

    def finish(self, x_shape: list[Any], y_shape: list[Any], x_type: int = TensorProto.FLOAT) -> bytes:
        x = helper.make_tensor_value_info("x", x_type, x_shape)
        y = helper.make_tensor_value_info(self.nodes[-1].name, TensorProto.FLOAT, y_shape)
        graph = helper.make_graph(self.nodes, "main", [x], [y], self.weights)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def resnet50() -> bytes:
    """Version 1.5, with each batch norm folded into its convolution, as PyTorch exports it."""
    b = Builder()
    x, channels = b.add("Relu", b.conv("x", 3, 64, 7, 2)), 64
    x = b.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, blocks, first_stride in RESNET_STAGES:
        for block in range(blocks):
            stride = 1 if block else first_stride
            y = b.add("Relu", b.conv(x, channels, width, 1))
            y = b.add("Relu", b.conv(y, width, width, 3, stride))
            y = b.conv(y, width, 4 * width, 1, gain=0.2)
            shortcut = x if block else b.conv(x, channels, 4 * width, 1, stride, gain=1.0)
            x, channels = b.add("Relu", b.add("Add", y, shortcut)), 4 * width
    x = b.add("Flatten", b.add("GlobalAveragePool", x))
    b.add("Gemm", x, b.weight(channels**-0.5, 1000, channels), b.weight(0.05, 1000), transB=1)
    return b.finish(["batch", 3, 224, 224], ["batch", 1000])


def minilm() -> bytes:
    """An encoder of MiniLM's sizes, from token ids alone."""
    b = Builder()

    def linear(x: str, inputs: int = WIDTH, outputs: int = WIDTH) -> str:
        return b.add("Add", b.add("MatMul", x, b.weight(inputs**-0.5, inputs, outputs)), b.weight(0.05, outputs))

    def norm(x: str, y: str) -> str:
        return b.add("LayerNormalization", b.add("Add", x, y), b.weight(0.5, WIDTH), b.weight(0.05, WIDTH))

    def heads(x: str, *order: int) -> str:
        return b.add("Transpose", b.add("Reshape", linear(x), b.constant([0, 0, HEADS, WIDTH // HEADS])), perm=order)

    def gelu(x: str) -> str:
        erf = b.add("Erf", b.add("Div", x, b.constant(np.float32(2**0.5))))
        return b.add("Mul", b.add("Mul", x, b.add("Add", erf, b.constant(np.float32(1)))), b.constant(np.float32(0.5)))

    words = b.add("Gather", b.weight(1, 30522, WIDTH), "x")
    x = norm(words, b.add("Slice", b.weight(1, 512, WIDTH), b.constant([0]), b.add("Shape", "x", start=1)))
    for _ in range(LAYERS):
        q, k, v = heads(x, 0, 2, 1, 3), heads(x, 0, 2, 3, 1), heads(x, 0, 2, 1, 3)
        scores = b.add("Div", b.add("MatMul", q, k), b.constant(np.float32((WIDTH // HEADS) ** 0.5)))
        mixed = b.add("Transpose", b.add("MatMul", b.add("Softmax", scores), v), perm=[0, 2, 1, 3])
        x = norm(x, linear(b.add("Reshape", mixed, b.constant([0, 0, WIDTH]))))
        x = norm(x, linear(gelu(linear(x, WIDTH, 4 * WIDTH)), 4 * WIDTH))
    return b.finish(["batch", "length"], ["batch", "length", WIDTH], TensorProto.INT64)


def relu() -> bytes:
    b = Builder()
    b.add("Relu", "x")
    return b.finish([1, 8], [1, 8])
