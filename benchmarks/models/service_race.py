"""A service under load, with arrivals at random times: oarlock beside ONNX Runtime behind a ThreadPoolExecutor.

Each trial of each runtime has a process to itself. A latency counts from when its call was due, however late the
generator of load was in making it.
"""

import argparse
import multiprocessing
import resource
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from loaders import Feeds
from race_models import feeds, files
from workloads import DET, RESNET, Call

QUERY, PASSAGE, NOTHING = Call("MiniLM", (1, 32)), Call("MiniLM", (1, 128)), Call("Relu", (1, 8))
SHORT_QUERIES = [Call("MiniLM", (1, length)) for length in range(6, 11)]
CALLERS, OVERLOAD, DEADLINE_IN_RUNS = 32, 3, 10
Figures = dict[str, float]


class Oarlock:
    def __init__(self, model: str, cores: int, **options: Any) -> None:
        from oarlock.runtime import Predictor
        from oarlock.threadpool import scope

        self.predictor, self.scope = Predictor(files(model).onnx, **options), scope
        self.run = self.predictor.run

    def submit(self, inputs: Feeds, priority: Any = None, deadline: float | None = None) -> "Future[Any]":
        with self.scope(None if deadline is None else max(deadline - time.perf_counter(), 0), priority):
            return self.predictor.submit(inputs)

    def start_stoppable(self, inputs: Feeds) -> tuple[Callable[[], object], Callable[[], object]]:
        """What stops the run, and what waits until it has stopped."""
        future = self.predictor.submit(inputs)

        def wait() -> None:  # the future ends at once, so it cannot tell
            while self.predictor.stats()["priorities"]["normal"]["running"]:
                time.sleep(1e-4)

        return future.cancel, wait


class OnnxRuntime:
    """As a careful service would have it: a thread for each core, and no run for a request that is late already."""

    def __init__(self, model: str, cores: int, **options: Any) -> None:
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = cores, 4
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(files(model).onnx, settings, ["CPUExecutionProvider"])
        self.executor, self.run_options = ThreadPoolExecutor(cores), onnxruntime.RunOptions
        self.run = partial(self.session.run, None)

    def submit(self, inputs: Feeds, priority: Any = None, deadline: float | None = None) -> "Future[Any]":
        return self.executor.submit(self._run_unless_late, inputs, deadline)

    def _run_unless_late(self, inputs: Feeds, deadline: float | None) -> Any:
        if deadline is not None and time.perf_counter() > deadline:
            raise TimeoutError
        return self.run(inputs)

    def start_stoppable(self, inputs: Feeds) -> tuple[Callable[[], object], Callable[[], object]]:
        options = self.run_options()
        options.log_severity_level = 4
        return partial(setattr, options, "terminate", True), self.executor.submit(self.run, inputs, options).exception


Service = Oarlock | OnnxRuntime
Load = Callable[..., Service]


def arrivals(rate: float, seconds: float) -> Iterator[float]:
    """Sleeps until each moment of a Poisson process, and yields it."""
    rng, due = np.random.default_rng(0), time.perf_counter()
    end = due + seconds
    while (due := due + rng.exponential(1 / rate)) < end:
        time.sleep(max(due - time.perf_counter(), 0))
        yield due


def latencies(submit: Callable[[float], "Future[Any]"], rate: float, seconds: float) -> list[float]:
    """Of the calls that succeed. It keeps no future, so that memory is the service's own."""
    found, ended, count = [], threading.Semaphore(0), 0

    def note(due: float, future: "Future[Any]") -> None:
        if future.exception() is None:
            found.append(time.perf_counter() - due)
        ended.release()

    for due in arrivals(rate, seconds):
        submit(due).add_done_callback(partial(note, due))
        count += 1
    for _ in range(count):
        ended.acquire()
    return found


def closed_loop(call: Callable[[np.random.Generator], object], callers: int, meanwhile: Callable[[], object]) -> float:
    """Calls a second, from threads that each call again as soon as they have an answer."""
    stop = threading.Event()

    def caller(seed: int) -> int:
        rng, count = np.random.default_rng(seed), 0
        while not stop.is_set():
            call(rng)
            count += 1
        return count

    start = time.perf_counter()
    with ThreadPoolExecutor(callers) as threads:
        counts = threads.map(caller, range(callers))
        try:
            meanwhile()
        finally:
            stop.set()
    return sum(counts) / (time.perf_counter() - start)


