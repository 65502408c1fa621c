"""A user's program with every public name in it, for `mypy --strict`. It is never run.

Each `type: ignore` marks a misuse, and strict mode fails if that error is not found.
"""

import concurrent.futures
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import assert_type

import oarlock.runtime.capi
from oarlock import runtime, threadpool
from oarlock.runtime import InputError, LoDTensor, ModelError, Predictor, cli, compat, custom_op
from oarlock.runtime.compat import fluid, inference, lite, onnxruntime
from oarlock.runtime.compat.onnxruntime.capi import onnxruntime_pybind11_state as state
from oarlock.threadpool import Async, AsyncIO, Future, TaskGroup, ThreadPool, ThreadPoolExecutor

X = np.ones((1, 3), np.float32)


def repeat(text: str, times: int = 2) -> str:
    return text * times


async def tasks() -> None:
    future = Async(repeat, "a", times=3)
    assert_type(future, Future[str])
    assert_type(await future, str)
    assert_type(future.wait(1), bool)
    assert_type(future.then(len).get(), int)
    assert_type(AsyncIO(repeat, "a").result(), str)
    assert_type(threadpool.when_all([future]).get(), list[str])
    assert_type(threadpool.when_any([future]).get(), Future[str])
    concurrent.futures.wait([future])
    with ThreadPool(2) as pool, TaskGroup(pool) as group, threadpool.blocking(), threadpool.trace(Path("run.json")):
        assert_type(pool.Run(repeat, "a"), Future[str])
        assert_type(pool.submit(repeat, "a"), Future[str])
        assert_type(group.submit(repeat, "a"), Future[str])
        assert_type(pool.map(repeat, "ab"), Iterator[str])
        assert_type(pool.RunAndGetException(repeat, "a").get(), BaseException | None)
        assert_type(pool.stats(), dict[str, Any])
    assert_type(ThreadPool.GetInstance().num_threads, int)
    with ThreadPoolExecutor(max_workers=2) as executor:
        assert_type(executor.submit(repeat, "a").result(), str)
    threadpool.parallel_for(10, lambda start, stop: stop - start, grain=2)
    assert_type(threadpool.get_include(), str)

    Async(repeat, 3)  # type: ignore[arg-type]
    pool.submit(repeat, "a", count=3)  # type: ignore[call-arg]
    future.get().bit_length()  # type: ignore[attr-defined]
    pool.num_threads = 3  # type: ignore[misc]
    threadpool.parallel_for(10, repeat)  # type: ignore[arg-type]


def service() -> None:
    assert_type(threadpool.adopt(), list[threadpool.Library])
    predictor = Predictor("model", cache=Path("cache"), batching=True, max_queued=8, when_full="raise")
    runtime.MetricsCollector({"model": predictor}, {"pool": ThreadPool(2, max_queued=8)})
    try:
        with threadpool.scope(timeout=0.2, priority="high") as request:
            predictor.submit([X])
    except threadpool.Overloaded:
        request.cancel()
    assert_type(request.cancelled, bool)

    threadpool.scope(priority="urgent")  # type: ignore[arg-type]


@custom_op("twice", inputs=["X"], outputs=["Out"])
def twice(x: NDArray[np.float32]) -> NDArray[np.float32]:
    return x + x


def models() -> None:
    try:
        predictor = Predictor(Path("model"), device="cpu", precision="float16").clone()
        (output,) = predictor.run({"x": LoDTensor(twice(X), [[0, 1]])}, timeout=1)
        assert_type(predictor.submit([output]), Future[list[Any]])
    except (ModelError, InputError):
        return
    assert_type(predictor.inputs[0].shape, tuple[int | None, ...])
    assert_type(predictor.outputs[0].lod_level, int)
    assert_type(predictor.metadata, dict[str, str])
    assert_type(predictor.explain(), str)
    assert_type(cli.main(["info"]), int)
    assert_type(oarlock.runtime.capi.get_include() + oarlock.runtime.capi.get_library(), str)

    Predictor(3)  # type: ignore[arg-type]
    predictor.run([X], 1.0)  # type: ignore[call-arg]
    predictor.predict([X])  # type: ignore[attr-defined]
    runtime.Predicter("model")  # type: ignore[attr-defined]
    twice("x")  # type: ignore[arg-type]


