"""Prints where a model's time goes: each step's GFLOP/s and GB/s, beside this machine's measured peaks."""

import argparse
from collections import Counter

import numpy as np

from oarlock.runtime.compile import Options, prepare_graph
from oarlock.runtime.load import load_graph
from oarlock.runtime.profile import Profiler, measure_peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("shapes", nargs="+", help="one for each input, such as 1x3x640x640; the last is repeated")
    parser.add_argument("--threads", type=int, default=0, help="default: every core")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--repeats", type=int, default=20, help="each step's best time is kept")
    parser.add_argument("--least", type=float, default=0.5, help="hide steps below this percentage of the time")
    arguments = parser.parse_args()
    graph = load_graph(arguments.model)
    prepare_graph(graph, Options(precision=arguments.precision))
    shapes = arguments.shapes + arguments.shapes[-1:] * len(graph.main.params)
    noise = np.random.default_rng(0)
    inputs = [
        (noise.uniform(-1, 1, dims) if param.dtype.kind == "f" else np.ones(dims)).astype(param.dtype)
        for param, dims in zip(graph.main.params, ([int(n) for n in shape.split("x")] for shape in shapes))
    ]
    profiler, peaks = Profiler(graph, inputs, arguments.repeats), measure_peaks(arguments.threads)
    steps = profiler.steps(arguments.threads)
    total = sum(step.seconds for step in steps)
    print(f"Peaks: {peaks.flops / 1e9:.0f} GFLOP/s; {peaks.memory_bytes / 1e9:.0f} GB/s to main memory")
    print("      ms  share  GFLOP/s  of peak   GB/s")
    kernels: Counter[str] = Counter()
    for step in steps:
        kernels[step.kernel] += step.seconds  # type: ignore[assignment]
        if step.seconds > total * arguments.least / 100:
            rate = step.flops / step.seconds
            numbers = (
                f"{step.seconds * 1e3:8.3f} {step.seconds / total:6.1%} {rate / 1e9:8.0f} {rate / peaks.flops:8.0%}"
            )
            print(f"{numbers} {step.moved_bytes / step.seconds / 1e9:6.0f}  {step.text}")
    by_kernel = ", ".join(f"{kernel} {seconds / total:.0%}" for kernel, seconds in kernels.most_common(8))
    share = sum(step.flops for step in steps) / total / peaks.flops
    print(f"{total * 1e3:.3f} ms in {len(steps)} steps, at {share:.0%} of the peak: {by_kernel}")
    serial, (on_16, on_64) = profiler.scaling(16, 64)
    print(f"Serial fraction {serial:.2%}, which predicts {on_16:.1f}x on 16 cores and {on_64:.1f}x on 64")


if __name__ == "__main__":
    main()
