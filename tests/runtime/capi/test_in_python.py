"""The library in a process that already runs Python, through ctypes."""

import ctypes
import gc
import re
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref
from pathlib import Path

import numpy as np
import pytest

from cases import MODELS, assert_same_outputs, load_case
from oarlock.runtime.capi import get_include, get_library
from oarlock.runtime.compat._paddle.engine import Engine
from oarlock.runtime.cpu.model import CpuModel
from oarlock.threadpool import scope
from tests.runtime.capi.c_programs import build, write_case

SEGMENTATION = MODELS / "fluid/human_segmentation"
TYPES = {"void": None, "bool": ctypes.c_bool, "float": ctypes.c_float, "size_t": ctypes.c_size_t}
TYPES |= {"uint64_t": ctypes.c_uint64, "const char *": ctypes.c_char_p}
HEADER = Path(get_include(), "c_api.h").read_text().partition("visibility pop")[0]
PROTOTYPES = re.findall(r"^(\w[\w *]*?) ?\b(PD_\w+)\((.*?)\);", HEADER, re.MULTILINE | re.DOTALL)


def c_type(text):
    return TYPES.get(text, ctypes.c_void_p if "*" in text else ctypes.c_int)


def opened(kind=ctypes.CDLL):
    library = kind(get_library())
    for result, name, parameters in PROTOTYPES:
        function = getattr(library, name)
        function.restype = c_type(result)
        listed = [] if parameters == "void" else re.sub(r" PD_DEFAULT_\(.*?\)", "", parameters).split(",")
        function.argtypes = [c_type(re.sub(r" ?\w+$", "", parameter.strip())) for parameter in listed]
    return library


@pytest.fixture
def api():
    return opened()


@pytest.fixture
def config(api):
    handle = api.PD_NewAnalysisConfig()
    api.PD_SetModel(handle, bytes(SEGMENTATION), None)
    yield handle
    api.PD_DeleteAnalysisConfig(handle)


def check_run(api, config):
    inputs, [expected] = load_case(SEGMENTATION / "case0.npz")
    image, tensor, buf = inputs["image"], api.PD_NewPaddleTensor(), api.PD_NewPaddleBuf()
    api.PD_PaddleBufReset(buf, image.ctypes.data, image.nbytes)
    api.PD_SetPaddleTensorData(tensor, buf)
    api.PD_SetPaddleTensorShape(tensor, (ctypes.c_int * 4)(*image.shape), 4)
    output, count, length = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_size_t()
    assert api.PD_PredictorRun(config, tensor, 1, byref(output), byref(count), 1), api.PD_GetLastError()
    data = ctypes.string_at(api.PD_PeekPaddleTensorData(output, byref(length)), length.value)
    assert_same_outputs([np.frombuffer(data, np.float32)] * count.value, [expected.ravel()])
    api.PD_DeletePaddleTensor(output)
    api.PD_DeletePaddleTensor(tensor)
    api.PD_DeletePaddleBuf(buf)


@pytest.mark.parametrize("kind", [ctypes.CDLL, ctypes.PyDLL])
def test_threads_load_a_shared_config_once_with_or_without_the_gil(kind, config, monkeypatch):
    loaded, load = [], Engine.__init__
    monkeypatch.setattr(Engine, "__init__", lambda *arguments: loaded.append(load(*arguments)))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check_run, [opened(kind)] * 3, [config] * 3))
    assert len(loaded) == 1


def test_a_run_is_in_its_callers_scope(api, config):
    check_run(api, config)
    with scope(timeout=0, name="upload"), pytest.raises(AssertionError, match="upload has passed its timeout"):
        check_run(api, config)


def test_a_run_computes_without_the_gil(config):
    """This thread can look at the other only while it has let go of the GIL, which PyDLL never does for it."""
    api, seen, give_up = opened(ctypes.PyDLL), threading.Event(), time.monotonic() + 30

    def run_until_seen():
        while not seen.is_set() and time.monotonic() < give_up:
            check_run(api, config)

    interval, thread = sys.getswitchinterval(), threading.Thread(target=run_until_seen)
    sys.setswitchinterval(100)
    try:
        thread.start()
        while frame := sys._current_frames().get(thread.ident):
            if frame.f_code is CpuModel.run.__code__:
                seen.set()
            time.sleep(0.001)
    finally:
        sys.setswitchinterval(interval)
    assert seen.is_set()


