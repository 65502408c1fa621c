"""The 1.x predictor: its tensors, its configs and its two ways to run."""

import copy
import warnings

import numpy as np
import pytest

from cases import MODELS, assert_same_outputs, load_case
from oarlock.runtime import InputError, LoDTensor, ModelError
from oarlock.runtime.compat.fluid import (
    AnalysisConfig,
    NativeConfig,
    PaddleBuf,
    PaddleDType,
    PaddleTensor,
    create_paddle_predictor,
)


def native(folder, **fields):
    return create_paddle_predictor(NativeConfig(model_dir=str(folder), **fields))


def tensors(inputs):
    return [PaddleTensor(np.asarray(x), name, getattr(x, "lod", [])) for name, x in inputs.items()]


def results(outputs):
    return [LoDTensor(tensor.as_ndarray(), tensor.lod) for tensor in outputs]


def test_a_buffer_never_shrinks_and_lent_memory_never_grows():
    buffer = PaddleBuf([1, 2.5])
    buffer.Resize(4)
    assert (buffer.length(), buffer.float_data(), buffer.empty()) == (8, [1, 2.5], False)
    buffer.resize(16)
    assert buffer.int64_data() == [0, 0]
    lent = np.arange(3, dtype=np.int32)
    buffer.Reset(lent, 8)
    lent[1] = 7
    assert buffer.int32_data() == buffer.tolist("int32") == [0, 7]
    with pytest.raises(ValueError, match="lent"):
        buffer.Resize(12)
    assert PaddleBuf(0).empty() and PaddleBuf(0).float_data() == []


def test_a_tensor_copies_its_array_unless_told_not_to():
    array = np.arange(6).reshape(2, 3)
    copied, shared = PaddleTensor(array.T, "x", [[0, 3]]), PaddleTensor(array, copy=False)
    array[0, 0] = 9
    assert (copied.name, copied.shape, copied.dtype, copied.lod) == ("x", [3, 2], PaddleDType.INT64, [[0, 3]])
    assert copied.data.int64_data() == [0, 3, 1, 4, 2, 5]
    assert shared.as_ndarray()[0, 0] == 9
    shared.shape = [7]
    with pytest.raises(InputError, match=r"shape \[7\], but holds 6"):
        shared.as_ndarray()
    with pytest.raises(TypeError, match="no complex128"):
        PaddleTensor(np.zeros(1, complex))


def test_one_buffer_may_fill_several_tensors():
    buffer, first, second = PaddleBuf(), PaddleTensor(), PaddleTensor()
    for tensor, numbers in ((first, [1.0]), (second, [2.0, 3.0])):
        buffer.reset(numbers)
        tensor.data = buffer
    copy.copy(buffer).data()[:] = 0
    assert [tensor.data.float_data() for tensor in (first, second)] == [[1], [2, 3]]
    with pytest.raises(TypeError, match="expected a PaddleBuf, got ndarray"):
        first.data = np.zeros(1)


def test_inputs_match_by_position_unless_names_are_asked_for(two_in_two_out):
    model, inputs = two_in_two_out, tensors(two_in_two_out.inputs)
    by_name = native(model.folder, specify_input_name=True)
    outputs = by_name.Clone().run(inputs[::-1])
    assert_same_outputs(results(outputs), model.expected)
    assert [tensor.name for tensor in outputs] == by_name.get_output_names()
    inputs[0].name = "other"
    assert_same_outputs(results(native(model.folder).run(inputs)), model.expected)
    with pytest.raises(InputError, match="other"):
        by_name.run(inputs)


def test_a_wrong_count_is_logged_and_gives_false(resnet, caplog):
    predictor, outputs = native(resnet.folder), ["kept"]
    assert (predictor.Run([], outputs), outputs, predictor.run([])) == (False, ["kept"], [])
    assert "expected 1 input(s)" in caplog.text


def test_the_folder_wins_and_no_paths_give_no_predictor(resnet):
    assert native(resnet.folder, prog_file="nothing").get_input_names() == list(resnet.inputs)
    assert create_paddle_predictor(NativeConfig()) is None
    with pytest.raises(ModelError, match="nothing: is missing"):
        create_paddle_predictor(NativeConfig(prog_file="nothing"))


def test_lod_goes_in_and_out_in_both_forms():
    folder = MODELS / "fluid_ops" / "dynamic_rnn"
    inputs, expected = load_case(folder / "case0.npz")
    config = AnalysisConfig(str(folder))
    assert_same_outputs(results(create_paddle_predictor(config.to_native_config()).run(tensors(inputs))), expected)

    config.switch_use_feed_fetch_ops(False)
    predictor = create_paddle_predictor(config)
    for name, x in inputs.items():
        predictor.get_input_tensor(name).set_lod(getattr(x, "lod", []))
        predictor.get_input_tensor(name).copy_from_cpu(np.asarray(x))
    assert predictor.zero_copy_run() and predictor.try_shrink_memory() == 0
    handles = map(predictor.get_output_tensor, predictor.get_output_names())
    assert_same_outputs([LoDTensor(handle.copy_to_cpu(), handle.lod()) for handle in handles], expected)


def test_use_gpu_without_one_warns_once_and_runs(resnet, no_gpu):
    config = AnalysisConfig(str(resnet.folder))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        config.enable_use_gpu(100)
        predictors = [create_paddle_predictor(config), native(resnet.folder, use_gpu=True, device=3)]
    assert ["running on the CPU" in str(warning.message) for warning in caught] == [True]
    assert not config.use_gpu()
    for predictor in predictors:
        assert_same_outputs(results(predictor.run(tensors(resnet.inputs))), resnet.expected)


def test_use_gpu_selects_the_device(resnet, two_gpus):
    native(resnet.folder, use_gpu=True, device=1, fraction_of_gpu_memory=0.25)
    native(resnet.folder, use_gpu=True)
    config = AnalysisConfig(str(resnet.folder))
    config.enable_use_gpu(100, 1, AnalysisConfig.Precision.Half)
    create_paddle_predictor(config)
    config.disable_gpu()
    create_paddle_predictor(config)
    asked = [(each.device, each.fraction) for each in two_gpus]
    assert asked == [("cuda:1", 0.25), ("cuda:0", 0), ("cuda:1", 0), ("cpu", 0)]
