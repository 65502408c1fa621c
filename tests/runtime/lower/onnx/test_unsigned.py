"""uint16, uint32 and uint64 give numpy's answers to the bit, or are refused by name."""

import numpy as np
import pytest
from onnx import helper

from builders.onnx_models import check, model
from oarlock.runtime import InputError, ModelError, Predictor
from oarlock.runtime.compat._paddle.engine import Engine
from oarlock.runtime.compile import Options

DTYPES = ["uint16", "uint32", "uint64"]
ANSWERS = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.floor_divide, "Mod": np.mod},
    **{"Max": np.maximum, "Min": np.minimum, "Less": np.less, "GreaterOrEqual": np.greater_equal, "Equal": np.equal},
    **{"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor},
    **{'BitShift<direction = "LEFT">': np.left_shift, 'BitShift<direction = "RIGHT">': np.right_shift},
}


def edges(dtype):
    top = int(np.iinfo(dtype).max)
    ties = [top // 2 + 1 + (top >> bits) + more for bits in (25, 54) for more in (1, 2)]
    return np.array([0, 1, 2, 3, 15, 16, 31, 32, 63, 64, top // 3, top // 2, top // 2 + 1, top - 1, top, *ties], dtype)


def answers(nodes, **tensors):
    """With the tensors fed, and with them stored."""
    ports = ", ".join(f"{x.dtype.name.replace('float32', 'float')}{list(x.shape)} {n}" for n, x in tensors.items())
    for text, weights, feeds in ((ports, {}, tensors), ("", tensors, {})):
        predictor = Predictor(model(f"({text}) => (y) {{ {nodes} }}", **weights).SerializeToString())
        (y,) = predictor.run(feeds)
        assert y.dtype == predictor.outputs[0].dtype
        yield y


def require(nodes, expected, **tensors):
    for y in answers(nodes, **tensors):
        np.testing.assert_array_equal(y, expected, nodes, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_arithmetic_on_every_pair_of_edges(dtype):
    for op, answer in ANSWERS.items():
        a, b = edges(dtype)[:, None], edges(dtype)[op in ("Div", "Mod") :]
        require(f"y = {op}(a, b)", answer(a, b), a=a, b=b)
        require(f"y = {op}(a, b)", answer(b[-6:], b[-7:-1]), a=b[-6:], b=b[-7:-1])  # short enough to pass for sizes


@pytest.mark.parametrize("dtype", DTYPES)
def test_results_wrap_before_the_next_op(dtype):
    a = edges(dtype)
    require("s = Mul(a, a)  n = BitwiseNot(a)  y = Max(s, n)", np.maximum(a * a, ~a), a=a)
    require("m = Less(a, b)  w = Where(m, a, b)  y = Concat<axis = 0>(w, a)", np.r_[np.minimum(a, ~a), a], a=a, b=~a)


@pytest.mark.parametrize("dtype", DTYPES)
def test_casts(dtype):
    a, code = edges(dtype), helper.np_dtype_to_tensor_dtype
    for other in map(np.dtype, [*DTYPES, "bool", "int8", "int32", "int64", "float16", "float32", "float64"]):
        with np.errstate(over="ignore"):
            require(f"y = Cast<to = {code(other)}>(a)", a.astype(other), a=a)
    for b in (np.int32([-1, 5, -(2**31)]), np.float32([0, 2.75, np.iinfo(dtype).max * 0.75])):
        require(f"y = Cast<to = {code(a.dtype)}>(b)", b.astype(dtype), b=b)
        require("y = CastLike(b, a)", b.astype(dtype), a=a, b=b)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_constant_that_lists_its_numbers(dtype):
    a = edges(dtype)
    require(f"y = Constant<value = {dtype}[{len(a)}] {{{', '.join(map(str, a))}}}>()", a)


def test_codes_of_16_bits_at_the_ports():
    text = "(uint16[N] q) => (y) { x = DequantizeLinear(q, s, z)  h = Mul(x, s)  y = QuantizeLinear(h, s, z) }"
    check(model(text, 21, s=np.float32(0.5), z=np.uint16(40000)), {"q": edges("uint16")}, {"q": np.uint16([])})


@pytest.mark.parametrize("node", ["ReduceSum(a)", "MatMul(a, a)", "Add(a, signed)", "Gather(signed, a)", "Pow(a, a)"])
def test_other_uses_are_refused(node):
    with pytest.raises(ModelError, match=r"unsupported types: uint32 \('a'\)"):
        Predictor(model(f"(uint32[2] a) => (y) {{ y = {node} }}", signed=[1, 2]).SerializeToString())


def test_the_paddle_interface_refuses_them(tmp_path):
    (path := tmp_path / "net.onnx").write_bytes(model("(uint32[1] a) => (y) { y = Identity(a) }").SerializeToString())
    with pytest.raises(ModelError, match="'a' holds uint32, which this interface does not support"):
        Engine((path, None), Options())


def test_a_negative_input_is_refused():
    predictor = Predictor(model("(uint32[1] a) => (y) { y = Identity(a) }").SerializeToString())
    with pytest.raises(InputError, match="expected uint32"):
        predictor.run([np.int32([-1])])