def test_a_c_thread_keeps_one_thread_state_until_it_ends(api, config, tmp_path, monkeypatch):
    local, runs, markers, run = threading.local(), [], [], Engine.run

    def counted(*arguments):
        marker = vars(local).setdefault("marker", set())
        marker.add(len(marker))
        runs.append(len(marker))
        markers.append(weakref.ref(marker))
        return run(*arguments)

    monkeypatch.setattr(Engine, "run", counted)
    model, case = write_case(tmp_path, "fluid_ops/gather")
    api.PD_SetModel(config, bytes(model), None)
    helper = ctypes.CDLL(build("on_a_thread.c", tmp_path, "-shared", "-fPIC"))
    helper.run_on_a_thread(ctypes.c_void_p(config), bytes(case))
    assert runs == [1, 2, 3]
    assert markers[0]() is None


def test_settings_reach_the_model_which_lives_as_long_as_its_last_user(api, config, monkeypatch):
    """A leak checker cannot see this, since Python's collector points at every object."""
    engines, load = [], Engine.__init__
    monkeypatch.setattr(Engine, "__init__", lambda self, *rest: engines.append(weakref.ref(self)) or load(self, *rest))
    first = api.PD_NewPredictor(config)
    api.PD_SetCpuMathLibraryNumThreads(config, 1)
    api.PD_DeletePass(config, b"conv_bn_fuse_pass")
    second = api.PD_NewPredictor(config)
    default, changed = (engine().predictor._recipe.options for engine in engines)
    assert (default.threads, changed.threads) == (0, 1)
    assert changed.passes and changed.passes != default.passes
    api.PD_DeletePredictor(first)
    api.PD_DeletePredictor(second)
    gc.collect()
    assert [engine() is None for engine in engines] == [True, False]
    api.PD_SwitchIrOptim(config, False)
    gc.collect()
    assert engines[1]() is None


def test_ctrl_c_reaches_the_python_that_called(api, config, monkeypatch):
    monkeypatch.setattr(Engine, "__init__", lambda *arguments: signal.raise_signal(signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            api.PD_NewPredictor(config)
            time.sleep(0.01)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert api.PD_GetLastError().startswith(b"KeyboardInterrupt")


def test_every_call_survives_null_and_says_so(api):
    assert len(PROTOTYPES) > 80
    for _, name, _ in PROTOTYPES:
        function = getattr(api, name)
        if ctypes.c_void_p in function.argtypes:
            api.PD_ClearLastError()
            function(*(kind() for kind in function.argtypes))
            frees = name.startswith(("PD_Delete", "PD_Destroy")) and name != "PD_DeletePass"
            assert api.PD_GetLastError() == b"" if frees else api.PD_GetLastError().endswith(b"is null"), name


def test_a_handle_may_be_deleted_after_python_has_ended():
    script = f"""
import ctypes
api, libc = ctypes.CDLL({get_library()!r}), ctypes.CDLL(None)
api.PD_NewAnalysisConfig.restype = api.PD_NewPredictor.restype = ctypes.c_void_p
config = ctypes.c_void_p(api.PD_NewAnalysisConfig())
api.PD_SetModel(config, {bytes(MODELS / "fluid_ops/gather")!r}, None)
assert api.PD_NewPredictor(config)
libc.__cxa_atexit(api.PD_DeleteAnalysisConfig, config, None)
libc.__cxa_atexit(api.PD_NewPredictor, config, None)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_a_child_can_load_a_config_that_another_thread_was_loading():
    script = f"""
import ctypes, os, signal, threading
from oarlock.runtime.compat._paddle.engine import Engine
api, inside, forked, load = ctypes.CDLL({get_library()!r}), threading.Event(), threading.Event(), Engine.__init__
api.PD_NewAnalysisConfig.restype = api.PD_NewPredictor.restype = ctypes.c_void_p
config = ctypes.c_void_p(api.PD_NewAnalysisConfig())
api.PD_SetModel(config, {bytes(MODELS / "fluid_ops/gather")!r}, None)
Engine.__init__ = lambda *given: inside.set() or forked.wait(30) and load(*given)
threading.Thread(target=api.PD_NewPredictor, args=[config]).start()
inside.wait(30)
child = os.fork()
forked.set()
if not child:
    signal.alarm(30)
    os._exit(not api.PD_NewPredictor(config))
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
