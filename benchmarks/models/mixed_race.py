"""Races whole requests, which use OpenCV, a model and numpy, under each way of sharing the cores among the three.

A request deskews and shrinks a 1080p page, reads two of its lines with PP-OCR's recogniser, and searches a table of
vectors with what comes out. Each contender has a process of its own, and they take turns.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import ppocr_models
from quiet import go_quiet

if TYPE_CHECKING:  # the libraries read their settings as they load, so only a contender's process imports them
    import numpy as np

    Model = Callable[[np.ndarray], np.ndarray]

ONE_THREAD = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1")
NO_SPIN = {"OPENBLAS_THREAD_TIMEOUT": "4"}
REQUESTS = {1: 8, 5: 15}  # in a turn, for each number of callers


class Contender(NamedTuple):
    runtime: str
    variables: dict[str, str]
    session_threads: int | None = None  # for ONNX Runtime, which then does not spin; 0 is one for each core
    adopts: bool = False


CONTENDERS = {
    "ONNX Runtime": Contender("onnxruntime", {}),
    "ONNX Runtime, all at one thread": Contender("onnxruntime", ONE_THREAD, 1),
    "ONNX Runtime, none spinning": Contender("onnxruntime", NO_SPIN, 0),
    "oarlock": Contender("oarlock", {}),
    "oarlock, the others at one thread": Contender("oarlock", ONE_THREAD),
    "oarlock, adopt()": Contender("oarlock", {}, adopts=True),
}


def load(contender: Contender) -> "Model":
    path = ppocr_models.ONNX["rec"]
    if contender.runtime == "oarlock":
        from oarlock.runtime import Predictor
        from oarlock.threadpool import adopt

        if contender.adopts:
            adopt()
        predictor = Predictor(path)
        return lambda lines: predictor.run([lines])[0]
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if contender.session_threads is not None:
        options.intra_op_num_threads = contender.session_threads or len(os.sched_getaffinity(0))
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    elif len(os.sched_getaffinity(0)) < (os.cpu_count() or 1):  # by default it pins threads outside the process's CPUs
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(str(path), options)
    return lambda lines: session.run(None, {"x": lines})[0]


class Service:
    current: "Service"

    def __init__(self, contender: Contender) -> None:
        for name in [*ONE_THREAD, *NO_SPIN]:
            os.environ.pop(name, None)
        os.environ.update(contender.variables, ORT_DISABLE_TELEMETRY="1")
        self.model, self.callers = load(contender), ThreadPoolExecutor(max(REQUESTS))
        import cv2
        import numpy as np

        self.page = np.full((1080, 1920, 3), 240, np.uint8)
        for line, top in enumerate(range(130, 1000, 160)):
            cv2.putText(self.page, f"Parcel {line}407 has left", (100, top), cv2.FONT_HERSHEY_DUPLEX, 3, (0, 0, 0), 6)
        rng = np.random.default_rng(1)
        self.embedding, self.table = (rng.standard_normal((rows, 256), np.float32) for rows in (6625, 40_000))

    def request(self, _: object = None) -> "np.ndarray":
        import cv2
        import numpy as np

        level = cv2.warpAffine(self.page, cv2.getRotationMatrix2D((960, 540), -0.6, 1), (1920, 1080))
        small = cv2.resize(cv2.GaussianBlur(level, (7, 7), 0), None, fx=0.3, fy=0.3, interpolation=cv2.INTER_AREA)
        lines = small[8:104, 20:340].reshape(2, 48, 320, 3).transpose(0, 3, 1, 2)
        characters = self.model(np.ascontiguousarray(lines, np.float32) * (2 / 255) - 1)
        queries = characters.mean(0)[:32] @ self.embedding
        return (queries @ self.table.T).max(1)


def start(contender: Contender) -> list[float]:
    Service.current = service = Service(contender)
    answer, *_ = service.callers.map(service.request, range(max(REQUESTS)))
    go_quiet()
    return answer.tolist()


def turn(callers: int) -> tuple[float, float]:
    """The milliseconds of wall time and of CPU time for each request."""
    service, each = Service.current, REQUESTS[callers] // callers
    before = time.perf_counter(), time.process_time()
    list(service.callers.map(lambda _: list(map(service.request, range(each))), range(callers)))
    wall, cpu = time.perf_counter() - before[0], time.process_time() - before[1]
    go_quiet()
    return 1e3 * wall / REQUESTS[callers], 1e3 * cpu / REQUESTS[callers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender and load (default: 5)")
    rounds = parser.parse_args().rounds
    ppocr_models.fetch()
    contenders = {name: each for name, each in CONTENDERS.items() if find_spec(each.runtime)}
    processes = {name: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for name in contenders}
    answers = {name: processes[name].submit(start, contender).result() for name, contender in contenders.items()}
    first, expected = next(iter(answers.items()))
    for name, answer in answers.items():
        if not all(abs(got - wanted) < 5e-3 * max(expected) for got, wanted in zip(answer, expected, strict=True)):
            sys.exit(f"{name} gives another answer than {first}")

    turns: dict[tuple[str, int], list[tuple[float, float]]] = {}
    for _ in range(rounds):
        for callers in REQUESTS:
            for name, process in processes.items():
                turns.setdefault((name, callers), []).append(process.submit(turn, callers).result())
    print(f"| ms a request, median of {rounds} | 1 caller | its CPU time | 5 callers | their CPU time |")
    print("| --- |" + " ---: |" * 4)
    for name, process in processes.items():
        process.shutdown()
        figures = [statistics.median(column) for callers in REQUESTS for column in zip(*turns[name, callers])]
        print(f"| {name} |", *(f"{figure:.1f} |" for figure in figures))


if __name__ == "__main__":
    main()
