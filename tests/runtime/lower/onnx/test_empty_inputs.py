"""Every op with each axis of its inputs empty in turn gives ONNX Runtime's answer, wherever that has one."""

import re
from itertools import product

import numpy as np
import pytest
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from builders.onnx_models import check, model, noise, peer
from cases import assert_same_outputs
from oarlock.runtime import ModelError, Predictor
from oarlock.runtime.lower.discover import import_modules
from oarlock.runtime.lower.onnx.model import LOWERINGS

import_modules("oarlock.runtime.lower.onnx")  # a load imports only the families that it needs

pytest.importorskip("onnxruntime", minversion="1.32")

# An operand such as `x_ABc` has an axis for each letter or digit. A letter is empty in its turn, and a capital may
# also be unknown at load. The prefix gives the dtype; that of x and w is each of the case's own. w and u are weights.
SIZES = {"A": 2, "B": 3, "C": 4, "H": 6, "W": 4, "K": 2, "c": 4, "k": 2, "m": 2}
PREFIXES = {"i": "int64", "n": "int32", "b": "bool", "f": "float32", "q": "uint8", "u": "uint8"}
CONSTANTS = {
    **{"zero": [0], "one": [1], "two": [2], "back": [-1], "far": [-99], "outer": [0, 2], "first": 0, "second": 1},
    **{"rows": [0, -1], "flat": [-1], "kept": [0, 0, 2, 2], "times": [2, 1, 3], "wide": [2, 1, 1, 1], "yes": True},
    **{"pads": [1, 0, 2, 0, 0, 1], "sides": [5, 7], "step": np.float32(0.5), "middle": np.uint8(3)},
    **{"twice": np.float32([1, 1, 2, 2]), "uneven": np.float32([1, 1, 0.5, 1.5]), "cold_hot": np.float32([0, 1])},
    **{"longest": np.int32(2), "strip": [2, 4], "square": [2, 2], "no_rows": [2, 1, 0, 3]},
}
NUMBERS, ALL = "float32 float64 int64 int32 uint8", "float32 int64 bool"


def each(ops, forms, dtypes="float32", opset=24):
    return [(op, form, dtypes, opset) for op in ops.split() for form in forms.split(" | ")]


def microsoft(ops, forms):
    """A `#` stands for a scale and a zero point."""
    return each(" ".join(f"com.microsoft.{op}" for op in ops.split()), forms.replace("#", "step, middle"))


REDUCTIONS = "(x_ABC) | <keepdims = 0>(x_ABC, outer)"
WINDOWS = [
    "pads = [1, 1, 1, 1]",
    'auto_pad = "SAME_UPPER", strides = [2, 2]',
    'auto_pad = "SAME_LOWER"',
    "dilations = [2, 1], pads = [2, 1, 2, 1]",
]
BRANCHES = "then_branch = t() => (p) { p = Neg(x_AB) }, else_branch = e() => (q) { q = Abs(x_CB) }"
TRIP = "body = g(int64 i, bool go, s) => (c, r, t) { c = And(go, yes)  r = Neg(s)  t = Abs(s) }"
STEP = "body = g(s, v) => (r, t) { r = Add(s, v)  t = Abs(v) }"
LSTM_OF_BYTES = '(x_ABc, u_1c8, u_128, "", "", "", "", "", w_1, u_1, w_1, u_1)'
FIVE_GRIDS = ", step" * 5 + ", middle" * 5
ATTENTION_OF_BYTES = "<num_heads = 2>(q_AB4, u_46, w_6, step, step, n_A)"
GROUPED = "<num_heads = 1, kv_num_heads = 1>(x_A28, x_A28, x_A28, x_A1H8, x_A1H8, n_A, longest)"
GATED_DELTA = "<q_num_heads = 2, kv_num_heads = 2>(x_AB4, x_AB4, x_AB4, x_A222, x_AB2, x_AB2)"
NGRAMS = """mode = "TF", min_gram_length = 1, max_gram_length = 2, max_skip_count = 1,
    ngram_counts = [0, 1], ngram_indexes = [1, 0], pool_int64s = [1, 1, 1]"""
