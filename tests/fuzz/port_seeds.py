"""Seeds for strings, bfloat16, inputs of no declared rank, and weights that are fed."""

from functools import partial

import numpy as np

from fuzz.written_seeds import _noise, _op, _sketch


def _marked(sketch, names, **marks):
    for name in names.split():
        sketch["graph"]["variables"][name] |= marks
    return sketch


def port_seeds():
    onnx, x, words = partial(_sketch, form="onnx"), _noise(2, 3), np.arange(6).reshape(2, 3)
    for op in (
        _op("ai.onnx.ml.OneHotEncoder", "0=t", "0=y", cats_strings=["1", "4"], zeros=1),
        _op("ai.onnx.ml.LabelEncoder", "0=t", "0=y", keys_strings=["1", "4"], values_strings=["a", "2"]),
        _op("Equal", "0=t 1=t", "0=y"),
        _op("Transpose", "0=t", "0=y"),
    ):
        joined = onnx(_op("Concat", "0=x 1=w", "0=t", axis=0), op, stored="w", x=words, w=words + 3)
        yield _marked(joined, "x w", dtype="object")
    for op in (
        _op("Softmax", "0=t", "0=y", axis=1),
        _op("Cast", "0=t", "0=y", to=16),
        _op("CastLike", "0=t 1=w", "0=y"),
    ):
        layer = partial(onnx, _op("MatMul", "0=x 1=w", "0=t"), op, stored="w", x=x, w=x.T)
        yield _marked(layer(), "x w", dtype="bfloat16")
        yield _marked(layer(), "x", unranked=True)
        fed = layer()
        fed["graph"]["inputs"].append("w")
        yield fed
