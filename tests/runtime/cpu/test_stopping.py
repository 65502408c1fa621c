"""A run that would not end for hours can be stopped, and the predictor works afterwards."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest

from builders.graphs import Builder
from cases import MODELS, assert_same_outputs, load_case
from oarlock.ops.image.pooling import pool
from oarlock.ops.image.resize import resize
from oarlock.ops.image.window import Window
from oarlock.ops.linear.matmul import matmul
from oarlock.ops.tensor.elementwise import Function, unary
from oarlock.runtime import Predictor
from oarlock.runtime.cpu._executor import RunControl
from oarlock.runtime.cpu.model import CpuModel
from oarlock.threadpool import ThreadPool, scope, trace
from oarlock.threadpool._pool import _thread_priority

pytestmark = pytest.mark.timeout(30)
FOLDER = MODELS / "paddle2" / "while_if"


@pytest.fixture
def endless():
    predictor, (inputs, expected) = Predictor(FOLDER), load_case(FOLDER / "case0.npz")
    yield predictor, inputs | {"steps": np.full_like(inputs["steps"], 2**62)}
    assert_same_outputs(predictor.run(inputs, timeout=20), expected)


def test_a_timeout_stops_a_run_no_sooner_than_asked(endless):
    predictor, inputs = endless
    start = time.monotonic()
    with pytest.raises(TimeoutError, match="timeout"):
        predictor.run(inputs, timeout=0.1)
    assert time.monotonic() - start >= 0.1


def test_submitted_runs_time_out_however_many_there_are(endless):
    predictor, inputs = endless
    for future in [predictor.submit(inputs, timeout=0.1) for _ in range(20)]:
        assert isinstance(future.exception(), TimeoutError)


def interrupt(call):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            call()
    finally:
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_stops_a_loop(endless):
    predictor, inputs = endless
    interrupt(lambda: predictor.run(inputs))


def many_steps(b):
    x = square = b.feed(np.eye(2000, dtype=np.float32))
    for _ in range(5000):
        x = b.op(matmul, x, square)
    return x


def one_step(b):
    return b.op(pool, b.input(1, 4000, 4000, 1), window=Window((2000, 2000)), kind="mean")


def one_chain(b):
    x = b.op(resize, b.input(1, 4, 8, 16), mode="nearest", mapping="asymmetric", factor=(5e8, 1.0))
    x = b.op(unary, x, function=Function("sin"))
    return b.op(pool, x, window=Window((1000, 8), (1000, 8)), kind="max", divisor="inside")


@pytest.fixture(scope="module", params=[many_steps, one_step, one_chain])
def long_run(request):
    """Without a loop, and far longer than the tests' timeout."""
    b = Builder()
    model = CpuModel(b.finish(request.param(b)))
    return lambda control=None: model.run(b.feeds, control)


def test_ctrl_c_stops_any_run(long_run):
    interrupt(long_run)


def test_a_timeout_stops_any_run(long_run):
    with pytest.raises(TimeoutError, match="the op: the run has passed its timeout"):
        long_run(RunControl(0.1))


def test_another_thread_stops_any_run(long_run):
    control = RunControl()
    threading.Timer(0.1, setattr, [control, "cancelled", True]).start()
    with pytest.raises(CancelledError, match="the op: the run was cancelled"):
        long_run(control)


def test_a_scope_stops_any_run(long_run):
    with scope(timeout=0.1), pytest.raises(TimeoutError, match="has passed its timeout"):
        long_run()
    with scope(priority="low") as request, pytest.raises(CancelledError, match="was cancelled"):
        threading.Timer(0.1, request.cancel).start()
        long_run(RunControl())
    assert _thread_priority() == "normal"


def test_a_scope_stops_its_submitted_runs_after_its_block(endless):
    predictor, inputs = endless
    with scope() as request:
        futures = [predictor.submit(inputs) for _ in range(20)]
    assert not futures[0].wait(0.05)
    request.cancel()
    ThreadPool.GetInstance().shutdown()
    assert all(future.cancelled() for future in futures)


def test_cancelling_a_runs_future_or_its_await_stops_it(endless):
    predictor, inputs = endless

    def running():
        future = predictor.submit(inputs)
        while not future.running():
            time.sleep(0.001)
        return future

    async def hang_up(future):
        async def request():
            await future

        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(request(), 0.01)

    assert (first := running()).cancel() and first.cancelled()
    asyncio.run(hang_up(second := running()))
    assert second.cancelled()
    ThreadPool.GetInstance().shutdown()  # which waits for both runs to end


def test_a_loop_that_is_cut_into_pieces_gives_the_same_bits(tmp_path):
    b, rng = Builder(), np.random.default_rng(0)
    x = b.feed(rng.standard_normal((1100, 900), np.float32))
    model = CpuModel(b.finish(b.op(matmul, x, b.feed(rng.standard_normal((900, 700), np.float32)))))
    with trace(tmp_path / "trace.json"), scope(name="request"):
        (in_scope,) = model.run(b.feeds)
    assert np.array_equal(in_scope, model.run(b.feeds)[0])
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "scope"] == ["request (normal)"]


WAITING_FOR_RUNS = """
import os, signal, sys, threading
import numpy as np
from oarlock.runtime import Predictor

signal.signal(signal.SIGINT, signal.default_int_handler)
case = np.load(sys.argv[1] + "/case0.npz")
inputs = {name[3:]: case[name] for name in case if name.startswith("in/")}
inputs["steps"][...] = 2**62
predictor = Predictor(sys.argv[1])
threading.Thread(target=predictor.run, args=[inputs]).start()
futures = [predictor.submit(inputs) for _ in range(20)]
threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
futures[0].result()
"""


def test_a_process_that_ctrl_c_ends_does_not_wait_for_its_other_threads_runs():
    done = subprocess.run([sys.executable, "-c", WAITING_FOR_RUNS, FOLDER], capture_output=True, text=True, timeout=25)
    assert "KeyboardInterrupt" in done.stderr and "the process is ending after Ctrl-C" in done.stderr


@pytest.mark.parametrize("timeout", [-1, float("nan")])
def test_a_senseless_timeout_is_refused(endless, timeout):
    predictor, inputs = endless
    with pytest.raises(ValueError, match="timeout is"):
        predictor.run(inputs, timeout=timeout)