CASES = [
    *each("Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid", "(x_AB)"),
    *each("HardSwish IsInf IsNaN LeakyRelu Log Mish Reciprocal Round Selu Sigmoid Sin Sinh Softplus", "(x_AB)"),
    *each("Softsign Sqrt Swish Tan Tanh ThresholdedRelu Dropout", "(x_AB)"),
    *each("Abs Clip Neg Relu Shrink Sign Identity", "(x_AB)", "float32 float64 int32"),
    *each("Add Sub Mul Div Max Min Equal Less LessOrEqual Greater GreaterOrEqual", "(x_AB, x_B)", NUMBERS),
    *each("Add Mul", "(x_A1, x_1B) | (x_AB, w_)"),
    *each("Div Mod BitwiseAnd BitwiseOr BitwiseXor", "(i_AB, i_B)"),
    *each("Sum Mean Pow PRelu CastLike", "(x_AB, x_B)"),
    *each("And Or Xor", "(b_AB, b_B)"),
    *each("Not", "(b_AB)"),
    *each("BitwiseNot", "(i_AB)"),
    *each("Where", "(b_A1, x_B, x_AB)", "float32 int64"),
    *each("Cast", "<to = 6>(x_AB) | <to = 10>(x_AB)", ALL),
    *each("ReduceMax ReduceMin", REDUCTIONS, f"{NUMBERS} int8 bool float16"),
    *each("ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare", REDUCTIONS, "float32 float64 int32"),
    *each("ReduceLogSum ReduceLogSumExp", REDUCTIONS, "float32 float64"),
    *each("ArgMax ArgMin", "(x_AB) | <axis = 1, keepdims = 0, select_last_index = 1>(x_AB)", "float32 int32"),
    *each("TopK:2", "(x_AB, one) | (x_AB, zero)", "float32 int64"),
    *each("CumSum CumProd", "(x_AB, first) | <exclusive = 1, reverse = 1>(x_AB, second)", "float32 int64", 26),
    *each("Softmax LogSoftmax Hardmax", "(x_ABC) | <axis = 0>(x_ABC)", "float32 float16"),
    *each("Softmax LogSoftmax Hardmax", "(x_ABC)", opset=11),
    *each("LpNormalization", "(x_AB) | <p = 1, axis = 0>(x_AB)"),
    *each("LayerNormalization", "(x_ABC, x_C, x_C) | (x_ABc, w_c, w_c) | <axis = 1>(x_ABC, x_BC)"),
    *each("RMSNormalization", "(x_ABC, x_C)"),
    *each("BatchNormalization", "(x_AcHW, w_c, w_c, w_c, w_c)"),
    *each("InstanceNormalization", "(x_AcHW, w_c, w_c)"),
    *each("LRN", "<size = 3>(x_ACHW)"),
    *each("MatMul", "(x_AB, x_BC) | (x_ABC, x_ACH) | (x_ABc, w_ck) | (x_B, x_B) | (x_ABC, x_C)", "float32 int32"),
    *each("Gemm", "(x_AB, x_BC, x_C) | <transB = 1>(x_Ac, w_kc, w_k) | <transA = 1>(x_BA, x_BC)"),
    *each("Einsum", '<equation = "abc,ach->abh">(x_ABC, x_ACH) | <equation = "abc,bc">(x_ABC, x_BC)', "float32 int64"),
    *each("Einsum", '<equation = "aab->a">(x_AAB) | <equation = "a,b">(x_A, x_B)'),
    *each("Conv", " | ".join(f"<{attrs}>(x_AcHW, w_mc33, w_m)" for attrs in WINDOWS)),
    *each("Conv", "(x_AcH, w_mc1) | (x_AcHW2, w_mc222) | <group = 2>(x_A4HW, w_m211)"),
    *each("ConvTranspose", "(x_AcHW, w_cm33, w_m) | <strides = [2]>(x_AcH, w_cm2) | (x_AcHW2, w_cm222)"),
    *each("MaxPool MaxPool:2 AveragePool", " | ".join(f"<{a}, kernel_shape = [3, 3]>(x_ACHW)" for a in WINDOWS)),
    *each("MaxPool AveragePool", "<kernel_shape = [2]>(x_ACH) | <kernel_shape = [2, 2, 2]>(x_ACHW2)"),
    *each("GlobalAveragePool GlobalMaxPool", "(x_ACHW) | (x_ACH)"),
    *each("Resize", '(x_ACHW, "", twice) | (x_ACHW, "", uneven) | <axes = [2, 3]>(x_ACHW, "", "", sides)'),
    *each("Resize", '<mode = "linear">(x_ACHW, "", twice) | <mode = "cubic">(x_ACHW, "", uneven)'),
    *each("Resize", '<mode = "linear", axes = [2, 3]>(x_ACHW, "", "", sides)'),
    *each("Upsample", '(x_ACHW, twice) | <mode = "linear">(x_ACHW, twice)', opset=9),
    *each("GridSample", '(x_ACHW, x_ABK2) | <mode = "nearest", padding_mode = "border">(x_ACHW, x_ABK2)'),
    *each("RoiAlign", '(x_ACHW, x_B4, i_B) | <mode = "max", sampling_ratio = 2>(x_ACHW, x_B4, i_B)', opset=16),
    *each("NonMaxSuppression", "(x_AB4, x_ACB, two, step) | (x_AB4, x_ACB, i_1, step, x_1)"),
    *each("Shape Size NonZero Transpose Flatten", "(x_ABC)", ALL),
    *each("Reshape", "(x_ABC, rows) | (x_ABC, flat) | (x_AB4, kept)"),
    *each("Squeeze", "(x_A1B, one)"),
    *each("Unsqueeze", "(x_AB, outer)"),
    *each("Concat", "<axis = 1>(x_AB, x_AC) | <axis = 0>(x_AB, x_CB, x_AB)", ALL),
    *each("Tile", "(x_ABC, times)"),
    *each("Expand", "(x_ABC, wide)"),
    *each("DepthToSpace SpaceToDepth", "<blocksize = 2>(x_ACHW)"),
    *each("Pad", '(x_ABC, pads) | <mode = "edge">(x_ABC, pads) | <mode = "reflect">(x_ABC, pads)'),
    *each("Pad", '<mode = "wrap">(x_ABC, pads)'),
    *each("Slice", "(x_AB, one, two) | (x_AB, zero, two, one)"),
    *each("Slice", "(x_AB, back, far, one, back) | (x_AB, far, far, one, back)"),
    *each("Split:2", "<num_outputs = 2>(x_CB) | <axis = 1, num_outputs = 2>(x_AB)"),
    *each("Split:2", "(x_CB)", opset=13),
    *each("Gather", "(x_AB, i_CK) | <axis = 1>(x_AB, first) | <axis = 1>(w_kc, i_A)", ALL),
    *each("GatherElements", "(x_AB, i_CB) | <axis = 1>(x_AB, i_AC)"),
    *each("GatherND", "(x_ABC, i_K2) | <batch_dims = 1>(x_ABC, i_AK1)"),
    *each("ScatterND", '<reduction = "add">(x_ABC, i_K2, x_KC) | (x_AB, i_11, x_1B)'),
    *each("ScatterElements", '<reduction = "max">(x_AB, i_CB, x_CB)'),
    *each("Scatter", "(x_AB, i_1B, x_1B)", opset=10),
    *each("Compress", "<axis = 1>(x_AB, b_B) | (x_AB, b_K)"),
    *each("ReverseSequence", "(x_ABC, i_B)"),
    *each("Trilu", "(x_ABC)"),
    *each("EyeLike", "(x_AB)"),
    *each("OneHot", "(i_AB, two, cold_hot)"),
    *each("ConstantOfShape", "(i_k)"),
    *each("Range", "(second, first, second) | (i_, i_, second)"),
    *each("RNN:2", "<hidden_size = 2>(x_ABc, w_12c, w_122)"),
    *each("GRU:2", '<hidden_size = 2, direction = "bidirectional">(x_ABc, w_26c, w_262)'),
    *each("LSTM:3", "<hidden_size = 2>(x_ABc, w_18c, w_182)"),
    *each("LSTM:3", '<hidden_size = 2>(x_ABc, w_18c, w_182, "", "", x_1B2, x_1B2)'),
    *each("Attention", "(x_A2BC, x_A2HC, x_A2HW) | <is_causal = 1>(x_A2BC, x_A1HC, x_A1HC, b_BH)"),
    *each("Attention:3", '(x_A2BC, x_A2KC, x_A2KC, "", x_A2HC, x_A2HC)'),
    *each("RotaryEmbedding", "(x_AKB4, x_AB2, x_AB2) | (x_AKB4, w_32, w_32, i_AB)"),
    *each("QuantizeLinear", "(x_AB, step, middle)"),
    *each("DequantizeLinear", "(q_AB, step, middle) | (q_AB, f_B, q_B)"),
    *each("DynamicQuantizeLinear:3", "(x_AB)"),
    *each("MatMulInteger", "(q_AB, q_BC, middle) | (q_Ac, u_ck, middle)"),
    *each("QLinearMatMul", "(q_AB, step, middle, q_BC, step, middle, step, middle)"),
    *each("ConvInteger", "(q_AcHW, u_mc33)"),
    *each("QLinearConv", "(q_AcHW, step, middle, u_mc33, step, middle, step, middle)"),
    *microsoft("QuantizeLinear", "(x_AB, #)"),
    *microsoft("DequantizeLinear", "(q_AB, #)"),
    *microsoft("QLinearAdd QLinearMul", "(q_AB, #, q_B, #, #)"),
    *microsoft("QLinearSigmoid QLinearLeakyRelu", "(q_AB, #, #)"),
    *microsoft("QLinearSoftmax", "<axis = 1, opset = 13>(q_AB, #, #)"),
    *microsoft("QLinearConcat", "<axis = 1>(#, q_AB, #, q_AC, #)"),
    *microsoft("QLinearWhere", "(b_AB, q_AB, #, q_B, #, #)"),
    *microsoft("QLinearAveragePool", "<kernel_shape = [2, 2]>(q_A3HW, #, #)"),
    *microsoft("QLinearGlobalAveragePool", "(q_A322, #, #)"),
    *microsoft("MatMulNBits", "<K = 4, N = 2, bits = 4, block_size = 16>(x_AB4, u_218, w_2)"),
    *microsoft("MatMulBnb4", "<K = 4, N = 4, block_size = 16, quant_type = 1>(x_AB4, u_8, w_1)"),
    *microsoft("GatherBlockQuantized", "<bits = 4, block_size = 16>(u_28, i_AB, w_21)"),
    *microsoft("NhwcMaxPool", "<kernel_shape = [2, 2]>(q_A443)"),
    *microsoft("QLinearConv", "<channels_last = 1>(q_AHW4, #, u_2433, #, #)"),
    *microsoft("QGemm", "(q_A4, #, u_4k, #)"),
    *microsoft("DynamicQuantizeMatMul", "(x_A4, u_4k, #)"),
    *microsoft("MatMulIntegerToFloat", "(q_A4, u_4k, step, #)"),
    *microsoft("MatMulNBits", "<K = 4, N = 2, bits = 4, block_size = 16>(x_A4, u_218, w_2)"),
    *microsoft("MatMulBnb4", "<K = 4, N = 4, block_size = 16, quant_type = 1>(x_A4, u_8, w_1)"),
    *microsoft("GatherBlockQuantized", "<bits = 4, block_size = 16>(u_28, i_A, w_21)"),
    *microsoft("FusedConv", '<activation = "Relu">(x_AcHW, w_mc33, w_m)'),
    *microsoft("FusedGemm", '<activation = "Tanh">(x_AB, x_BC, x_C)'),
    *microsoft("FusedMatMul", "<alpha = 0.5, transB = 1>(x_ABC, x_AHC)"),
    *microsoft("Gelu QuickGelu FastGelu", "(x_AB)"),
    *microsoft("BiasGelu FastGelu", "(x_AB, x_B)"),
    *each("SimplifiedLayerNormalization", "(x_ABC, x_C)"),
    *microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization", "(x_AB4, x_AB4, w_4, w_4)"),
    *microsoft("EmbedLayerNormalization:2", "(n_AB, n_AB, w_24, w_34, w_24, w_4, w_4, n_AB)"),
    *microsoft("QEmbedLayerNormalization:2", f"(n_AB, n_AB, u_24, u_34, u_24, u_4, u_4, n_AB{FIVE_GRIDS})"),
    *microsoft("Attention", "<num_heads = 2>(x_AB4, w_46, w_6, n_AB) | <num_heads = 2>(x_AB4, w_46, w_6, n_A)"),
    *microsoft("Attention:2", '<num_heads = 2, unidirectional = 1>(x_234, w_46, w_6, "", x_222H1)'),
    *microsoft("QAttention", ATTENTION_OF_BYTES),
    *microsoft("MultiHeadAttention:3", '<num_heads = 2>(x_A34, x_A34, x_A34, "", "", "", x_A2H2, x_A2H2)'),
    *microsoft("RotaryEmbedding", "(x_AKB4, i_AB, w_32, w_32)"),
    *microsoft("GroupQueryAttention:3", GROUPED),
    *each("LpPool", "<kernel_shape = [2, 2], pads = [1, 1, 1, 1]>(x_ACHW)", opset=18),
    *each("GlobalLpPool", "(x_ACHW)", opset=18),
    *each("BitShift", '<direction = "LEFT">(q_AB, q_B)'),
    *each("BitCast", "<to = 6>(x_AB)", opset=26),
    *each("Col2Im", "(x_A83, strip, square)"),
    *each("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", '<reduction = "sum">(x_AcB, i_AB, w_c)', opset=13),
    *each("Unique:4", "(x_AB) | <axis = 0, sorted = 0>(x_A3)", "float32 int64"),
    *each("Det", "(x_A22)"),
    *each("CenterCropPad", "(x_AB, sides)", opset=18),
    *each("MaxUnpool", "<kernel_shape = [2], strides = [2]>(x_ABH, i_ABH)"),
    *each("TensorScatter", "(x_A4C, x_AKC, i_A)"),
    *each("DeformConv", "(x_A433, w_2422, x_A822)"),
    *each("CausalConvWithState:2", "(x_AcH, w_c13, w_c)", opset=27),
    *each("TfIdfVectorizer", f"<{NGRAMS}>(i_AB) | <{NGRAMS}>(i_B)"),
    *each("RandomNormalLike", "<scale = 1e-9>(x_AB)", opset=18),
    *each("Bernoulli", "(x_A0)", opset=18),
    *each("RandomUniformLike", "<high = 1e-9>(x_AB)", opset=18),
    *each("DFT", "(x_A41) | <inverse = 1>(x_A4C2, two, second) | <onesided = 1>(x_AB1, two)"),
    *each("STFT", '(x_A81, two, w_4) | <onesided = 0>(x_A82, two, "", two)'),
    *each("If", f"<{BRANCHES}>(b_)"),
    *each("Loop:2", f"<{TRIP}>(two, yes, x_AB)"),
    *each("Scan:2", f"<num_scan_inputs = 1, {STEP}>(x_B, x_AB)"),
]
# These have no inputs, or ONNX Runtime lacks them or refuses every empty input.
NOT_COMPARED = {"Constant", "RandomNormal", "RandomUniform", "Expm1", "Log1p", "GroupNormalization"}
NOT_COMPARED |= {"BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix", "AffineGrid", "LinearAttention"}
NOT_COMPARED |= {"com.microsoft.QLinearReduceMean", "com.microsoft.DynamicQuantizeLSTM"}
NOT_COMPARED |= {name for name in LOWERINGS if name.startswith("ai.onnx.ml.")}  # test_ml_ops.py feeds them no rows
# These need more than one node. test_containers.py feeds them empty tensors.
NOT_COMPARED |= {name for name in LOWERINGS if re.search(r"^Optional|^Sequence|Sequence$", name)} - {"ReverseSequence"}
# The axes on which ONNX Runtime crashes, reads memory that it never wrote, or spreads an image that has no pixels.
SPARED = {"RNN": "ABc", "GRU": "ABc", "LSTM": "ABc", "ConvTranspose": "HW", "RoiAlign": "HW"}
SPARED |= {"CausalConvWithState": "c"}
SPARED |= {"ConvInteger": "c", "QLinearConv": "c", "MatMulInteger": "Bc", "QLinearMatMul": "B"}
SPARED |= {"com.microsoft.QAttention": "A", "com.microsoft.GroupQueryAttention": "A"}


