"""Threads that share one predictor's handles get their own results, and may also hand work to each other."""

import asyncio
import copy
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from builders.programs import Builder
from oarlock.runtime import InputError, Predictor
from oarlock.runtime.compat import lite
from oarlock.runtime.compat.inference import Config, create_predictor

pytestmark = pytest.mark.timeout(60)


class Adder:
    def __init__(self, folder):
        model = Builder().feed("x", [-1], lod_level=1).feed("y", [1], col=1)
        model.op("elementwise_add", {"X": "x", "Y": "y"}, {"Out": "z"}).fetch("z")
        predictor = create_predictor(Config(model.save(folder)))
        self.run, self.x, self.z = predictor.run, predictor.get_input_handle("x"), predictor.get_output_handle("z")
        self.predictor, self.y = predictor, predictor.get_input_handle("y")
        self.y.copy_from_cpu(np.float32([100]))  # once, for every thread

    def feed(self, number):
        self.x.copy_from_cpu(np.full(number, number, np.float32))
        self.x.set_lod([[0, number]])

    def read(self):
        return self.z.copy_to_cpu()[0] - 100

    def serve(self, number):
        self.feed(number)
        self.run()
        return self.read()


def on_a_new_thread(*call):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(*call).result()


@pytest.fixture
def adder(tmp_path):
    return Adder(tmp_path)


@pytest.fixture
def two_threads():
    """Each makes a call on a thread of its own, and waits for it."""
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        yield [lambda *call, on=thread: on.submit(*call).result() for thread in (first, second)]


def test_five_threads_in_lockstep_get_their_own_results(adder):
    together = threading.Barrier(5, timeout=30)

    def work(first):
        seen = []
        for number in range(first, 51, 5):
            adder.feed(number)
            together.wait()
            adder.run()
            together.wait()
            seen.append((adder.z.shape(), adder.read(), adder.z.lod()))
        return seen

    with ThreadPoolExecutor(5) as threads:
        for first, seen in enumerate(threads.map(work, range(1, 6)), 1):
            assert seen == [([n], n, [[0, n]]) for n in range(first, 51, 5)]


@pytest.mark.parametrize("roles", ["AAA", "AAB", "ABA", "ABB", "ABN", "NAB", "NNA", "NNN"])
def test_work_is_handed_over(adder, two_threads, roles):
    """The letters say who feeds, who runs and who reads. N is a new thread each time."""
    feeder, runner, reader = ([*two_threads, on_a_new_thread]["ABN".index(role)] for role in roles)
    for number in range(1, 7):
        feeder(adder.feed, number)
        runner(adder.run)
        assert [reader(adder.read), reader(adder.z.lod), reader(adder.read)] == [number, [[0, number]], number]


def test_a_thread_keeps_its_own(adder, two_threads):
    a, b = two_threads
    assert a(adder.serve, 1) == 1
    b(adder.y.copy_from_cpu, np.float32([1100]))
    assert [b(adder.serve, 2), a(adder.read)] == [1002, 1]
    b(adder.y.copy_from_cpu, np.float32([2100]))
    b(adder.feed, 3)
    a(adder.run)
    assert [a(adder.read), a(adder.z.shape), a(adder.x.lod), a(adder.serve, 4)] == [1, [1], [[0, 1]], 4]
    b(adder.run)
    assert b(adder.read) == 2003


def test_a_constant_may_be_changed_for_every_thread(adder, two_threads):
    assert [on(adder.serve, 1) for on in two_threads] == [1, 1]
    adder.y.copy_from_cpu(np.float32([110]))
    assert [on(adder.serve, 1) for on in two_threads] == [11, 11]


def test_those_who_feed_one_runner_get_their_own_results(adder, two_threads):
    for number, on in enumerate(two_threads, 1):
        on(adder.feed, number)
        on_a_new_thread(adder.run)
    assert [on(adder.read) for on in two_threads] == [1, 2]


@pytest.mark.parametrize("ended", [False, True])
def test_what_could_be_either_threads_is_refused(adder, two_threads, ended):
    threads = [on_a_new_thread] * 2 if ended else two_threads
    for number, on in enumerate(threads, 1):
        on(adder.feed, number)
    with pytest.raises(RuntimeError, match=r"have fed 'x'.*not clear whose"):
        on_a_new_thread(adder.run)
    for on in threads:
        on(lambda: (adder.feed(3), adder.run()))
    with pytest.raises(RuntimeError, match=r"have run.*not clear whose"):
        on_a_new_thread(adder.read)
    assert on_a_new_thread(adder.serve, 4) == 4


