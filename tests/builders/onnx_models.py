"""Builds small ONNX models from text, and compares their answers with ONNX Runtime's."""

import numpy as np
import onnxruntime
from onnx import numpy_helper, parser

from cases import assert_same_outputs
from oarlock.runtime import Predictor


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def model(text, opset=18, functions="", **weights):
    """`text` is a graph from its inputs on, as in "(float[N] x) => (float[N] y) { y = Abs(x) }"."""
    opsets = f'["": {opset}, "own": 1, "com.microsoft": 1]'
    made = parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> main {text} {functions}")
    made.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return made


def peer(source, optimised=True):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(source, options)


def check(made, *feeds):
    """Returns the predictor, which gives ONNX Runtime's answers for each dict of inputs."""
    data = made.SerializeToString()
    predictor, session = Predictor(data), peer(data)
    for feed in feeds:
        assert_same_outputs(predictor.run(feed), session.run(None, feed))
    return predictor


def steps(predictor):
    """The op of each step that computes."""
    return [line.partition(" = ")[2].partition("(")[0] for line in predictor.explain().splitlines() if " = " in line]
