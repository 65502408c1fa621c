"""Paddle-Lite: its tensors, and places and passes that decide what runs."""

import platform

import numpy as np
import pytest

from builders.programs import Builder
from cases import assert_same_outputs
from oarlock import runtime
from oarlock.runtime import ModelError
from oarlock.runtime.compat.lite import (
    CxxConfig,
    DataLayoutType,
    MobileConfig,
    Place,
    PrecisionType,
    Predictor,
    TargetType,
    create_paddle_predictor,
)
from oarlock.runtime.cuda.partition import Partition

HOST, X86, ARM, CUDA = map(Place, (TargetType.kHost, TargetType.kX86, TargetType.kARM, TargetType.kCUDA))
PICK = "static_kernel_pick_pass"


def built(model, places, passes=()):
    """Checks its answers too."""
    predictor = Predictor()
    predictor.Build(str(model.folder), "", "", places, passes)
    for name, array in model.inputs.items():
        predictor.GetInputByName(name).from_numpy(array)
    predictor.Run()
    assert_same_outputs([predictor.GetTensor(name).numpy() for name in predictor.GetOutputNames()], model.expected)
    return predictor


def picked(predictor):
    header = [line for line in predictor.explain().splitlines() if line.startswith("# Place")]
    return [line[2 : line.index(")") + 1] for line in header if "picked for" in line and "for 0 " not in line]


def test_the_python_interface(resnet):
    config = CxxConfig()
    config.set_model_file(str(next(resnet.folder.glob("*.pdmodel"))))
    config.set_param_file(str(next(resnet.folder.glob("*.pdiparams"))))
    config.set_valid_places([Place(TargetType.X86, PrecisionType.FP32), Place(TargetType.Host, PrecisionType.FP32)])
    predictor = create_paddle_predictor(config).Clone()
    (image,) = resnet.inputs.values()
    predictor.get_input(0).resize(image.shape)
    predictor.get_input(0).set_float_data(image.ravel().tolist())
    assert predictor.run() is None
    out = predictor.get_output(0)
    assert_same_outputs([np.float32(out.float_data()).reshape(out.shape())], resnet.expected)
    assert out.precision() == PrecisionType.FP32
    with pytest.raises(TypeError, match="holds float32, not int64"):
        out.data(np.int64)
    with pytest.raises(IndexError, match="no input 1; the model has 1"):
        predictor.get_input(1)
    with pytest.raises(RuntimeError, match="call Build first"):
        Predictor().Run()


def test_mutable_data_is_the_input_itself(resnet):
    predictor, (image,) = built(resnet, [HOST]), resnet.inputs.values()
    data = predictor.GetInput(0).mutable_data(np.float32)
    np.testing.assert_array_equal(data, image.ravel())
    data[:] = 0
    predictor.Run()
    assert not np.allclose(predictor.GetOutput(0).numpy(), resnet.expected[0])
    data[:] = image.ravel()
    predictor.Run()
    assert_same_outputs([predictor.GetOutput(0).numpy()], resnet.expected)


def test_mutable_data_of_an_output_is_the_result(resnet):
    out = built(resnet, [HOST]).GetOutput(0)
    assert_same_outputs([out.mutable_data(np.float32).reshape(out.shape()), out.numpy()], resnet.expected * 2)


@pytest.mark.parametrize(("machine", "ours"), [("x86_64", X86), ("aarch64", ARM), ("riscv64", HOST)])
def test_a_place_that_the_machine_lacks_gives_way(resnet, monkeypatch, no_gpu, machine, ours):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    lacking = [
        Place(TargetType.kFPGA, PrecisionType.kFP16, DataLayoutType.kNHWC),
        CUDA,
        Place(TargetType.kHost, PrecisionType.kFP64),
        Place(TargetType.kHost, PrecisionType.kFloat, DataLayoutType.kImageDefault),
    ]
    predictor = built(resnet, [*lacking, ARM, X86, HOST])
    assert picked(predictor) == [repr(ours)]
    assert "[GIL]" not in predictor.explain()
    with pytest.raises(ValueError, match=r"none of the valid places.*kFPGA.*no such target.*that precision"):
        built(resnet, lacking)
    with pytest.raises(ValueError, match="the list is empty"):
        built(resnet, [])


def test_the_preferred_place_comes_first(resnet):
    predictor, anywhere = Predictor(), Place(TargetType.kAny)
    predictor.Build(str(resnet.folder), preferred_place=anywhere, valid_places=[HOST, anywhere])
    assert picked(predictor) == [repr(anywhere)]
    with pytest.raises(TypeError, match="the preferred Place after the folder"):
        predictor.Build(str(resnet.folder), [HOST])


