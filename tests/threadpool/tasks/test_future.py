"""Future, beside the standard one and with the standard library's tools."""

import asyncio
import concurrent.futures as standard
import contextlib
import gc
import sys
import threading
import traceback
import weakref

import pytest

from oarlock.threadpool import Async, Future

pytestmark = pytest.mark.timeout(60)


class Thing:
    pass


def fail():
    raise KeyError("lost")


@pytest.mark.parametrize("kind", [standard.Future, Future])
def test_a_bare_future_goes_through_the_standard_states(kind):
    future, seen = kind(), []
    future.add_done_callback(seen.append)
    assert not (future.done() or future.running() or future.cancelled())
    assert future.set_running_or_notify_cancel()
    assert future.running() and not future.cancel() and not seen
    future.set_result(3)
    assert (future.result(), future.exception(), seen) == (3, None, [future])
    assert "finished returned int" in repr(future)
    with pytest.raises(standard.InvalidStateError):
        future.set_exception(ValueError())

    future = kind()
    assert future.cancel() and future.cancel() and future.done()
    assert not standard.wait([future], timeout=0).done
    assert not future.set_running_or_notify_cancel()
    assert standard.wait([future], timeout=0).done


def test_an_exception_keeps_its_traceback():
    future = Async(fail)
    assert future.wait()
    with pytest.raises(KeyError, match="lost") as caught:
        future.get()
    assert caught.value is future.exception()
    assert traceback.extract_tb(caught.tb)[-1].name == "fail"


@pytest.mark.parametrize("timeout", [-1, 0, 0.01])
def test_a_timeout_leaves_the_task_to_run(occupied, timeout):
    pool, release = occupied
    future = pool.submit(int, "2")
    assert not future.wait(timeout)
    for method in (future.result, future.get, future.exception):
        with pytest.raises(standard.TimeoutError):
            method(timeout)
    release.set()
    assert future.result(float("inf")) == 2


def test_cancelling_wakes_every_waiter_and_frees_the_arguments(occupied, eventually):
    pool, release = occupied
    argument, ran, woken = Thing(), [], []
    reference, future = weakref.ref(argument), pool.submit(ran.append, argument)
    del argument
    waits = [future.wait, future.wait, lambda: standard.wait([future])]
    for wait in waits:
        threading.Thread(target=lambda wait=wait: woken.append(wait())).start()
    eventually(lambda: future._waiters)
    assert future.cancel() and reference() is None
    eventually(lambda: len(woken) == 3)
    with pytest.raises(standard.CancelledError):
        future.result()
    release.set()
    pool.shutdown()
    assert not ran


def test_a_finished_future_holds_its_result_and_nothing_else(single, eventually):
    argument = Thing()
    reference, future = weakref.ref(argument), single.submit(lambda _: Thing(), argument)
    del argument
    result = weakref.ref(future.result())
    assert reference() is None and result() is not None
    del future
    eventually(lambda: (gc.collect(), result())[1] is None)  # with no GIL, a sleeping thread frees nothing unaided


def test_callbacks_run_in_order_past_one_that_raises(occupied, caplog):
    (pool, release), calls = occupied, []
    future = pool.submit(int)
    for callback in (lambda _: calls.append(1), lambda _: fail(), lambda _: calls.append(2)):
        future.add_done_callback(callback)
    release.set()
    pool.shutdown()
    future.add_done_callback(lambda _: calls.append(3))
    assert calls == [1, 2, 3]
    assert "lost" in caplog.text


def test_wait_and_as_completed_take_ours_among_standard_ones():
    never = standard.Future()
    failing = Async(fail)
    assert isinstance(failing, standard.Future)
    assert standard.wait([never, failing], return_when=standard.FIRST_EXCEPTION) == ({failing}, {never})
    for _ in range(100):  # the lock is made while the tasks are finishing
        futures = [Async(abs, -i) for i in range(20)]
        assert sorted(future.result() for future in standard.as_completed(futures)) == list(range(20))


def test_asyncio_can_await_it(single):
    async def main():
        with pytest.raises(KeyError):
            await asyncio.wrap_future(Async(fail))
        return await asyncio.get_running_loop().run_in_executor(single, pow, 2, 5)

    assert asyncio.run(main()) == 32


def test_a_signal_interrupts_a_wait(script):
    code = """
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        go = threading.Event()
        future = Async(go.wait)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            future.result()
        except KeyboardInterrupt:
            go.set()
        print(future.result())
    """
    assert script(code) == "True"


