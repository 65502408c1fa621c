"""Says which module lowers each op, so that a load imports only those that its model needs."""

from collections.abc import Iterable
from importlib import import_module

from ...late_imports import importing
from ..discover import import_modules

# Without their domains. An op that is missing here still works, but its models import every module.
FAMILIES = {
    "activations": "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Clip Cos Cosh Elu Erf Exp Expm1 Floor Gelu "
    "HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not PRelu Reciprocal Relu Round Selu Shrink "
    "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu",
    "arithmetic": "Add And BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Div Equal "
    "Greater GreaterOrEqual Identity Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor",
    "attention": "Attention RotaryEmbedding",
    "blocked": "GatherBlockQuantized MatMulBnb4 MatMulNBits",
    "control_flow": "If Loop Scan",
    "convolution": "Conv ConvTranspose",
    "detection": "GridSample NonMaxSuppression RoiAlign",
    "determinant": "Det",
    "equations": "Einsum",
    "filling": "Constant ConstantOfShape EyeLike OneHot Range Trilu",
    "fourier": "DFT STFT",
    "fused_attention": "Attention MultiHeadAttention QAttention",
    "fused_decoders": "GroupQueryAttention RotaryEmbedding",
    "fused_layers": "BiasGelu FastGelu FusedConv FusedGemm FusedMatMul Gelu QuickGelu",
    "fused_norms": "EmbedLayerNormalization QEmbedLayerNormalization SimplifiedLayerNormalization "
    "SkipLayerNormalization SkipSimplifiedLayerNormalization",
    "indexing": "Compress Gather GatherElements GatherND NonZero ReverseSequence Scatter ScatterElements ScatterND "
    "Slice Split",
    "losses": "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
    "ml_features": "ArrayFeatureExtractor Binarizer CategoryMapper DictVectorizer FeatureVectorizer Imputer "
    "LabelEncoder Normalizer OneHotEncoder Scaler",
    "ml_linear": "LinearClassifier LinearRegressor SVMClassifier SVMRegressor",
    "ml_scores": "ZipMap",
    "ml_trees": "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor",
    "ngrams": "TfIdfVectorizer",
    "normalization": "BatchNormalization GroupNormalization Hardmax InstanceNormalization LRN LayerNormalization "
    "LogSoftmax LpNormalization RMSNormalization Softmax",
    "optionals": "Optional OptionalGetElement OptionalHasElement",
    "padding": "Pad",
    "patches": "Col2Im",
    "placing": "CenterCropPad MaxUnpool TensorScatter",
    "pooling": "AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool",
    "products": "Gemm MatMul",
    "quantization": "ConvInteger DequantizeLinear DynamicQuantizeLinear MatMulInteger QLinearConv QLinearMatMul "
    "QuantizeLinear",
    "quantized_layers": "DynamicQuantizeLSTM DynamicQuantizeMatMul MatMulIntegerToFloat NhwcMaxPool QGemm "
    "QLinearAdd QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul "
    "QLinearReduceMean QLinearSigmoid QLinearSoftmax QLinearWhere",
    "randomness": "Bernoulli Dropout RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    "recurrent": "GRU LSTM RNN",
    "reductions": "ArgMax ArgMin CumProd CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean "
    "ReduceMin ReduceProd ReduceSum ReduceSumSquare TopK",
    "reshaping": "Concat DepthToSpace Expand Flatten Reshape Shape Size SpaceToDepth Squeeze Tile Transpose "
    "Unsqueeze",
    "resizing": "Resize Upsample",
    "sequences": "ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert "
    "SequenceLength SequenceMap SplitToSequence",
    "spectra": "BlackmanWindow HammingWindow HannWindow MelWeightMatrix",
    "state_space": "CausalConvWithState LinearAttention",
    "unique": "Unique",
    "warping": "AffineGrid DeformConv",
}


def import_lowerings(types: Iterable[str]) -> None:
    names = {kind.rpartition(".")[2] for kind in types}
    unlisted = names.copy()
    with importing():
        for family, listed in FAMILIES.items():
            if found := names.intersection(listed.split()):
                import_module(f".{family}", __package__)
                unlisted -= found
        if unlisted:
            import_modules(__package__)
