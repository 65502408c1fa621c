"""A run cuts its work and its scratch for the cores that it can get, and gives the same bits however many those are.

The pool's size is fixed for a process's life, so each larger machine is this file run in a process of its own.
"""

import hashlib
import json
import sys
from functools import cache

import numpy as np
import pytest

from builders.graphs import Builder
from oarlock.ops.base._isa import chosen
from oarlock.ops.image.conv import conv
from oarlock.ops.image.window import Window
from oarlock.ops.linear.epilogue import Epilogue
from oarlock.ops.linear.matmul import matmul
from oarlock.runtime.cpu._executor import Program
from oarlock.runtime.cpu.plan import Plan
from oarlock.runtime.cpu.profile import RECORD_LENGTH, _Record
from oarlock.runtime.lower.foreign import call
from processes import run_python
from tests.ops.harness import ALL_OPS, case_graph
from tests.ops.random_cases import DRAWN_OPS, draw_cases
from tests.threadpool.native.test_native import LANES, permits_held

CACHE_BYTES = 200_000
MACHINES = (2, 16, 256)


def profiled(b, threads=0, lanes=0):
    """A digest of the outputs, and each field of the steps' records."""
    plan = Plan(b.graph, chosen())
    records = np.zeros((len(plan.steps), RECORD_LENGTH))
    outputs = Program(plan, chosen(), threads, lanes, CACHE_BYTES).run(b.feeds, records)
    digest = hashlib.sha256(b"".join(output.tobytes() for output in outputs)).hexdigest()
    return {"bits": digest, **dict(zip(_Record._fields, records.T.tolist()))}


def network():
    """A chain that bands suit, then kernels that have scratch for each lane."""
    b = Builder()
    x = b.conv(b.conv(b.conv(b.input(1, 160, 40, 8), 32, 1), 32, groups=32), 8, 1)
    x = b.conv(b.conv(b.conv(x, 48, stride=(2, 2)), 48), 64, stride=(2, 2))
    b.finish(b.op(matmul, b.reshape(x, [-1, 64]), b.input(64, 200)))
    return b


def freed_midway():
    """The permits that others hold come free between two products."""
    b = Builder()
    with permits_held(LANES - 1) as stop:

        def release(x):
            stop.set()
            while profiled(network())["lanes"][0] < LANES:
                pass
            return x

        x = b.op(matmul, b.input(100, 64), b.input(64, 64))
        (x,) = call(b, release, [x], [(np.float32, (100, 64))])
        b.finish(b.op(matmul, x, b.input(64, 64)))
        return profiled(b)


def observe():
    b = network()
    seen = {"idle": profiled(b), "capped": [profiled(b, threads) for threads in (1, 2, 3, 7) for _ in range(5)]}
    with permits_held(LANES - 1):
        seen["loaded"] = profiled(b)
        large = Builder()
        large.finish(large.op(matmul, large.input(2048, 2), large.input(2, 1024)))
        seen["large"] = profiled(large)
    with permits_held(min(LANES - 1, 3)):
        seen["shared"] = [profiled(b) for _ in range(10)]
    return seen | {"freed": freed_midway(), "cores": LANES}


@cache
def on_machine(cores):
    program = f"import os, runpy; os.sched_getaffinity = lambda _: range({cores}); "
    program += f"runpy.run_path({__file__!r}, None, '__main__')"
    seen = json.loads(run_python("-c", program, cwd=None, path=sys.path, OARLOCK_NUM_THREADS="").stdout)
    if seen["cores"] != cores:
        pytest.skip("a cgroup limits the cores")
    return seen


@pytest.mark.parametrize("cores", MACHINES)
def test_the_bits_are_the_same_on_any_machine_under_any_load(cores):
    seen = on_machine(cores)
    runs = [seen["idle"], seen["loaded"], *seen["capped"], *seen["shared"]]
    assert {run["bits"] for run in runs} == {profiled(network(), threads=1)["bits"]}


@pytest.mark.parametrize("cores", MACHINES)
def test_a_run_on_a_loaded_machine_has_the_scratch_and_the_bands_of_a_small_one(cores):
    loaded, small = on_machine(cores)["loaded"], on_machine(2)["loaded"]
    assert max(loaded["lanes"]) == 2
    assert loaded["scratch_bytes"] == small["scratch_bytes"] and np.count_nonzero(loaded["scratch_bytes"]) >= 4
    assert loaded["band_rows"] == small["band_rows"] and all(loaded["band_rows"][:3])


@pytest.mark.parametrize("cores", MACHINES)
def test_a_run_has_lanes_for_its_share_of_the_cores(cores):
    seen = on_machine(cores)
    assert max(seen["idle"]["lanes"]) == cores
    assert [max(run["lanes"]) for run in seen["capped"][::5]] == [min(threads, cores) for threads in (1, 2, 3, 7)]
    assert min(max(run["lanes"]) for run in seen["shared"]) <= max(cores // 2, 2)
    assert seen["large"]["lanes"] == [min(cores, 8)]  # its output takes 8 MB


@pytest.mark.parametrize("cores", MACHINES)
def test_a_run_takes_up_the_cores_that_come_free(cores):
    lanes = on_machine(cores)["freed"]["lanes"]
    assert (lanes[0], lanes[-1]) == (2, cores)


@pytest.mark.parametrize(
    ("image", "size", "outputs", "groups", "least"),
    [((6, 80, 480), (5, 5), 480, 480, 30), ((28, 28, 128), (1, 1), 512, 1, 64), ((20, 20, 96), (3, 3), 24, 1, 16)],
)
def test_a_small_image_is_cut_finely_enough_for_sixteen_lanes(image, size, outputs, groups, least):
    b = Builder()
    x, w = b.input(1, *image), b.weights(*size, image[2] // groups, outputs)
    b.finish(b.op(conv, x, w, window=Window(size, same=True), groups=groups, epilogue=Epilogue()))
    cut = profiled(b, threads=1, lanes=16)
    assert cut["chunks"][0] >= least * cut["loops"][0] > 0
    assert cut["bits"] == profiled(b, threads=1)["bits"]


@pytest.mark.parametrize("name", DRAWN_OPS)
def test_an_op_gives_the_same_bits_when_cut_for_many_lanes(name):
    for case in draw_cases(name, 8):
        graph, feeds = case_graph(ALL_OPS[name], case)
        plan = Plan(graph, chosen())
        outputs = {Program(plan, chosen(), 1, lanes).run(feeds)[0].tobytes() for lanes in (1, 16, 256)}
        assert len(outputs) == 1


if __name__ == "__main__":
    print(json.dumps(observe()))
