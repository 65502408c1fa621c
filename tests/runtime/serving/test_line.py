"""Bounds, deadlines, batches and counts. A stand-in for the model holds each run until the test lets it go."""

import concurrent.futures
import copy
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError
from types import SimpleNamespace

import numpy as np
import pytest

from builders.onnx_models import model, noise
from oarlock.runtime import InputError, MetricsCollector, Predictor
from oarlock.runtime.compat import onnxruntime
from oarlock.runtime.compat.onnxruntime.capi.onnxruntime_pybind11_state import Fail
from oarlock.runtime.cpu._executor import raise_if_stopped
from oarlock.runtime.serving._line import Line
from oarlock.threadpool import AsyncIO, Overloaded, ThreadPool, scope
from oarlock.threadpool._pool import _CORES as TURNS
from oarlock.threadpool._pool import _Bound, _thread_priority

pytestmark = pytest.mark.timeout(120)
LOOKUP = model("(int64[N, T] x) => (y) { g = Gather(w, x) y = MatMul(g, v) }", w=noise(50, 64), v=noise(64, 64))
LOOKUP = LOOKUP.SerializeToString()


def until(condition):
    while not condition():
        time.sleep(0.001)


def call(number, size=8):
    return [np.full((1, size), number)]


class Held:
    """Doubles its input, and refuses a negative one."""

    def __init__(self, bound=None, batching=False, is_steady=True):
        self.started, self.is_open, self.seconds = queue.Queue(), threading.Event(), 0
        self.line = Line(self, ["y"], is_steady, bound, (0,) if batching else None)

    def run(self, inputs, control):
        priority = scope.current().priority if scope.current() else "normal"
        run = SimpleNamespace(rows=inputs[0][:, 0].tolist(), priority=priority, end=threading.Event())
        run.thread_priority = _thread_priority()
        self.started.put(run)
        while not (self.is_open.is_set() or run.end.wait(0.002)):
            run.thread_priority = _thread_priority()
            raise_if_stopped(control)
        time.sleep(self.seconds)
        if inputs[0].min() < 0:
            raise InputError("negative")
        return [2 * inputs[0]]

    def submit(self, number, timeout=None, size=8):
        return self.line.submit(call(number, size), timeout)

    def from_thread(self, number, timeout=None):
        queued = self.total("queued")
        future = AsyncIO(self.line.run, call(number), timeout, None)
        until(lambda: self.total("queued") > queued)
        return future

    def fill(self, timeout=None):
        """Takes every turn, and returns the runs."""
        for _ in range(TURNS):
            self.submit(0, timeout)
        return [self.started.get() for _ in range(TURNS)]

    def total(self, key):
        return sum(row[key] for row in self.line.stats().values())

    def learn(self, seconds):
        self.is_open.set()
        self.seconds = seconds
        for _ in range(3):
            self.line.run(call(0), None, None)
            self.started.get()
        self.seconds = 0


@pytest.fixture
def held():
    made = []
    yield lambda *args, **options: made.append(Held(*args, **options)) or made[-1]
    for each in made:
        each.is_open.set()
        until(lambda each=each: not each.total("queued") and not each.total("running"))


def answers(futures):
    return [future.result()[0].item(0) for future in futures]


def test_a_full_line_refuses_until_there_is_room(held):
    m = held(_Bound(2, "raise"))
    m.fill()
    first, second = m.submit(1), m.from_thread(2)
    pools_own = ThreadPool.GetInstance().stats()["priorities"]["normal"]["refused"]
    for attempt in (lambda: m.submit(3), lambda: m.line.run(call(3), None, None)):
        with pytest.raises(Overloaded, match="2 runs are waiting"):
            attempt()
    assert first.cancel()
    third = m.submit(3)
    m.is_open.set()
    assert answers([second, third]) == [4, 6]
    assert (m.total("refused"), m.total("cancelled")) == (2, 1)
    assert ThreadPool.GetInstance().stats()["priorities"]["normal"]["refused"] == pools_own


