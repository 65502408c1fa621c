"""The ONNX models that the race writes itself, so that it needs no training framework."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper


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

    def conv(self, x: str, inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 2.0) -> str:
        weight = self.weight((gain / (inputs * size**2)) ** 0.5, outputs, inputs, size, size)
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return self.add("Conv", x, weight, self.weight(0.05, outputs), **window)

    def finish(self, x_shape: list[Any], y_shape: list[Any]) -> bytes:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, x_shape)
        y = helper.make_tensor_value_info(self.nodes[-1].name, TensorProto.FLOAT, y_shape)
        graph = helper.make_graph(self.nodes, "main", [x], [y], self.weights)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def resnet50() -> bytes:
    """Version 1.5, with each batch norm folded into its convolution, as PyTorch exports it."""
    b = Builder()
    x, channels = b.add("Relu", b.conv("x", 3, 64, 7, 2)), 64
    x = b.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, blocks, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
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


def relu() -> bytes:
    b = Builder()
    b.add("Relu", "x")
    return b.finish([1, 8], [1, 8])
