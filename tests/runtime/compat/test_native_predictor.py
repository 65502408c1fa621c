"""Paddle's multi-thread test of its native predictor, step for step, and with the outputs checked."""


import numpy as np
import pytest

from cases import MODELS, assert_same_outputs, load_case
from oarlock.runtime.compat.fluid import CreatePaddlePredictor, NativeConfig, PaddleDType, PaddleTensor
from tests.runtime.compat.threads import run_threads

FOLDER = MODELS / "fluid" / "human_segmentation"
SHAPE = [1, 3, 449, 581]
REPEAT = 10


def get_config():
    config = NativeConfig()
    config.prog_file = str(FOLDER / "__model__")
    config.param_file = str(FOLDER / "__params__")
    config.fraction_of_gpu_memory = 0.0
    config.use_gpu = True
    config.device = 0
    return config


def prepare_inputs():
    tensor = PaddleTensor()
    tensor.shape = SHAPE
    tensor.data.Resize(4 * int(np.prod(SHAPE)))
    tensor.data.data().view(np.float32)[:] = 0
    tensor.dtype = PaddleDType.FLOAT32
    return [tensor]


@pytest.mark.filterwarnings("ignore:use_gpu needs CuPy")
@pytest.mark.parametrize("num_threads", [1, 5])
def test_each_thread_runs_its_own_predictor_on_shared_inputs(num_threads):
    config, inputs = get_config(), prepare_inputs()
    predictors = [CreatePaddlePredictor(config) for _ in range(num_threads)]
    _, expected = load_case(FOLDER / "case1.npz")
    passed = []

    def work(predictor):
        outputs = [PaddleTensor()]
        for _ in range(REPEAT):
            assert predictor.Run(inputs, outputs) is True
            assert len(outputs) == 1
            assert_same_outputs([outputs[0].as_ndarray()], expected)
            passed.append(True)

    run_threads(work, predictors)
    assert len(passed) == num_threads * REPEAT
