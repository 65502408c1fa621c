"""A decoder with seeded weights, the sizes of SmolLM2-135M's layers, and the ops and ports of onnxruntime-genai's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

HEADS, SHARED_HEADS, DEPTH, HIDDEN, VOCABULARY, POSITIONS, BLOCK = 9, 3, 64, 1536, 8192, 2048, 32
WIDTH = HEADS * DEPTH


class Writer:
    """Each method gives its result's name."""

    def __init__(self, four_bits: bool) -> None:
        self.four_bits, self.random = four_bits, np.random.default_rng(0)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, array: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def op(self, kind: str, *inputs: str, more: Sequence[str] = (), **attrs: Any) -> str:
        name, (domain, _, kind) = f"v{len(self.nodes)}", kind.rpartition(".")
        self.nodes.append(helper.make_node(kind, inputs, [name, *more], domain=domain, **attrs))
        return name

    def dense(self, x: str, rows: int, columns: int) -> str:
        if not self.four_bits:
            return self.op("MatMul", x, self.constant(self.random.standard_normal((rows, columns), "f") * rows**-0.5))
        low, high = self.random.integers(1, 16, (2, columns, rows // BLOCK, BLOCK // 2), np.uint8)
        scales = self.random.uniform(0.2, 0.3, columns * rows // BLOCK).astype("f") * rows**-0.5
        weights = self.constant(low | high << 4), self.constant(scales)
        return self.op("com.microsoft.MatMulNBits", x, *weights, K=rows, N=columns, bits=4, block_size=BLOCK)

    def gains(self) -> str:
        return self.constant(self.random.uniform(0.5, 1.5, WIDTH).astype("f"))

    def norm(self, x: str, skip: str) -> tuple[str, str]:
        """The norm of the sum, and the sum."""
        kind, total = "com.microsoft.SkipSimplifiedLayerNormalization", f"sum{len(self.nodes)}"
        return self.op(kind, x, skip, self.gains(), more=["", "", total], epsilon=1e-5), total


def decoder(layers: int, four_bits: bool) -> bytes:
    w = Writer(four_bits)
    angles = np.outer(np.arange(POSITIONS), 1e5 ** (-np.arange(0, DEPTH, 2) / DEPTH)).astype("f")
    tables = w.constant(np.cos(angles)), w.constant(np.sin(angles))
    skip = w.op("Gather", w.constant(w.random.standard_normal((VOCABULARY, WIDTH), "f")), "input_ids")
    lengths = w.op("ReduceSum", "attention_mask", w.constant([1]), keepdims=0)
    last = w.op("Cast", w.op("Sub", lengths, w.constant(1)), to=TensorProto.INT32)
    total = w.op("Cast", w.op("Gather", w.op("Shape", "attention_mask"), w.constant(1)), to=TensorProto.INT32)
    parts = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    x = w.op("SimplifiedLayerNormalization", skip, w.gains(), epsilon=1e-5)
    for layer in range(layers):
        past, present = ([f"{port}.{layer}.key", f"{port}.{layer}.value"] for port in ("past_key_values", "present"))
        projected = [w.dense(x, WIDTH, heads * DEPTH) for heads in (HEADS, SHARED_HEADS, SHARED_HEADS)]
        operands = *projected, *past, last, total, *tables
        kind = "com.microsoft.GroupQueryAttention"
        x = w.op(kind, *operands, more=present, num_heads=HEADS, kv_num_heads=SHARED_HEADS, do_rotary=1)
        x, skip = w.norm(w.dense(x, WIDTH, WIDTH), skip)
        gate = w.dense(x, WIDTH, HIDDEN)
        x = w.op("Mul", w.op("Mul", gate, w.op("Sigmoid", gate)), w.dense(x, WIDTH, HIDDEN))
        x, skip = w.norm(w.dense(x, HIDDEN, WIDTH), skip)
    port, floats = helper.make_tensor_value_info, TensorProto.FLOAT
    inputs = [port("input_ids", TensorProto.INT64, ["batch", "new"])]
    inputs += [port("attention_mask", TensorProto.INT64, ["batch", "all"])]
    inputs += [port(f"past_key_values.{part}", floats, ["batch", SHARED_HEADS, "old", DEPTH]) for part in parts]
    outputs = [port(w.dense(x, WIDTH, VOCABULARY), floats, ["batch", "new", VOCABULARY])]
    outputs += [port(f"present.{part}", floats, ["batch", SHARED_HEADS, "kept", DEPTH]) for part in parts]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(w.nodes, "decoder", inputs, outputs, w.constants)
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())
