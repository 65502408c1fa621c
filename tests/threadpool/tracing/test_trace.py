"""trace(): what the timeline holds, and how it ends."""

import collections
import ctypes
import json
import os
import threading

import numpy as np
import pytest

from demo import MODEL
from oarlock.runtime import Predictor
from oarlock.threadpool import Async, ThreadPool, trace
from oarlock.threadpool.native._pointers import as_loop
from oarlock.threadpool.tracing import timeline

pytestmark = pytest.mark.timeout(60)

CORES = ThreadPool.GetInstance().num_threads
needs_two_cores = pytest.mark.skipif(CORES < 2, reason="needs two cores")
HOSTILE = '"}],\\ </script>\n\x1b %s é\U0001f6a3'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


def events(path, category):
    return [event for event in json.loads(path.read_bytes())["traceEvents"] if event.get("cat") == category]


def tracks(path):
    found = json.loads(path.read_bytes())["traceEvents"]
    return {event["tid"]: event["args"]["name"] for event in found if event["name"] == "thread_name"}


def loop_with_a_steal():
    """The first chunk waits for all the rest, so other lanes must take them from its share."""
    done, rest_is_done = [], threading.Event()

    def body(start, stop):
        done.append(stop - start)
        if sum(done) == 64 * CORES:
            rest_is_done.set()
        if start == 0:
            rest_is_done.wait(0.2)

    as_loop(ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)(body))(64 * CORES, 1)


@needs_two_cores
def test_loops_and_steals_are_on_their_threads_tracks(path, eventually):
    def traced():
        with trace(path):
            thread = threading.Thread(target=lambda: (loop_with_a_steal(), finished.set(), closed.wait()), name=HOSTILE)
            finished, closed = threading.Event(), threading.Event()
            thread.start()
            finished.wait()
        closed.set()
        return any(tracks(path)[event["tid"]].startswith("helper-") for event in events(path, "steal"))

    eventually(traced)
    spans = collections.defaultdict(list)
    for event in events(path, "loop"):
        spans[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert HOSTILE in {tracks(path)[track] for track in spans}
    for steal in events(path, "steal"):
        assert any(0 <= start <= steal["ts"] <= end for start, end in spans[steal["tid"]])


def test_a_models_steps_follow_one_another_inside_its_task(path):
    predictor, image = Predictor(MODEL), np.load(MODEL / "case0.npz")["in/image"]
    with trace(path):
        predictor.submit([image]).result()
    [task], steps = events(path, "task"), events(path, "step")
    assert len(steps) > 5 and any("conv2d" in step["name"] for step in steps)
    assert {step["tid"] for step in steps} == {task["tid"]}
    moments = [round(moment, 3) for step in steps for moment in (step["ts"], step["ts"] + step["dur"])]
    assert moments == sorted(moments) and task["ts"] <= moments[0] and moments[-1] <= task["ts"] + task["dur"]


@pytest.mark.parametrize(("name", "shown"), [(HOSTILE, HOSTILE), ("x" + "é" * 500, "x" + "é" * 47), ("\udc80", "?")])
def test_a_users_text_stays_text(path, name, shown):
    def task():
        pass

    task.__qualname__ = name
    with trace(path):
        Async(task).result()
    assert [event["name"] for event in events(path, "task")] == [shown]


def test_a_full_trace_keeps_its_beginning_and_warns(path, monkeypatch):
    monkeypatch.setattr(timeline, "CAPACITY", 10)
    with pytest.warns(RuntimeWarning, match="first 10 events; 15 more were dropped") as caught, trace(path):
        for fn in [int] * 10 + [str] * 15:
            Async(fn).result()
    assert [event["name"] for event in events(path, "task")] == ["int"] * 10
    assert caught[0].filename == __file__


def test_nothing_is_kept_from_outside_the_block(path):
    loop_with_a_steal()
    with trace(str(path)):
        pass
    assert [event["ph"] for event in json.loads(path.read_bytes())["traceEvents"]] == ["M"]


def test_an_error_in_the_block_still_leaves_a_whole_file(path):
    with pytest.raises(KeyboardInterrupt), trace(path):
        raise KeyboardInterrupt
    assert json.loads(path.read_bytes())["otherData"] == {"dropped": 0}


def test_a_bad_path_fails_before_the_block_and_leaves_no_trace_open(path):
    with pytest.raises(FileNotFoundError), trace(path / "missing"):
        pytest.fail("the block ran")
    with trace(path):
        pass


def test_a_second_trace_is_refused_before_it_touches_its_file(path):
    other = path.with_name("other.json")
    other.write_text("kept")
    with trace(path), pytest.raises(RuntimeError, match="already open"), trace(other):
        pass
    assert other.read_text() == "kept"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_the_file_alone_and_can_start_its_own(path):
    parent, status = os.getpid(), 1
    try:
        with trace(path):
            child = os.fork()
        if not child:
            with trace(path.with_name("child.json")):
                status = 0
    finally:
        if os.getpid() != parent:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert {event["pid"] for event in json.loads(path.read_bytes())["traceEvents"]} == {parent}
