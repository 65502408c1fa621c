"""The process of a runner. It holds numpy, one runtime and one turn's inputs, so that its memory is the runtime's.

It reads a method's name and arguments from its standard input, and writes the result to its standard output.
"""

import os
import pickle
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np

from loaders import Feeds, Files, Loader, Run
from quiet import go_quiet

Steps = list[tuple[str, Feeds]]  # a request: each model, with its inputs
threads = cache(ThreadPoolExecutor)


class Turn(NamedTuple):
    seconds_per_request: float  # of wall time, so the inverse of throughput
    latencies: list[float]
    peak_rss: int  # bytes, since the process began


class Runner:
    def __init__(self) -> None:
        self.models: dict[str, Run] = {}

    def load(self, loader: Loader, models: dict[str, Files]) -> None:
        self.models = {model: loader(files) for model, files in models.items()}

    def answers(self, request: Steps) -> list[np.ndarray]:
        return [self.models[model](feeds).copy() for model, feeds in request]

    def turn(self, warm_up: Steps, requests: list[Steps], callers: int) -> Turn:
        # A lone caller is the thread that loaded the model, which is the one that some runtimes pin.
        each = threads(callers).map if callers > 1 else map
        self.latency(warm_up)  # wakes threads and refills caches
        start = time.perf_counter()
        latencies = list(each(self.latency, requests))
        seconds = time.perf_counter() - start
        go_quiet()
        return Turn(seconds / len(requests), latencies, peak_rss())

    def beside(self, request: Steps, times: int, pause: float, load: Steps, callers: int) -> list[float]:
        """The latencies of a request that comes now and then, while other threads run `load` without a break."""
        finished = threading.Event()

        def repeat() -> None:
            while not finished.is_set():
                self.latency(load)

        others, latencies = [threads(callers).submit(repeat) for _ in range(callers)], []
        try:
            for _ in range(times):
                time.sleep(pause)
                latencies.append(self.latency(request))
        finally:
            finished.set()
        for other in others:
            other.result()
        go_quiet()
        return latencies

    def latency(self, request: Steps) -> float:
        start = time.perf_counter()
        for model, feeds in request:
            self.models[model](feeds)
        return time.perf_counter() - start


def peak_rss() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open("/proc/self/status") as status:  # getrusage would include the parent's peak from before exec
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def serve() -> None:
    requests, replies, runner = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb"), Runner()
    os.dup2(2, 1)  # whatever a runtime prints stays out of the replies
    while requests.peek(1):
        method, arguments = pickle.load(requests)
        pickle.dump(getattr(runner, method)(*arguments), replies)
        replies.flush()
        del arguments  # or two turns' inputs would be held at once
