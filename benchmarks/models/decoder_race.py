"""Tokens per second of a decoder with a cache of keys and values, beside ONNX Runtime.

    python benchmarks/models/decoder_race.py [FILE ...] [--prompts 16 1000] [--tokens 32] [--rounds 5] [--layers 8]

A file is a decoder as Optimum or onnxruntime-genai exports it; of an encoder-decoder, the merged one. With no file, a
seeded decoder of `--layers` layers runs in float32 and in 4 bits. The prompts must fit the model's positions.

Each runtime reads a prompt, and then takes the same tokens one at a time. Only those steps are timed. It does so with
each step's `present` fed back as the next `past`, and, if the file has GroupQueryAttention, with both bound to one
buffer. The four take turns, each one's median round counts, and the ratio is that of each runtime's faster way.
"""

import argparse
import os
import time
from collections.abc import Iterator
from statistics import median
from types import ModuleType
from typing import Any

import numpy as np
import onnx
import onnxruntime

from oarlock.runtime.compat import onnxruntime as stand_in
from quiet import go_quiet
from seeded_decoder import decoder

PAST, PRESENT = "past_key_values", "present"
ENCODED_TOKENS, SPARE_TOKENS, COMMON_IDS = 128, 2048, 8192
Arrays = dict[str, np.ndarray]


class FedBack:
    """Generates as Optimum does. Making one reads the prompt."""

    def __init__(self, runtime: ModuleType, session: Any, shapes: dict[str, list[int]], prompt: np.ndarray) -> None:
        self.runtime, self.session, self.shapes, self.start = runtime, session, shapes, len(prompt)
        self.outputs = [port.name for port in session.get_outputs()]
        self.encoded: Arrays = {}
        if shape := shapes.get("encoder_hidden_states"):
            count = shape[1] or ENCODED_TOKENS
            self.encoded["encoder_hidden_states"] = np.random.default_rng(0).standard_normal((1, count, shape[2]), "f")
            self.encoded["encoder_attention_mask"] = np.ones((1, count), np.int64)
        self.cache = self.empty_cache()
        self.step(prompt, 0)
        self.after_prompt = self.cache

    def empty_cache(self, room: int = 0) -> Arrays:
        pasts = {name: shape for name, shape in self.shapes.items() if name.startswith(PAST)}
        return {name: np.zeros((1, heads, room, depth), "f") for name, (_, heads, _, depth) in pasts.items()}

    def feed(self, ids: np.ndarray, earlier: int) -> Arrays:
        """All but the cache."""
        positions = np.arange(earlier, earlier + len(ids))
        known = {"input_ids": ids[np.newaxis], "position_ids": positions[np.newaxis], "cache_position": positions}
        known["attention_mask"] = np.ones((1, earlier + len(ids)), np.int64)
        known["use_cache_branch"] = np.array([earlier > 0])
        return {name: x for name, x in (known | self.encoded).items() if name in self.shapes}

    def step(self, ids: np.ndarray, earlier: int) -> np.ndarray:
        logits, *presents = self.session.run(None, self.feed(ids, earlier) | self.cache)
        made = {name.replace(PRESENT, PAST): x for name, x in zip(self.outputs[1:], presents)}
        # Only the first step gives the keys and values of what was encoded.
        self.cache = self.cache | {name: x for name, x in made.items() if not (earlier and ".encoder." in name)}
        return np.asarray(logits)

    def generate(self, ids: np.ndarray) -> tuple[float, np.ndarray]:
        """Tokens per second, and the last logits."""
        self.cache, began = self.after_prompt, time.perf_counter()
        for index, token in enumerate(ids.reshape(-1, 1)):
            logits = self.step(token, self.start + index)
        return len(ids) / (time.perf_counter() - began), logits


class OneBuffer(FedBack):
    """Generates as onnxruntime-genai does."""

    def empty_cache(self, room: int = SPARE_TOKENS) -> Arrays:
        cache, self.binding = super().empty_cache(self.start + room), self.session.io_binding()
        self.binding.bind_output(self.outputs[0])
        for name, buffer in cache.items():
            value = self.runtime.OrtValue.ortvalue_from_numpy(buffer)
            self.binding.bind_ortvalue_input(name, value)
            self.binding.bind_ortvalue_output(name.replace(PAST, PRESENT), value)
        return cache

    def step(self, ids: np.ndarray, earlier: int) -> np.ndarray:
        feed = self.feed(ids, earlier)
        for name, x in feed.items():
            self.binding.bind_cpu_input(name, x)
        self.binding.bind_output(self.outputs[0])
        self.session.run_with_iobinding(self.binding)
        return np.asarray(self.binding.get_outputs()[0].numpy())


def survey(source: str | bytes) -> tuple[set[str], dict[str, list[int]]]:
    """The kinds of op, and each input's shape, with 0 for a free size."""
    model = onnx.load(source, load_external_data=False) if isinstance(source, str) else onnx.load_from_string(source)
    graph = model.graph
    shapes = {port.name: [dim.dim_value for dim in port.type.tensor_type.shape.dim] for port in graph.input}
    return {node.op_type for node in graph.node}, shapes


def race(source: str | bytes, args: argparse.Namespace) -> Iterator[str]:
    """The cells of a row for each prompt."""
    kinds, shapes = survey(source)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = len(os.sched_getaffinity(0)), 3
    sessions = {stand_in: stand_in.InferenceSession(source), onnxruntime: onnxruntime.InferenceSession(source, options)}
    for port in sessions[stand_in].get_outputs():  # onnxruntime-genai leaves the size of a head undeclared
        if past := shapes.get(port.name.replace(PRESENT, PAST)):
            past[3] = past[3] or port.shape[3]
    ways = [FedBack, OneBuffer] if "GroupQueryAttention" in kinds else [FedBack]
    for prompt in args.prompts:
        ids = np.random.default_rng(prompt).integers(COMMON_IDS, size=prompt + args.tokens)
        racers = [way(runtime, each, shapes, ids[:prompt]) for runtime, each in sessions.items() for way in ways]
        *others, theirs = (racer.generate(ids[prompt:])[1] for racer in racers)
        error = max(float(np.linalg.norm(logits - theirs) / np.linalg.norm(theirs)) for logits in others)
        if not error < (0.2 if "MatMulNBits" in kinds else 1e-3):  # such a file may ask for inputs rounded to bytes
            raise SystemExit(f"the logits differ by {error:.1e} of their size")
        rounds: list[list[float]] = [[] for _ in racers]
        for _ in range(args.rounds):
            for racer, rates in zip(racers, rounds):
                go_quiet()
                rates.append(racer.generate(ids[prompt:])[0])
        ours, peers = np.reshape([median(rates) for rates in rounds], (2, -1))
        cells = [" / ".join(f"{rate:.0f}" for rate in rates) for rates in (ours, peers)]
        yield f"{prompt} | {' | '.join(cells)} | {ours.max() / peers.max():.2f}x | {error:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--prompts", type=int, nargs="+", default=[16, 1000])
    for name, default in [("--layers", 8), ("--tokens", 32), ("--rounds", 5)]:
        parser.add_argument(name, type=int, default=default)
    args = parser.parse_args()
    models: dict[str, str | bytes] = {path: path for path in args.files}
    models = models or {"float32": decoder(args.layers, False), "4 bits": decoder(args.layers, True)}
    print("Tokens a second: fed back / in one buffer.\n")
    print("| Model | Prompt | oarlock | ONNX Runtime | Ratio | Logits differ by |\n" + "| --- " * 6 + "|")
    for name, source in models.items():
        for row in race(source, args):
            print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
