"""then, when_all and when_any."""

import concurrent.futures as standard
import contextvars
import gc
import threading
import weakref

import pytest

from oarlock.threadpool import Async, Future, when_all, when_any

pytestmark = pytest.mark.timeout(60)


def test_then_runs_on_a_worker_in_the_context_of_its_caller():
    variable, first = contextvars.ContextVar("variable"), Future()
    variable.set("then")
    second = first.then(lambda value: (value + 1, variable.get(), threading.get_ident()))
    variable.set("later")
    first.set_result(1)
    *seen, thread = second.result()
    assert seen == [2, "then"] and thread != threading.get_ident()
    assert first.then(str).then(len).result() == 1


def test_then_passes_on_a_failure_and_reports_its_own():
    calls = []
    assert isinstance(Async(int, "x").then(calls.append).exception(), ValueError) and not calls
    assert isinstance(Async(int).then(len).exception(), TypeError)
    with pytest.raises(TypeError, match="callable"):
        Async(int).then(3)


def test_a_cancelled_continuation_does_not_run_and_spares_its_source():
    calls, first = [], Future()
    second = first.then(calls.append)
    assert second.cancel() and standard.wait([second], timeout=0).done
    first.set_result(1)
    assert first.then(str).result() == "1" and not calls


@pytest.mark.parametrize("link", [lambda f: f.then(abs), lambda f: when_all([f]).then(sum), lambda f: when_all([f])])
@pytest.mark.parametrize("ending", ["result", "exception", "cancel"])
def test_a_long_chain_needs_no_stack(link, ending):
    first = last = Future()
    for _ in range(3000):
        last = link(last)
    error = KeyError()
    {"result": lambda: first.set_result(1), "exception": lambda: first.set_exception(error), "cancel": first.cancel}[
        ending
    ]()
    assert last.wait(50)
    assert last.cancelled() if ending == "cancel" else last.exception() is (error if ending == "exception" else None)


def test_cancelling_the_shared_pools_queue_ends_a_whole_chain(sized_script):
    code = """
        pool, started, done = ThreadPool.GetInstance(), threading.Semaphore(0), threading.Event()
        def compute():
            started.release()
            while not done.is_set():
                pass
        for _ in range(pool.num_threads):
            Async(compute)
            started.acquire()
        last = Async(done.wait)
        for _ in range(100):
            last = last.then(abs)
        pool.shutdown(wait=False, cancel_futures=True)
        done.set()
        print(last.wait(20))
    """
    assert sized_script(code) == "True"


def test_when_all_keeps_order(pool):
    late = standard.Future()
    futures = [late, *(pool.submit(abs, -i) for i in range(1, 500)), late]
    combined = when_all(iter(futures))
    pool.shutdown()
    assert not combined.done()
    late.set_result(0)
    assert combined.result() == [*range(500), 0]
    assert when_all([]).result(0) == []


def test_when_all_ends_at_the_first_trouble_and_leaves_the_rest():
    pending, cancelled = Future(), Future()
    assert isinstance(when_all([pending, Async(int, "x")]).exception(30), ValueError)
    combined = when_all([pending, cancelled])
    cancelled.cancel()
    assert combined.cancelled() and when_all([pending]).cancel() and not pending.done()


@pytest.mark.parametrize("kind", [standard.Future, Future])
def test_when_any_gives_the_first_to_end_however_it_ended(kind):
    for end in (lambda f: f.set_result(1), lambda f: f.set_exception(KeyError()), lambda f: f.cancel()):
        slow, quick = kind(), kind()
        first = when_any([slow, quick])
        assert not first.done()
        end(quick)
        slow.set_result(2)
        assert first.result(0) is quick


def test_a_long_lived_input_keeps_no_finished_combination():
    stop, done = Future(), Future()
    done.set_result(1)
    references = [weakref.ref(when_any(order)) for order in ([stop, done], [done, stop])]
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_bad_inputs_are_refused():
    with pytest.raises(ValueError, match="at least one"):
        when_any([])
    for combine in (when_all, when_any):
        with pytest.raises(TypeError, match="but got 3"):
            combine([Future(), 3])