def operands(form, dtype, empty):
    found = {}
    for name in sorted(set(re.findall(r"\b[a-z]_[A-Za-z0-9]*\b", form))):
        shape = [0 if axis == empty else SIZES.get(axis) or int(axis) for axis in name[2:]]
        kind, places = np.dtype(PREFIXES.get(name[0], dtype)), np.arange(np.prod(shape, dtype=int))
        found[name] = (places % 3 == 0 if kind.kind in "fb" else places >= 0).astype(kind).reshape(shape)
    return found


def built(op, form, opset, tensors, known):
    """The model and its inputs. `known` is what a load knows of the operands: "ranks", "shapes" or "values"."""
    op, _, count = op.partition(":")
    outputs = ", ".join(f"y{index}" for index in range(int(count or 1)))
    fed = {name: x for name, x in tensors.items() if name[0] not in "wu" and known != "values"}
    read = set(re.findall(r"\w+", form)) - fed.keys()
    weights = {name: x for name, x in (CONSTANTS | tensors).items() if name in read}
    made = model(f"() => ({outputs}) {{ {outputs} = {op}{form} }}", opset, **weights)
    for name, x in fed.items():
        dims = [axis if axis.isupper() and known == "ranks" else size for axis, size in zip(name[2:], x.shape)]
        made.graph.input.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), dims))
    return made.SerializeToString(), fed


