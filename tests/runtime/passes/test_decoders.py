"""A decoder's layers as PyTorch's exporter spells them, and near misses. All must give ONNX Runtime's answers."""

import numpy as np
import pytest

from builders.onnx_models import check, model, noise, steps


def computing(predictor):
    return [step for step in steps(predictor) if step not in ("size", "reshape")]


@pytest.mark.parametrize(("squared", "axis", "fuses"), [("x", -1, True), ("x", 1, False), ("other", -1, False)])
def test_rms_norm(squared, axis, fuses):
    text = f"""(float[N, 8, 8] x, float[N, 8, 8] other) => (y) {{
        squares = Pow({squared}, two)  mean = ReduceMean(squares, axes)  sum = Add(mean, epsilon)  root = Sqrt(sum)
        inverse = Div(one, root)  normal = Mul(x, inverse)  y = Mul(scale, normal)
    }}"""
    numbers = {"one": np.float32(1), "two": np.float32(2), "epsilon": np.float32(0.01)}
    x, other = noise(2, 3, 8, 8)
    predictor = check(model(text, axes=[axis], scale=noise(8), **numbers), {"x": x, "other": other})
    assert computing(predictor) == ["rms_norm"] if fuses else "rms_norm" not in steps(predictor)


@pytest.mark.parametrize(
    ("swapped", "tables", "fuses"),
    [("minus, a", "1, 1, T, 8", True), ("a, minus", "1, 1, T, 8", False), ("minus, b", "1, 1, T, 8", False),
     ("minus, a", "1, 1, T, 1", False), ("minus, a", "2, 1, T, 8", True)],
)  # fmt: skip
def test_rotary_positions(swapped, tables, fuses):
    text = f"""(float[1, 3, T, 8] x, float[{tables}] cos, float[{tables}] sin) => (y) {{
        a = Slice(x, zero, half, last)  b = Slice(x, half, end, last)  minus = Neg(b)
        swapped = Concat<axis = -1>({swapped})  straight = Mul(x, cos)  crossed = Mul(swapped, sin)
        y = Add(straight, crossed)
    }}"""
    cos, sin = noise(2, *map(int, tables.replace("T", "5").split(",")))
    made = model(text, zero=[0], half=[4], end=[2**63 - 1], last=[3])
    predictor = check(made, {"x": noise(1, 3, 5, 8), "cos": cos, "sin": sin})
    assert computing(predictor) == ["rotate_halves"] if fuses else "rotate_halves" not in steps(predictor)


def test_integers_are_not_rotated():
    text = """(int64[1, 3, T, 8] x, int64[1, 1, T, 4] cos, int64[1, 1, T, 4] sin) => (y) {
        a = Slice(x, zero, half, last)  b = Slice(x, half, end, last)
        ac = Mul(a, cos)  bs = Mul(b, sin)  first = Sub(ac, bs)
        bc = Mul(b, cos)  as = Mul(a, sin)  second = Add(as, bc)
        y = Concat<axis = -1>(first, second)
    }"""
    x = np.arange(120).reshape(1, 3, 5, 8)
    made = model(text, zero=[0], half=[4], end=[8], last=[3])
    check(made, {"x": x, "cos": x[:, :1, :, :4], "sin": x[:, :1, :, 4:]})


@pytest.mark.parametrize("masking", ["Identity(scores)", "Add(scores, mask)"])
def test_attention_fuses_though_its_sizes_are_read_back(masking):
    """The exporter takes the batch from the result, and the mask's length from the repeated keys."""
    repeats = "".join(
        f"""{x}_batch = Shape<end = 1>({x})  {x}_rest = Shape<start = 2>({x})
        {x}_spread = Concat<axis = 0>({x}_batch, two, three, {x}_rest)
        {x}_merged = Concat<axis = 0>({x}_batch, six, {x}_rest)
        {x}5 = Unsqueeze({x}, two)  {x}3 = Expand({x}5, {x}_spread)  {x}6 = Reshape({x}3, {x}_merged)
        """
        for x in "kv"
    )
    text = f"""(float[B, 6, T, 16] q, float[B, 2, L, 16] k, float[B, 2, L, 16] v, float[B, 1, T, M] wide)
    => (y, sizes) {{
        {repeats}
        seen = Shape<start = 2, end = 3>(k6)  mask = Slice(wide, zero, seen, three)
        turned = Transpose<perm = [0, 1, 3, 2]>(k6)  scores = MatMul(q, turned)  masked = {masking}
        weights = Softmax<axis = -1>(masked)  y = MatMul(weights, v6)  sizes = Shape<end = 3>(weights)
    }}"""
    feeds = [
        {"q": noise(batch, 6, 3, 16), "wide": noise(1, 1, 3, 30), **dict(zip("kv", noise(2, other, 2, 20, 16)))}
        for batch, other in [(2, 2), (1, 2), (2, 1)]
    ]
    plan = steps(check(model(text, zero=[0], two=[2], three=[3], six=[6]), *feeds))
    assert "attention" in plan and not {"expand", "matmul", "softmax"} & set(plan)


@pytest.mark.parametrize(("axis", "spread", "fuses"), [(2, "two, three", True), (1, "three, two", False)])
def test_repeated_heads_are_read_in_place(axis, spread, fuses):
    repeats = "".join(
        f"""{x}_batch = Shape<end = 1>({x})  {x}_rest = Shape<start = 2>({x})
        {x}_spread = Concat<axis = 0>({x}_batch, {spread}, {x}_rest)
        {x}_merged = Concat<axis = 0>({x}_batch, six, {x}_rest)
        {x}5 = Unsqueeze({x}, axis)  {x}3 = Expand({x}5, {x}_spread)  {x}6 = Reshape({x}3, {x}_merged)
        """
        for x in "kv"
    )
    text = f"""(float[B, 6, T, 16] q, float[B, 2, L, 16] k, float[B, 2, L, 16] v, float[B, 1, T, L] mask) => (y) {{
        {repeats}
        turned = Transpose<perm = [0, 1, 3, 2]>(k6)  scores = MatMul(q, turned)  masked = Add(scores, mask)
        weights = Softmax<axis = -1>(masked)  y = MatMul(weights, v6)
    }}"""
    feeds = [
        {"q": noise(2, 6, count, 16), "mask": noise(2, 1, count, seen), **dict(zip("kv", noise(2, 2, 2, seen, 16)))}
        for count, seen in [(1, 200), (9, 9)]
    ]
    predictor = check(model(text, axis=[axis], two=[2], three=[3], six=[6]), *feeds)
    assert ("group=3" in predictor.explain(), "expand" in steps(predictor)) == (fuses, not fuses)
