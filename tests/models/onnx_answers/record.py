"""Records ONNX Runtime's answers for two models of onnx_exports/, for tests that cannot have it in their process."""

from pathlib import Path

import numpy as np
import onnxruntime

HERE = Path(__file__).parent
rng = np.random.default_rng(0)
FEEDS = {
    "resnet_dynamo": {"image": rng.random((1, 3, 32, 32), np.float32)},
    "distilbert_script": {"ids": rng.integers(1, 100, (2, 7)), "mask": np.tri(2, 7, 5, np.int64)},
}

for name, feeds in FEEDS.items():
    outputs = onnxruntime.InferenceSession(HERE.parent / "onnx_exports" / f"{name}.onnx").run(None, feeds)
    arrays = {f"in/{key}": x for key, x in feeds.items()} | {f"out/{index}": y for index, y in enumerate(outputs)}
    np.savez_compressed(HERE / f"{name}.npz", **arrays)