def test_a_full_line_blocks_until_there_is_room_or_the_timeout(held):
    m = held(_Bound(1, "block"))
    runs = m.fill()
    first, blocked = m.submit(1), AsyncIO(m.submit, 2)
    with pytest.raises(TimeoutError):
        m.submit(3, timeout=0.05).result()
    assert not blocked.done()
    runs[0].end.set()
    second = blocked.result()
    m.is_open.set()
    assert answers([first, second]) == [2, 4] and m.total("expired") == 1


def test_runs_with_deadlines_take_their_turns_in_order(held):
    m = held()
    run, *_ = m.fill(timeout=100)
    futures = [m.submit(1, 100), m.from_thread(2, 100), m.submit(3, 100)]
    assert m.started.empty()
    run.end.set()
    for _ in futures:
        (run := m.started.get()).end.set()
    assert answers(futures) == [2, 4, 6] and run.rows == [3]


def test_other_sizes_and_priorities_and_runs_with_no_deadline_do_not_wait(held):
    m = held()
    m.fill(timeout=100)
    others = [AsyncIO(m.line.run, call(1, size=512), 100, None), AsyncIO(m.line.run, call(2), None, None)]
    with scope(100, "high"):
        others.append(m.submit(3))
    for _ in others:
        m.started.get().end.set()
    assert answers(others) == [2, 4, 6]


@pytest.mark.parametrize("is_submitted", [True, False])
def test_a_waiting_call_takes_the_priority_of_a_scope_that_waits_for_it(held, is_submitted):
    m = held()
    with scope(100, "low"):
        m.fill()
        m.submit(1)
        wanted = m.submit(2) if is_submitted else m.from_thread(2)
    with scope(priority="high"):
        waiter = AsyncIO(wanted.result)
    (run := m.started.get()).end.set()
    assert run.rows == [2] and answers([waiter]) == [4]


def test_a_model_that_may_loop_for_ever_keeps_nobody_waiting(held):
    m = held(is_steady=False)
    for _ in range(TURNS + 1):
        AsyncIO(m.line.run, call(1), 100, None)
    until(lambda: m.total("running") == TURNS + 1)


def test_a_waiting_call_ends_with_its_timeout_or_its_scope(held):
    m = held()
    m.fill(timeout=100)
    with pytest.raises(TimeoutError, match="timeout"):
        m.line.run(call(1), 0.02, None)
    assert isinstance(m.submit(1, 0.02).exception(), TimeoutError)
    until(lambda: m.total("expired") == 2)  # a waiter wakes before the call is counted out
    with scope(100) as request:
        futures = [m.submit(1), m.from_thread(1)]
    request.cancel()
    concurrent.futures.wait(futures)
    until(lambda: m.total("expired") + m.total("cancelled") == 4)
    assert all(future.cancelled() for future in futures) and m.started.empty() and m.total("cancelled") == 2


def test_terminate_ends_the_waiting_calls_that_have_those_options_and_no_others(held):
    m, session = held(), onnxruntime.InferenceSession(LOOKUP)
    session._predictor._line = m.line
    stopped, spared = onnxruntime.RunOptions(), onnxruntime.RunOptions()
    m.fill(timeout=1000)
    with scope(1000):
        *ended, other = [AsyncIO(session.run, None, {"x": call(1)[0]}, each) for each in (stopped, stopped, spared)]
    until(lambda: m.total("queued") == 3)
    stopped.terminate, spared.terminate = True, False
    for future in ended:
        with pytest.raises(Fail, match="terminate"):
            future.result(60)
    with pytest.raises(CancelledError), scope(1000):  # as if it were set just after the session's own look
        m.line.run(call(1), None, stopped._control)
    assert m.started.empty() and (m.total("queued"), m.total("cancelled")) == (1, 3)
    stopped.terminate = False
    with scope(1000):
        again = AsyncIO(session.run, None, {"x": call(2)[0]}, stopped)
    until(lambda: m.total("queued") == 2)
    m.is_open.set()
    assert answers([other, again]) == [2, 4]


