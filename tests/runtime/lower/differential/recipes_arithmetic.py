"""Elementwise ops, reductions, products, losses and simulated quantisation."""

import numpy as np
from model import OLD, recipe

NUMBERS = ["float32", "float32", "int32", "int64", "float64"]


def partner(m, shape):
    """A shape that broadcasts with this one."""
    return [1 if m.flip(0.3) else size for size in shape[m.randrange(len(shape)) :]]


@recipe
def activations(m):
    shape = [m.batch(), m.size(3, 6)]
    x, small, positive = m.feed(shape), m.feed(shape, low=-0.9, high=0.9), m.feed(shape, low=1.1, high=9)
    plain = "abs atan ceil cos erf exp floor logsigmoid relu sigmoid sign sin softplus softsign square tanh tanh_shrink"
    choices = [(name, x, {}) for name in (plain + " asinh cosh expm1 round silu sinh trunc" * (not OLD)).split()]
    choices += [(name, small, {}) for name in ("acos asin" + " atanh logit tan" * (not OLD)).split()]
    rising = "log log1p reciprocal rsqrt sqrt" + " acosh lgamma log2 log10" * (not OLD)
    choices += [(name, positive, {}) for name in rising.split()]
    tuned = {
        "brelu": "t_max", "elu": "alpha", "hard_shrink": "threshold", "hard_sigmoid": "slope offset", "pow": "factor",
        "leaky_relu": "alpha", "selu": "alpha", "soft_relu": "threshold", "softshrink": "lambda", "mish": "threshold",
        "stanh": "scale_a scale_b", "thresholded_relu": "threshold", "scale": "scale bias",
        **({"relu6": "threshold", "swish": "beta", "hard_swish": "threshold scale offset"} if OLD else {}),
        **({} if OLD else {"celu": "alpha", "softplus": "beta threshold", "relu6": "", "swish": "", "hard_swish": ""}),
    }  # fmt: skip
    choices += [(name, x, {key: m.uniform(0.2, 3) for key in keys.split()}) for name, keys in tuned.items()]
    choices.append(("gelu", x, {"approximate": m.flip()}))
    return [m.op(name, source, **attrs) for name, source, attrs in m.sample(choices, 16)]


@recipe
def elementwise(m):
    dtype, shape = m.choice(NUMBERS), [m.batch(), *m.shape(0, 3)]
    axis = m.randrange(len(shape)) if m.flip(0.3) else -1
    other = partner(m, shape) if axis == -1 else shape[axis : axis + 1]
    x, y = m.feed(shape, dtype), m.feed(other, dtype, make=lambda each: m.numpy.choice([-3, -2, 1, 2, 3], each))
    for kind in ["add", "sub", "mul", "div", "max", "min"] + ["mod", "floordiv"] * ("int" in dtype):
        yield m.op(f"elementwise_{kind}", {"X": x, "Y": y}, axis=axis)
    if axis == -1:
        for kind in ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"):
            yield m.op(kind, {"X": x, "Y": y})
        powers = m.feed(other, dtype, make=lambda each: m.numpy.randint(0, 4, each))
        yield m.op("elementwise_pow", {"X": x, "Y": powers})
        for kind in ["mod"] + ["fmax", "fmin", "heaviside"] * (not OLD):
            yield m.op(f"elementwise_{kind}", {"X": x, "Y": y})


@recipe
def logic(m):
    shape = [m.batch(), *m.shape(0, 2)]
    a, b, x, y = m.feed(shape, "bool"), m.feed(shape, "bool"), m.feed(shape), m.feed(shape)
    yield from (m.op(f"logical_{kind}", {"X": a, "Y": b}) for kind in ("and", "or", "xor"))
    yield from (m.op("logical_not", a), m.op("where", {"Condition": a, "X": x, "Y": y}), m.op("is_empty", x))
    odd = m.feed([m.size(), 3], make=lambda each: m.numpy.choice([1, 2, 3, 4, 5, np.nan, np.inf, -np.inf], each))
    yield from (m.op(kind, odd) for kind in (["isfinite"] if OLD else ["isnan_v2", "isinf_v2", "isfinite_v2"]))
    if not OLD:
        dtype = m.choice(["bool", "uint8", "int8", "int32", "int64"])
        i, j = m.feed(shape, dtype, 0, 100), m.feed(partner(m, shape), dtype, 0, 100)
        yield from (m.op(f"bitwise_{kind}", {"X": i, "Y": j}) for kind in ("and", "or", "xor"))
        yield from (m.op("bitwise_not", i), m.op("equal_all", {"X": x, "Y": m.choice([x, y, odd])}))
        yield from (m.op(kind, {"Input": x, "Other": y}, rtol="0.5", atol="1.1") for kind in ("isclose", "allclose"))
        yield from (m.op("atan2", {"X1": x, "X2": y}), m.op("lerp", {"X": x, "Y": y, "Weight": m.weight(1)}))