def test_a_place_for_integers_serves_no_floats(resnet):
    integers = Place(TargetType.kHost, PrecisionType.kInt64)
    assert repr(HOST) in picked(built(resnet, [integers, HOST]))
    with pytest.raises(ModelError, match=r"conv2d.*none of the places Place\(kHost, kInt64, kNCHW\) has a kernel"):
        built(resnet, [integers])


def test_a_step_in_python_runs_under_a_list_of_places(tmp_path):
    model = Builder().feed("x", [-1, 3])
    model.op("uniform_random", {}, {"Out": "noise"}, shape=[3], min=1.0, max=2.0, dtype=5)
    model.op("elementwise_add", {"X": "x", "Y": "noise"}, {"Out": "y"}).fetch("y")
    (tmp_path / "__model__").write_bytes(model.program)
    predictor = Predictor()
    predictor.Build(tmp_path, valid_places=[HOST])
    predictor.GetInput(0).from_numpy(np.zeros((2, 3), np.float32))
    predictor.Run()
    np.testing.assert_allclose(predictor.GetOutput(0).numpy(), np.full((2, 3), 1.5), atol=0.5)


def test_half_precision_comes_with_its_place_and_goes_with_it(resnet):
    def answer(*places):
        predictor = Predictor()
        predictor.Build(resnet.folder, valid_places=places)
        predictor.GetInput(0).from_numpy(*resnet.inputs.values())
        predictor.Run()
        return predictor.GetOutput(0).numpy().tolist()

    full, halved = (
        runtime.Predictor(resnet.folder, precision=name).run(resnet.inputs)[0].tolist()
        for name in ("float32", "float16")
    )
    half, fpga = (Place(target, PrecisionType.kFP16) for target in (TargetType.kHost, TargetType.kFPGA))
    assert answer(half, HOST) == answer(Place(TargetType.kHost, PrecisionType.kInt64), half) == halved != full
    assert answer(HOST, half) == answer(fpga, HOST) == full


def test_an_int8_place_is_for_the_cpu(resnet, two_gpus):
    int8, on_gpu = (Place(target, PrecisionType.kInt8) for target in (TargetType.kHost, TargetType.kCUDA))
    predictor = Predictor()
    predictor.Build(resnet.folder, valid_places=[on_gpu, int8, HOST])
    predictor.GetInput(0).from_numpy(*resnet.inputs.values())
    predictor.Run()
    assert picked(predictor) == [repr(int8)]
    (want,) = runtime.Predictor(resnet.folder, precision="int8").run(resnet.inputs)
    assert np.array_equal(predictor.GetOutput(0).numpy(), want)


def test_cuda_is_picked_in_its_turn(resnet, two_gpus):
    second, third = (Place(TargetType.kCUDA, device=number) for number in (1, 2))
    assert picked(built(resnet, [third, second, HOST])) == [repr(second)]
    assert picked(built(resnet, [HOST, CUDA])) == [repr(HOST)]
    assert picked(built(resnet, [CUDA], ["lite_fc_fuse_pass"])) == []
    assert [each.device for each in two_gpus] == ["cuda:1", "cpu", "cpu"]
    assert [bool(Partition(each.graph).on_device) for each in two_gpus[:2]] == [True, False]
    with pytest.raises(ValueError, match="must include type_target_cast_pass"):
        built(resnet, [CUDA], [PICK, "variable_place_inference_pass"])


def test_an_explicit_list_of_passes_replaces_the_default(resnet):
    def summary(*passes):
        lines = [line.partition("#")[0] for line in built(resnet, [HOST], passes).explain().splitlines()]
        fused = [any(f"= {op}(" in line and "bias" in line for line in lines) for op in ("conv", "dense")]
        return [*fused, sum("= transpose(" in line for line in lines) < 3]

    assert summary() == [True, True, True]
    assert summary(PICK) == [False, False, False]
    assert summary("lite_fc_fuse_pass", PICK, PICK) == [False, True, False]
    assert summary("type_layout_cast_pass", PICK) == [False, False, True]
    assert summary("lite_conv_bn_fuse_pass", PICK) == [True, False, True]
    with pytest.raises(ValueError, match="unknown pass 'other_pass'; expected one of lite_fc_fuse_pass"):
        summary(PICK, "other_pass")


def test_an_optimised_model_is_refused_by_name():
    config = MobileConfig()
    config.set_model_from_buffer(b"\x02\x00v2.12" + bytes(40))
    with pytest.raises(ModelError, match=r"Paddle-Lite \.nb model"):
        create_paddle_predictor(config)
