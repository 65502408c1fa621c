"""Whether a load's time and memory grow linearly, on graphs of PP-OCR's size and of ten times that.

    python benchmarks/models/load_scaling.py [--scale 10]

A chain is blocks of convolution, normalisation, activation and a shortcut. In a wide graph every block reads the one
input, and one op joins them all. Each load has a process of its own, which has first loaded a single block.
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.runtime import Predictor
from oarlock.runtime.formats.onnx import schema as onnx_schema
from oarlock.runtime.formats.paddle import program_desc
from runner_process import peak_rss

BLOCKS, CHANNELS = 180, 80  # about 720 ops and 4.9 MB of weights; PP-OCRv4's detector has 4.7 MB


class Paddle:
    """Writes a ProgramDesc. Each method gives its result's name."""

    suffix = ".pdmodel"

    def __init__(self, channels: int) -> None:
        self.program = program_desc.MESSAGES["Program"](version={"version": 2_004_000})
        self.block = self.program.blocks.add(index=0, parent=-1)
        self.records: dict[str, bytes] = {}
        self.input = self._op("feed", {"X": ["feed"]}, col=0)
        self._declare(self.input, [-1, channels, -1, -1], persistable=False)

    def _declare(self, name: str, dims: Sequence[int], persistable: bool) -> None:
        kind = {"kind": program_desc.DENSE_TENSOR, "dense": {"tensor": {"dtype": 5, "dims": dims}}}
        self.block.vars.add(name=name.encode(), type=kind, persistable=persistable)

    def _op(self, kind: str, inputs: dict[str, list[str]], slot: str = "Out", **attrs: Any) -> str:
        name, op = f"v{len(self.block.ops)}", self.block.ops.add(type=kind.encode())
        op.outputs.add(name=slot.encode(), vars=[name.encode()])
        for key, names in inputs.items():
            op.inputs.add(name=key.encode(), vars=map(str.encode, names))
        for key, value in attrs.items():
            fields = {"type": 3, "ints": value} if isinstance(value, list) else {"type": 0, "i": value}
            op.attrs.add(name=key.encode(), **fields)
        return name

    def weight(self, array: np.ndarray) -> str:
        name = f"w{len(self.records)}"
        self._declare(name, array.shape, persistable=True)
        header = program_desc.MESSAGES["Tensor"](dtype=5, dims=array.shape).SerializeToString()
        self.records[name] = struct.pack("<IQIi", 0, 0, 0, len(header)) + header + array.tobytes()
        return name

    def layer(self, x: str, w: str, statistics: list[str]) -> str:
        y = self._op("conv2d", {"Input": [x], "Filter": [w]}, "Output", strides=[1, 1], paddings=[0, 0])
        slots = {slot: [name] for slot, name in zip(["X", "Scale", "Bias", "Mean", "Variance"], [y, *statistics])}
        y = self._op("relu", {"X": [self._op("batch_norm", slots, "Y")]})
        return self._op("elementwise_add", {"X": [x], "Y": [y]})

    def join(self, parts: list[str]) -> str:
        return self._op("concat", {"X": parts}, axis=1)

    def save(self, output: str, path: Path) -> None:
        self._op("fetch", {"X": [output]}, col=0)
        path.write_bytes(self.program.SerializeToString())
        path.with_suffix(".pdiparams").write_bytes(b"".join(self.records[name] for name in sorted(self.records)))


class Onnx:
    """The same, for ONNX."""

    suffix = ".onnx"

    def __init__(self, channels: int) -> None:
        self.model, self.input = onnx_schema.MESSAGES["Model"](ir_version=8, opsets=[{"version": 17}]), "x"
        self.graph, dims = self.model.graph, [{}, {"size": channels}, {}, {}]
        self.graph.inputs.add(name=b"x", type={"tensor": {"dtype": 1, "shape": {"dims": dims}}})

    def _op(self, kind: str, *inputs: str, **attrs: int) -> str:
        name = f"v{len(self.graph.nodes)}"
        listed = [{"name": key.encode(), "type": 2, "i": value} for key, value in attrs.items()]
        self.graph.nodes.add(type=kind.encode(), inputs=map(str.encode, inputs), outputs=[name.encode()], attrs=listed)
        return name

    def weight(self, array: np.ndarray) -> str:
        name = f"w{len(self.graph.weights)}"
        self.graph.weights.add(name=name.encode(), dtype=1, dims=array.shape, raw=array.tobytes())
        return name

    def layer(self, x: str, w: str, statistics: list[str]) -> str:
        return self._op("Add", x, self._op("Relu", self._op("BatchNormalization", self._op("Conv", x, w), *statistics)))

    def join(self, parts: list[str]) -> str:
        return self._op("Concat", *parts, axis=1)

    def save(self, output: str, path: Path) -> None:
        self.graph.outputs.add(name=output.encode())
        path.write_bytes(self.model.SerializeToString())


FORMATS: dict[str, type[Paddle | Onnx]] = {"Paddle": Paddle, "ONNX": Onnx}
SHAPES = ("chain", "wide")


def write_model(folder: Path, format: str, shape: str, blocks: int, channels: int = CHANNELS) -> Path:
    model, random = FORMATS[format](channels), np.random.default_rng(0)
    results = [model.input]
    for _ in range(blocks):
        w = model.weight(random.standard_normal((channels, channels, 1, 1), np.float32) / channels)
        statistics = [model.weight(random.random(channels, np.float32) + 0.5) for _ in range(4)]
        results.append(model.layer(results[-1 if shape == "chain" else 0], w, statistics))
    path = folder / f"{shape}{blocks}{model.suffix}"
    model.save(results[-1] if shape == "chain" else model.join(results), path)
    return path


def measure(warm_up: str, path: str) -> tuple[float, int]:
    """The processor's seconds, and how many bytes the peak of resident memory rose."""
    Predictor(warm_up)
    before, start = peak_rss(), time.process_time()
    Predictor(path)
    return time.process_time() - start, peak_rss() - before


def in_a_process(*paths: Path) -> tuple[float, int]:
    command = [sys.executable, __file__, "--measure", *map(str, paths)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=int, default=10, help="how many times larger the second graph is")
    parser.add_argument("--repeats", type=int, default=3, help="loads of each graph, of which the best counts")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(*arguments.measure)))
        return
    scale = arguments.scale
    print(f"| Format | Graph | Time, 1x | {scale}x | Ratio | Peak memory, 1x | {scale}x | Ratio |")
    print("| --- " * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for format, shape in product(FORMATS, SHAPES):
            first, *paths = (write_model(Path(folder), format, shape, n) for n in (1, BLOCKS, BLOCKS * scale))
            trials = [[in_a_process(first, path) for path in paths] for _ in range(arguments.repeats)]
            times, sizes = np.min(trials, axis=0).T * [[1e3], [1e-6]]
            cells = [
                f"{a:.0f} {unit} | {b:.0f} {unit} | {b / a:.1f}" for (a, b), unit in ((times, "ms"), (sizes, "MB"))
            ]
            print(f"| {format} | {shape} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
