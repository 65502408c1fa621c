"""How each PIR op is spelled as a ProgramDesc op, which is the form that lowerings read."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Spelling:
    type: str
    operands: list[str]  # an input slot; @name for an attribute; - for an operand that has no effect
    results: list[str]  # output slots; by default, only the lowering's main one
    renamed: dict[str, str]  # attributes, by their PIR names; "" for one that has no effect
    fixed: dict[str, Any]  # attributes that PIR has no choice of

    def fixing(self, **attrs: Any) -> "Spelling":
        return replace(self, fixed=attrs)


def spell(type: str, operands: str = "X", results: str = "", /, **renamed: str) -> Spelling:
    return Spelling(type, operands.split(), results.split(), renamed, {})


def _same(names: str, operands: str = "X", results: str = "", /, **renamed: str) -> dict[str, Spelling]:
    """Ops that kept their names."""
    return {name: spell(name, operands, results, **renamed) for name in names.split()}


_ELEMENTWISE = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "maximum": "max",
    "minimum": "min",
    "elementwise_pow": "pow",
    "floor_divide": "floordiv",
    "remainder": "mod",
}
_SLICED = "Input StartsTensorList EndsTensorList"
_NORMALISED = "X Mean Variance Scale Bias"

# By name, without the dialect. An in-place variant, which ends in an underscore, is spelled as the plain op is.
SPELLINGS: dict[str, Spelling] = {
    # Activations
    **_same("abs ceil celu cos elu erf exp floor gelu log log10 log2 logsigmoid reciprocal relu relu6 rsqrt selu"),
    **_same("sigmoid sign silu sin softplus softsign sqrt square stanh swish tan tanh tanh_shrink"),
    **_same("acos acosh asin asinh atan atanh cosh sinh expm1 log1p lgamma logit rrelu soft_relu trunc"),
    "hardshrink": spell("hard_shrink"),
    "hardsigmoid": spell("hard_sigmoid"),
    "hardswish": spell("hard_swish"),
    "hardtanh": spell("brelu"),
    "leaky_relu": spell("leaky_relu", negative_slope="alpha"),
    "mish": spell("mish", **{"lambda": "threshold"}),
    "prelu": spell("prelu", "X Alpha"),
    "softshrink": spell("softshrink", threshold="lambda"),
    # Arithmetic
    **{name: spell(f"elementwise_{kind}", "X Y") for name, kind in _ELEMENTWISE.items()},
    **_same("equal not_equal less_than less_equal greater_than greater_equal", "X Y"),
    **_same("logical_and logical_or logical_xor", "X Y"),
    **_same("logical_not assign share_data"),
    **_same("bitwise_and bitwise_or bitwise_xor equal_all", "X Y"),
    **_same("bitwise_not is_empty memcpy memcpy_d2h memcpy_h2d"),
    **_same("allclose isclose", "Input Other Rtol Atol"),
    **{name: spell(f"elementwise_{name}", "X Y") for name in ("fmax", "fmin")},
    **{name: spell(f"{name}_v2") for name in ("isfinite", "isinf", "isnan")},
    "add_n": spell("sum"),
    "assign_out": spell("assign", "X -"),
    "atan2": spell("atan2", "X1 X2"),
    "cast": spell("cast", dtype="out_dtype"),
    "clip": spell("clip", "X Min Max").fixing(min=0.0, max=0.0),
    "dropout": spell("dropout", "X - @dropout_prob", p="dropout_prob", mode="dropout_implementation"),
    "increment": spell("increment", value="step"),
    "lerp": spell("lerp", "X Y Weight"),
    "heaviside": spell("elementwise_heaviside", "X Y"),
    "pow": spell("pow", y="factor"),
    "scale": spell("scale", "X ScaleTensor"),
    "where": spell("where", "Condition X Y"),
    # Convolutions, pooling and resizing
    **_same("conv2d depthwise_conv2d conv3d conv3d_transpose", "Input Filter"),
    **_same("conv2d_transpose depthwise_conv2d_transpose", "Input Filter @output_size"),
    "conv2d_transpose_bias": spell("conv2d_transpose", "Input Filter Bias @output_size"),
    "depthwise_conv2d_bias": spell("depthwise_conv2d", "Input Filter Bias"),
    "depthwise_conv3d_bias": spell("conv3d", "Input Filter Bias"),
    "pool2d": spell("pool2d", "X @ksize"),
    "pool3d": spell("pool3d", kernel_size="ksize"),
    **_same("max_pool2d_with_index max_pool3d_with_index", "X", "Out Mask", kernel_size="ksize"),
    **{
        f"{mode}_interp": spell(f"{mode}_interp_v2", "X OutSize SizeTensor Scale", data_format="data_layout")
        for mode in ("nearest", "linear", "bilinear", "bicubic", "trilinear")
    },
    # Filling
    "assign_value": spell("assign_value", "-"),
    "full": spell("fill_constant", "-"),
    "full_batch_size_like": spell("fill_constant_batch_size_like", "Input"),
    "full_with_tensor": spell("fill_constant", "ValueTensor ShapeTensorList"),
    "empty": spell("fill_constant", "ShapeTensorList"),
    "empty_like": spell("fill_zeros_like"),
    "fill": spell("fill_any", "X @value"),
    "eye": spell("eye", "@num_rows @num_columns"),
    "gaussian": spell("gaussian_random", "@shape"),
    "randint": spell("randint", "@shape"),
    "uniform": spell("uniform_random", "@shape @min @max"),
    "uniform_random_batch_size_like": spell("uniform_random_batch_size_like", "Input"),
    "linspace": spell("linspace", "Start Stop Num"),
    "sequence_mask": spell("sequence_mask", "X MaxLenTensor", max_len="maxlen"),
    "tril": spell("tril_triu").fixing(lower=True),
    "triu": spell("tril_triu").fixing(lower=False),
    # Selection and assignment
    "argsort": spell("argsort", "X", "Out Indices"),
    "bincount": spell("bincount", "X Weights @minlength"),
    "searchsorted": spell("searchsorted", "SortedSequence Values"),
    "unique": spell("unique", "X", "Out Indices Index Counts"),
    "unique_consecutive": spell("unique_consecutive", "X", "Out Index Counts"),
    "index_add": spell("index_add", "X Index AddValue"),
    "index_put": spell("index_put", "x indices value"),
    "kthvalue": spell("kthvalue", "X", "Out Indices"),
    "masked_select": spell("masked_select", "X Mask"),
    "nonzero": spell("where_index", "Condition"),
    "put_along_axis": spell(
        "put_along_axis", "Input Index Value", axis="Axis", reduce="Reduce", include_self="Include_self"
    ),
    "scatter": spell("scatter", "X Ids Updates"),
    "scatter_nd_add": spell("scatter_nd_add", "X Index Updates"),
    "set_value": spell("set_value", f"{_SLICED} StepsTensorList"),
    "set_value_with_tensor": spell("set_value", "Input ValueTensor StartsTensorList EndsTensorList StepsTensorList"),
    "topk": spell("top_k_v2", "X K", "Out Indices"),
    # Indexing
    "crop": spell("crop_tensor", "X @shape @offsets"),
    "multiplex": spell("multiplex", "X Ids"),
    "repeat_interleave": spell("repeat_interleave", repeats="Repeats", axis="dim", output_size=""),
    "repeat_interleave_with_tensor_index": spell("repeat_interleave", "X RepeatsTensor", axis="dim", output_size=""),
    **_same("partial_concat partial_sum shard_index round thresholded_relu"),
    **_same("kldiv_loss", "X Target"),
    "index_sample": spell("index_sample", "X Index"),
    "take_along_axis": spell("take_along_axis", "Input Index", axis="Axis"),
    "embedding": spell("lookup_table_v2", "Ids W", sparse="is_sparse"),
    "gather": spell("gather", "X Index @axis"),
    "gather_nd": spell("gather_nd", "X Index"),
    "index_select": spell("index_select", "X Index", axis="dim"),
    "one_hot": spell("one_hot_v2", "X @depth"),
    "slice": spell("slice", _SLICED),
    "split": spell("split", "X SectionsTensorList @axis"),
    "split_with_num": spell("split", "X @axis"),
    "strided_slice": spell("strided_slice", f"{_SLICED} StridesTensorList"),
    **_same("unbind unstack"),
    # Normalisation
    **_same("affine_channel", "X Scale Bias"),
    **_same("batch_norm sync_batch_norm", _NORMALISED, data_format="data_layout"),
    **_same("group_norm instance_norm layer_norm", "X Scale Bias", data_format="data_layout"),
    **_same("log_softmax lrn norm softmax"),
    "spectral_norm": spell("spectral_norm", "Weight U V"),
    # Padding and patches
    **_same("fold frame unfold"),
    **_same("unpool unpool3d", "X Indices @output_size", padding="paddings"),
    "pad": spell("pad", "X @pad_value"),
    "pad3d": spell("pad3d", "X Paddings", pad_value="value"),
    # Products
    **_same("bmm dot kron", "X Y"),
    "addmm": spell("addmm", "Input X Y", alpha="Alpha", beta="Beta"),
    "bilinear": spell("bilinear_tensor_product", "X Y Weight Bias"),
    "cross": spell("cross", "X Y", axis="dim"),
    "inverse": spell("inverse", "Input"),
    "mv": spell("mv", "X Vec"),
    "einsum": spell("einsum", "Operands"),
    "fc": spell("fc", "Input W Bias"),
    "legacy_matmul": spell("matmul", "X Y", transpose_x="transpose_X", transpose_y="transpose_Y"),
    "matmul": spell("matmul_v2", "X Y", transpose_x="trans_x", transpose_y="trans_y"),
    "matmul_with_flatten": spell("mul", "X Y"),
    # Diagonals
    "diag": spell("diag_v2"),
    **_same("diag_embed diagonal trace", "Input"),
    # Reductions
    **{
        kind: spell(f"reduce_{kind}", "X @dim", axis="dim", keepdim="keep_dim", dtype="out_dtype")
        for kind in ("sum", "mean", "max", "min", "prod", "all", "any")
    },
    **{f"a{kind}": spell(f"reduce_a{kind}", axis="dim", keepdim="keep_dim") for kind in ("max", "min")},
    **{f"arg{kind}": spell(f"arg_{kind}", "X @axis") for kind in ("max", "min")},
    "cumsum": spell("cumsum", "X @axis"),
    "mean_all": spell("mean"),
    **_same("clip_by_norm cumprod logsumexp maxout p_norm squared_l2_norm"),
    **_same("cummax cummin", "x", "out indices"),
    "dist": spell("dist", "X Y"),
    "frobenius_norm": spell("frobenius_norm", "X @dim"),
    # Reshaping
    **_same("channel_shuffle flip meshgrid pixel_shuffle pixel_unshuffle shuffle_channel stack"),
    **_same("broadcast_tensors temporal_shift"),
    "concat": spell("concat", "X @axis"),
    "expand": spell("expand_v2", "X @shape"),
    "expand_as": spell("expand_as_v2", "X Y"),
    "flatten": spell("flatten_contiguous_range"),
    "numel": spell("size", "Input"),
    "reshape": spell("reshape2", "X @shape"),
    "reverse": spell("reverse", "X @axis"),
    "roll": spell("roll", "X @shifts"),
    "shape": spell("shape", "Input"),
    "squeeze": spell("squeeze2", "X @axes"),
    "tile": spell("tile", "X @repeat_times"),
    "transpose": spell("transpose2", perm="axis"),
    "unsqueeze": spell("unsqueeze2", "X @axes"),
    # Detection
    "affine_grid": spell("affine_grid", "Theta OutputShape"),
    "anchor_generator": spell("anchor_generator", "Input", "Anchors Variances"),
    "box_clip": spell("box_clip", "Input ImInfo"),
    "box_coder": spell("box_coder", "PriorBox PriorBoxVar TargetBox"),
    "collect_fpn_proposals": spell(
        "collect_fpn_proposals",
        "MultiLevelRois MultiLevelScores MultiLevelRoIsNum",
        "FpnRois RoisNum",
        post_nms_topn="post_nms_topN",
    ),
    "deformable_conv": spell("deformable_conv", "Input Offset Filter Mask"),
    "distribute_fpn_proposals": spell(
        "distribute_fpn_proposals", "FpnRois RoisNum", "MultiFpnRois MultiLevelRoIsNum RestoreIndex"
    ),
    "generate_proposals": spell(
        "generate_proposals_v2",
        "Scores BboxDeltas ImShape Anchors Variances",
        "RpnRois RpnRoiProbs RpnRoisNum",
        pre_nms_top_n="pre_nms_topN",
        post_nms_top_n="post_nms_topN",
    ),
    "grid_sample": spell("grid_sampler", "X Grid"),
    "matrix_nms": spell("matrix_nms", "BBoxes Scores", "Out Index RoisNum"),
    "multiclass_nms3": spell("multiclass_nms3", "BBoxes Scores RoisNum", "Out Index NmsRoisNum"),
    "nms": spell("nms", "Boxes", threshold="iou_threshold"),
    "prior_box": spell("prior_box", "Input Image", "Boxes Variances"),
    **_same("roi_align roi_pool psroi_pool", "X ROIs RoisNum"),
    "yolo_box": spell("yolo_box", "X ImgSize", "Boxes Scores"),
    # Quantisation
    **_same("fake_quantize_abs_max fake_quantize_dequantize_abs_max", "X", "Out OutScale"),
    **_same("fake_channel_wise_quantize_abs_max fake_channel_wise_quantize_dequantize_abs_max", "X", "Out OutScale"),
    **_same("fake_quantize_moving_average_abs_max fake_quantize_range_abs_max", "X InScale - -", "Out OutScale"),
    **_same("fake_quantize_dequantize_moving_average_abs_max", "X InScale - -", "Out OutScale"),
    **_same("fake_dequantize_max_abs dequantize_abs_max", "X Scale"),
    **_same("fake_channel_wise_dequantize_max_abs", "X Scales"),
    **_same("quantize_linear dequantize_linear", "X Scale - - -"),
    "dequantize_log": spell("dequantize_log", "X Dict"),
    "moving_average_abs_max_scale": spell("moving_average_abs_max_scale", "X - -", "Out"),
    # Losses and metrics
    "accuracy": spell("accuracy", "Out Indices Label", "Accuracy Correct Total"),
    **_same("bce_loss sigmoid_cross_entropy_with_logits", "X Label PosWeight"),
    "cross_entropy_with_softmax": spell("softmax_with_cross_entropy", "Logits Label", "Softmax Loss"),
    "huber_loss": spell("huber_loss", "X Y", "Out Residual"),
    "label_smooth": spell("label_smooth", "X PriorDist"),
    "log_loss": spell("log_loss", "Predicted Labels"),
    "nll_loss": spell("nll_loss", "X Label Weight"),
    # Sequences
    "beam_search": spell("beam_search", "pre_ids pre_scores ids scores", "selected_ids selected_scores parent_idx"),
    "beam_search_decode": spell("beam_search_decode", "Ids Scores", "SentenceIds SentenceScores"),
    "crf_decoding": spell("crf_decoding", "Emission Transition Label Length"),
    "ctc_align": spell("ctc_align", "Input InputLength", "Output OutputLength"),
    "cudnn_lstm": spell("cudnn_lstm", "Input InitH InitC W WeightList SequenceLength", "Out LastH LastC"),
    "gru": spell("gru", "Input H0 Weight Bias", "BatchGate BatchResetHiddenPrev BatchHidden Hidden"),
    "gru_unit": spell("gru_unit", "Input HiddenPrev Weight Bias", "Gate ResetHiddenPrev Hidden"),
    "lstm": spell("lstm", "Input H0 C0 Weight Bias", "Hidden Cell"),
    "row_conv": spell("row_conv", "X Filter"),
    "sequence_conv": spell(
        "sequence_conv",
        "X PaddingData Filter",
        context_length="contextLength",
        context_start="contextStart",
        context_stride="contextStride",
        padding_trainable="paddingTrainable",
    ),
    **_same("im2sequence lod_reset sequence_expand", "X Y"),
    **_same("sequence_pool sequence_softmax"),
    "gather_tree": spell("gather_tree", "Ids Parents"),
    "rnn": spell("rnn", "Input PreState WeightList SequenceLength -", "Out DropoutState State"),
    "viterbi_decode": spell("viterbi_decode", "Input Transition Length", "Scores Path"),
    # Control flow and tensor arrays
    "array_length": spell("lod_array_length"),
    "array_read": spell("read_from_array", "X I"),
    "array_to_tensor": spell("tensor_array_to_tensor", "X", "Out OutIndex"),
    "array_write": spell("write_to_array", "- X I"),
    "assert": spell("assert", "Cond Data"),
    "print": spell("print", "In"),
    "assign_array": spell("assign"),
    "select_input": spell("select_input", "Mask X X"),
    "select_output": spell("select_output", "Mask X", "Out Out"),
}
