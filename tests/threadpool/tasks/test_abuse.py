"""The pool under random use, storms of interrupts, and exits in the middle of work."""

import concurrent.futures
import contextlib
import random
import threading

import pytest

from oarlock.threadpool import Future, ThreadPool, ThreadPoolExecutor

pytestmark = pytest.mark.timeout(600)

USES = [Future.cancel, Future.wait, Future.done, repr, lambda f: f.wait(1e-5), lambda f: concurrent.futures.wait([f])]


def random_mix(pool, seed):
    ran, accepted = [], []
    nests = isinstance(pool, ThreadPool)  # a task that waits would deadlock an executor, as it does the standard one

    def churn(name, outside):
        choice = random.Random(f"{seed} {name}")
        for i in range(400):
            try:
                future = pool.submit(ran.append, (name, i))
            except RuntimeError as error:
                assert "after shutdown" in str(error)
                return
            accepted.append((future, (name, i)))
            other, _ = choice.choice(accepted[-8:])
            choice.choice(USES)(other)
            if outside and choice.random() < 0.001:
                pool.shutdown(wait=choice.random() < 0.5, cancel_futures=choice.random() < 0.5)

    insiders = [pool.submit(churn, name, False) for name in "abc" if nests]
    with concurrent.futures.ThreadPoolExecutor(3) as outsiders:
        list(outsiders.map(churn, "xyz", [True] * 3))
    pool.shutdown()
    for insider in insiders:
        with contextlib.suppress(concurrent.futures.CancelledError):
            insider.result(0)
    assert all(future.done() for future, _ in accepted), seed
    assert sorted(ran) == sorted(key for future, key in accepted if not future.cancelled()), seed


@pytest.mark.parametrize("kind", [ThreadPool, ThreadPoolExecutor])
@pytest.mark.parametrize("size", [1, 3])
def test_every_accepted_task_that_is_not_cancelled_runs_once(kind, size, effort):
    for seed in range(5 * effort):
        random_mix(kind(size), seed)


def test_racing_threads_agree_on_one_outcome_and_every_callback_runs_once(pool):
    calls, barrier = [], threading.Barrier(3)
    futures = [pool.submit(barrier.wait, 30)] + [pool.submit(int) for _ in range(3000)]

    def race():
        barrier.wait(30)
        return [(future.add_done_callback(calls.append), future.cancel())[1] for future in futures[1:]]

    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        first, second = threads.submit(race), threads.submit(race)
    pool.shutdown()
    assert first.result() == second.result() == [future.cancelled() for future in futures[1:]]
    assert sorted(map(id, calls)) == sorted(map(id, futures[1:] * 2))


def test_thousands_of_interrupts_leave_every_pool_working(sized_script, effort):
    code = f"""
        import random, signal
        armed, interrupts, ran, accepted = False, 0, [], []
        # Python cannot deliver an interrupt that lands in a finalizer, and says so.
        sys.unraisablehook = lambda lost: lost.exc_type is KeyboardInterrupt or sys.__unraisablehook__(lost)

        def interrupt(*_):
            if armed:
                raise KeyboardInterrupt

        def in_group(key):
            with TaskGroup() as group:
                accepted.append((group.submit(ran.append, key), key))

        def use(submit):
            def call(key):
                accepted.append((future := submit(ran.append, key), key))
                future.result()
            return call

        pool, executor = ThreadPool.GetInstance(), ThreadPoolExecutor(1)
        executor.submit(int).result()  # threading.Thread.start() does not survive interrupts
        uses = [use(Async), use(AsyncIO), use(executor.submit), in_group]
        uses += [lambda _: list(pool.map(abs, range(50))), lambda _: parallel_for(8, max)]
        signal.signal(signal.SIGALRM, interrupt)
        choice, key = random.Random(0), 0
        while interrupts < {2000 * min(effort, 5)}:
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, choice.uniform(1e-6, 2e-4), 0.05)
                while True:
                    key += 1
                    choice.choice(uses)(key)
            except KeyboardInterrupt:
                armed = False
                interrupts += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(Async(int, "1").result(), executor.submit(int, "2").result())
        for future, _ in accepted:
            assert future.wait(20)
        pool.shutdown()
        executor.shutdown()
        once = set(ran)
        print(len(once) == len(ran), all((key in once) != future.cancelled() for future, key in accepted))
    """
    assert sized_script(code).split() == ["1", "2", "True", "True"]


def test_exits_under_load_are_clean_and_finish_their_tasks(sized_script, effort):
    code = """
        def load(submit):
            try:
                while True:
                    submit(lambda: AsyncIO(sum, range(100)).result(20)).exception()
            except RuntimeError as error:
                assert "interpreter shutdown" in str(error)

        executor = ThreadPoolExecutor(2)
        submitters = [Async, AsyncIO, ThreadPool(2).submit, executor.submit]
        for submit in submitters:
            threading.Thread(target=load, args=(submit,), daemon=True).start()
        time.sleep({delay})
        for submit in submitters * 10:
            submit(os.write, 1, b".")
    """
    for number in range(6 * effort):
        assert sized_script(code.format(delay=number % 6 * 0.002)) == "." * 40
