"""Paddle Inference: configs, handles, and the inputs that Paddle lets pass."""

import re

import numpy as np
import pytest

from builders.programs import Builder
from cases import MODELS, assert_same_outputs, load_case
from manual import section
from oarlock.runtime import InputError, ModelError, Predictor
from oarlock.runtime.compat.inference import (
    Config,
    DataType,
    PredictorPool,
    create_predictor,
    get_num_bytes_of_data_type,
)


def run(predictor, inputs):
    for name, array in inputs.items():
        predictor.get_input_handle(name).copy_from_cpu(array)
    assert predictor.run() is None
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def files(folder):
    return next(folder.glob("*.pdmodel"), None) or next(folder.glob("*.json")), next(folder.glob("*.pdiparams"))


@pytest.mark.parametrize("generation", ["paddle2", "paddle3"])
def test_every_way_to_name_a_model(generation):
    folder = MODELS / generation / "two_in_two_out"
    inputs, expected = load_case(folder / "case0.npz")
    program, weights = files(folder)
    by_setters, in_memory = Config(), Config()
    by_setters.set_prog_file(str(program))
    by_setters.set_params_file(str(weights))
    data = program.read_bytes(), weights.read_bytes()
    in_memory.set_model_buffer(data[0] + b"spare", len(data[0]), data[1], len(data[1]))
    assert (in_memory.model_from_memory(), by_setters.model_from_memory()) == (True, False)
    named = [Config(str(folder)), Config(program, weights), Config(str(folder), program.stem)]
    for config in [*named, by_setters, Config(in_memory)]:
        assert_same_outputs(run(create_predictor(config), inputs), expected)


def test_a_handle_is_a_live_view_and_inputs_persist(resnet):
    predictor = create_predictor(Config(resnet.folder))
    ((name, image),) = resnet.inputs.items()
    x, y = predictor.get_input_handle(name), predictor.get_output_handle(predictor.get_output_names()[0])
    x.reshape([1])
    x.copy_from_cpu(fed := np.asfortranarray(image).copy("F"))
    fed[:] = 0
    assert (x.shape(), x.type()) == (list(image.shape), DataType.FLOAT32)
    np.testing.assert_array_equal(x.copy_to_cpu(), image)
    for _ in range(2):
        predictor.run()
        assert predictor.try_shrink_memory() == 0
        y.copy_to_cpu()[:] = 0
        assert_same_outputs([y.copy_to_cpu()], resnet.expected)
    assert (y.shape(), y.lod()) == (list(resnet.expected[0].shape), [])

    x.share_external_data(shared := np.zeros_like(image))
    shared[:] = image
    predictor.run()
    assert_same_outputs([y.copy_to_cpu()], resnet.expected)
    assert_same_outputs([tensor.numpy() for tensor in predictor.run([image])], resnet.expected)


def test_mistakes_are_named_and_leave_the_predictor_usable(resnet):
    predictor = create_predictor(Config(resnet.folder))
    ((name, image),) = resnet.inputs.items()
    with pytest.raises(InputError, match=f"unknown input 'other'; the model has '{name}'"):
        predictor.get_input_handle("other")
    with pytest.raises(RuntimeError, match="holds nothing yet"):
        predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
    with pytest.raises(InputError, match=f"'{name}' has not been fed"):
        predictor.run()
    for wrong, message in ((image.astype(np.uint8), "float32"), (image[0], "rank 4")):
        with pytest.raises(InputError, match=f"'{name}': expected {message}"):
            run(predictor, {name: wrong})
    with pytest.raises(InputError, match=f"3 channels, got 2 .axis 1 of input '{name}'"):
        run(predictor, {name: image[:, :2]})
    assert_same_outputs(run(predictor, resnet.inputs), resnet.expected)
    with pytest.raises(ValueError, match="names no model"):
        create_predictor(Config())
    with pytest.raises(ModelError, match="nothing: is missing"):
        create_predictor(Config("nothing"))
    with pytest.raises(ValueError, match="the buffer has 1 bytes"):
        Config().set_model_buffer(b"x", 2, b"", 0)


def test_sizes_need_not_be_the_declared_ones(tmp_path):
    model = Builder().feed("x", [1, 2, 4]).weight("b", np.float32([1, 2]))
    model.op("elementwise_add", {"X": "x", "Y": "b"}, {"Out": "y"}, axis=1).fetch("y")
    predictor = create_predictor(Config(model.save(tmp_path)))
    for shape in ((1, 2, 4), (1, 2, 7), (3, 2, 5), (1, 2, 4)):
        (y,) = run(predictor, {"x": np.zeros(shape, np.float32)})
        np.testing.assert_array_equal(y, np.broadcast_to(np.float32([[1], [2]]), shape), strict=True)


