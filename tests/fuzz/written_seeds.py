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
    yield onnx(_op("LpPool", "0=x", "0=y", kernel_shape=[2, 2], p=3), x=x)
    yield onnx(_op("Mish", "0=x", "0=y"), x=x)
    yield onnx(_op("SimplifiedLayerNormalization", "0=x 1=w", "0=y", axis=-1), stored="w", x=x, w=_noise(4))
    for kind in ("RandomNormalLike", "RandomUniformLike"):
        yield onnx(_op(kind, "0=x", "0=y", seed=1.0), x=x)
    yield onnx(_op("BitShift", "0=i 1=i", "0=y", direction="RIGHT"), i=np.uint8([1, 200]))
    patches = _op("Col2Im", "0=x 1=sides 2=patch", "0=y", pads=[0, 1, 0, 0])
    yield onnx(patches, stored="patch", x=_noise(1, 8, 3), sides=np.array([2, 3]), patch=np.array([2, 2]))
    yield onnx(_op("HannWindow", "0=n", "0=y", periodic=0), n=np.array(5))
    mel = _op("MelWeightMatrix", "0=n 1=n 2=rate 3=low 4=high", "0=y")
    yield onnx(mel, stored="rate low", n=np.array(8), rate=np.array(800), low=np.float32(0), high=np.float32(400))
    then, otherwise = ({"inputs": [], "outputs": [name], "ops": [], "variables": {}} for name in "ab")
    either = _op("If", "0=c", "0=t", then_branch=then, else_branch=otherwise)
    yield onnx(either, _op("Neg", "0=t", "0=y"), c=np.array(True), a=_noise(1), b=_noise())


def _blocked_weights():
    def onnx(*ops, nibbles="", **tensors):
        sketch = _sketch(*ops, form="onnx", stored=" ".join(tensors.keys() - {"x"}), **tensors) | {"version": 21}
        for name in nibbles.split():
            sketch["graph"]["variables"][name]["nibbles"] = True
        return sketch

    def codes(*shape):
        return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)

    x, ids, scales, sizes = _noise(3, 24), np.array([[4, -1]]), _noise(5, 2), {"K": 24, "N": 5, "block_size": 16}
    for bits, zeros, level in ((4, codes(5, 1), 4), (8, codes(5, 2), 0), (4, scales, 0)):
        attrs = {"bits": bits, "accuracy_level": level, **sizes}
        product = _op("com.microsoft.MatMulNBits", "0=x 1=w 2=s 3=z 4= 5=b", "0=y", **attrs)
        yield onnx(product, x=x, w=codes(5, 2, 2 * bits), s=scales, z=zeros, b=_noise(5))
    product = _op("com.microsoft.MatMulBnb4", "0=x 1=w 2=s", "0=y", quant_type=1, transB=1, **sizes)
    yield onnx(product, x=x.astype(np.float16), w=codes(60), s=_noise(8).astype(np.float16))
    attrs = {"bits": 4, "block_size": 16, "gather_axis": 0, "quantize_axis": 1}
    gather = _op("com.microsoft.GatherBlockQuantized", "0=w 1=x 2=s 3=z", "0=y", **attrs)
    yield onnx(gather, x=ids, w=codes(5, 12), s=scales, z=codes(5, 1))
    yield onnx(gather, nibbles="w z", x=ids, w=codes(5, 21), s=scales, z=codes(5, 2))
    weights = {"w": codes(5, 24).view(np.int8), "s": scales, "z": codes(5, 2).view(np.int8)}
    widen = partial(_op, "DequantizeLinear", "0=w 1=s 2=z", "0=t", block_size=16)
    for nibbles in ("w z", ""):
        yield onnx(widen(axis=1), _op("Gemm", "0=x 1=t", "0=y", transB=1), nibbles=nibbles, x=x, **weights)
        yield onnx(widen(axis=1), _op("Gather", "0=t 1=x", "0=y", axis=0), nibbles=nibbles, x=ids, **weights)
    transposed = {name: array.T for name, array in weights.items()}
    yield onnx(widen(axis=0), _op("MatMul", "0=x 1=t", "0=y"), nibbles="w z", x=x, **transposed)


def _fourier_transforms():
    onnx, sizes = partial(_sketch, form="onnx"), {"n": np.array(17), "k": np.array(1)}
    yield onnx(_op("DFT", "0=x", "0=y", axis=1, inverse=0, onesided=1), x=_noise(2, 60, 3, 1))
    inverse = _op("DFT", "0=x 1=n 2=k", "0=y", inverse=1, onesided=1)
    yield onnx(inverse, stored="k", x=_noise(3, 9, 2), **sizes) | {"version": 20}
    yield onnx(_op("STFT", "0=x 1=k 2=w 3=n", "0=y"), stored="k w n", x=_noise(2, 30), w=_noise(17), **sizes)
    yield onnx(_op("STFT", "0=x 1=k 2=w", "0=y", onesided=0), x=_noise(1, 30, 2), w=_noise(14), k=np.array(5))


def written_seeds():
    image, window = _noise(1, 4, 3, 3), {"strides": [2, 2], "paddings": [0, 0]}
    yield _beam_paths()
    yield from _fourier_transforms()
    yield from _onnx_forms()
    yield from _blocked_weights()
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
