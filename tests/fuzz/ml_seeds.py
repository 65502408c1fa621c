"""Seeds for the ops of ai.onnx.ml."""

from builders.ml_models import FEATURES, SAMPLES, classifier, ensemble, file_of, ml
from fuzz.readers import read_onnx
from fuzz.written_seeds import _noise, _sketch


def ml_seeds():
    names = ["a", "b", "c"]
    mapper = ml("CategoryMapper", "label", cats_strings=names, cats_int64s=[3, 1, 2])
    named = classifier(names, 3)
    named.output[1] = "scores"
    chains = [[named, mapper], [named, ml("ZipMap", "scores", classlabels_strings=names)], [ensemble()]]
    graphs = (read_onnx(file_of(nodes))["graph"] for nodes in [*chains, *([node] for node in SAMPLES)])
    return [_sketch(*graph["ops"], form="onnx", x=_noise(3, FEATURES)) for graph in graphs]
