"""A lane is a process that holds one runtime at one setting, and computes only when it is given a turn."""

import multiprocessing
import re
import resource
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from contenders import CONTENDERS
from pages import text_batch
from quiet import go_quiet
from workloads import WORKLOADS, Call, Request


class Turn(NamedTuple):
    seconds_per_request: float  # of wall time, so the inverse of throughput
    latencies: list[float]
    peak_rss: int  # bytes, since the process began


class Runner:
    """The side of a lane that lives in its process."""

    def __init__(self, case: str, runtime: str, setting: str) -> None:
        self.workload = WORKLOADS[case]
        self.sample = self.workload.requests(0)[0]
        load = CONTENDERS[runtime].settings(self.workload)[setting]
        self.models = {call.model: load(call.model) for call in self.sample}
        # A lone caller is the thread that loaded the model, which is the one that some runtimes pin.
        self.map = ThreadPoolExecutor(self.workload.callers).map if self.workload.callers > 1 else map

    def run(self, requests: list[Request]) -> tuple[float, list[float]]:
        inputs = {
            call: text_batch(*call) for call in {call for request in (self.sample, *requests) for call in request}
        }

        def latency(request: Request) -> float:
            start = time.perf_counter()
            for call in request:
                self.models[call.model](inputs[call])
            return time.perf_counter() - start

        latency(self.sample)  # wakes threads and refills caches
        start = time.perf_counter()
        latencies = list(self.map(latency, requests))
        return (time.perf_counter() - start) / len(requests), latencies


runner = cache(Runner)


def take_turn(key: tuple[str, str, str], number: int) -> Turn:
    seconds, latencies = runner(*key).run(runner(*key).workload.requests(number))
    go_quiet()
    return Turn(seconds, latencies, peak_rss())


def answer(key: tuple[str, str, str]) -> dict[Call, np.ndarray]:
    return {call: runner(*key).models[call.model](text_batch(*call)).copy() for call in runner(*key).sample}


def peak_rss() -> int:
    # On Linux, getrusage would include the parent's peak from before exec.
    status = Path("/proc/self/status")
    if status.exists() and (peak := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
        return int(peak[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Lane:
    """The side of a lane that the race holds. Every method waits, so only one lane is ever active."""

    def __init__(self, case: str, runtime: str, setting: str) -> None:
        self.key = (case, runtime, setting)
        self.setting = setting
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def turn(self, number: int) -> Turn:
        return self.process.submit(take_turn, self.key, number).result()

    def answers(self) -> dict[Call, np.ndarray]:
        return self.process.submit(answer, self.key).result()

    def close(self) -> None:
        self.process.shutdown()
