"""Paddle-Lite's attention OCR test, step for step, and with the outputs checked."""

from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from cases import MODELS, assert_same_outputs, load_case
from oarlock.runtime import LoDTensor
from oarlock.runtime.compat.lite import (
    LITE_POWER_HIGH,
    DataLayoutType,
    DDim,
    DeviceInfo,
    Place,
    PowerMode,
    PrecisionType,
    Predictor,
    TargetType,
)

FOLDER = MODELS / "fluid" / "ocr_attention"


@pytest.fixture(autouse=True)
def restore_run_mode():
    with threadpool_limits():
        yield
        DeviceInfo.SetRunMode(PowerMode.LITE_POWER_NO_BIND, 1)


def recognise(input_file, threads=1):
    DeviceInfo.Init()
    DeviceInfo.Global().SetRunMode(LITE_POWER_HIGH, threads)
    predictor = Predictor()
    valid_places = [
        Place(TargetType.kFPGA, PrecisionType.kFP16, DataLayoutType.kNHWC),
        Place(TargetType.kHost, PrecisionType.kFloat),
        Place(TargetType.kARM, PrecisionType.kFloat),
    ]
    predictor.Build("", str(FOLDER / "model"), str(FOLDER / "params"), valid_places)

    image = predictor.GetInput(0)
    image.Resize(DDim([1, 1, 100, 200]))
    data = image.mutable_data(np.float32)
    data[:] = 1
    data[:] = Path(input_file).read_text().split()[: image.dims().production()]

    for index in (1, 2):  # the beam search's first ids and scores
        initial = predictor.GetInput(index)
        initial.Resize(DDim([1, 1]))
        initial.mutable_data(np.float32)[:] = 0
        initial.mutable_lod()[:] = [[0, 1], [0, 1]]

    position_encoding = predictor.GetInput(3)
    position_encoding.Resize(DDim([1, 33, 10, 23]))
    planes = position_encoding.mutable_data(np.float32).reshape(33, 10, 23)
    planes[:] = 0
    for row in range(10):
        planes[row, row, :] = 1
    for column in range(23):
        planes[10 + column, :, column] = 1

    for _ in range(2):
        predictor.Run()

    out = predictor.GetOutput(0)
    numbers = out.data()[: out.dims().production()]
    Path("plate_data", input_file[9:]).write_text("".join(f"{float(number)}\n" for number in numbers))
    return predictor


@pytest.mark.parametrize("case", [0, 1, 2])
def test_attention_ocr(case, tmp_path, monkeypatch):
    inputs, expected = load_case(FOLDER / f"case{case}.npz")
    monkeypatch.chdir(tmp_path)
    for folder in ("ocr_data", "plate_data"):
        Path(folder).mkdir()
    np.savetxt("ocr_data/plate.txt", inputs["image"][0, 0], "%.9g")

    predictor = recognise("ocr_data/plate.txt")

    assert np.loadtxt("plate_data/plate.txt").tolist() == np.asarray(expected[0]).tolist()
    outputs = [LoDTensor(out.numpy(), out.lod()) for out in map(predictor.GetOutput, (0, 1))]
    assert_same_outputs(outputs, expected)
    first, second = predictor.explain().splitlines()[:2]
    assert first == "# Place(kFPGA, kFP16, kNHWC) gives way: no such target here"
    assert second.startswith("# Place(kHost, kFloat, kNCHW) picked for ")