def test_a_swap_of_roles_is_refused(adder, two_threads):
    """It makes the same calls as two threads that each go on with their own request."""
    a, b = two_threads
    a(adder.feed, 1)
    b(adder.run)
    b(adder.feed, 2)
    with pytest.raises(RuntimeError, match="not clear whose"):
        a(adder.run)


def test_no_part_of_a_feed_comes_from_another_thread(adder, two_threads):
    a, b = two_threads
    a(adder.feed, 2)
    b(adder.x.reshape, [3])
    b(adder.x.share_external_data, np.float32([5, 5, 5]))
    b(adder.run)
    assert [b(adder.read), b(adder.z.lod), a(adder.x.shape)] == [5, [], [2]]


def test_a_thread_with_no_result_gets_no_other(adder, two_threads):
    a, b = two_threads
    a(adder.serve, 1)
    b(adder.x.copy_from_cpu, np.ones((2, 2), np.float32))
    with pytest.raises(RuntimeError, match="holds nothing"):
        b(adder.read)
    with pytest.raises(InputError):
        b(adder.run)
    with pytest.raises(RuntimeError, match="holds nothing"):
        b(adder.read)


def test_ended_threads_leave_little_behind(adder):
    arrays = []

    def serve():
        arrays.append(weakref.ref(array := np.ones(1, np.float32)))
        adder.x.share_external_data(array)
        adder.run()

    threads = [threading.Thread(target=serve) for _ in range(30)]  # which the program keeps
    for thread in threads:
        thread.start()
        thread.join()
    assert len(arrays) == 30 and sum(array() is not None for array in arrays) <= 6


def test_tasks_on_one_thread_keep_their_own(adder):
    async def serve(number):
        adder.feed(number)
        await asyncio.sleep(0)
        adder.run()
        await asyncio.sleep(0)
        return adder.read()

    async def together():
        return await asyncio.gather(*map(serve, [1, 2, 3]))

    assert asyncio.run(together()) == [1, 2, 3]


def test_a_job_of_to_thread_inherits_nothing_from_its_threads_last(adder):
    async def in_turn():
        assert await asyncio.to_thread(adder.serve, 1) == 1
        on_a_new_thread(adder.feed, 2)
        await asyncio.to_thread(adder.run)
        return await asyncio.to_thread(adder.read)

    assert asyncio.run(in_turn()) == 2


def test_greenlets_keep_their_own(adder):
    greenlet = pytest.importorskip("greenlet")
    main = greenlet.getcurrent()

    def serve(number):
        adder.feed(number)
        main.switch()
        adder.run()
        return adder.read()

    both = [greenlet.greenlet(serve) for _ in range(2)]
    for number, each in enumerate(both, 1):
        each.switch(number)
    assert [each.switch() for each in both] == [1, 2]


def test_lite_is_sized_once_and_filled_by_each_thread(adder, two_threads, tmp_path):
    predictor = lite.Predictor()
    predictor.Build(tmp_path, "", "", [lite.Place(lite.TargetType.kHost)])
    predictor.GetInput(1).from_numpy(np.float32([100]))
    predictor.GetInput(0).Resize([2])
    for number, on in enumerate(two_threads):
        on(lambda value: predictor.GetInput(0).mutable_data().fill(value), number)
    for _ in range(2):
        for on in two_threads:
            on(predictor.Run)
        assert [on(predictor.GetOutput(0).float_data) for on in two_threads] == [[100, 100], [101, 101]]


def test_a_deep_copy_starts_unfed(adder):
    adder.serve(1)
    with pytest.raises(InputError, match="'x' has not been fed"):
        copy.deepcopy(adder.predictor).run()


def test_an_onlooker_takes_nothing_away(adder, two_threads):
    a, b = two_threads
    a(adder.feed, 1)
    a(adder.run)
    assert adder.read() == 1
    b(adder.feed, 2)
    b(adder.run)
    assert [a(adder.read), b(adder.read)] == [1, 2]


def test_a_thread_that_serves_itself_takes_nothing_away(adder, two_threads):
    a, b = two_threads
    a(adder.feed, 1)
    b(adder.run)
    assert b(adder.serve, 2) == 2
    a(adder.run)
    assert [b(adder.serve, 3), a(adder.read)] == [3, 1]


def test_runs_overlap(adder, monkeypatch):
    inside, run = threading.Barrier(2, timeout=30), Predictor.run
    monkeypatch.setattr(Predictor, "run", lambda *arguments: (inside.wait(), run(*arguments))[1])

    def work(number):
        adder.feed(number)
        adder.run()
        return adder.read()

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(work, [1, 2])) == [1, 2]
