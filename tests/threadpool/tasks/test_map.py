"""map, on both kinds of pool."""

import concurrent.futures as standard
import contextvars
import gc
import itertools
import threading
import weakref

import pytest

from oarlock.threadpool import ThreadPool, ThreadPoolExecutor

pytestmark = pytest.mark.timeout(60)


class Thing:
    pass


@pytest.fixture(
    params=itertools.product([ThreadPool, ThreadPoolExecutor], [1, 4]), ids=lambda p: f"{p[0].__name__}{p[1]}"
)
def executor(request):
    kind, size = request.param
    with kind(size) as executor:
        yield executor


@pytest.mark.parametrize("buffersize", [None, 1, 7, 3000, 10**9])
def test_results_keep_their_order(executor, buffersize):
    for iterables in ([range(3000)], [range(3000), itertools.repeat(3)], [[(1, 2), None]], [[]], []):
        results = executor.map(lambda *args: args, *iterables, buffersize=buffersize, chunksize=5)
        assert list(results) == list(zip(*iterables))


@pytest.mark.parametrize("buffersize", [None, 2])
def test_an_exception_arrives_in_its_place(executor, buffersize):
    results = executor.map(int, ["1", "2", "x", "4"], buffersize=buffersize)
    assert [next(results), next(results)] == [1, 2]
    with pytest.raises(ValueError, match="'x'"):
        next(results)
    assert list(results) == []


def test_it_runs_without_being_read(executor):
    ran = []
    executor.map(ran.append, range(1000))
    executor.shutdown()
    assert sorted(ran) == list(range(1000))


def test_an_endless_input_is_read_only_a_buffer_ahead(executor, eventually):
    source, references = itertools.count(), []
    things = (Thing() for _ in source)
    for thing in itertools.islice(executor.map(lambda thing: thing, things, buffersize=8), 2000):
        references.append(weakref.ref(thing))
    assert next(source) <= 2008
    del thing
    eventually(lambda: (gc.collect(), not any(reference() for reference in references))[1])


def test_a_result_is_not_kept_once_read(executor, eventually):
    results = executor.map(lambda _: Thing(), range(9), buffersize=3)
    reference = weakref.ref(next(results))
    eventually(lambda: (gc.collect(), reference())[1] is None)


@pytest.mark.parametrize(("buffersize", "error"), [(0, ValueError), (2.0, TypeError)])
def test_a_bad_buffersize_is_refused(executor, buffersize, error):
    with pytest.raises(error, match="buffersize"):
        executor.map(abs, [1], buffersize=buffersize)


def test_an_error_in_a_streamed_input_follows_the_results_before_it(pool):
    results = pool.map(abs, (int(text) for text in "123x5"), buffersize=2)
    assert list(itertools.islice(results, 3)) == [1, 2, 3]
    with pytest.raises(ValueError, match="'x'"):
        next(results)


def test_blocking_items_spread_out_even_after_many_quick_ones(pool):
    barrier = threading.Barrier(8)
    results = pool.map(lambda i: i < 50_000 or barrier.wait(30), range(50_008))
    assert sorted(list(results)[-8:]) == list(range(8))


def test_a_long_map_lets_later_tasks_through(single):
    later = threading.Event()

    def item(_):
        while not submitted:  # computes, so that it is not replaced
            pass
        return later.is_set() or not sum(range(10_000))

    submitted = []
    results = single.map(item, range(100_000))
    submitted.append(single.submit(later.set))
    assert list(results)[-1]


def test_each_item_has_its_own_copy_of_the_context(pool):
    variable = contextvars.ContextVar("variable")

    def swap(item):
        seen = variable.get()
        if item % 3 == 0:
            variable.set(item)
        return seen

    def mapper():
        variable.set("caller")
        return set(pool.map(swap, range(1000))), variable.get()

    assert mapper() == pool.submit(mapper).result() == ({"caller"}, "caller")


def test_maps_nest(pool):
    def tree(depth):
        return sum(pool.map(tree, [depth - 1] * 3)) if depth else 1

    assert tree(6) == 729


def test_a_timeout_cancels_the_rest_and_frees_their_arguments(occupied):
    (pool, release), ran, thing = occupied, [], Thing()
    reference, results = weakref.ref(thing), pool.map(ran.append, [1, thing], timeout=0.01)
    del thing
    with pytest.raises(standard.TimeoutError):
        next(results)
    assert reference() is None
    release.set()
    pool.shutdown()
    assert not ran


def test_shutdown_cancels_a_map_and_wakes_its_reader(occupied):
    pool, _ = occupied
    results = pool.map(abs, range(5))
    with standard.ThreadPoolExecutor(1) as reader:
        read = reader.submit(list, results)
        standard.wait([read], timeout=0.05)
        pool.shutdown(wait=False, cancel_futures=True)
        assert isinstance(read.exception(30), standard.CancelledError)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.map(abs, range(5))
