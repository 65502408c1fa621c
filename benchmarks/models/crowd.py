"""Times one Predictor under a crowd of calling threads, against as many threads as there are cores."""

import argparse
import statistics
import threading
import time

import numpy as np

from oarlock.runtime import Predictor
from oarlock.threadpool import ThreadPool


def runs_a_second(predictor: Predictor, image: np.ndarray, callers: int, seconds: float) -> float:
    runs, start = [0] * callers, threading.Barrier(callers + 1)

    def call(index: int) -> None:
        start.wait()
        while time.perf_counter() < began + seconds:
            predictor.run([image])
            runs[index] += 1

    threads = [threading.Thread(target=call, args=(index,)) for index in range(callers)]
    for thread in threads:
        thread.start()
    began = time.perf_counter()
    start.wait()
    for thread in threads:
        thread.join()
    return sum(runs) / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model with one float32 input")
    parser.add_argument("shape", type=int, nargs="+")
    parser.add_argument("--callers", type=int, default=50)
    options = parser.parse_args()
    predictor, cores = Predictor(options.model), ThreadPool.GetInstance().num_threads
    image = np.random.default_rng(0).uniform(-1, 1, options.shape).astype(np.float32)

    for _ in range(2):  # every caller's working memory is mapped and kept
        runs_a_second(predictor, image, options.callers, 0.2)
    rounds = [[runs_a_second(predictor, image, callers, 0.8) for callers in (cores, options.callers)] for _ in range(5)]
    few, many = map(statistics.median, zip(*rounds))
    print(f"Runs a second: {few:.0f} from {cores} threads, {many:.0f} from {options.callers} ({many / few:.0%})")


if __name__ == "__main__":
    main()
