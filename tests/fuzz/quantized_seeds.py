"""Seeds for the quantised forms that reach the integer kernels."""

import numpy as np

from fuzz.sketch import by_position
from fuzz.written_seeds import _noise, _op, _sketch

F = np.float32


def _levels(dtype, *shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8).astype(dtype)


def _onnx(text, x, dtype, **attrs):
    """Nodes are written as "y = Op a b; ...", and the attributes are those of the first. "ms." is com.microsoft's."""
    constants = {"s": F(0.03), "t": F(0.05), "z": dtype(3), "ws": F([0.01, 0.02, 0.01, 0.03]), "wz": _levels(dtype, 4)}
    constants |= {"w": _levels(dtype, 4, 4), "filters": _levels(dtype, 4, 4, 2, 2), "bias": np.int32([5, -70, 0, 900])}
    constants |= {"taps": _levels(dtype, 4, 1, 3), "b": _noise(4), "mask": _noise(4) > 0, "twice": F([1, 1, 2, 2])}
    constants |= {
        "lw": _levels(dtype, 1, 4, 8),
        "lr": _levels(dtype, 1, 2, 8),
        "ls": F([0.01]),
        "lz": _levels(dtype, 1),
    }
    constants["rows"] = np.array([2, 0])
    ops = []
    for line in text.replace("ms.", "com.microsoft.").split(";"):
        outputs, (kind, *inputs) = (part.split() for part in line.split("="))
        inputs = [name.strip("-") for name in inputs]
        ops.append({"type": kind, "inputs": by_position(inputs), "outputs": by_position(outputs), "attrs": {}})
    ops[0]["attrs"] = attrs
    used = {name: value for name, value in constants.items() if name in text.replace(";", " ").split()}
    sketch = _sketch(*ops, form="onnx", stored=" ".join(used), x=x, **used)
    sketch["graph"]["variables"]["x"]["dims"][0] = -1
    return sketch


def _onnx_forms(dtype):
    image, rows, real = _levels(dtype, 1, 4, 3, 4), _levels(dtype, 3, 4), _noise(2, 4, 4)
    back, window = "y = QuantizeLinear r t z", {"kernel_shape": [2, 2]}
    for text, x, attrs in [
        (f"v = DequantizeLinear filters ws wz; d = DequantizeLinear x s z; r = Conv d v b; {back}", image, {"axis": 0}),
        (f"v = DequantizeLinear w ws wz; u = Transpose v; d = DequantizeLinear x s z; r = Gemm d u; {back}", rows, {}),
        ("v = ms.DequantizeLinear w s z; r = Gather v rows; u = MatMul r x; y = ms.QuantizeLinear u t z", real, {}),
        ("c = QLinearConv x s z filters ws wz t z bias; y = ms.QLinearAdd c t z c s z t z", image, {}),
        ("c = ms.QLinearConv x s z filters s z t z; y = Resize c - twice", image, {"channels_last": 1}),
        ("p = MaxPool x; q = ms.QLinearSigmoid p s z t z; y = ms.QLinearMul p s z q t z t z", image, window),
        ("p = ms.NhwcMaxPool x; y = ms.QLinearGlobalAveragePool p s z t z", image, window),
        ("p = ms.QLinearAveragePool x s z t z; y = ms.QLinearLeakyRelu p t z s z", image, window),
        ("c = ms.QLinearConcat t z x s z w t z; y = QLinearMatMul c t z w ws wz s z", rows, {"axis": 0}),
        ("p = ms.QLinearSoftmax x s z t z; y = ms.QLinearWhere mask p t z x s z t z", rows, {"axis": 1, "opset": 13}),
        ("y = ms.QLinearReduceMean x s z t z", image, {"axes": [2, 3], "keepdims": 0}),
        ("u = Transpose x; y = QLinearMatMul u s z x t z s z", rows, {}),
        ("y = ms.QGemm x s z w ws wz bias t z", rows, {"alpha": 0.5, "transB": 1}),
        ("r = ms.MatMulIntegerToFloat x w s ws z wz b; y = ms.DynamicQuantizeMatMul r w s z b", rows, {}),
        ("y = ms.DynamicQuantizeLSTM x lw lr - - - - - ls lz ls lz", real, {"hidden_size": 2}),
    ]:
        yield _onnx(text, x, dtype, **attrs)
    scaled = "c = CastLike i x; f = Mul k s; y = Mul c f"
    yield _onnx(f"q k m = DynamicQuantizeLinear x; i = MatMulInteger q w m wz; {scaled}", real, dtype)
    yield _onnx(f"q k m = DynamicQuantizeLinear x; i = ConvInteger q filters m wz; {scaled}", _noise(1, 4, 3, 3), dtype)
    depthwise = _onnx(f"q k m = DynamicQuantizeLinear x; i = ConvInteger q taps m z; {scaled}", real, dtype)
    depthwise["graph"]["ops"][1]["attrs"] = {"group": 4}
    yield depthwise


def _paddle_forms():
    x, levels, scales = _noise(2, 4, 3, 3), _levels(np.int8, 4, 4, 2, 2), {"s": F([2]), "ws": F([1, 2, 0.5, 1])}
    conv, stored = _op("conv2d", "Input=d Filter=v", "Output=y"), "w s ws"
    linear = [_op("quantize_linear", "X=x Scale=s", "Y=q", quant_axis=-1, round_type=0)]
    linear.append(_op("dequantize_linear", "X=q Scale=s", "Y=d", quant_axis=-1))
    weights = _op("dequantize_linear", "X=w Scale=ws", "Y=v", quant_axis=0, bit_length=8)
    yield _sketch(*linear, weights, conv, stored=stored, x=x, w=levels, **scales)
    trained = _op("fake_channel_wise_quantize_dequantize_abs_max", "X=w", "Out=v", quant_axis=1, bit_length=4)
    own_range = _op("fake_quantize_dequantize_abs_max", "X=x", "Out=d")
    yield _sketch(own_range, trained, _op("matmul_v2", "X=d Y=v"), stored="w", x=x, w=_noise(3, 4))
    frozen = [_op("fake_quantize_range_abs_max", "X=x InScale=s", "Out=q"), _op("mul", "X=q Y=w", "Out=p")]
    frozen.append(_op("fake_channel_wise_dequantize_max_abs", "X=p", quant_bits=[8, 8]))
    frozen[-1]["inputs"]["Scales"] = ["ws", "s"]
    yield _sketch(*frozen, stored=stored, x=x, w=_levels(np.int8, 36, 4).astype(F), **scales)


def quantized_seeds():
    shorts = _onnx("q = QuantizeLinear x s z; y = DequantizeLinear q s z", _noise(2, 4), np.uint16)
    return [shorts, *_onnx_forms(np.uint8), *_onnx_forms(np.int8), *_paddle_forms()]