def test_hopeless_work_is_not_started_and_a_wrong_forecast_heals(held):
    m = held()
    m.learn(0.4)
    with pytest.raises(InputError):  # it teaches nothing, but puts off the next retry by ten times a call's time
        m.line.run(call(-1), None, None)
    m.started.get()
    m.is_open.clear()
    AsyncIO(m.line.run, call(0, size=512), None, None)
    m.started.get()

    def submit(seconds=0.25):
        with scope(seconds):
            return m.submit(1)

    with pytest.raises(TimeoutError, match="not started"), scope(0.25):
        m.line.run(call(1), None, None)
    assert "not started" in str(submit().exception())
    assert m.started.empty() and m.total("shed") == 2
    while m.total("finished") == 3:
        future = submit(0.1)
        while not future.done():
            if not m.started.empty():
                m.started.get().end.set()
    shed = m.total("shed")
    submit().exception()
    assert m.total("shed") == shed


def test_a_forecast_fails_no_call_that_is_in_nobodys_way(held):
    m = held()
    m.learn(0.4)
    m.seconds = 0.4  # so that the forecast stays
    m.line.run(call(1), 0.2, None)
    with scope(0.2):
        m.line.run(call(1), None, None)
    assert m.started.qsize() == 2 and not m.total("shed")


def test_a_call_that_is_hopeless_when_its_turn_comes_is_shed(held):
    m = held()
    m.learn(0.6)
    m.is_open.clear()
    ahead = [m.submit(0, 100) for _ in range(TURNS)]
    for _ in ahead:
        m.started.get()
    future = m.submit(1, 0.4)
    ahead[0].cancel()
    assert isinstance(future.exception(), TimeoutError) and m.started.empty()


@pytest.mark.parametrize("size", [8, 512])
def test_runs_that_call_their_own_model_do_not_wait_for_each_other(size):
    everyone = threading.Barrier(TURNS)

    def run(inputs, control):
        if not inputs[0].any():
            return inputs
        everyone.wait(60)
        return AsyncIO(line.run, call(0, size), None, None).result(60) + line.submit(call(0, size), None).result(60)[1:]

    line = Line(SimpleNamespace(run=run), ["y"], False, _Bound(1, "block"), None)
    assert answers([AsyncIO(line.run, call(1), None, None) for _ in range(TURNS)]) == [0] * TURNS


@pytest.mark.parametrize("batching", [False, True])
@pytest.mark.parametrize("cancels", [False, True])
def test_the_shared_pools_shutdown_covers_submits_that_wait_behind_threads(held, batching, cancels):
    m = held(_Bound(9, "block"), batching)
    for _ in range(TURNS):
        AsyncIO(m.line.run, call(0), None, None)
        m.started.get()
    futures = [m.submit(1), m.submit(2)]
    if not cancels:
        threading.Timer(0.1, m.is_open.set).start()
    ThreadPool.GetInstance().shutdown(cancel_futures=cancels)
    assert all(future.done() and future.cancelled() == cancels for future in futures)


def test_runs_into_bound_outputs_are_counted():
    predictor, y = Predictor(LOOKUP, max_queued=1), np.empty((1, 3, 64), np.float32)
    assert predictor._run_into([np.zeros((1, 3), np.int64)], None, [y])[0] is y
    assert predictor.stats()["priorities"]["normal"]["finished"] == 1


def test_a_call_that_would_probably_be_late_gives_way(held):
    m = held()
    m.learn(0)
    m.seconds = 1.5
    m.line.run(call(0), None, None)
    m.started.get()
    m.seconds = 0
    m.is_open.clear()
    run, *_ = m.fill(timeout=100)
    m.submit(1, 1.5), m.submit(2, 100)
    run.end.set()
    assert m.started.get().rows == [2]


