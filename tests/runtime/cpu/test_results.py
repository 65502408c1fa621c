"""Where a run writes its results: recycled memory for a cache, and the buffers that a caller lends."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from builders.onnx_models import check, model, noise
from oarlock.runtime import Predictor
from oarlock.runtime.memory._memory import recycled_idle_bytes, release_idle_memory

PORTS = "(float[2, L, 8] past, float[2, T, 8] new, bool cached) => (present, again)"
GROWING = PORTS + "{ present = Concat<axis = 1>(past, new)  again = Identity(present) }"
MERGED = PORTS + """{
    present, again = If(cached) <
        then_branch = later () => (a, b) { a = Concat<axis = 1>(past, new)  b = Identity(a) },
        else_branch = first () => (c, d) { c = Neg(new)  d = Identity(new) }>
}"""  # fmt: skip
NEW, YES = noise(2, 1, 8), np.array(True)


def load(text):
    return Predictor(model(text).SerializeToString())


@pytest.fixture(autouse=True)
def no_earlier_caches():
    gc.collect()
    release_idle_memory()


@pytest.mark.parametrize("text", [GROWING, MERGED], ids=["plain", "merged"])
def test_a_cache_takes_the_memory_of_the_one_before_last_and_leaves_none_behind(text):
    predictor, cache, idle = load(text), noise(2, 1030, 8), []
    for _ in range(20):
        cache = predictor.run([cache, NEW, YES])[0]
        idle.append(recycled_idle_bytes())
    assert cache.nbytes <= idle[1] < 2 * cache.nbytes
    assert idle[1:] == [idle[1]] * 19
    longer = predictor.run([cache, NEW, YES])[0]
    assert recycled_idle_bytes() == 0
    del cache
    assert recycled_idle_bytes() == idle[1]
    del longer
    assert recycled_idle_bytes() == 0


def test_idle_caches_go_when_memory_is_short():
    predictor = load(GROWING)
    kept = [predictor.run([noise(2, 99, 8), NEW, YES])[0] for _ in range(2)]
    kept.pop()
    assert recycled_idle_bytes() > 0
    release_idle_memory()
    assert recycled_idle_bytes() == 0


def test_a_cache_is_an_ordinary_array():
    past = noise(2, 5, 8)
    cache = load(GROWING).run([past, NEW, YES])[0]
    assert cache.flags.owndata and cache.flags.writeable and cache.flags.c_contiguous
    for size in (100_000, 40):
        cache.resize(size, refcheck=False)
        assert np.array_equal(cache[:40], past[0].ravel())


def test_threads_that_branch_from_one_past_keep_their_own_caches():
    predictor, past = load(GROWING), noise(2, 50, 8)

    def generate(number):
        cache, new = past, np.full_like(NEW, number)
        for _ in range(300):
            cache = predictor.run([cache, new, YES])[0]
        return np.array_equal(cache[:, :50], past) and (cache[:, 50:] == number).all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(generate, range(4), timeout=60))
    assert recycled_idle_bytes() == 0


def test_either_branch_gives_the_results():
    check(model(MERGED), *({"past": noise(2, 3, 8), "new": NEW, "cached": np.array(flag)} for flag in (True, False)))


SEVERAL = "(float[N] x) => (negated, total, same) { negated = Neg(x)  total = Add(negated, x)  same = Identity(x) }"


@pytest.mark.parametrize(
    ("spans", "used"),
    [
        ([(4, 8), (8, 12), (12, 16)], [True, True, True]),
        ([(0, 4), (8, 12), (12, 16)], [False, True, True]),
        ([(3, 7), (8, 12), (12, 16)], [False, True, True]),
        ([(4, 8), (7, 11), (12, 16)], [False, False, True]),
        ([(4, 7), (7, 12), (12, 16)], [False, False, True]),
    ],
    ids=["apart", "the input", "part of the input", "each other", "other shapes"],
)
def test_a_buffer_is_used_if_it_fits_and_overlaps_nothing(spans, used):
    memory = noise(16)
    x, buffers = memory[:4].copy(), [memory[start:stop] for start, stop in spans]
    results = load(SEVERAL)._run_into([memory[:4]], None, buffers)
    assert [result is buffer for result, buffer in zip(results, buffers)] == used
    assert np.array_equal([*results, memory[:4]], [-x, np.zeros(4), x, x])


def test_a_result_is_not_taken_for_the_buffer_that_it_might_have_filled():
    predictor = load("(float[N] x) => (y) { y = Unique(x) }")
    (y,) = predictor._run_into([np.float32([2, 1, 2])], None, [np.zeros(3, np.float32)])
    assert y.tolist() == [1, 2]
