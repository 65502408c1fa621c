"""Paddle-Lite's step RNN test, step for step, and with the output checked."""

import time

import numpy as np
import pytest

from cases import MODELS, load_case
from oarlock.runtime.compat.lite import DDim, Place, PrecisionType, Predictor, TargetType

FOLDER = MODELS / "fluid" / "step_rnn"
PASSES = [
    "static_kernel_pick_pass",
    "variable_place_inference_pass",
    "type_target_cast_pass",
    "variable_place_inference_pass",
    "io_copy_kernel_pick_pass",
    "variable_place_inference_pass",
    "runtime_context_assign_pass",
]
TARGET_NAMES = [
    "item_type_id",
    "mthid_id",
    "source_id_id",
    "layout_id",
    "mark_id",
    "category_id",
    "subcategory_id",
    "score_segment_id",
    "item_attention_id",
    "queue_num_id",
    "micro_video_id",
    "vertical_type_id",
]


@pytest.mark.parametrize("passes", [PASSES, ["lite_fc_fuse_pass", *PASSES]], ids=["as written", "with fc fused"])
@pytest.mark.parametrize(("warmup", "repeats"), [(0, 1), (3, 20)])
def test_step_rnn(passes, warmup, repeats):
    predictor = Predictor()
    valid_places = [
        Place(TargetType.kHost, PrecisionType.kFloat),
        Place(TargetType.kX86, PrecisionType.kInt64),
        Place(TargetType.kX86, PrecisionType.kFloat),
    ]
    predictor.Build(str(FOLDER), Place(TargetType.kX86, PrecisionType.kFloat), valid_places, passes)

    for i in range(len(TARGET_NAMES)):
        input_tensor = predictor.GetInput(i)
        size = 5 if i in (6, 8) else 1
        input_tensor.Resize(DDim([size, 1]))
        input_tensor.raw_tensor().set_lod([[0, size]])
        data = input_tensor.mutable_data(np.int64)
        for j in range(size):
            data[j] = 1

    for _ in range(warmup):
        predictor.Run()
    start = time.perf_counter()
    for _ in range(repeats):
        predictor.Run()
    average = (time.perf_counter() - start) / repeats * 1e3
    print("================== Speed Report ===================")
    print(f"Model: {FOLDER.name}, warmup: {warmup}, repeats: {repeats}, spend {average:.3f} ms in average.")

    out = predictor.GetOutput(0)
    assert out.dims().size() == 2
    assert (out.dims()[0], out.dims()[1]) == (1, 2)
    _, (expected,) = load_case(FOLDER / "case0.npz")
    np.testing.assert_allclose(out.data(np.float32), np.ravel(expected), rtol=0, atol=1e-6)
    assert predictor.GetInputNames() == TARGET_NAMES
