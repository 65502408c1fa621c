"""Seeds for the ops of ai.onnx.ml."""

from builders.ml_models import FEATURES, SAMPLES, ensemble, file_of
from fuzz.readers import read_onnx
from fuzz.written_seeds import _noise, _sketch


def ml_seeds():
    graphs = (read_onnx(file_of([node]))["graph"] for node in [*SAMPLES, ensemble()])
    return [_sketch(*graph["ops"], form="onnx", x=_noise(3, FEATURES)) for graph in graphs]