def test_waiting_calls_of_one_shape_join_at_their_highest_priority(held):
    m = held(batching=True)
    with scope(priority="high"):
        m.fill()
    run, *_ = m.fill()
    futures = [m.submit(1), m.submit(2, size=9), m.from_thread(3)]
    with scope(priority="high"):
        futures.append(m.submit(4))
    run.end.set()
    batch = m.started.get()
    assert (batch.rows, batch.priority) == ([1, 3, 4], "high")
    m.is_open.set()
    assert answers(futures) == [2, 4, 6, 8] and (m.total("joined"), m.total("batches")) == (3, 1)


@pytest.mark.parametrize("is_submitted", [True, False])
def test_a_batch_takes_the_priority_of_a_scope_that_waits_for_a_member(held, is_submitted):
    m = held(batching=True)
    with scope(priority="low"):
        run, *_ = m.fill()
        m.submit(-1)
        wanted = m.submit(2) if is_submitted else m.from_thread(2)
    run.end.set()
    batch = m.started.get()
    assert (batch.rows, batch.thread_priority) == ([-1, 2], "low")
    with scope(priority="high"):
        waiter = AsyncIO(wanted.result)
    until(lambda: batch.thread_priority == "high")
    batch.end.set()  # it fails. The other member then has the one free low turn, and this one must not wait for that
    alone = {run.rows[0]: run for run in (m.started.get(), m.started.get())}
    alone[2].end.set()
    assert answers([waiter]) == [4]


def test_one_members_bad_input_timeout_or_cancellation_fails_no_other(held):
    m = held(batching=True)
    run, *_ = m.fill()
    with scope() as request:
        hung_up = m.from_thread(1)
    good, cancelled, bad, late = [m.submit(2), m.from_thread(3)], m.submit(4), m.submit(-5), m.submit(6, 1)
    run.end.set()
    assert m.started.get().rows[:5] == [1, 2, 3, 4, -5]
    request.cancel()
    with pytest.raises(CancelledError):
        hung_up.result()
    assert cancelled.cancel() and isinstance(late.exception(), TimeoutError)
    m.is_open.set()
    assert answers(good) == [4, 6] and isinstance(bad.exception(), InputError)


def test_a_batch_stops_when_its_last_member_leaves(held):
    m = held(batching=True)
    run, *_ = m.fill()
    futures, other = [m.submit(1), m.submit(2)], m.submit(3, size=9)
    run.end.set()
    assert m.started.get().rows == [1, 2]
    assert all(future.cancel() for future in futures)
    m.started.get().end.set()
    assert answers([other]) == [6] and m.total("stopped") == 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_none_of_its_parents_calls(held):
    m = held(_Bound(1, "raise"), batching=True)
    m.fill()
    m.submit(1)
    if not (child := os.fork()):
        try:
            m.is_open, m.started = SimpleNamespace(is_set=lambda: True), queue.Queue()
            os._exit(int(m.total("queued") or m.submit(2).result(30)[0].item(0) != 4))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("options", [{"batching": True}, {"max_queued": 3}, {"batching": True, "max_queued": 5}, {}])
def test_a_crowd_gets_its_own_answers_and_each_call_is_counted_once(options):
    predictor, plain = Predictor(LOOKUP, **options), Predictor(LOOKUP)

    def caller(seed):
        rng = np.random.default_rng(seed)
        for _ in range(40):
            x = rng.integers(0, 50, (1, rng.integers(300, 303)))
            x[0, 0] += 99 * (is_bad := rng.random() < 0.05)
            try:
                with scope(rng.choice([None, 100, 1e-3]), rng.choice(["low", "normal", "high"])):
                    if rng.random() < 0.5:
                        [y] = predictor.run([x])
                    else:
                        future = predictor.submit([x])
                        if rng.random() < 0.2:
                            future.cancel()
                        [y] = future.result()
                assert y.tobytes() == plain.run([x])[0].tobytes()
            except InputError:
                assert is_bad
            except (TimeoutError, CancelledError):
                pass

    def total(*keys):
        return sum(row[key] for row in predictor.stats()["priorities"].values() for key in keys)

    for future in [AsyncIO(caller, seed) for seed in range(12)]:
        future.result()
    fates = "finished", "failed", "stopped", "cancelled", "expired", "shed"
    until(lambda: total(*fates) >= 480 and not total("queued", "running"))
    assert total(*fates) == 480 and total("finished")


