"""Seeds for the ops and kernels that no small piece of a test model has."""

from functools import partial

import numpy as np

from fuzz.sketch import variable
from oarlock.runtime import LoDTensor


def _op(kind, inputs, outputs="Out=y", **attrs):
    """Slots are written as "X=a Y=b"."""
    slots = [{slot: [name] for slot, name in (pair.split("=") for pair in text.split())} for text in (inputs, outputs)]
    return {"type": kind, "inputs": slots[0], "outputs": slots[1], "attrs": attrs}


def _sketch(*ops, form="paddle", stored="", arrays="", **tensors):
    variables = {name: variable(x, stored=name in stored.split()) for name, x in tensors.items()}
    variables |= {name: {"dtype": "float32", "dims": [], "kind": 13} for name in arrays.split()}
    inputs = [name for name in tensors if name not in stored.split()]
    graph = {"inputs": inputs, "outputs": ["y"], "ops": list(ops), "variables": variables}
    return {"format": form, "version": {"paddle": 2_006_002, "onnx": 18}[form], "graph": graph}


def _noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def _beam_paths():
    steps = [([[0], [0]], [[0, 1, 2], [0, 1, 2]]), ([[1], [2], [3], [4]], [[0, 1, 2], [0, 2, 4]])]
    ops, tensors = [], {}
    for step, (ids, lod) in enumerate(steps):
        tensors[f"at{step}"] = np.array([step])
        for name, dtype in (("ids", np.int64), ("scores", np.float32)):
            tensors[f"{name}{step}"] = LoDTensor(np.array(ids, dtype), lod)
            ops.append(_op("write_to_array", f"X={name}{step} I=at{step}", f"Out={name}"))
    decode = _op("beam_search_decode", "Ids=ids Scores=scores", "SentenceIds=y SentenceScores=z", beam_size=2, end_id=4)
    return _sketch(*ops, decode, stored="at0 at1", arrays="ids scores", **tensors)


def _onnx_forms():
    x, onnx = _noise(1, 2, 3, 4), partial(_sketch, form="onnx")
    yield onnx(_op("Neg", "0=t", "0=y", __note="last"), _op("Relu", "0=x", "0=t"), stored="idle", x=x, idle=x)
    for places in ([1, 5], [[0, 1], [2, 3]]):
        sparse = onnx(_op("Add", "0=x 1=w", "0=y"), stored="w", x=x, w=_noise(3, 4))
        sparse["graph"]["variables"]["w"]["places"] = variable(np.array(places))
        yield sparse
    yield onnx(_op("ReduceMax", "0=x 1=axes", "0=y"), stored="axes", x=x[:, :0], axes=np.array([1, -3]))
    yield onnx(_op("Upsample", "0=x", "0=y", scales=[1.0, 1.0, 2.0, 1.5]), x=x) | {"version": 7}
    yield onnx(_op("Resize", "0=x 1=s", "0=y"), x=x, s=np.float32([1, 1, 0.7, 2])) | {"version": 10}
    one_hot = _op("OneHot", "0=i 1=n 2=v", "0=y")
    yield onnx(one_hot, stored="n v", i=np.array([-1, 2]), n=np.array(3), v=_noise(2)) | {"version": 9}
    reshape = onnx(_op("Shape", "0=z", "0=s"), _op("Reshape", "0=x 1=s", "0=y"), x=_noise(2, 3), z=_noise(0, 3))
    reshape["graph"]["variables"]["z"]["dims"] = [-1, -1]
    yield reshape
    then, otherwise = ({"inputs": [], "outputs": [name], "ops": [], "variables": {}} for name in "ab")
    either = _op("If", "0=c", "0=t", then_branch=then, else_branch=otherwise)
    yield onnx(either, _op("Neg", "0=t", "0=y"), c=np.array(True), a=_noise(1), b=_noise())


def written_seeds():
    image, window = _noise(1, 4, 3, 3), {"strides": [2, 2], "paddings": [0, 0]}
    yield _beam_paths()
    yield from _onnx_forms()
    winograd = _op("Conv", "0=x 1=w", "0=y", pads=[1, 1, 1, 1])
    yield _sketch(winograd, form="onnx", stored="w", x=_noise(1, 16, 9, 10), w=_noise(16, 16, 3, 3))
    lstm = _op("cudnn_lstm", "Input=x InitH=h InitC=h W=w", hidden_size=2, num_layers=1, is_bidirec=False)
    yield _sketch(lstm, stored="w", x=_noise(3, 1, 2), h=_noise(1, 1, 2), w=_noise(48))
    fold = _op("fold", "X=x", "Y=y", output_sizes=[4, 4], kernel_sizes=[2, 2], dilations=[1, 1], **window)
    yield _sketch(fold, x=_noise(1, 4, 4))
    unpool = _op("unpool", "X=x Indices=at", ksize=[2, 2], output_size=[6, 6], unpooling_type="max", **window)
    yield _sketch(unpool, x=image, at=np.arange(36, dtype=np.int32).reshape(image.shape))
    yield _sketch(_op("crop", "X=x", shape=[1, 2, 2, 2], offsets=[0, 1, 0, 1]), x=image)
    yield _sketch(_op("bicubic_interp_v2", "X=x", interp_method="bicubic", out_h=5, out_w=4), x=image)
    yield _sketch(_op("uniform_random", "", shape=[2, 3], min=0.0, max=1.0, seed=1, dtype=5))
    yield _sketch(_op("gaussian_random", "", shape=[2, 3], mean=0.0, std=1.0, seed=1, dtype=5))
    yield _sketch(_op("randint", "", shape=[2, 3], low=0, high=5, seed=1, dtype=3))
    yield _sketch(_op("RandomNormal", "", "0=y", shape=[2, 3], mean=0.0, scale=1.0, seed=1.0), form="onnx")
    yield _sketch(_op("RandomUniform", "", "0=y", shape=[2, 3], low=0.0, high=1.0, seed=1.0), form="onnx")