def seconds_alone(run: Callable[[Feeds], object], inputs: Feeds, repeats: int = 9) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run(inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def capacity(service: Service, inputs: Feeds, cores: int, seconds: float, priority: str | None = None) -> float:
    return closed_loop(lambda rng: service.submit(inputs, priority).result(), 2 * cores, partial(time.sleep, seconds))


def priority(load: Load, cores: int, seconds: float) -> Figures:
    """Queries that would take a fifth of the machine, beside ResNet-50 on every core."""
    urgent, bulk, query, image = load(QUERY.model), load(RESNET.model), feeds(QUERY), feeds(RESNET)
    alone = seconds_alone(urgent.run, query)
    seconds_alone(bulk.run, image, 3)
    whole, rate = capacity(bulk, image, cores, seconds / 2, "low"), 0.2 / alone
    share = rate / capacity(urgent, query, cores, seconds / 4, "high")
    queries = partial(latencies, lambda due: urgent.submit(query, "high"), rate, seconds)
    idle, busy = queries(), list[float]()
    kept = closed_loop(lambda rng: bulk.submit(image, "low").result(), 2 * cores, lambda: busy.extend(queries()))
    idle_p99, busy_p99 = (1e3 * float(np.percentile(each, 99)) for each in (idle, busy))
    return {
        "a lone query, ms": 1e3 * alone,
        "p99 on an idle machine, ms": idle_p99,
        "p99 beside low work, ms": busy_p99,
        "that, over 1.5 x idle + 2 ms (target: 1 at most)": busy_p99 / (1.5 * idle_p99 + 2),
        "low work, % of the capacity left (target: 85)": 100 * kept / (whole * (1 - share)),
    }


def overload(load: Load, cores: int, seconds: float) -> Figures:
    service, inputs = load(PASSAGE.model), feeds(PASSAGE)
    seconds_alone(service.run, inputs, 3)
    most = capacity(service, inputs, cores, seconds / 2)
    deadline, peaks, in_time = DEADLINE_IN_RUNS * cores / most, [], 0
    start = time.perf_counter()
    for _ in range(2):
        found = latencies(lambda due: service.submit(inputs, None, due + deadline), OVERLOAD * most, seconds)
        in_time += sum(latency <= deadline for latency in found)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return {
        "capacity, runs a second": most,
        "deadline, ms": 1e3 * deadline,
        "finished in time, % of capacity (target: 85)": 100 * in_time / (time.perf_counter() - start) / most,
        "peak memory's growth in the second half, MB (target: flat)": peaks[1] - peaks[0],
    }


def cancelling(load: Load, cores: int, seconds: float) -> Figures:
    figures, rng = {}, np.random.default_rng(0)
    for call in (DET, RESNET, Call("MiniLM", (8, 128))):
        service, inputs, delays = load(call.model), feeds(call), list[float]()
        alone, end = seconds_alone(service.run, inputs, 3), time.perf_counter() + seconds / 3
        while not delays or time.perf_counter() < end:
            stop, wait = service.start_stoppable(inputs)
            time.sleep(rng.uniform(0.1, 0.7) * alone)
            start = time.perf_counter()
            stop()
            wait()
            delays.append(time.perf_counter() - start)
        figures[f"{call.model}: p95 to free its cores, ms (target: 5)"] = 1e3 * float(np.percentile(delays, 95))
    return figures


def batching(load: Load, cores: int, seconds: float) -> Figures:
    """ONNX Runtime has no such option, so its two figures show the noise."""
    services, queries = [load("MiniLM"), load("MiniLM", batching=True)], list(map(feeds, SHORT_QUERIES))

    def rate(service: Service, callers: int) -> float:
        pause = partial(time.sleep, seconds / (6 if callers > 1 else 12))
        return closed_loop(lambda rng: service.run(queries[rng.integers(len(queries))]), callers, pause)

    turns = [[rate(service, callers) for callers in (CALLERS, 1) for service in services] for _ in range(3)]
    apart, joined, lone, lone_batching = np.median(turns, axis=0)
    return {
        f"{CALLERS} callers, queries a second": apart,
        "with batching": joined,
        "the gain (target: 1.5)": joined / apart,
        "a lone caller's gain (target: 1)": lone_batching / lone,
    }


def overhead(load: Load, cores: int, seconds: float) -> Figures:
    """On a model of one op. Only oarlock has a way round its counting, with which to compare."""
    service, inputs = load(NOTHING.model), feeds(NOTHING)
    runs: list[Callable[[Feeds], object]] = [service.run]
    if isinstance(service, Oarlock):
        from oarlock.runtime.graph.feeds import bind
        from oarlock.runtime.graph.ports import attach_lod

        own = service.predictor
        runs.append(lambda inputs: attach_lod(own._outputs, own._model.run(bind(own._inputs, inputs), None)))
    turns = [[seconds_alone(run, inputs, int(1000 * seconds)) for run in runs] for _ in range(9)]
    counted, *bare = np.median(turns, axis=0)
    figures = {"a call with no scope, us": 1e6 * counted}
    if bare:
        figures["the cost of counting it, % (target: 5)"] = 100 * (counted / bare[0] - 1)
    return figures


TRIALS = {trial.__name__: trial for trial in (priority, overload, cancelling, batching, overhead)}
RUNTIMES: dict[str, Callable[..., Service]] = {"oarlock": Oarlock, "ONNX Runtime": OnnxRuntime}


def measure(trial: str, runtime: str, cores: int, seconds: float) -> Figures:
    return TRIALS[trial](partial(RUNTIMES[runtime], cores=cores), cores, seconds)


def main() -> None:
    from oarlock.threadpool import ThreadPool

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS), help="(default: all)")
    parser.add_argument("--seconds", type=float, default=4, help="of each stretch of load (default: 4)")
    arguments = parser.parse_args()
    cores = ThreadPool.GetInstance().num_threads
    print(f"| On {cores} cores | | {' | '.join(RUNTIMES)} |\n| --- | --- | ---: | ---: |")
    for trial in arguments.trials:
        columns = []
        for runtime in RUNTIMES:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                columns.append(process.submit(measure, trial, runtime, cores, arguments.seconds).result())
        for name in columns[0]:
            cells = (f"{column[name]:.2f}" if name in column else "" for column in columns)
            print(f"| {trial} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