@recipe
def scalars(m):
    dtype = m.choice(NUMBERS)
    x, codes = m.feed(m.shape(), dtype), {"bool": 0, "int32": 2, "int64": 3, "float32": 5, "float64": 6, "uint8": 20}
    yield m.op("scale", x, scale=m.choice([2.0, -1.5]), bias=m.choice([0.0, 2.5]), bias_after_scale=m.flip())
    squares = m.op("elementwise_mul", {"X": x, "Y": x})
    yield m.op("cast", squares, in_dtype=codes[dtype], out_dtype=m.choice([*codes.values()]))
    yield m.op("sum", [x, x, x])
    if "float" in dtype:
        yield m.op("scale", {"X": x, "ScaleTensor": m.tensor([3], dtype)}, bias=1.0)
        yield m.op("clip", {"X": x, "Min": m.tensor([-1], dtype) if m.flip() else None}, min=-2.0, max=1.5)
        mode = m.choice(["downgrade_in_infer", "upscale_in_train"])
        yield m.op("dropout", x, "Out Mask", is_test=True, dropout_prob=0.3, dropout_implementation=mode)[0]


@recipe
def reductions(m):
    dtype, shape = m.choice(NUMBERS), m.shape()
    rank = len(shape)
    x, axes = m.feed(shape, dtype, -2, 2), [k - rank * m.flip() for k in m.sample(range(rank), m.randint(1, rank))]
    attrs = {"dim": axes, "keep_dim": m.flip(), "reduce_all": len(axes) == rank}
    for kind in ["sum", "max", "min", "prod"] + ["mean"] * ("float" in dtype) + ["amax"] * (not OLD):
        yield m.op(f"reduce_{kind}", x, **attrs)
    yield from (m.op(f"reduce_{kind}", m.feed(shape, "bool"), **attrs) for kind in ("all", "any"))
    flat = {} if OLD else {"flatten": m.flip(0.2), "keepdims": m.flip(), "dtype": m.choice([2, 3])}
    yield from (m.op(kind, x, axis=m.axis(rank), **flat) for kind in ("arg_max", "arg_min"))
    # 2.6 copies a tensor of one element, even for an exclusive sum.
    yield m.op("cumsum", x, axis=m.axis(rank), reverse=m.flip(), exclusive=m.flip() and shape[0] in (2, 3, 4))
    if not OLD:
        yield m.op("cumprod", x, dim=m.axis(rank))
        yield from m.op(m.choice(["cummax", "cummin"]), {"x": x}, "out indices", axis=m.axis(rank))


@recipe
def norms(m):
    shape = m.shape(2, 4)
    x, y, rank = m.feed(shape), m.feed(shape), len(shape)
    orders = [1.0, 2.0, 3.0] + [0.0, np.inf, -np.inf] * (not OLD)
    yield from (m.op("mean", x), m.op("l1_norm", x), m.op("squared_l2_norm", x))
    yield m.op("p_norm", x, porder=m.choice(orders), axis=m.axis(rank), keepdim=m.flip())
    yield m.op("frobenius_norm", x, dim=[0, 1], keep_dim=m.flip(), reduce_all=rank == 2)
    yield m.op("dist", {"X": x, "Y": y}, p=m.choice(orders))
    if not OLD:
        yield m.op("logsumexp", x, axis=[m.axis(rank)], keepdim=m.flip())
        yield m.op("log_softmax", m.op("scale", x, scale=m.choice([1.0, 30.0])), axis=m.axis(rank))


