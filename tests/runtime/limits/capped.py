"""Runs in a process of its own, whose address space it caps. The arguments are a function's name and its paths."""

import json
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from oarlock.runtime import Predictor
from oarlock.threadpool import Async

MB = 1 << 20


def cap(more):
    """Lets the address space grow by that many bytes."""
    with open("/proc/self/statm") as sizes:
        used = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + more, resource.getrlimit(resource.RLIMIT_AS)[1]))


def outcome(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return f"{'MemoryError' if isinstance(error, MemoryError) else type(error).__name__}: {error}"
    return "done"


def load_each(*paths):
    cap(1500 * MB)
    return [outcome(Predictor, path) for path in paths]


def starve(outer_product, *heavy_models):
    """Eight threads ask for too much, by turns with what fits. Gives the kinds of outcome of each request."""
    predictor, small, huge = Predictor(outer_product), np.ones((3, 1), np.float32), np.ones((20_000, 1), np.float32)

    def fits(run):
        assert np.array_equal(run([small])[0], np.full((3, 20_000), 2)) and Async(int, "7").get() == 7

    def submitted(inputs):
        return predictor.submit(inputs).result(20)

    def caller(_):
        seen = set()
        for run in [predictor.run, submitted] * 3:
            seen |= {("huge", outcome(run, [huge])), ("small", outcome(fits, run))}
        return seen | {("load", outcome(Predictor, path)) for path in heavy_models}

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(lambda _: (time.sleep(0.05), fits(submitted)), range(8)))  # threads need address space too
        cap(300 * MB)
        seen = set().union(*callers.map(caller, range(8)))
    seen.add(("small", outcome(fits, Predictor(outer_product).run)))
    return sorted({(request, text.partition(":")[0]) for request, text in seen})


def load_after_runs(reduced_product, heavy_model):
    predictor = Predictor(reduced_product)
    for _ in range(3):  # an arena keeps what two runs have needed
        predictor.run([np.ones((500, 1), np.float32)])
    cap(20 * MB)
    return outcome(Predictor, heavy_model)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