@pytest.mark.parametrize("name", sorted(LOWERINGS.keys() - NOT_COMPARED))
def test_each_axis_empty(name):
    compared = 0
    for op, form, dtypes, opset in (case for case in CASES if case[0].partition(":")[0] == name):
        letters = {axis for operand in operands(form, "float32", "") for axis in operand[2:] if axis.isalpha()}
        for dtype, empty in product(dtypes.split(), sorted(letters - set(SPARED.get(name, ""))) or [""]):
            tensors = operands(form, dtype, empty)
            data, fed = built(op, form, opset, tensors, "ranks")
            try:
                expected = peer(data).run(None, fed)
            except (Fail, InvalidArgument, RuntimeException):
                continue
            for known in ("ranks", "shapes", "values"):
                data, fed = built(op, form, opset, tensors, known)
                assert_same_outputs(Predictor(data).run(fed), expected, f"{form}, {dtype}, {empty} = 0, known {known}")
            compared += 1
    assert compared


@pytest.mark.parametrize("known", ["ranks", "shapes", "values"])
@pytest.mark.parametrize(
    ("op", "form", "empty", "shapes"),
    [
        ("LSTM:3", '(x_ABc, w_18c, w_182, "", "", x_1B2, x_1B2)', "A", [(0, 1, 3, 2), (1, 3, 2), (1, 3, 2)]),
        ("RNN:2", "(x_ABc, w_12c, w_122)", "c", [(2, 1, 3, 2), (1, 3, 2)]),
        ("GRU:2", "(x_ABc, w_16c, w_162)", "B", [(2, 1, 0, 2), (1, 0, 2)]),
        ("com.microsoft.DynamicQuantizeLSTM", LSTM_OF_BYTES, "B", [(2, 1, 0, 2)]),
        ("com.microsoft.DynamicQuantizeLSTM:2", LSTM_OF_BYTES, "A", [(0, 1, 3, 2), (1, 3, 2)]),
        ("com.microsoft.DynamicQuantizeLSTM", LSTM_OF_BYTES, "c", [(2, 1, 3, 2)]),
        ("com.microsoft.QAttention", ATTENTION_OF_BYTES, "A", [(0, 3, 2)]),
        ("com.microsoft.GroupQueryAttention:3", GROUPED, "A", [(0, 2, 8), (0, 1, 6, 8), (0, 1, 6, 8)]),
        ("AffineGrid", "(x_223, no_rows)", "", [(2, 0, 3, 2)]),
        ("LinearAttention:2", GATED_DELTA, "A", [(0, 3, 4), (0, 2, 2, 2)]),
        ("LinearAttention", GATED_DELTA, "B", [(2, 0, 4)]),
        ("HannWindow", "(first)", "", [(0,)]),
        ("MelWeightMatrix", "(first, longest, longest, step, step)", "", [(2, 0)]),
        ("MatMulInteger", "(q_AB, q_BC, middle)", "B", [(2, 4)]),
        ("ConvInteger", "(q_AcHW, u_mc33)", "c", [(2, 2, 4, 2)]),
        ("GroupNormalization", "<num_groups = 2>(x_AcHW, w_c, w_c)", "A", [(0, 4, 6, 4)]),
        ("GroupNormalization", "<num_groups = 2>(x_AcHW, w_c, w_c)", "H", [(2, 4, 0, 4)]),
    ],
)
def test_zeros_where_the_peer_has_no_answer(op, form, empty, shapes, known):
    data, fed = built(op, form, 27, operands(form, "float32", empty), known)
    assert [(y.shape, y.any()) for y in Predictor(data).run(fed)] == [(shape, False) for shape in shapes]