def test_an_exception_that_nobody_reads_is_logged_once(script):
    code = """
        import gc, logging
        logging.basicConfig(stream=sys.stdout)
        def fail(name):
            raise KeyError(name.upper())

        with ThreadPool(1) as pool:
            pool.submit(fail, "dropped")
            pool.submit(fail, "awaited").wait()
            pool.submit(fail, "read").exception()
            pool.RunAndGetException(fail, "returned")
            pool.submit(fail, "chained").then(print)
            pool.map(fail, ["mapped"])
            kept = pool.submit(fail, "kept")
        with ThreadPoolExecutor(1) as executor:
            executor.submit(fail, "standard")
        del kept
        gc.collect()
    """
    log = script(code)
    logged = sorted(line.split("'")[1] for line in log.splitlines() if line.startswith("KeyError"))
    assert logged == ["AWAITED", "CHAINED", "DROPPED", "KEPT", "MAPPED"]
    assert log.count("in fail") == 5


@pytest.mark.parametrize("through", ["result", "attribute", "exception"])
def test_a_cycle_through_a_future_is_collected(single, eventually, through):
    def task(box):
        if through == "exception":
            raise KeyError(box)
        return box if through == "result" else None

    box = Thing()
    box.future = single.submit(task, box)
    if through == "attribute":
        box.future.box = box
    box.future.exception()
    reference = weakref.ref(box)
    del box
    eventually(lambda: (gc.collect(), reference())[1] is None)


def test_it_takes_attributes_like_the_standard_one():
    future = Async(int)
    future.label = "first"
    assert vars(future) == {"label": "first"}
    del future.label
    assert not vars(future)


def test_it_is_awaitable(pool):
    async def main():
        go = threading.Event()
        pending = pool.submit(go.wait, 30)
        asyncio.get_running_loop().call_soon(go.set)  # runs only if the await yields to the loop
        assert await pending and await pending
        with pytest.raises(KeyError, match="lost"):
            await pool.submit(fail)
        with pytest.raises(RuntimeError, match="StopIteration"):
            await pool.submit(next, iter(()))
        return await asyncio.gather(*(pool.submit(abs, -i) for i in range(100)))

    assert asyncio.run(main()) == list(range(100))


def test_cancellation_crosses_an_await_both_ways(occupied):
    pool, _ = occupied

    async def main():
        timed_out, cancelled = pool.submit(int), pool.submit(int)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(timed_out, 0.01)
        asyncio.get_running_loop().call_soon(cancelled.cancel)
        with pytest.raises(asyncio.CancelledError):
            await cancelled
        return timed_out.cancelled()

    assert asyncio.run(main())


@pytest.mark.parametrize("debug", [False, True])
def test_asyncio_wait_wakes_times_out_and_leaves_nothing_behind(debug):
    async def main():
        go, never = threading.Event(), Future()
        first, failing = Async(go.wait, 30), Async(lambda: (go.wait(30), fail()))
        assert [len(part) for part in await asyncio.wait([first, failing], timeout=0.01)] == [0, 2]
        asyncio.get_running_loop().call_later(0.01, go.set)
        done, _ = await asyncio.wait([first, never], return_when=asyncio.FIRST_COMPLETED)
        assert done.pop().result() is True
        done, _ = await asyncio.wait([failing, never], return_when=asyncio.FIRST_EXCEPTION)
        assert isinstance(done.pop().exception(), KeyError)
        assert sys.version_info < (3, 11) or not never._done_callbacks  # 3.10 wraps each in a task that lives on
        threading.Timer(0.01, never.cancel).start()
        mixed = [never, first, asyncio.ensure_future(asyncio.sleep(0)), *(Async(abs, i) for i in range(200))]
        assert [len(part) for part in await asyncio.wait(mixed)] == [203, 0]

    asyncio.run(main(), debug=debug)


def test_the_rest_of_asyncio_takes_it_too():
    def slowly(value):
        return Async(lambda: (threading.Event().wait(0.01), value)[1])

    async def main():
        assert sorted([await next_one for next_one in asyncio.as_completed([slowly(1), slowly(2)])]) == [1, 2]
        assert await asyncio.shield(slowly(3)) + await asyncio.wait_for(slowly(4), 30) == 7

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(main())
        assert loop.run_until_complete(slowly(5)) == 5


def test_a_callback_can_be_taken_back():
    future, seen = Future(), []
    for callback in (seen.append, seen.append, lambda _: seen.append("kept")):
        future.add_done_callback(callback)
    assert future.remove_done_callback(seen.append) == 2
    future.set_result(1)
    assert seen == ["kept"]


@pytest.mark.parametrize(
    "wait",
    [
        "standard.wait([Async(go.wait)])",
        "next(standard.as_completed([Async(go.wait)]))",
        "when_any([Async(go.wait)]).result()",
        "next(ThreadPool(1).map(go.wait, [None]))",
        "(pool := ThreadPool(1)).submit(go.wait), pool.shutdown()",
        "(pool := ThreadPoolExecutor(1)).submit(go.wait), pool.shutdown()",
    ],
)
def test_a_signal_interrupts_every_other_wait(script, wait):
    code = f"""
        import concurrent.futures as standard, signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        go = threading.Event()
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
        go.set()
    """
    assert script(code) == "interrupted"
