"""How each runtime loads and runs a model, and the float32 settings that are tried for it.

A runtime is imported only in the process that races it.
"""

import os
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import psutil

from ppocr_models import ONNX, PADDLE
from workloads import Workload

# Both peers report their use over the network, unless told before they are imported.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")

Run = Callable[[np.ndarray], np.ndarray]  # safe to call from several threads; the result lasts until the next call
Loader = Callable[[str], Run]
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1
CORES = min(THREADS, psutil.cpu_count(logical=False) or THREADS)


def load_oarlock(model: str) -> Run:
    from oarlock.runtime import Predictor

    predictor = Predictor(PADDLE[model])
    return lambda batch: predictor.run([batch])[0]


def oarlock_settings(workload: Workload) -> dict[str, Loader]:
    return {"defaults": load_oarlock}


def load_onnxruntime(model: str, *, threads: int, spin: bool) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    session = onnxruntime.InferenceSession(ONNX[model], options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda batch: session.run(None, {name: batch})[0]


def onnxruntime_settings(workload: Workload) -> dict[str, Loader]:
    settings: dict[str, Loader] = {"one thread a session": partial(load_onnxruntime, threads=1, spin=False)}
    for threads in sorted({min(4, CORES), CORES, THREADS} - {1}):
        settings[f"{threads} threads, spinning"] = partial(load_onnxruntime, threads=threads, spin=True)
        settings[f"{threads} threads, not spinning"] = partial(load_onnxruntime, threads=threads, spin=False)
    return settings


def load_openvino(model: str, *, config: dict[str, object], shape: list[int] | None = None) -> Run:
    import openvino

    core = openvino.Core()
    network = core.read_model(ONNX[model])
    if shape:
        network.reshape(shape)
    # Left alone, it picks bfloat16 where the CPU has it.
    compiled = core.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32", **config})
    own = threading.local()

    def run(batch: np.ndarray) -> np.ndarray:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        return own.request.infer([batch], share_inputs=True, share_outputs=True)[0]

    return run


def openvino_settings(workload: Workload) -> dict[str, Loader]:
    configs: dict[str, dict[str, object]] = {"latency hint": {"PERFORMANCE_HINT": "LATENCY"}}
    if workload.callers > 1:
        streams = min(workload.callers, THREADS)
        configs["throughput hint"] = {"PERFORMANCE_HINT": "THROUGHPUT"}
        configs[f"{streams} streams, unpinned"] = {"NUM_STREAMS": str(streams), "ENABLE_CPU_PINNING": False}
    else:
        configs["latency hint, every thread, unpinned"] = {
            **configs["latency hint"],
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
        }
    settings: dict[str, Loader] = {name: partial(load_openvino, config=config) for name, config in configs.items()}
    if call := workload.fixed:
        for name, config in configs.items():
            shape = [call.batch, 3, call.height, call.width]
            settings[f"{name}, static shape"] = partial(load_openvino, config=config, shape=shape)
    return settings


class Contender(NamedTuple):
    title: str
    settings: Callable[[Workload], dict[str, Loader]]


# Keyed by the name of the distribution.
CONTENDERS = {
    "oarlock": Contender("oarlock", oarlock_settings),
    "onnxruntime": Contender("ONNX Runtime", onnxruntime_settings),
    "openvino": Contender("OpenVINO", openvino_settings),
}
