"""One runner of the race with Paddle: loads a case, checks its answers, and times a turn for each line on stdin.

Each Paddle needs its own interpreter, and 1.8 needs Python 3.7, so this file keeps to that language and to numpy.
"""

from __future__ import annotations

import json
import os
import sys
import time
from pathlib import Path
from typing import Any, Callable  # noqa: UP035

import numpy as np

from quiet import go_quiet

TURN_SECONDS = 0.15
Run = Callable[[], list]


def read_case(path: Path) -> tuple[dict[str, tuple[np.ndarray, list]], list[np.ndarray]]:
    """Each input with its LoD, and the expected outputs."""
    case, inputs = dict(np.load(path)), {}
    for key, array in case.items():
        kind, _, name = key.partition("/")
        if kind in ("in", "in_u8"):
            lod = [case[level].tolist() for level in sorted(case) if level.startswith(f"in_lod/{name}/")]
            inputs[name] = (array if kind == "in" else array.astype(np.float32) / np.float32(255), lod)
    return inputs, [case[f"out/{index}"] for index in range(sum(key.startswith("out/") for key in case))]


def load_oarlock(folder: Path, inputs: dict, setting: dict) -> tuple[str, Run]:
    from oarlock.runtime import LoDTensor, Predictor

    predictor = Predictor(folder)
    return "oarlock", lambda: predictor.run(
        {name: LoDTensor(x, lod) if lod else x for name, (x, lod) in inputs.items()}
    )


def model_files(folder: Path) -> list[str]:
    pairs = [("__model__", "__params__"), ("model", "params"), ("model.pdmodel", "model.pdiparams")]
    found = [[str(folder / name) for name in pair] for pair in pairs if (folder / pair[1]).is_file()]
    return found[0] if found else [str(folder)]


def load_paddle(folder: Path, inputs: dict, setting: dict) -> tuple[str, Run]:
    import paddle

    old = paddle.__version__.startswith("1.")
    api: Any = paddle.fluid.core if old else paddle.inference
    config = (api.AnalysisConfig if old else api.Config)(*model_files(folder))
    config.disable_gpu()
    config.disable_glog_info()
    config.switch_use_feed_fetch_ops(False)
    config.switch_ir_optim(setting["passes"])
    config.set_cpu_math_library_num_threads(setting["threads"])
    if setting["oneDNN"]:
        config.enable_mkldnn()
    elif hasattr(config, "disable_mkldnn"):
        config.disable_mkldnn()
    predictor = (api.create_paddle_predictor if old else api.create_predictor)(config)
    feeds = {name: (predictor.get_input_tensor if old else predictor.get_input_handle)(name) for name in inputs}
    fetch = predictor.get_output_tensor if old else predictor.get_output_handle
    fetches = [fetch(name) for name in predictor.get_output_names()]
    compute = predictor.zero_copy_run if old else predictor.run

    def run() -> list:
        for name, (array, lod) in inputs.items():
            feeds[name].copy_from_cpu(array)
            if lod:
                feeds[name].set_lod(lod)
        compute()
        return [handle.copy_to_cpu() for handle in fetches]

    return f"Paddle {paddle.__version__}", run


def load_native(folder: Path, inputs: dict, setting: dict) -> tuple[str, Run]:
    """The older predictor of 1.x, which runs some models that the optimising one cannot."""
    import paddle

    api, files = paddle.fluid.core, model_files(folder)
    config = api.NativeConfig()
    config.model_dir, config.prog_file, config.param_file = ["", *files] if len(files) == 2 else [*files, "", ""]
    config.specify_input_name = True
    config.set_cpu_math_library_num_threads(setting["threads"])
    predictor = api.create_paddle_predictor(config)

    def run() -> list:
        return [
            y.as_ndarray() for y in predictor.run([api.PaddleTensor(x, name, lod) for name, (x, lod) in inputs.items()])
        ]

    return f"Paddle {paddle.__version__}, native predictor", run


def load_lite(folder: Path, inputs: dict, setting: dict) -> tuple[str, Run]:
    from paddlelite import lite

    config, files, kinds = lite.CxxConfig(), model_files(folder), lite.PrecisionType
    for put, name in zip(
        [config.set_model_file, config.set_param_file] if files[1:] else [config.set_model_dir], files
    ):
        put(name)
    targets = (lite.TargetType.X86, lite.TargetType.Host)
    config.set_valid_places([lite.Place(target, kind) for target in targets for kind in (kinds.FP32, kinds.INT64)])
    config.set_threads(setting["threads"])
    predictor = lite.create_paddle_predictor(config)
    feeds, outputs = {name: predictor.get_input_by_name(name) for name in inputs}, len(predictor.get_output_names())

    def run() -> list:
        for name, (array, lod) in inputs.items():
            feeds[name].from_numpy(array)
            if lod:
                feeds[name].set_lod(lod)
        predictor.run()
        return [predictor.get_output(index).numpy().copy() for index in range(outputs)]

    return f"Paddle-Lite {predictor.get_version()}", run


LOADERS = {"oarlock": load_oarlock, "inference": load_paddle, "native": load_native, "lite": load_lite}


def seconds_a_run(run: Run) -> float:
    run()
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < TURN_SECONDS or count < 3:
        run()
        count += 1
    return (time.perf_counter() - start) / count


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Paddle logs to stdout
    runs: list[Run] = []
    for line in sys.stdin:
        request = json.loads(line)
        if isinstance(request, int):
            reply: Any = seconds_a_run(runs[request])
        else:
            case = Path(request["case"])
            inputs, expected = read_case(case)
            title, run = LOADERS[request["setting"]["kind"]](case.parent, inputs, request["setting"])
            for _ in range(2):  # some optimised predictors are right only the first time
                for got, want in zip(run() or [[]], expected):
                    np.testing.assert_allclose(np.ravel(got), want.ravel(), rtol=1e-3, atol=1e-3)
            runs.append(run)
            reply = [title, len(runs) - 1]
        go_quiet()
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main()
