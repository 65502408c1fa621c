"""The runtimes of the race, and the float32 settings that are tried for each."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import psutil

from loaders import Loader, load_oarlock, load_onnxruntime, load_openvino
from workloads import Workload

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1
CORES = min(THREADS, psutil.cpu_count(logical=False) or THREADS)


def oarlock_settings(workload: Workload) -> dict[str, Loader]:
    return {"defaults": load_oarlock}


def onnxruntime_settings(workload: Workload) -> dict[str, Loader]:
    settings: dict[str, Loader] = {"one thread a session": partial(load_onnxruntime, threads=1, spin=False)}
    for threads in sorted({min(4, CORES), CORES, THREADS} - {1}):
        settings[f"{threads} threads, spinning"] = partial(load_onnxruntime, threads=threads, spin=True)
        settings[f"{threads} threads, not spinning"] = partial(load_onnxruntime, threads=threads, spin=False)
    return settings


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
            settings[f"{name}, static shape"] = partial(load_openvino, config=config, shape=call.shape)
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


class Variant(NamedTuple):
    """oarlock off its defaults. It is compared with oarlock's own time, and is in no mean."""

    title: str
    load: Loader
    tolerance: float = 0.0  # where it is allowed more than the model's own


VARIANTS = {
    "onnx": Variant("from the ONNX file", partial(load_oarlock, onnx=True)),
    "float16": Variant('`precision="float16"`', partial(load_oarlock, precision="float16"), 2e-2),
    "one thread": Variant("`OARLOCK_NUM_THREADS=1`", partial(load_oarlock, one_thread=True)),
}