@recipe
def matmul(m):
    lead, (rows, inner, cols) = [m.batch(), *m.shape(0, 1)] * m.flip(0.7), m.shape(3, 3)
    flips, v2 = [m.flip(), m.flip()], not OLD and m.flip()
    a, b = [*lead, *[rows, inner][:: -1 if flips[0] else 1]], [inner, cols][:: -1 if flips[1] else 1]
    b = [*(partner(m, lead) if v2 and lead else lead * m.flip()), *b]
    if m.flip(0.2):
        b, flips[1] = [inner], False
    inputs = {"X": m.feed(a), "Y": m.feed(b) if any(isinstance(n, tuple) for n in b) else m.weight(*b)}
    if v2:
        return m.op("matmul_v2", inputs, trans_x=flips[0], trans_y=flips[1])
    return m.op("matmul", inputs, transpose_X=flips[0], transpose_Y=flips[1], alpha=m.choice([1.0, 0.5]))


@recipe
def products(m):
    rows = m.size()
    x, y, w = m.feed([rows, 3]), m.feed([rows, 3]), m.weight(3, 4)
    yield m.op("mul", {"X": m.feed([rows, 2, 3]), "Y": m.weight(3, 2, 2)}, x_num_col_dims=2)
    yield m.op("addmm", {"Input": m.weight(1, 4), "X": x, "Y": w}, Alpha=0.5, Beta=2.0)
    yield m.op("bilinear_tensor_product", {"X": x, "Y": y, "Weight": m.weight(2, 3, 3), "Bias": m.weight(1, 2)})
    yield from (m.op("dot", {"X": x, "Y": y}), m.op("kron", {"X": x, "Y": w}), m.op("cross", {"X": x, "Y": y}, dim=1))
    if OLD:
        yield from m.op("cos_sim", {"X": x, "Y": m.choice([y, m.weight(1, 3)])}, "Out XNorm YNorm")
    else:
        square = m.values([2, 3, 3]) + 12 * np.eye(3)
        yield m.op("inverse", {"Input": m.tensor(square, m.choice(["float32", "float64"]))}, "Output")
        yield m.op("mv", {"X": x, "Vec": m.weight(3)})


@recipe(only=2)
def einsum(m):
    sizes = {label: m.size(2, 4) for label in "abcde"}
    terms = ["".join(m.sample("abcde", m.randint(1, 4))) for _ in range(m.randint(1, 2))]
    used = sorted(set("".join(terms)))
    lead, dots = ([m.size()], "...") if m.flip(0.3) else ([], "")
    equation = ",".join(dots + term for term in terms) + "->" + dots + "".join(m.sample(used, m.randint(1, len(used))))
    operands = [m.feed([*lead, *(sizes[label] for label in term)]) for term in terms]
    slots = f"Out InnerCache*{len(terms)} XShape*{len(terms)}"
    return m.op("einsum", {"Operands": operands}, slots, equation=equation)[0]


@recipe
def losses(m):
    rows = m.size()
    logits, chances, labels = m.feed([rows, 4]), m.feed([rows, 4], low=0.1, high=0.9), m.feed([rows, 1], "int64", 0, 4)
    soft, ignored = m.flip(), m.choice([-100, 1])
    target = {"Label": chances if soft else labels}
    yield m.op("cross_entropy", {"X": chances, **target}, "Y", soft_label=soft, ignore_index=ignored)
    yield m.op("cross_entropy2", {"X": chances, "Label": labels}, "Y XShape MatchX", ignore_index=ignored)[0]
    inputs = {"Logits": logits, **target}
    yield from m.op("softmax_with_cross_entropy", inputs, "Softmax Loss", soft_label=soft, ignore_index=ignored)
    yield m.op("sigmoid_cross_entropy_with_logits", {"X": logits, "Label": chances}, normalize=m.flip())
    yield m.op("bce_loss", {"X": chances, "Label": m.feed([rows, 4], low=0, high=1)})
    one, other = m.feed([rows, 1], low=0, high=1), m.feed([rows, 1], low=0, high=1)
    yield m.op("log_loss", {"Predicted": one, "Labels": other}, "Loss", epsilon=0.01)
    yield from m.op("huber_loss", {"X": one, "Y": other}, "Out Residual", delta=0.3)
    yield m.op("label_smooth", {"X": chances, "PriorDist": m.weight(1, 4) if m.flip() else None}, epsilon=0.1)
    how = m.choice(["none", "sum", "mean"])
    yield m.op("kldiv_loss", {"X": logits, "Target": chances}, "Loss", reduction=m.choice([how, "batchmean"]))
    inputs = {"X": logits, "Label": m.feed([rows], "int64", 0, 4), "Weight": m.weight(4, low=0.5) if m.flip() else None}
    yield m.op("nll_loss", inputs, "Out Total_weight", reduction=how, ignore_index=ignored)[0]
    best, guesses = m.op("top_k", m.distinct([rows, 4]), "Out Indices", k=2)
    yield from m.op("accuracy", {"Out": best, "Indices": guesses, "Label": labels}, "Accuracy Correct Total")
    if OLD:
        yield m.op("smooth_l1_loss", {"X": logits, "Y": chances}, "Out Diff", sigma=0.7)[0]
        yield m.op("squared_l2_distance", {"X": logits, "Y": chances}, "Out sub_result")[0]