def test_an_undeclared_size_never_loads_another_model(tmp_path, monkeypatch):
    def save(folder, bias):
        folder.mkdir(exist_ok=True)
        model = Builder().feed("x", [1]).weight("b", np.float32([bias]))
        model.op("elementwise_add", {"X": "x", "Y": "b"}, {"Out": "y"}).fetch("y")
        model.save(folder)
        monkeypatch.chdir(folder)

    save(tmp_path / "first", 1)
    moved, overwritten = (create_predictor(Config(".")) for _ in range(2))
    save(tmp_path / "second", 2)
    assert run(moved, {"x": np.zeros(2, np.float32)})[0].tolist() == [1, 1]
    save(tmp_path / "first", 3)
    with pytest.raises(InputError, match="not of its declared size"):
        run(overwritten, {"x": np.zeros(2, np.float32)})


def test_ids_may_be_floats_and_may_lack_their_last_axis(tmp_path):
    model = Builder().feed("ids", [-1, 1], dtype="int64")
    model.op("elementwise_add", {"X": "ids", "Y": "ids"}, {"Out": "y"}).fetch("y")
    predictor = create_predictor(Config(model.save(tmp_path)))
    predictor.get_input_handle("ids").set_lod([[0, 9]])  # which nothing reads
    for ids in (np.float32([[1], [2]]), np.int32([1, 2])):
        assert run(predictor, {"ids": ids})[0].tolist() == [[2], [4]]
    with pytest.raises(InputError, match="expected int64, got float32"):
        run(predictor, {"ids": np.float32([[1.5]])})


def test_passes_can_be_switched_off_and_deleted(resnet):
    def fused(change):
        """How many convolutions, and how many dense layers, have taken in a bias."""
        config = Config(resnet.folder)
        change(config)
        predictor = create_predictor(config)
        assert_same_outputs(run(predictor, resnet.inputs), resnet.expected)
        lines = [line.partition("#")[0] for line in predictor.explain().splitlines()]
        return [sum(f"= {op}(" in line and "bias" in line for line in lines) for op in ("conv", "dense")]

    convolutions, dense = fused(lambda config: None)
    assert convolutions > 1 and dense == 1
    assert fused(lambda config: config.delete_pass("some_other_fuse_pass")) == [convolutions, 1]
    assert fused(lambda config: config.delete_pass("fc_fuse_pass")) == [convolutions, 0]
    assert fused(lambda config: config.pass_builder().delete_pass("conv_bn_fuse_pass")) == [0, 1]
    assert fused(lambda config: config.pass_builder().set_passes([])) == [0, 0]
    assert fused(lambda config: config.switch_ir_optim(False)) == [0, 0]


@pytest.mark.parametrize("library", ["mkldnn", "onednn"])
@pytest.mark.parametrize(
    ("switches", "precision"), [("", "float32"), ("bfloat16", "int16"), ("int8", "int8"), ("int8 bfloat16", "int8")]
)
def test_switches_of_precision(resnet, library, switches, precision):
    config = Config(resnet.folder)
    for switch in switches.split():
        getattr(config, f"enable_{library}_{switch}")()
    assert f"precision: {precision}" in config.summary()
    assert getattr(config, f"{library}_int8_enabled")() == (precision == "int8")
    (want,) = Predictor(resnet.folder, precision=precision).run(resnet.inputs)
    assert np.array_equal(run(create_predictor(Config(config)), resnet.inputs)[0], want)


def test_a_copy_of_a_config_is_independent():
    first = Config("a")
    second = Config(first)
    second.delete_pass("fc_fuse_pass")
    second.disable_mkldnn()
    assert (second.model_dir(), first.mkldnn_enabled(), second.mkldnn_enabled()) == ("a", True, False)
    assert "fc_fuse_pass" in first.pass_builder().all_passes()


def test_a_pool_has_predictors_with_their_own_handles(resnet):
    pool = PredictorPool(Config(resnet.folder), 2)
    assert_same_outputs(run(pool.retrieve(1), resnet.inputs), resnet.expected)
    with pytest.raises(InputError, match="has not been fed"):
        pool.retrieve(0).run()
    with pytest.raises(IndexError, match="the pool has 2"):
        pool.retrieve(2)


def test_sizes_of_data_types():
    assert [get_num_bytes_of_data_type(dtype) for dtype in DataType] == [4, 8, 4, 1, 1, 2, 1, 8, 2]


def test_every_option_without_an_effect_is_in_the_manual():
    listed = set(re.findall(r"`(\w+)`", section("paddle.md", "Options that have no effect")))
    idle = {name for name, method in vars(Config).items() if "Has no effect" in (method.__doc__ or "")}
    assert "enable_mkldnn" in idle
    assert {name.replace("onednn", "mkldnn") for name in idle} <= listed