def paddle_inference() -> None:
    compat.install("paddle")
    config = inference.Config("model")
    config.enable_use_gpu(100, 0, inference.PrecisionType.Float32)
    config.enable_memory_optim()
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    assert_type(predictor, inference.Predictor)
    assert_type(inference.PredictorPool(config, 2).retrieve(0), inference.Predictor)
    handle = predictor.get_input_handle(predictor.get_input_names()[0])
    assert_type(handle, inference.Tensor)
    handle.copy_from_cpu(X)
    predictor.run()
    assert_type(inference.get_num_bytes_of_data_type(inference.DataType.FLOAT32), int)
    assert_type(inference.get_version() + inference.PlaceType.CPU.name, str)

    inference.create_predictor("model")  # type: ignore[arg-type]


def paddle_fluid() -> None:
    native = fluid.NativeConfig()
    native.model_dir = "model"
    assert_type(fluid.CreatePaddlePredictor(native), fluid.PaddlePredictor | None)
    if predictor := fluid.create_paddle_predictor(fluid.AnalysisConfig("model")):
        (output,) = predictor.run([fluid.PaddleTensor(X)])
        assert_type(output.data, fluid.PaddleBuf)
        assert_type(output.dtype is fluid.PaddleDType.FLOAT32, bool)
        assert_type(predictor.get_input_tensor("x"), fluid.ZeroCopyTensor)


def paddle_lite() -> None:
    config = lite.CxxConfig()
    config.set_valid_places([lite.Place(lite.TargetType.X86, lite.PrecisionType.FP32, lite.DataLayoutType.NCHW)])
    modes = [lite.LITE_POWER_FULL, lite.LITE_POWER_HIGH, lite.LITE_POWER_LOW, lite.LITE_POWER_NO_BIND]
    assert_type([*modes, lite.LITE_POWER_RAND_HIGH, lite.LITE_POWER_RAND_LOW], list[lite.PowerMode])
    lite.DeviceInfo.Global().SetRunMode(modes[0], 2)
    assert_type(lite.create_paddle_predictor(config), lite.Predictor)
    tensor = lite.CreatePaddlePredictor(lite.MobileConfig()).GetInput(0)
    assert_type(tensor, lite.Tensor)
    assert_type(tensor.dims(), lite.DDim)

    config.set_threads("2")  # type: ignore[arg-type]


def onnx_runtime() -> None:
    options, run = onnxruntime.SessionOptions(), onnxruntime.RunOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = onnxruntime.ExecutionMode.ORT_SEQUENTIAL
    options.execution_order = onnxruntime.ExecutionOrder.DEFAULT
    options.log_severity_level = run.log_severity_level = 3
    onnxruntime.set_default_logger_severity(3)
    onnxruntime.set_default_logger_verbosity(0)
    onnxruntime.enable_telemetry_events()
    onnxruntime.disable_telemetry_events()
    assert_type([*onnxruntime.get_all_providers(), onnxruntime.get_device()], list[str])
    assert_type([onnxruntime.version, onnxruntime.package_name, onnxruntime.cuda_version], list[str])
    assert_type([onnxruntime.get_version_string(), onnxruntime.get_build_info()], list[str])
    assert_type(onnxruntime.has_collective_ops(), bool)
    onnxruntime.preload_dlls(cudnn=False)
    try:
        session = onnxruntime.InferenceSession("model.onnx", options, onnxruntime.get_available_providers())
        session.run(None, {"x": X}, run)
    except (state.NoModel, state.ModelLoaded, state.NotFound, state.EngineError):
        return
    except (state.NoSuchFile, state.InvalidProtobuf, state.InvalidGraph, state.InvalidArgument):
        return
    except (state.Fail, state.EPFail, state.NotImplemented, state.RuntimeException):
        return
    assert_type(session.get_inputs(), list[onnxruntime.NodeArg])
    assert_type(session.get_modelmeta(), onnxruntime.ModelMetadata)
    value, binding = onnxruntime.OrtValue.ortvalue_from_numpy(X), onnxruntime.IOBinding(session)
    assert_type(session.run_with_ort_values(None, {"x": value}), list[onnxruntime.OrtValue])
    binding.bind_input("x", "cpu", 0, np.float32, value.shape(), value.data_ptr())
    binding.bind_output("y")
    session.run_with_iobinding(binding, run)
    assert_type(session.io_binding().get_outputs(), list[onnxruntime.OrtValue])

    options.intra_op_num_threads = "2"  # type: ignore[assignment]
