"""Threads that share one predictor's handles get their own results, and may also hand work to each other."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from loading.programs import Builder
from oarlock.runtime import Predictor
from oarlock.runtime.compat.inference import Config, create_predictor

pytestmark = pytest.mark.timeout(60)


class Adder:
    def __init__(self, folder):
        model = Builder().feed("x", [-1], lod_level=1).feed("y", [1], col=1)
        model.op("elementwise_add", {"X": "x", "Y": "y"}, {"Out": "z"}).fetch("z")
        predictor = create_predictor(Config(model.save(folder)))
        self.run, self.x, self.z = predictor.run, predictor.get_input_handle("x"), predictor.get_output_handle("z")
        predictor.get_input_handle("y").copy_from_cpu(np.float32([100]))  # once, for every thread

    def feed(self, number):
        self.x.copy_from_cpu(np.full(number, number, np.float32))
        self.x.set_lod([[0, number]])

    def read(self):
        return self.z.copy_to_cpu()[0] - 100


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


@pytest.mark.parametrize("roles", ["AAA", "AAB", "ABA", "ABB"])
def test_two_threads_swap_roles(adder, two_threads, roles):
    """The letters say who feeds, who runs and who reads."""
    for number in range(1, 7):
        feeder, runner, reader = (two_threads[("AB".index(role) + number) % 2] for role in roles)
        feeder(adder.feed, number)
        runner(adder.run)
        assert reader(adder.read) == number


def test_what_a_thread_has_used_gives_way_to_the_latest(adder, two_threads):
    a, b = two_threads
    for on, number in ((a, 1), (b, 2)):
        on(adder.feed, number)
        on(adder.run)
    assert [a(adder.read), a(adder.read)] == [1, 2]
    a(adder.run)
    assert a(adder.read) == 2


def test_an_onlooker_takes_nothing_away(adder, two_threads):
    a, b = two_threads
    a(adder.feed, 1)
    a(adder.run)
    assert adder.read() == 1
    b(adder.feed, 2)
    b(adder.run)
    assert [a(adder.read), b(adder.read)] == [1, 2]


def test_a_thread_that_serves_itself_takes_nothing_away(adder, two_threads):
    """Even if it has used the other's feed, or read the other's result."""
    a, b = two_threads

    def serve_itself(number):
        adder.feed(number)
        adder.run()
        assert adder.read() == number

    a(adder.feed, 1)
    b(adder.run)
    b(serve_itself, 2)
    a(adder.run)
    assert b(adder.read) == 1
    b(serve_itself, 3)
    assert a(adder.read) == 1


def test_a_feed_that_was_handed_over_does_not_come_back(adder, two_threads):
    a, b = two_threads
    a(adder.feed, 1)
    b(adder.run)
    b(adder.feed, 2)
    a(adder.run)
    adder.feed(3)
    a(adder.run)
    assert a(adder.read) == 3


def test_runs_overlap(adder, monkeypatch):
    inside, run = threading.Barrier(2, timeout=30), Predictor.run
    monkeypatch.setattr(Predictor, "run", lambda *arguments: (inside.wait(), run(*arguments))[1])

    def work(number):
        adder.feed(number)
        adder.run()
        return adder.read()

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(work, [1, 2])) == [1, 2]