def test_options_survive_pickles_clones_and_the_cache(tmp_path):
    Predictor(LOOKUP, cache=tmp_path)
    loads = [Predictor(LOOKUP, cache=tmp_path, batching=True, max_queued=500, when_full="raise") for _ in range(2)]
    x = np.zeros((1, 2000), np.int64)
    for predictor in (*loads, pickle.loads(pickle.dumps(loads[0]))):
        clones = [predictor, predictor.clone(), copy.deepcopy(predictor)]
        while not predictor.stats()["priorities"]["normal"]["batches"]:
            concurrent.futures.wait([clone.submit([x]) for clone in clones for _ in range(10 + TURNS)])
        assert clones[0].stats() == clones[1].stats() == clones[2].stats()


@pytest.mark.parametrize("options", [{"max_queued": 0}, {"when_full": "raise"}, {"max_queued": 1, "when_full": "drop"}])
def test_bad_bounds_are_refused(options):
    with pytest.raises(ValueError, match=r"max_queued|when_full"):
        Predictor(LOOKUP, **options)


def test_prometheus_scrapes_the_counts_under_any_label():
    from prometheus_client import CollectorRegistry, generate_latest
    from prometheus_client.parser import text_string_to_metric_families

    name, predictor, registry = 'a "b"\n\\ 船', Predictor(LOOKUP), CollectorRegistry()
    registry.register(MetricsCollector({name: predictor, "\udcff": predictor}, {"own": ThreadPool(1)}))
    with scope(priority="high"):
        predictor.run([np.zeros((1, 3), np.int64)])
    samples = [
        s for family in text_string_to_metric_families(generate_latest(registry).decode()) for s in family.samples
    ]
    own = {(s.name, s.labels.get("outcome")) for s in samples if s.labels.get("model") == name and s.value}
    assert own == {("oarlock_runs_ended_total", "finished"), ("oarlock_runs_running_seconds_total", None)}
    assert {s.labels["priority"] for s in samples if s.value} == {"high"}
    assert {s.labels["pool"] for s in samples if s.name == "oarlock_tasks_queued"} == {"own"}


@pytest.mark.parametrize("options", ["batching=True", "max_queued=100"])
def test_calls_that_still_wait_at_exit_are_run(options, tmp_path):
    (tmp_path / "model.onnx").write_bytes(LOOKUP)
    script = f"""
import os, numpy as np
from oarlock.runtime import Predictor
predictor = Predictor("model.onnx", {options})
for _ in range(50):
    predictor.submit([np.zeros((1, 20000), np.int64)]).add_done_callback(lambda f: f.result() and os.write(1, b"."))
"""
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, timeout=100)
    assert (ended.stdout, ended.stderr) == (b"." * 50, b"")


def test_submits_that_wait_behind_a_daemons_run_at_exit_are_run():
    script = """
import os, threading, time, types, numpy as np
from oarlock.runtime.serving._line import Line
from oarlock.threadpool._pool import _CORES, _Bound
started = threading.Semaphore(0)
def run(inputs, control):
    started.release()
    time.sleep(inputs[0].item())
    return inputs
line = Line(types.SimpleNamespace(run=run), ["y"], True, _Bound(9, "block"), None)
for _ in range(_CORES):
    threading.Thread(target=line.run, args=([np.array([0.5])], None, None), daemon=True).start()
    started.acquire()
line.submit([np.zeros(1)], None).add_done_callback(lambda f: f.result() and os.write(1, b"."))
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=100)
    assert (ended.stdout, ended.stderr) == (b".", b"")
