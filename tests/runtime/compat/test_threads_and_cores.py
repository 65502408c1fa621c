"""A config's thread count caps its own predictor. SetRunMode caps the process, and chooses its cores."""

import os

import pytest

from cases import MODELS, assert_same_outputs, load_case
from oarlock.runtime.compat import fluid, inference, lite
from oarlock.runtime.compat._paddle.lite.run_mode import _cpus_for
from oarlock.runtime.cpu import model as cpu_model
from oarlock.threadpool import ThreadPool

FOLDER = MODELS / "fluid" / "human_segmentation"
needs_two_cores = pytest.mark.skipif(ThreadPool.GetInstance().num_threads < 2, reason="needs two cores")


def test_only_a_count_that_was_set_is_a_cap(resnet, monkeypatch):
    caps, program = [], cpu_model.Program
    monkeypatch.setattr(cpu_model, "Program", lambda *given: caps.append(given[-1]) or program(*given))
    native, config, cxx = fluid.NativeConfig(resnet.folder), inference.Config(resnet.folder), lite.CxxConfig()
    cxx.set_model_dir(resnet.folder)
    for each, getter, setter, create in [
        (native, "cpu_math_library_num_threads", "set_cpu_math_library_num_threads", fluid.create_paddle_predictor),
        (config, "cpu_math_library_num_threads", "set_cpu_math_library_num_threads", inference.create_predictor),
        (cxx, "threads", "set_threads", lite.create_paddle_predictor),
    ]:
        assert getattr(each, getter)() == 1
        create(each)
        for count in (1, 3):
            getattr(each, setter)(count)
            create(each)
    assert caps == [0, 1, 3] * 3


@pytest.mark.parametrize("count", [1, 2, 1000])
def test_a_cap_leaves_the_answer_alone(count):
    inputs, expected = load_case(FOLDER / "case0.npz")
    config = inference.Config(FOLDER)
    config.set_cpu_math_library_num_threads(count)
    assert_same_outputs(inference.create_predictor(config).run(list(inputs.values())), expected)


@pytest.mark.parametrize("cap", [1, 2, 0])
def test_a_capped_run_draws_no_more_threads(script, cap):
    """On a pool that is told that it has four cores. A capped loop is cut into one chunk for each thread."""
    code = """
        import os, sys
        os.sched_getaffinity = lambda pid: range(4)
        os.environ.pop("OARLOCK_NUM_THREADS", None)
        import pathlib
        read = pathlib.Path.read_bytes
        pathlib.Path.read_bytes = lambda path: b"" if path.name == "cgroup" else read(path)
        import numpy as np
        from oarlock.runtime.compat import inference
        from oarlock.threadpool import _pool
        config = inference.Config(sys.argv[1])
        if int(sys.argv[2]):
            config.set_cpu_math_library_num_threads(int(sys.argv[2]))
        predictor = inference.create_predictor(config)
        for _ in range(5):
            predictor.run([np.zeros((1, 3, 449, 581), np.float32)])
        helped = sum(row["chunks"] for row in _pool._helper_stats())
        print(_pool._CORES, helped, helped + _pool._caller_stats()["chunks"], 5 * len(predictor.explain().splitlines()))
    """
    cores, helped, chunks, steps = map(int, script(code, FOLDER, cap).split())
    assert cores == 4
    assert {1: helped == 0, 2: 0 < chunks <= 2 * 2 * steps, 0: chunks > 2 * 2 * steps}[cap]


@pytest.mark.parametrize(
    ("mode", "threads", "cpus"),
    [
        ("HIGH", 8, {2, 3, 4}),
        ("RAND_HIGH", 1, {2, 3, 4}),
        ("LOW", 8, {0, 1}),
        ("RAND_LOW", 1, {0, 1}),
        ("FULL", 3, {2, 3, 4}),
        ("FULL", 4, set()),
        ("NO_BIND", 1, set()),
    ],
)
def test_each_mode_chooses_its_cores(mode, threads, cpus):
    mode = lite.PowerMode[f"LITE_POWER_{mode}"]
    assert _cpus_for(mode, threads, {0: 400, 1: 400, 2: 870, 3: 870, 4: 1024}) == cpus
    assert _cpus_for(mode, threads, {0: 1024, 1: 1024}) == _cpus_for(mode, threads, {}) == set()


@needs_two_cores
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_the_run_mode_caps_the_pool_and_moves_its_threads(script, tmp_path, resnet):
    little, *big = sorted(os.sched_getaffinity(0))
    for cpu in (little, *big):
        (tmp_path / f"cpu{cpu}").mkdir()
        (tmp_path / f"cpu{cpu}" / "cpu_capacity").write_text("400\n" if cpu == little else "1024\n")
    code = """
        import os, sys
        from pathlib import Path
        from threadpoolctl import threadpool_info
        from oarlock.runtime.compat import lite
        from oarlock.runtime.compat._paddle.handles import Handles
        from oarlock.threadpool import Async
        from oarlock.threadpool import ThreadPool
        from oarlock.threadpool.interface import affinity
        affinity.CPU_FOLDER = Path.cwd()
        everywhere = os.sched_getaffinity(0)
        little, big = {min(everywhere)}, everywhere - {min(everywhere)}
        old = ThreadPool(1)
        assert old.Run(os.sched_getaffinity, 0).get() == everywhere
        predictor = lite.Predictor()
        predictor.Build(sys.argv[1], lite.Place(lite.TargetType.kHost), [])
        Handles.run = lambda self: running_on.append(os.sched_getaffinity(0))

        cores = ThreadPool.GetInstance().num_threads
        for mode, threads, cpus, limit in [
            ("LOW", 8, little, 1), ("HIGH", 999, big, min(cores, len(big))), ("FULL", 999, everywhere, cores),
            ("HIGH", 1, big, 1), ("NO_BIND", 1, everywhere, 1), ("NO_BIND", 2, everywhere, 2),
        ]:
            lite.DeviceInfo.Global().SetRunMode(lite.PowerMode[f"LITE_POWER_{mode}"], threads)
            running_on = []
            predictor.Run()
            with ThreadPool(1) as new:
                running_on += [submit(os.sched_getaffinity, 0).get(30) for submit in (old.Run, new.Run, Async)]
            assert running_on == [cpus] * 4, (mode, running_on)
            assert os.sched_getaffinity(0) == everywhere
            assert [info["num_threads"] for info in threadpool_info() if info["user_api"] == "oarlock"] == [limit]
        print("done")
    """
    assert script(code, resnet.folder) == "done"
