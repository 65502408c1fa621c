"""How each runtime loads and runs a model. A runtime is imported only in the process that races it."""

import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Both peers report their use over the network, unless told before they are imported.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")


class Files(NamedTuple):
    onnx: str
    paddle: str | None = None


Feeds = dict[str, np.ndarray]
Run = Callable[[Feeds], np.ndarray]  # safe to call from several threads; the result lasts until the next call
Loader = Callable[[Files], Run]


def load_oarlock(files: Files, *, onnx: bool = False, one_thread: bool = False, **options: Any) -> Run:
    if one_thread:
        os.environ["OARLOCK_NUM_THREADS"] = "1"
    from oarlock.runtime import Predictor

    predictor = Predictor(files.paddle if files.paddle and not onnx else files.onnx, **options)
    return lambda feeds: predictor.run(feeds)[0]


def load_onnxruntime(files: Files, *, threads: int, spin: bool) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    session = onnxruntime.InferenceSession(files.onnx, options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)[0]


def load_openvino(files: Files, *, config: dict[str, object], shape: tuple[int, ...] | None = None) -> Run:
    import openvino

    core = openvino.Core()
    network = core.read_model(files.onnx)
    if shape:
        network.reshape({port.any_name: list(shape) for port in network.inputs})
    # Left alone, it picks bfloat16 where the CPU has it.
    compiled = core.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32", **config})
    own = threading.local()

    def run(feeds: Feeds) -> np.ndarray:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        return own.request.infer(feeds, share_inputs=True, share_outputs=True)[0]

    return run
