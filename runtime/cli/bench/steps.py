"""The per-step profile of `bench`."""

import argparse
from collections import defaultdict
from typing import Any

from ...compile import Options, prepare_graph
from ...cpu.profile import Profiler, measure_peaks
from ...formats.fingerprints import noting_reads, require_same
from ...forms.form import packed
from ...forms.vocabulary import Coder
from ...graph.feeds import Overrides
from ...graph.ports import port_forms
from ...load import fetch, load_graph
from ...predictor import Predictor
from ...specialised import Specialised
from ...variants import as_last_run
from .._output import print_table

LEAST_SHARE = 0.005  # of the time, for a step to be printed
MOST_REPEATS = 20
CORES = (16, 64)


def profile(arguments: argparse.Namespace, predictor: Predictor, arrays: list[Any]) -> dict[str, Any]:
    """The predictor has just run on these arrays."""
    recipe, model = predictor._recipe, predictor._model
    call, model = model.last if isinstance(model, Specialised) else ((), model)
    program, weights = fetch(recipe.model, recipe.params)
    with noting_reads() as files:
        graph = load_graph(program.local, weights and weights.local, call=call)
    require_same(recipe.files or (), files)
    graph = as_last_run(model, graph)
    if arrays and isinstance(arrays[-1], Overrides):
        arrays = [*arrays[:-1], *arrays[-1].values()]
    arrays = packed(port_forms(graph.input_names, graph.input_forms), arrays, Coder(graph.vocabulary))
    prepare_graph(graph, Options(precision=arguments.precision))
    profiler, peaks = Profiler(graph, arrays, min(arguments.repeats, MOST_REPEATS)), measure_peaks()
    steps, (serial, speedups) = profiler.steps(), profiler.scaling(*CORES)
    fields = ("text", "kernel", "origin", "flops", "moved_bytes")
    return {
        "steps": [{"ms": step.seconds * 1e3} | {name: getattr(step, name) for name in fields} for step in steps],
        "peak_flops_per_second": peaks.flops,
        "peak_bytes_per_second": peaks.memory_bytes,
        "serial_fraction": serial,
        "predicted_speedups": dict(zip(CORES, speedups)),
    }


def print_profile(facts: dict[str, Any]) -> None:
    steps, peak = facts["steps"], facts["peak_flops_per_second"] / 1e9
    total = sum(step["ms"] for step in steps)
    if not total:
        return
    rows = [["ms", "share", "GFLOP/s", "of peak", "GB/s", "step"]]
    kernels: dict[str, float] = defaultdict(float)
    for step in steps:
        share = step["ms"] / total
        kernels[step["kernel"]] += share
        if share >= LEAST_SHARE:
            rate, moved = step["flops"] / step["ms"] / 1e6, step["moved_bytes"] / step["ms"] / 1e6
            figures = [f"{step['ms']:.3f}", f"{share:.1%}", f"{rate:.0f}", f"{rate / peak:.0%}", f"{moved:.0f}"]
            rows.append([*figures, step["text"]])
    print_table(rows, f"Steps that take {LEAST_SHARE:.1%} or more, each at its best")
    of_peak = sum(step["flops"] for step in steps) / total / 1e6 / peak
    largest = sorted(kernels, key=kernels.__getitem__, reverse=True)[:8]
    speedups = " and ".join(
        f"{speedup:.1f}x on {cores} cores" for cores, speedup in facts["predicted_speedups"].items()
    )
    summary = [
        ("All steps", f"{total:.3f} ms in {len(steps)}, at {of_peak:.0%} of the peak"),
        ("Kernels", ", ".join(f"{kernel} {kernels[kernel]:.0%}" for kernel in largest)),
        ("Peaks", f"{peak:.0f} GFLOP/s; {facts['peak_bytes_per_second'] / 1e9:.0f} GB/s to main memory"),
        ("Serial", f"{facts['serial_fraction']:.2%}, which predicts {speedups}"),
    ]
    print()
    print_table(summary)