def lstms_of_no_inputs(directions, state, gates):
    """A float LSTM and then a quantised one, of the same weights."""
    levels, attrs = (noise(directions, state, gates) * 30).astype(np.int8), '<direction = "bidirectional">'
    weights = {"w": np.zeros((directions, gates, 0), np.float32), "r": levels.swapaxes(1, 2) / np.float32(64)}
    weights |= {"u": np.zeros((directions, 0, gates), np.int8), "v": levels, "b": noise(directions, 2 * gates)}
    weights |= {"s": np.full(directions, 1 / 64, np.float32), "z": np.zeros(directions, np.int8)}
    quantised = f'com.microsoft.DynamicQuantizeLSTM{attrs}(x, u, v, b, "", "", "", "", s, z, s, z)'
    for node in (f"LSTM{attrs}(x, w, r, b)", quantised):
        yield model(f"(float[T, N, 0] x) => (y, h, c) {{ y, h, c = {node} }}", **weights).SerializeToString()


def test_a_quantised_lstm_of_no_inputs_runs_on_its_bias_as_a_float_one_does():
    floats, quantised = (Predictor(data).run([noise(4, 3, 0)]) for data in lstms_of_no_inputs(2, 2, 8))
    for got, want in zip(quantised, floats, strict=True):
        assert want.all()
        np.testing.assert_allclose(got, want, atol=0.01)