@recipe
def quantise(m):
    # 1.x rounds exact halves either way, by their place in the tensor.
    x = m.feed([m.size(), 3, 4], make=lambda each: m.numpy.uniform(-4, 4, each) if OLD else m.values(each))
    bits = {"bit_length": m.choice([4, 8, 8, 16]), **({} if OLD else {"round_type": m.randint(0, 1)})}
    axis = {} if OLD else {"quant_axis": m.randint(0, 1)}
    scale = m.constant([m.choice([0.0, 1.75, 2.0, 5.3])], "float32")
    for kind in ["quantize"] + ["quantize_dequantize"] * (not OLD):
        yield from m.op(f"fake_{kind}_abs_max", x, "Out OutScale", **bits)
    kind = "quantize" if OLD else "quantize_dequantize"
    yield from m.op(f"fake_channel_wise_{kind}_abs_max", x, "Out OutScale", **bits, **axis)
    if not OLD:  # here it reads its scales from its output
        inputs = {"X": m.feed([3, 3, 2]), "Stored": m.weight(3, low=0.5, high=4)}
        yield m.op("fake_channel_wise_quantize_abs_max", inputs, "Out OutScale=Stored", **bits, **axis)[0]
    for kind in ("quantize_range", "quantize_moving_average", "quantize_dequantize_moving_average"):
        yield m.op(f"fake_{kind}_abs_max", {"X": x, "InScale": scale}, "Out OutScale=InScale", is_test=True, **bits)[0]
    yield m.op("moving_average_abs_max_scale", x, "Out OutScale", is_test=True)[0]
    yield m.op("fake_dequantize_max_abs", {"X": x, "Scale": scale}, max_range=127.0)
    yield m.op("fake_channel_wise_dequantize_max_abs", {"X": x, "Scales": [m.weight(3), scale]}, quant_bits=[8, 4])
    yield m.op("fake_channel_wise_dequantize_max_abs", {"X": m.weight(3, 3), "Scales": [m.weight(3)]}, **axis)
    codes = m.constant(m.values([3, 4], "int8", -128, 128))
    yield m.op("dequantize_abs_max", {"X": codes, "Scale": scale}, max_range=127.0)
    yield m.op("dequantize_log", {"X": codes, "Dict": m.weight(128)})


@recipe(only=2)
def quantise_linear(m):
    axis = m.randint(-1, 1)
    x, count = m.feed([3, 3, m.size(), 2][: m.choice([2, 4])]), 1 if axis < 0 else 3
    grid = {"Scale": m.weight(count, low=0.5, high=4.5), "ZeroPoint": m.constant(np.zeros(count), "float32")}
    attrs = {"quant_axis": axis, "bit_length": m.choice([4, 8]), "round_type": m.randint(0, 1)}
    y = m.op("quantize_linear", {"X": x, **grid}, "Y", only_observer=m.flip(0.1), **attrs)
    for source in (y, m.constant(m.values([3, 3], "int8", -128, 128))):
        yield m.op("dequantize_linear", {"X": source, **grid}, "Y", **attrs)
    yield y
