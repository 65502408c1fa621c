"""Time a model: latency, throughput, memory and each step, alone or against peers.

Inputs are made up from the model's shapes, with a batch of 1. The status is 1 if
a peer cannot run the model, or gives other answers.

  oarlock bench model.onnx --against onnxruntime,openvino
  oarlock bench model.onnx --input page.png --precisions
  oarlock bench ocr/ --shape 1x3x640x640 --callers 8 --trace run.json
"""

import argparse
import importlib.util
import math
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ....threadpool import ThreadPool, trace
from ...graph.feeds import bind
from ...graph.ports import TensorSpec
from .._arguments import add_json_argument, path
from .._arrays import storable
from .._info import version
from .._model import add_model_arguments, load, program_file
from .._output import describe, print_error, print_json, print_table, progress
from ..inputs.files import read_inputs
from ..inputs.images import ImageOptions
from .peers import PEERS, Race, difference, run_peer
from .precisions import compare_precisions, print_precisions
from .sample_inputs import named_shape, sample_inputs
from .steps import print_profile, profile
from .timing import Schedule, measure, memory_since, resident_bytes

TOLERANCES = {"float32": 1e-3, "float16": 2e-2, "int16": 2e-2, "int8": 2e-1}
TRACED_REPEATS = 10
_FIGURES = ("version", "load_ms", "latency_ms", "runs_per_second", "memory_bytes", "peak_memory_bytes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    given = parser.add_mutually_exclusive_group()
    given.add_argument(
        "--shape",
        metavar="[NAME=]SIZES",
        type=named_shape,
        action="append",
        default=[],
        help="such as 1x3x640x640; with no name, for every input that it fits; may be repeated",
    )
    given.add_argument("--input", metavar="FILE", type=path, help="real inputs, in any file that `run` takes")
    for flag, least, default, meaning in [
        ("--warmup", 0, 5, "untimed runs of each caller"),
        ("--repeats", 1, 100, "timed runs of each caller"),
        ("--callers", 1, 1, "threads that call at once"),
    ]:
        count = partial(_count, least)
        parser.add_argument(flag, metavar="N", type=count, default=default, help=f"{meaning} (default: {default})")
    racing = f"race {' or '.join(PEERS)}, and compare the answers"
    parser.add_argument("--against", metavar="PEER[,PEER]", type=_peers, default=[], help=racing)
    parser.add_argument("--precisions", action="store_true", help="show each precision's speed beside its error")
    parser.add_argument("--trace", metavar="FILE", type=path, help="write a timeline of some more runs, for Perfetto")
    parser.add_argument("--no-profile", action="store_true", help="leave out the per-step profile")
    add_json_argument(parser)


def _count(least: int, text: str) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"expected a whole number, {least} or more; got {text!r}")
    return int(text)


