"""The products and activations that ONNX Runtime's optimiser fuses, taken apart for the passes to fuse in their way."""

from ...graph.ir import Value
from .convolution import CONV_ATTRS
from .op import OnnxOp, at_least, lowering_of, lowers
from .sizes import Tracer

# Each activation, with the attributes that its activation_params stand for.
_AFTER_CONV: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Tanh"), ()),
    **{"Clip": ("min", "max"), "HardSigmoid": ("alpha", "beta"), "LeakyRelu": ("alpha",)},
}
_AFTER_GEMM = "Relu Elu HardSigmoid LeakyRelu Selu Sigmoid Softplus Softsign Tanh ThresholdedRelu"


@lowers("com.microsoft.FusedConv", attrs=f"{CONV_ATTRS} activation activation_params")
def _conv(e: Tracer, op: OnnxOp) -> Value:
    """The fourth input is added before the activation."""
    y = op.part("Conv", 0, 1, 2)
    y = e.add(y, op.shaped(3, *e.shape(y))) if op.optional(3) else y
    names = op.choice("activation", _AFTER_CONV, "") if op.has("activation") else ()
    numbers = op.listed("activation_params", float, [])
    if len(numbers) != len(names):
        raise op.error(f"attribute activation_params must list {len(names)} number(s), got {numbers!r:.80}")
    return op.part(op.attribute("activation", str, "Identity"), y, **dict(zip(names, numbers)))


@lowers(
    "com.microsoft.FusedGemm",
    attrs="activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
)
def _gemm(e: Tracer, op: OnnxOp) -> Value:
    if not op.has("activation"):
        raise op.error("attribute activation is missing")
    kind, names = op.word("activation", _AFTER_GEMM), ("alpha", "beta", "gamma")
    attrs = {name: op.real(f"activation_{name}", 0) for name in names if op.has(f"activation_{name}")}
    if needless := attrs.keys() - lowering_of(kind).attrs:
        raise op.refuse(f"activation_{min(needless)}")
    if missing := lowering_of(kind).attrs - attrs.keys():
        raise op.error(f"attribute activation_{min(missing)} is missing")
    return op.part(kind, op.part("Gemm", 0, 1, 2), **attrs)


def _factor(e: Tracer, op: OnnxOp, index: int, side: str) -> Value | int:
    """With transBatch the rows come before the batch. A vector is its own transpose."""
    rows_first, transposed = op.flag(f"transBatch{side}"), op.flag(f"trans{side}")
    if not rows_first and not transposed:
        return index
    x = op.input(index, at_least(3 if rows_first else 1))
    order = [*range(1, x.rank - 1), 0, x.rank - 1] if rows_first else [*range(x.rank)]
    return e.transpose(x, *order[:-2], *order[-2:][:: -1 if transposed else 1])


@lowers("com.microsoft.FusedMatMul", attrs="alpha transA transB transBatchA transBatchB")
def _matmul(e: Tracer, op: OnnxOp) -> Value:
    y = op.part("MatMul", _factor(e, op, 0, "A"), _factor(e, op, 1, "B"))
    if y.dtype.kind != "f":
        raise op.unfit(0, "hold floats")
    return e.mul(y, op.real("alpha", 1))


def with_bias(e: Tracer, op: OnnxOp, x: Value, index: int) -> Value:
    """x plus that input, if there is one: a number for each index of the last axis."""
    return e.add(x, op.shaped(index, e.size(x, x.rank - 1))) if op.optional(index) else x


@lowers("com.microsoft.Gelu")
def _gelu(e: Tracer, op: OnnxOp) -> Value:
    return e.unary("gelu", op.input())


@lowers("com.microsoft.BiasGelu")
def _biased_gelu(e: Tracer, op: OnnxOp) -> Value:
    x = op.input(rank=at_least(1))
    return e.unary("gelu", e.add(x, op.shaped(1, e.size(x, x.rank - 1))))


@lowers("com.microsoft.FastGelu")
def _fast_gelu(e: Tracer, op: OnnxOp) -> Value:
    return e.unary("gelu_tanh", with_bias(e, op, op.input(rank=at_least(1)), 1))


@lowers("com.microsoft.QuickGelu", attrs="alpha")
def _quick_gelu(e: Tracer, op: OnnxOp) -> Value:
    return e.unary("swish", op.input(), op.real("alpha", 1.702))
