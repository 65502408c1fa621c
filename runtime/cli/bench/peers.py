"""Races another runtime, in a process of its own, so that its threads, memory and crashes stay there."""

import importlib
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .timing import Schedule, measure, memory_since, resident_bytes

Call = Callable[[], list[np.ndarray]]
FLOOR = 1e-2  # an output that is all smaller than this, such as the map of an image with no text, is mostly rounding


class Race(NamedTuple):
    file: Path
    inputs: dict[str, np.ndarray]
    output_names: list[str]
    schedule: Schedule
    threads: int  # or 0 to leave it to the peer


def _load_onnxruntime(onnxruntime: Any, race: Race) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = race.threads, 4
    session = onnxruntime.InferenceSession(str(race.file), options, ["CPUExecutionProvider"])
    return lambda: session.run(race.output_names, race.inputs)


def _load_openvino(openvino: Any, race: Race) -> Call:
    config = {
        "INFERENCE_PRECISION_HINT": "f32",  # left alone, it picks bfloat16 where the CPU has it
        "PERFORMANCE_HINT": "LATENCY" if race.schedule.callers == 1 else "THROUGHPUT",
        "INFERENCE_NUM_THREADS": race.threads,
    }
    compiled, own = openvino.Core().compile_model(str(race.file), "CPU", config), threading.local()
    ports = [compiled.output(name) for name in race.output_names]

    def call() -> list[np.ndarray]:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        outputs = own.request.infer(race.inputs, share_inputs=True, share_outputs=True)
        return [outputs[port] for port in ports]

    return call


PEERS = {"onnxruntime": _load_onnxruntime, "openvino": _load_openvino}


def run_peer(name: str, race: Race) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Its figures and its outputs."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_in_own_process, args=(name, race, theirs))
    with ours:
        with theirs:
            process.start()
        try:
            outcome = ours.recv()
        except EOFError:
            outcome = "its process ended without an answer"
        finally:  # after Ctrl-C too, which may not have reached it
            process.kill()
            process.join()
    if isinstance(outcome, str):
        raise RuntimeError(outcome)
    return outcome


def _in_own_process(name: str, race: Race, parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a terminal's Ctrl-C reaches both processes
    # Both report their use over the network, unless told before they are imported.
    os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")
    os.dup2(2, 1)  # stdout may be for JSON
    try:
        module = importlib.import_module(name)
        before, start = resident_bytes(), time.perf_counter()
        call = PEERS[name](module, race)
        figures = {"version": module.__version__.partition("-")[0], "load_ms": (time.perf_counter() - start) * 1e3}
        outputs = [np.array(output) for output in call()]
        figures |= measure(call, race.schedule)
        parent.send((figures | memory_since(before), outputs))
    except Exception as error:  # a peer's own classes may not pickle, or would import it into the parent
        parent.send(str(error))


def difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest, over the largest magnitude. Infinite if the shapes, integers, NaNs or infinities differ."""
    if ours.shape != theirs.shape:
        return np.inf
    if ours.dtype.kind == "U":
        return 0.0 if np.array_equal(ours, theirs) else np.inf
    inexact = np.isfinite(ours) & np.isfinite(theirs) & (ours.dtype.kind == "f")
    if not np.array_equal(ours[~inexact], theirs[~inexact], equal_nan=True):
        return np.inf
    ours, theirs = ours[inexact].astype(np.float64), theirs[inexact].astype(np.float64)
    return float(np.abs(ours - theirs).max(initial=0) / np.abs(theirs).max(initial=FLOOR))