def _peers(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
    for name in names:
        if name not in PEERS:
            raise argparse.ArgumentTypeError(f"expected {' or '.join(PEERS)}; got {name!r}")
        if not importlib.util.find_spec(name):
            raise argparse.ArgumentTypeError(f"{name} is not installed")
    return names


def run(arguments: argparse.Namespace) -> int:
    schedule = Schedule(arguments.warmup, arguments.repeats, arguments.callers)
    on_cpu = arguments.device.strip().lower() == "cpu"
    if arguments.precisions and not on_cpu:
        raise ValueError("--precisions is for the CPU, since a GPU always computes in float32")
    before, start = resident_bytes(), time.perf_counter()
    predictor = load(arguments)
    ours: dict[str, Any] = {"name": "oarlock", "version": version(), "load_ms": (time.perf_counter() - start) * 1e3}
    inputs = _inputs(arguments, predictor.inputs)
    arrays, call = bind(predictor._inputs, inputs), partial(predictor.run, inputs)
    outputs = {spec.name: np.asarray(storable(spec, output)) for spec, output in zip(predictor.outputs, call())}
    if arguments.trace:
        _require_writable(arguments.trace)
    with progress("oarlock", schedule.callers * (schedule.warmup + schedule.repeats)) as advance:
        ours |= measure(call, schedule, advance)
    ours |= memory_since(before)
    if arguments.trace:
        _trace(arguments.trace, call, Schedule(0, min(schedule.repeats, TRACED_REPEATS), schedule.callers))
    threads = ThreadPool.GetInstance().num_threads
    facts: dict[str, Any] = {
        "inputs": {name: np.shape(array) for name, array in inputs.items()},
        **{"device": arguments.device, "precision": arguments.precision, "threads": threads, **schedule._asdict()},
        "runtimes": [ours | {"difference": None, "error": None}],
        "precisions": compare_precisions(arguments, inputs, schedule) if arguments.precisions else None,
        "profile": None,
    }
    for name in arguments.against:
        fed = [spec for spec in predictor.inputs + predictor.overridable if spec.name in inputs]
        plain = {spec.name: np.array(inputs[spec.name], spec.dtype, order="C") for spec in fed}
        race = Race(program_file(arguments), plain, list(outputs), schedule, threads * (threads != os.cpu_count()))
        with progress(name):
            facts["runtimes"].append(_race(name, race, predictor.outputs, outputs, TOLERANCES[arguments.precision]))
    if not arguments.no_profile and on_cpu:
        with progress("Profiling"):
            facts["profile"] = profile(arguments, predictor, arrays)
    (print_json if arguments.json else partial(_print, on_cpu=on_cpu))(facts)
    failed = [runtime for runtime in facts["runtimes"] if runtime["error"]]
    for runtime in failed:
        print_error("oarlock bench", f"{runtime['name']}: {runtime['error']}")
    return 1 if failed else 0


def _require_writable(file: Path) -> None:
    """Or a bad path would be found only after the timing, and lose its figures."""
    is_new = not os.path.lexists(file)
    file.open("a").close()
    if is_new:
        file.unlink()


def _trace(file: Path, call: Callable[[], object], schedule: Schedule) -> None:
    try:
        with trace(file):
            measure(call, schedule)
    except KeyboardInterrupt:
        if file.is_file() and not file.is_symlink():
            file.unlink()
        raise


def _inputs(arguments: argparse.Namespace, specs: list[TensorSpec]) -> dict[str, Any]:
    if not arguments.input:
        return sample_inputs(specs, dict(arguments.shape))
    try:
        return read_inputs(arguments.input, specs, ImageOptions())[0]
    except Exception as error:  # as in `run`
        raise ValueError(f"{arguments.input}: {describe(error, arguments.input)}") from error


def _race(
    name: str, race: Race, specs: list[TensorSpec], ours: dict[str, np.ndarray], tolerance: float
) -> dict[str, Any]:
    result = {"name": name, **dict.fromkeys([*_FIGURES, "difference", "error"])}
    try:
        figures, theirs = run_peer(name, race)
    except RuntimeError as error:
        return result | {"error": f"cannot run {race.file}: {error}"}
    worst, output = max(zip(map(difference, ours.values(), map(storable, specs, theirs)), ours), default=(0.0, ""))
    result |= figures | {"difference": worst if math.isfinite(worst) else None}
    if worst > tolerance:
        amount = f"by {worst:.1e}, past {tolerance:.0e}" if math.isfinite(worst) else "in shape, integers or NaNs"
        result["error"] = f"output {output!r} differs from oarlock's {amount}"
    return result


def _print(facts: dict[str, Any], on_cpu: bool) -> None:
    inputs = ", ".join(f"{name} {list(shape)}" for name, shape in facts["inputs"].items())
    runs = "{callers} caller(s), each {repeats} run(s) after {warmup} to warm up".format(**facts)
    print_table(
        [("Inputs", inputs), ("On", "{device}, {precision}, {threads} thread(s)".format(**facts)), ("By", runs)]
    )
    timed = [runtime for runtime in facts["runtimes"] if runtime["latency_ms"]]
    heads = ["", *(f"{name} ms" for name in timed[0]["latency_ms"]), "runs/s", "load ms", "memory MB", "peak MB", ""]
    print()
    print_table([heads, *(_row(runtime, timed[0]) for runtime in timed)])
    if facts["precisions"]:
        print()
        print_precisions(facts["precisions"])
    elif on_cpu:
        print("\nNarrower arithmetic may be faster: --precisions shows each one's speed beside its error.")
    if facts["profile"]:
        print_profile(facts["profile"])


def _row(runtime: dict[str, Any], ours: dict[str, Any]) -> list[str]:
    row = [f"{runtime['name']} {runtime['version']}", *(f"{ms:.3f}" for ms in runtime["latency_ms"].values())]
    row += [f"{runtime['runs_per_second']:,.1f}", f"{runtime['load_ms']:.0f}"]
    row += [f"{runtime[name] / 1e6:.0f}" for name in ("memory_bytes", "peak_memory_bytes")]
    if runtime is ours:
        return [*row, ""]
    verdict = "answers DIFFER" if runtime["error"] else f"answers agree to {runtime['difference']:.0e}"
    return [*row, f"{runtime['runs_per_second'] / ours['runs_per_second']:.2f}x oarlock's runs/s; {verdict}"]
