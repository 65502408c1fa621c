"""The quantised files of the race, as ONNX Runtime's own tools write them, and MiniLM with a reranker's head."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from loaders import Feeds


def static(source: str, calibration: Feeds) -> bytes:
    """In the QDQ form, with a scale for each channel of the weights."""
    import onnxruntime
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        left = iter([calibration])

        def get_next(self) -> Feeds | None:
            return next(self.left, None)

    with tempfile.TemporaryDirectory() as folder:
        # The quantiser wants batch norms folded and constants as initialisers, and opset 13 for scales by channel.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = f"{folder}/plain.onnx"
        model = onnx.load(source)
        if model.opset_import[0].version < 13:
            model = onnx.version_converter.convert_version(model, 13)
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        quantization.quantize_static(f"{folder}/plain.onnx", f"{folder}/out.onnx", Samples(), per_channel=True)
        return Path(folder, "out.onnx").read_bytes()


def dynamic(source: str) -> bytes:
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as folder:
        quantization.quantize_dynamic(source, f"{folder}/out.onnx", per_channel=True, reduce_range=True)
        return Path(folder, "out.onnx").read_bytes()


def four_bits(source: str) -> bytes:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    return quantizer.model.model.SerializeToString()


def with_first_token_head(source: str) -> bytes:
    """One score for each sequence, by a seeded projection of its first token."""
    model = onnx.load(source)
    graph, projection = model.graph, np.random.default_rng(0).standard_normal((384, 1), np.float32) / 20
    graph.initializer.extend(
        [numpy_helper.from_array(np.array(0), "zero"), numpy_helper.from_array(projection, "head")]
    )
    graph.node.append(helper.make_node("Gather", [graph.output[0].name, "zero"], ["first_token"], axis=1))
    graph.node.append(helper.make_node("MatMul", ["first_token", "head"], ["score"]))
    graph.output[0].CopyFrom(helper.make_tensor_value_info("score", onnx.TensorProto.FLOAT, ["batch_size", 1]))
    return model.SerializeToString()
