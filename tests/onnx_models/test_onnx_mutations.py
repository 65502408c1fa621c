"""However an ONNX file is damaged, loading it either works or raises ModelError."""

import random

import onnx
import pytest

from cases import MODELS
from oarlock.runtime import ModelError, Predictor
from oarlock.runtime.lower.onnx.op import LOWERINGS
from onnx_models.build import model, noise

AWKWARD = [0, 1, -1, 2, -2, 3, 7, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63)]
ROUNDS = 100
SMALL = model(
    """(float[N, 4, H, 6] x, int64 n) => (y, z) {
        a = Conv<pads = [1, 1, 1, 1], strides = [1, 1]>(x, w)  b = MaxPool<kernel_shape = [2, 2]>(a)
        c = Resize<mode = "cubic">(b, "", scales)  d = Pad(c, pads)  shape = Shape(d)  e = Reshape(d, shape)
        y, z = Loop(n, "", e) <body = trip(i, on, v) => (on, u, s) { u = Softmax<axis = 1>(v)  s = Cast<to = 1>(i) }>
    }""",
    w=noise(4, 4, 3, 3),
    scales=noise(4) * 0 + 2,
    pads=[0, 0, 1, 1] * 2,
)
FILES = {name: onnx.load(MODELS / "onnx_exports" / f"{name}.onnx") for name in ("resnet_script", "distilbert_dynamo")}


def flip_bytes(rng, made):
    damaged = bytearray(made.SerializeToString())
    for _ in range(rng.randint(1, 3)):
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
    return bytes(damaged)


def edit_fields(rng, made):
    """Damage that still parses, and so reaches the lowerings."""
    made = onnx.load_from_string(made.SerializeToString())
    graph = made.graph
    node, numbers = rng.choice(graph.node), rng.choices(AWKWARD, k=rng.randint(0, 4))
    edit = rng.choice(["attr", "attr", "input", "type", "type", "dims", "constant", "outputs"])
    if edit == "type":
        node.op_type = rng.choice(sorted(LOWERINGS))
        node.ClearField("attribute")
    if edit in ("attr", "type") and (names := sorted(LOWERINGS[node.op_type].attrs)):
        value = rng.choice([rng.choice(AWKWARD), numbers or [2, 2], rng.choice([0.0, -1.0, float("nan")]), "?"])
        node.attribute.append(onnx.helper.make_attribute(rng.choice(names), value))
    elif edit == "input":
        known = ["", *node.input, *(each.name for each in (*graph.input, *graph.initializer))]
        node.input[:] = rng.choices(known, k=max(len(node.input) + rng.randint(-1, 1), 0))
    elif edit == "dims":
        rng.choice(
            rng.choice(graph.input).type.tensor_type.shape.dim or [onnx.TensorShapeProto.Dimension()]
        ).dim_value = rng.choice(AWKWARD)
    elif edit == "constant":
        weight = rng.choice(graph.initializer)
        weight.CopyFrom(onnx.helper.make_tensor(weight.name, rng.choice([1, 7, 7]), [len(numbers)], numbers))
    elif edit == "outputs":
        node.output[:] = [*node.output, "extra"][: rng.randint(0, 2)]
    return made.SerializeToString()


@pytest.mark.parametrize("name", ["small", *FILES])
def test_only_model_error_is_raised(name):
    rng, made, refused = random.Random(name), FILES.get(name, SMALL), 0
    Predictor(made.SerializeToString())
    for _ in range(ROUNDS):
        for damage in (flip_bytes, edit_fields):
            try:
                Predictor(damage(rng, made))
            except ModelError:
                refused += 1
    assert refused > ROUNDS // 2
