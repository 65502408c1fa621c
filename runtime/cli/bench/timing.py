"""Times a loaded model, whichever runtime it is in."""

import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from threading import Barrier, Event
from typing import Any, NamedTuple

import numpy as np


class Schedule(NamedTuple):
    warmup: int  # the untimed runs of each caller
    repeats: int  # and its timed ones
    callers: int


def resident_bytes(field: str = "VmRSS") -> int:
    found = re.search(rf"^{field}:\s*(\d+) kB", Path("/proc/self/status").read_text(), re.MULTILINE)
    return int(found[1]) * 1024 if found else 0


def memory_since(before: int) -> dict[str, int]:
    return {"memory_bytes": resident_bytes() - before, "peak_memory_bytes": resident_bytes("VmHWM")}


def measure(call: Callable[[], object], schedule: Schedule, advance: Callable[[], object] = int) -> dict[str, Any]:
    ready, stop = Barrier(schedule.callers), Event()

    def caller() -> list[tuple[float, float]]:
        spans = []
        for index in range(-schedule.warmup, schedule.repeats):
            if index == 0:
                ready.wait()
            if stop.is_set():
                break
            start = time.perf_counter()
            call()
            spans.append((start, time.perf_counter()))
            advance()
        return spans[schedule.warmup :]

    threads = ThreadPoolExecutor(schedule.callers, "caller")
    try:
        callers = [threads.submit(caller) for _ in range(schedule.callers)]
        starts, ends = np.array([span for done in as_completed(callers) for span in done.result()]).T
    finally:  # after an error or Ctrl-C, the others must not wait or go on, and are not waited for
        stop.set()
        ready.abort()
        threads.shutdown(wait=False)
    times = (ends - starts) * 1e3
    latency = dict(zip(("min", "p50", "p90", "p99", "max"), np.percentile(times, (0, 50, 90, 99, 100)).tolist()))
    return {"latency_ms": latency, "runs_per_second": float(len(times) / (ends.max() - starts.min()))}
