"""ThreadPoolExecutor's guarantees, beside the standard class, and then CPython's own tests of that class."""

import asyncio
import concurrent.futures as standard
import contextvars
import importlib.util
import inspect
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from oarlock.threadpool import Future, ThreadPoolExecutor

pytestmark = pytest.mark.timeout(60)


@pytest.fixture(params=[standard.ThreadPoolExecutor, ThreadPoolExecutor], ids=["standard", "ours"])
def kind(request):
    return request.param


def test_64_tasks_pass_a_64_party_barrier(kind):
    barrier = threading.Barrier(64)
    with kind(64) as executor:
        for _ in range(3):  # on new threads, and then on sleeping ones
            assert sorted(executor.map(barrier.wait, [30] * 64)) == list(range(64))


def test_max_workers_holds_while_tasks_block_and_submitters_race(kind):
    barrier = threading.Barrier(8)

    def task():
        time.sleep(0.03)
        return threading.get_ident()

    with kind(2) as executor, standard.ThreadPoolExecutor(8) as submitters:
        threads = submitters.map(lambda _: (barrier.wait(30), executor.submit(task).result())[1], range(8))
        assert len(set(threads)) <= 2


def test_tasks_start_in_order_even_when_a_task_submits_them(kind):
    order = []
    with kind(1) as executor:
        executor.submit(lambda: [executor.submit(order.append, i) for i in range(1000)]).result()
    assert order == list(range(1000))


def test_an_awaited_task_runs_on_another_of_its_threads(kind):
    with kind(2, "crew") as executor:
        outer = executor.submit(
            lambda: [threading.current_thread(), executor.submit(threading.current_thread).result()]
        )
        assert sorted(thread.name for thread in outer.result()) == ["crew_0", "crew_1"]


def test_a_context_belongs_to_the_thread(kind):
    variable = contextvars.ContextVar("variable")
    with kind(1, initializer=variable.set, initargs=("initializer",)) as executor:
        variable.set("submitter")
        assert executor.submit(variable.get).result() == "initializer"
        executor.submit(variable.set, "task")
        assert executor.submit(variable.get).result() == "task"


def test_a_failed_initializer_breaks_it(kind):
    go = threading.Event()
    with kind(1, initializer=lambda: go.wait() and sys.exit()) as executor:
        queued = executor.submit(int)
        go.set()
        assert isinstance(queued.exception(), standard.thread.BrokenThreadPool)
        with pytest.raises(standard.thread.BrokenThreadPool):
            executor.submit(int)


def test_shutdown_cancels_what_is_queued(kind):
    started, go = threading.Event(), threading.Event()
    with kind(1) as executor:
        running = executor.submit(lambda: (started.set(), go.wait(30))[1])
        queued = [executor.submit(int) for _ in range(5)]
        started.wait()
        assert executor._work_queue.qsize() == 5
        executor.shutdown(wait=False, cancel_futures=True)
        go.set()
    assert running.result(0) and all(future.cancelled() for future in queued)


def test_a_subclass_sees_every_submission(kind):
    class Doubling(kind):
        def submit(self, fn, /, *args):
            return super().submit(fn, *args * 2)

    with Doubling(2) as executor:
        assert list(executor.map(pow, [2, 3])) == [4, 27]


def test_it_can_be_asyncios_default_executor():
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(thread_name_prefix="ours"))
        return await asyncio.to_thread(threading.current_thread)

    thread = asyncio.run(main())
    assert thread.name == "ours_0" and not thread.is_alive()


def test_it_has_the_standard_signature():
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values() if p.name != "ctxkwargs"]

    for method in ("__init__", "submit", "shutdown"):
        assert parameters(getattr(ThreadPoolExecutor, method)) == parameters(
            getattr(standard.ThreadPoolExecutor, method)
        )


def test_system_exit_in_a_callback_kills_no_thread(caplog):
    go = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(go.wait)
        future.add_done_callback(sys.exit)
        go.set()
        assert isinstance(future, Future) and executor.submit(int, "1").result(30) == 1
    assert "exception calling callback" in caplog.text


def test_a_task_is_withdrawn_if_its_thread_cannot_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    ran = []
    with ThreadPoolExecutor(1) as executor:
        with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="can't start"):
            patch.setattr(threading.Thread, "start", refuse)
            executor.submit(ran.append, 1)
        executor.submit(ran.append, 2)
    assert ran == [2]


def has_cpython_tests():
    return importlib.util.find_spec("test") and importlib.util.find_spec("test.test_concurrent_futures")


@pytest.mark.timeout(400)
@pytest.mark.skipif(not has_cpython_tests(), reason="this Python was installed without test.test_concurrent_futures")
def test_cpythons_own_tests(tmp_path):
    runner = Path(__file__).with_name("cpython_suite.py")
    done = subprocess.run([sys.executable, runner], cwd=tmp_path, capture_output=True, text=True, timeout=390)
    assert done.returncode == 0, done.stdout + done.stderr
