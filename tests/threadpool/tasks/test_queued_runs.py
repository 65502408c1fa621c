"""A queue of a model's runs waits in the queue, and not on a thread for each run."""

import pytest

pytestmark = pytest.mark.timeout(60)

PRELUDE = """
import os, queue, time
import numpy as np
from onnx import TensorProto, helper, numpy_helper
from oarlock.runtime import Predictor
from oarlock.runtime.compat import onnxruntime
from oarlock.threadpool import *

def model():
    nodes = [helper.make_node("Conv", [f"v{i}", "w"], [f"v{i + 1}"], pads=[1] * 4) for i in range(16)]
    nodes += [helper.make_node("GlobalAveragePool", ["v16"], ["y"])]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 32, "h", "w"])] for name in ("v0", "y")]
    weights = [numpy_helper.from_array(np.full((32, 32, 3, 3), 0.001, np.float32), "w")]
    graph = helper.make_graph(nodes, "convolutions", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()

x, shared, RUNS = np.ones((1, 32, 128, 128), np.float32), ThreadPool.GetInstance(), 60
predictor = Predictor(model())
predictor.run([x])

def run_async():
    session, ended = onnxruntime.InferenceSession(model()), queue.SimpleQueue()
    for _ in range(RUNS):
        session.run_async(None, {"v0": x}, lambda *outcome: ended.put(outcome), None)
    return [ended.get() for _ in range(RUNS)]
"""


@pytest.mark.parametrize(
    "runs",
    [
        "when_all([predictor.submit([x]) for _ in range(RUNS)]).result()",
        "list(shared.map(predictor.run, [[x]] * RUNS))",
        "run_async()",
    ],
)
def test_the_threads_are_bounded(script, runs):
    code = f"""
        assert len({runs}) == RUNS
        print(sum(row["name"].startswith("worker") for row in shared.stats()["workers"]))
    """
    assert int(script(code, prelude=PRELUDE, OARLOCK_NUM_THREADS="2")) <= 16  # 8, and room for the monitor to err