@pytest.mark.parametrize("sizes", [(0, 2, 8), (2, 0, 8), (2, 0, 0)])
def test_a_quantised_lstm_of_no_directions_or_units_is_refused_for_its_weights(sizes):
    for data in lstms_of_no_inputs(*sizes):
        with pytest.raises(ModelError, match=r"weights|one direction and one column|size 2"):
            Predictor(data)


@pytest.mark.parametrize(
    ("nodes", "shapes"),
    [
        ("s = Shape(z)  y = Reshape(x, s)", [[(2, 3), (0, 3)], [(2, 3), (0, 0)], [(2, 3), (3, 2)]]),
        ("n = Shape<start = 1>(x)  s = Concat<axis = 0>(n, flat)  y = Reshape(x, s)", [[(2, 0), (1, 1)]]),
        ("n = Shape<start = 1>(z)  s = Concat<axis = 0>(flat, n)  y = Reshape(x, s)", [[(2, 3), (1, 0)]]),
        ("s = Shape(z)  y = Reshape<allowzero = 1>(x, s)", [[(2, 0), (0, 3)]]),
    ],
)
def test_a_size_of_zero_from_a_shape_is_copied_by_reshape(nodes, shapes):
    made = model(f"(float[A, B] x, float[C, D] z) => (y) {{ {nodes} }}", flat=[-1])
    check(made, *({"x": noise(*x), "z": noise(*z)} for x, z in shapes))


@pytest.mark.parametrize("batch", ["N", 0])
def test_an_empty_batch_is_resized_to_sizes_that_include_it(batch):
    text = f"""(float[{batch}, 2, 3, 3] x) => (y) {{
        lead = Shape<end = 2>(x)  sizes = Concat<axis = 0>(lead, sides)  y = Resize(x, "", "", sizes)
    }}"""
    check(model(text, sides=[5, 6]), {"x": noise(0, 2, 3, 3)})
