"""oarlock against itself: what crowds of callers, long runs and other models cost a request."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

from contenders import CORES, VARIANTS
from loaders import load_oarlock
from runners import Runner, interleave
from workloads import CLS, DET, REC, Call, mixed_pages

LONG_ROUNDS = 3  # the most, for turns that take seconds


class Comparison(NamedTuple):
    title: str
    value: float
    basis: str  # what it is compared with
    basis_value: float


def crowds(rounds: int) -> list[Comparison]:
    def rate(runner: Runner, callers: int, repeats: int, turn: int) -> float:
        return 1 / runner.turn(mixed_pages(turn) * repeats, callers).seconds_per_request

    repeats_by_callers, sample = {2: 2, 5: 2, 50: 5}, mixed_pages(0)[0]
    with ExitStack() as stack:
        one_thread = VARIANTS["one thread"].load
        singles = [stack.enter_context(closing(Runner("one", one_thread, sample))) for _ in range(CORES)]
        runner = stack.enter_context(closing(Runner("defaults", load_oarlock, sample)))
        drivers = stack.enter_context(ThreadPoolExecutor(CORES))

        def side_by_side(turn: int) -> float:
            """What the cores cost each other in shared caches and memory, with no scheduler involved."""
            return sum(drivers.map(lambda single: rate(single, 1, 1, turn), singles))

        entrants: list[Callable[[int], float]] = [partial(rate, singles[0], 1, 1), side_by_side]
        entrants += [partial(rate, runner, *each) for each in repeats_by_callers.items()]
        results = interleave(entrants, range(1 + rounds))
    alone, *rates = (median(each[1:]) for each in results)
    titles = [f"{CORES} processes of one thread", *(f"{callers} callers" for callers in repeats_by_callers)]
    basis = f"{CORES} cores × one thread"
    return [Comparison(f"{title}, pages/s", pages, basis, CORES * alone) for title, pages in zip(titles, rates)]


def fairness(rounds: int) -> list[Comparison]:
    large, lone, latencies = Call("det", (1, 3, 960, 960)), [], []
    with closing(Runner("defaults", load_oarlock, (large, CLS))) as runner:
        for _ in range(min(rounds, LONG_ROUNDS)):
            lone += runner.turn([(large,)] * 3).latencies
            latencies += runner.beside((CLS,), 150, 0.007, (large,), callers=4)
    p99 = float(np.percentile(latencies, 99))
    return [Comparison(f"p99 of cls beside four threads of {large}, ms", p99 * 1e3, "a lone det", median(lone) * 1e3)]


def series(rounds: int) -> list[Comparison]:
    def milliseconds(request: tuple[Call, ...], turn: int) -> float:
        # The first request of a turn finds another model in the caches.
        return median(runner.turn([request] * 4).latencies[1:]) * 1e3

    page = (DET, CLS, REC)
    with closing(Runner("defaults", load_oarlock, page)) as runner:
        entrants = [partial(milliseconds, request) for request in [page, *zip(page)]]
        whole, *parts = map(median, interleave(entrants, range(rounds)))
    return [Comparison("det, cls and rec in series, ms", whole, "the sum of each alone", sum(parts))]


COMPARISONS: dict[str, Callable[[int], list[Comparison]]] = {"crowds": crowds, "fairness": fairness, "series": series}
