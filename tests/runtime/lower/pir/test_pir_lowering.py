"""What recorded cases can't show of PIR: its plans, its older forms, its messages, and damaged programs."""

import json
import random
import re

import numpy as np
import pytest

from builders.pir_programs import Builder, tensor
from cases import MODELS
from oarlock.runtime import InputError, ModelError, Predictor, custom_op
from oarlock.runtime.load import load_graph
from oarlock.runtime.lower.paddle.op import CUSTOM, LOWERINGS
from oarlock.runtime.lower.pir.program import supported_ops
from oarlock.runtime.lower.pir.spellings import SPELLINGS

X = np.array([[1, -2], [3, -4]], "float32")


def run(model, *inputs):
    return [y.tolist() for y in Predictor(model.program, model.params).run(list(inputs))]


@pytest.mark.parametrize(
    "name", ["mobilenet_v3", "resnet", "shufflenet_v2", "transformer_encoder", "two_in_two_out", "unet"]
)
def test_same_plan_as_paddle_2(name):
    old, new = (re.sub("#.*", "", Predictor(MODELS / folder / name).explain()) for folder in ("paddle2", "paddle3"))
    assert old == new


def test_an_overwritten_operand_changes_for_later_readers_only():
    model = Builder()
    x = model.data("x", [2, 2])
    before = model.op("1.assign", x)
    model.op("1.relu_", model.op("1.add_", x, x))
    given = X.copy()
    assert run(model.fetch(before, x), given) == [X.tolist(), [[2, 0], [6, 0]]]
    assert np.array_equal(given, X)


def test_lists_are_packed_and_unpacked():
    model = Builder()
    x = model.data("x", [2, 2])
    pair = model.op("0.combine", x, model.op("1.relu", x), gives=[{"#": "0.t_vec", "D": [tensor([2, 2])] * 2}])
    assert run(model.fetch(model.op("0.slice", pair, index=1)), X) == [[[1, 0], [3, 0]]]
    model.op("0.slice", pair, index=2)
    with pytest.raises(ModelError, match=r"builtin\.slice %\d+: its operands and results do not fit"):
        run(model, X)


def test_select_input():
    model = Builder()
    x = model.data("x", [2, 2])
    model.fetch(model.op("1.select_input", model.data("mask", [1], "int32"), x, model.op("1.relu", x)))
    assert [run(model, X, np.array([mask], "int32"))[0][0] for mask in (0, 1)] == [[1, -2], [1, 0]]


def test_forms_from_before_the_first_release():
    """Dropout's rate was an attribute, inputs were feed ops, and reshaping ops had a second result."""
    model = Builder(version=1)
    y, x = (model.op("1.feed", gives=[tensor([2, 2])], name=name, col=col) for name, col in (("y", 1), ("x", 0)))
    dropped = model.op("1.dropout", model.op("1.subtract", x, y), 0, p=0.5, is_test=True, mode="downgrade_in_infer")
    flat = model.op("1.flatten", dropped, gives=[tensor([4]), tensor([0, 2, 2])], start_axis=0, stop_axis=1)
    assert run(model.fetch(flat), X, -X) == [[1, -2, 3, -4]]
    with pytest.raises(ModelError, match=r"result 1 of pd_op\.flatten, which is not supported"):
        run(model.fetch(flat + 1), X, X)


def test_ops_that_only_gpu_builds_export():
    model = Builder()
    x, factors = model.data("x", [2, 2]), model.weight("factors", np.array([1, 2], "float32"))
    image, taps = model.weight("image", X.reshape(1, 2, 2, 1)), model.weight("taps", X.reshape(2, 1, 2, 1))
    normalised = model.op("1.rms_norm", x, factors, normalized_shape=[2], epsilon=0.0)
    outputs = run(model.fetch(normalised, model.op("1.depthwise_conv2d_bias", image, taps, factors, groups=2)), X)
    np.testing.assert_allclose(outputs[0], X / np.sqrt([[2.5], [12.5]]) * [1, 2], rtol=1e-6)
    assert outputs[1] == [[[[6]], [[27]]]]


def test_a_failed_run_names_the_op():
    model = Builder()
    model.fetch(model.op("1.embedding", model.data("ids", [-1], "int64"), model.weight("table", X), padding_idx=-1))
    with pytest.raises(InputError, match=r"pd_op\.embedding %3: index 2 is outside"):
        run(model, np.array([2]))


def test_a_refused_attribute_has_its_own_name():
    model = Builder()
    model.fetch(model.op("1.dropout", model.data("x", [2]), p=0.5, is_test=True, mode="sideways"))
    with pytest.raises(ModelError, match=r"pd_op\.dropout %2: attribute mode='sideways' is not supported"):
        run(model)


def test_custom_op():
    model = Builder()
    x = model.data("x", [2, 2])
    low = model.op("3.bounds", x, model.op("1.relu", x), gives=[tensor([2, 2]), tensor([2, 2])], margin=0.5)
    model.fetch(low + 1, low)
    try:
        custom_op("bounds", inputs=["A", "B"], outputs=["Low", "High"])(lambda a, b, margin: (a - margin, b + margin))
        assert run(model, X) == [[[1.5, 0.5], [3.5, 0.5]], (X - 0.5).tolist()]
    finally:
        del CUSTOM["bounds"]


def _nodes(item):
    if isinstance(item, dict | list):
        for key in item if isinstance(item, dict) else range(len(item)):
            yield item, key
            yield from _nodes(item[key])


@pytest.mark.parametrize("path", sorted(MODELS.glob("paddle3*/*/model.json")), ids=lambda path: path.parent.name)
def test_damage_raises_only_model_error(path):
    rng, document = random.Random(path.parent.name), json.loads(path.read_bytes())
    weights = path.with_suffix(".pdiparams")
    params = weights.read_bytes() if weights.exists() else b""
    places = [(owner, key) for owner, key in _nodes(document) if key in ("#", "%", "D", "I", "O", "regions", "args")]
    names = [f"1.{name.removeprefix('pd_op.')}" for name in supported_ops()]
    refused, rounds = 0, max(6, min(20, 200_000 // path.stat().st_size))
    for _ in range(rounds):
        owner, key = rng.choice(places)
        kept = owner[key]
        owner[key] = rng.choice([None, 0, -1, 3, 2**31, 2**70, 1e300, [], [[]], {}, "", rng.choice(names)])
        try:
            load_graph(json.dumps(document).encode(), params)
        except ModelError:
            refused += 1
        owner[key] = kept
    assert refused


def test_every_spelling_reaches_a_lowering():
    assert {spelling.type for spelling in SPELLINGS.values()} <= LOWERINGS.keys()
    assert {"pd_op.conv2d", "pd_op.while", "builtin.combine"} < set(supported_ops())
