"""Tokens per second of a decoder with a cache of keys and values, beside ONNX Runtime.

    python benchmarks/models/decoder_race.py [--layers 8] [--tokens 32] [--rounds 5]

The decoder has seeded weights, the sizes of SmolLM2-135M's layers, and the ops that onnxruntime-genai writes. Each
runtime reads a prompt, and then takes the same tokens one at a time, with each step's `present` as the next `past`.
Only those steps are timed. The runtimes take turns, and each one's median round counts.
"""

import argparse
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from oarlock.runtime import Predictor
from quiet import go_quiet

HEADS, SHARED_HEADS, DEPTH, HIDDEN, VOCABULARY, POSITIONS, BLOCK = 9, 3, 64, 1536, 8192, 2048, 32
WIDTH, PROMPTS = HEADS * DEPTH, (16, 1000)
Run = Callable[[dict[str, np.ndarray]], Sequence[Any]]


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
    skip = w.op("Gather", w.constant(w.random.standard_normal((VOCABULARY, WIDTH), "f")), "ids")
    x = w.op("SimplifiedLayerNormalization", skip, w.gains(), epsilon=1e-5)
    for layer in range(layers):
        past, present = ([f"{port}{2 * layer}", f"{port}{2 * layer + 1}"] for port in ("past", "present"))
        projected = [w.dense(x, WIDTH, heads * DEPTH) for heads in (HEADS, SHARED_HEADS, SHARED_HEADS)]
        operands = *projected, *past, "last", "total", *tables
        kind = "com.microsoft.GroupQueryAttention"
        x = w.op(kind, *operands, more=present, num_heads=HEADS, kv_num_heads=SHARED_HEADS, do_rotary=1)
        x, skip = w.norm(w.dense(x, WIDTH, WIDTH), skip)
        gate = w.dense(x, WIDTH, HIDDEN)
        x = w.op("Mul", w.op("Mul", gate, w.op("Sigmoid", gate)), w.dense(x, WIDTH, HIDDEN))
        x, skip = w.norm(w.dense(x, HIDDEN, WIDTH), skip)
    port, floats = helper.make_tensor_value_info, TensorProto.FLOAT
    inputs = [port("ids", TensorProto.INT64, ["batch", "new"])]
    inputs += [port("last", TensorProto.INT32, ["batch"]), port("total", TensorProto.INT32, [])]
    inputs += [port(f"past{n}", floats, ["batch", SHARED_HEADS, "old", DEPTH]) for n in range(2 * layers)]
    outputs = [port(w.dense(x, WIDTH, VOCABULARY), floats, ["batch", "new", VOCABULARY])]
    outputs += [port(f"present{n}", floats, ["batch", SHARED_HEADS, "all", DEPTH]) for n in range(2 * layers)]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(w.nodes, "decoder", inputs, outputs, w.constants)
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def step(run: Run, ids: np.ndarray, cache: Sequence[np.ndarray]) -> Sequence[Any]:
    """The logits, and then the longer cache."""
    total = cache[0].shape[2] + len(ids)
    lengths = {"last": np.array([total - 1], np.int32), "total": np.array(total, np.int32)}
    return run({"ids": ids[np.newaxis], **lengths, **{f"past{n}": x for n, x in enumerate(cache)}})


def generate(run: Run, ids: np.ndarray, cache: Sequence[np.ndarray]) -> tuple[float, np.ndarray]:
    """Tokens per second, and the last logits."""
    start = time.perf_counter()
    for token in ids.reshape(-1, 1):
        logits, *cache = step(run, token, cache)
    return len(ids) / (time.perf_counter() - start), logits


def race(runs: Sequence[Run], layers: int, prompt: int, tokens: int, rounds: int) -> list[float]:
    ids = np.random.default_rng(prompt).integers(VOCABULARY, size=prompt + tokens)
    empty = [np.zeros((1, SHARED_HEADS, 0, DEPTH), "f")] * (2 * layers)
    caches = [step(run, ids[:prompt], empty)[1:] for run in runs]
    ours, theirs = (generate(run, ids[prompt:], cache)[1] for run, cache in zip(runs, caches))
    np.testing.assert_allclose(ours, theirs, atol=2e-3)
    rates: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for run, cache, own in zip(runs, caches, rates):
            go_quiet()
            own.append(generate(run, ids[prompt:], cache)[0])
    return [median(own) for own in rates]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in [("--layers", 8), ("--tokens", 32), ("--rounds", 5)]:
        parser.add_argument(name, type=int, default=default)
    args = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    print("| Weights | Prompt | oarlock, tokens/s | ONNX Runtime | Ratio |\n| --- | --- | --- | --- | --- |")
    for weights in ("float32", "4 bits"):
        model = decoder(args.layers, weights == "4 bits")
        peer = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        runs: list[Run] = [Predictor(model).run, partial(peer.run, None)]
        for prompt in PROMPTS:
            ours, theirs = race(runs, args.layers, prompt, args.tokens, args.rounds)
            print(f"| {weights} | {prompt} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
