"""compat.install(), each time in a fresh process."""

INSTALL = """
        import sys, pytest
        from oarlock.runtime import compat
        from oarlock.runtime.compat import fluid, inference, lite
"""


def test_it_wins_over_an_installed_paddle_and_never_happens_on_import(script, tmp_path):
    for name in ("__init__", "optimizer"):
        (tmp_path / "paddle").mkdir(exist_ok=True)
        (tmp_path / "paddle" / f"{name}.py").write_text("raise SystemExit('the real one')")
    code = """
        assert not {"paddle", "paddlelite"} & set(sys.modules)
        compat.install()
        import paddle, paddle.inference, paddle.fluid.core, paddlelite.lite
        from paddle.fluid.core import AnalysisConfig
        compat.install()
        assert paddle is sys.modules["paddle"]
        for ours, theirs in ((fluid, paddle.fluid.core), (inference, paddle.inference), (lite, paddlelite.lite)):
            assert all(getattr(ours, name) is getattr(theirs, name) for name in ours.__all__)
        for statement in [
            "import paddle.optimizer", "from paddle import jit", "from paddle.fluid import layers", "paddle.matmul",
            "paddle.nn.Linear", "paddle.io.DataLoader([])", "paddle.fluid.Executor(paddle.CPUPlace()).run()",
            "paddlelite.lite.Opt", "import paddle.static.nn",
        ]:
            with pytest.raises(Exception, match="is outside inference"):
                exec(statement)
        print(hasattr(paddle, "optimizer"))
    """
    assert script(INSTALL + code) == "False"


def test_it_refuses_once_paddle_is_imported(script, tmp_path):
    (tmp_path / "paddle.py").touch()
    code = """
        import paddle
        with pytest.raises(RuntimeError, match="paddle is already imported"):
            compat.install()
        print("paddlelite" in sys.modules)
    """
    assert script(INSTALL + code) == "False"


def test_it_replaces_only_the_packages_that_are_named(script, tmp_path):
    for name in ("onnxruntime", "paddlelite"):
        (tmp_path / f"{name}.py").write_text("is_real = True")
    code = """
        import onnxruntime
        with pytest.raises(RuntimeError, match="onnxruntime is already imported.*only the other packages"):
            compat.install()
        with pytest.raises(ValueError, match="unknown package 'torch'; expected one of paddle, "):
            compat.install("paddle", "torch")
        assert "paddle" not in sys.modules
        compat.install("paddle")
        import onnxruntime, paddlelite, paddle.inference
        print(onnxruntime.is_real, paddlelite.is_real, paddle.inference.Config is inference.Config)
    """
    assert script(INSTALL + code) == "True True True"


def test_the_odds_and_ends_that_clients_call(script, resnet):
    code = """
        import importlib.util, numpy as np
        compat._gpu.count_gpus = lambda: 0
        compat.install()
        import paddle, paddle.distributed as dist
        from paddle.io import Dataset
        from paddle.nn import functional
        class Own(Dataset): ...
        assert importlib.util.find_spec("paddle") and paddle.__version__ >= "3.0.0" and dist.get_rank() == 0
        assert not (paddle.is_compiled_with_cuda() or paddle.is_compiled_with_rocm())
        assert not paddle.device.is_compiled_with_custom_device("npu")
        paddle.enable_static()
        paddle.device.set_device("cpu")
        assert paddle.get_device() == paddle.device.get_device() == "cpu"
        with pytest.raises(ValueError, match="no device 'gpu:0'"):
            paddle.set_device("gpu:0")
        assert paddle.to_tensor([0.5]).dtype == np.float32 and not isinstance(np.zeros(1), paddle.Tensor)
        case = np.load(sys.argv[1] + "/case0.npz")
        predictor = paddle.inference.create_predictor(paddle.inference.Config(sys.argv[1]))
        (y,) = predictor.run([paddle.to_tensor(case["in_u8/image"] / 255, "float32")])
        print(isinstance(y, paddle.Tensor), np.allclose(y.numpy(), case["out/0"], atol=1e-4))
    """
    assert script(INSTALL + code, resnet.folder) == "True True"


def test_what_libraries_ask_before_they_import(script):
    code = """
        import importlib, importlib.metadata as metadata, importlib.util, inspect, os, pkgutil
        compat.install()
        for package in ("onnxruntime", "paddle", "paddlelite"):
            name = "paddlepaddle" if package == "paddle" else package
            module, spec = importlib.import_module(package), importlib.util.find_spec(package)
            assert spec is module.__spec__ and os.path.isfile(spec.origin) and spec.origin == inspect.getfile(module)
            assert module.__path__ == [os.path.dirname(module.__file__)]
            assert not list(pkgutil.iter_modules(module.__path__))
            assert metadata.version(name) == metadata.distribution(name.upper()).version == module.__version__
            assert name in metadata.packages_distributions()[package]
            assert importlib.util.find_spec(f"{package}.training") is None and importlib.reload(module) is module
        with pytest.raises(metadata.PackageNotFoundError):
            metadata.version("onnxruntime-training")
        import onnxruntime
        onnxruntime.preload_dlls(directory="")
        assert onnxruntime.get_build_info().startswith("ORT Build Info")
        assert importlib.util.find_spec("paddle.inference")
        print(onnxruntime.get_version_string())
    """
    assert script(INSTALL + code) == "1.32.0"
