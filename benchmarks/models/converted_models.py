"""Files as ONNX Runtime's optimisers and skl2onnx write them."""

import tempfile
from pathlib import Path

import numpy as np
import onnx


def optimised(source: str) -> bytes:
    """At the highest level that is not for one kind of CPU."""
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = f"{folder}/out.onnx"
        onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        return Path(folder, "out.onnx").read_bytes()


def halved(source: str) -> bytes:
    """In float16 between its ports."""
    from onnxruntime.transformers.onnx_model import OnnxModel

    editor = OnnxModel(onnx.load(source))
    editor.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    editor.topological_sort()
    return editor.model.SerializeToString()


def forest(rows: np.ndarray) -> bytes:
    """A scaler and a random forest, which tell the rows that lie far from the origin."""
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    distances = np.linalg.norm(rows, axis=1)
    # An odd number of trees, so that no vote is a tie.
    pipeline = make_pipeline(StandardScaler(), RandomForestClassifier(101, random_state=0))
    pipeline.fit(rows, (distances > np.median(distances)).astype(np.int64))
    return to_onnx(pipeline, rows[:1], options={"zipmap": False}).SerializeToString()
