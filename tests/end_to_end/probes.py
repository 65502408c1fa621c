"""Measurements that need a process to themselves. `probes.py NAME ARGUMENT...` prints one as JSON."""

import hashlib
import json
import random
import sys
import time

import numpy as np
import psutil

from oarlock.runtime import Predictor
from oarlock.threadpool import ThreadPool

PROCESS = psutil.Process()


def megabytes():
    return PROCESS.memory_info().rss / 1e6


def digest(folder, batch_file):
    [output] = Predictor(folder).run([np.load(batch_file)])
    return {"cores": ThreadPool.GetInstance().stats()["cores"], "sha256": hashlib.sha256(output).hexdigest()}


def threads_after_each_predictor(folder):
    """The first also starts the pool."""
    predictors, counts = [], []
    for _ in range(11):
        predictors.append(Predictor(folder))
        predictors[-1].run([np.ones((16, 1, 32, 1024), np.float32)])
        counts.append(PROCESS.num_threads())
    return counts


def rss_over_shapes(folder):
    """After every hundred of 1,000 different shapes, which come in no order."""
    shapes = [(batch, 3, 48, width) for batch in (1, 2, 3, 4) for width in range(40, 290)]
    random.Random(0).shuffle(shapes)
    predictor, sizes = Predictor(folder), []
    for count, shape in enumerate(shapes, 1):
        predictor.run([np.ones(shape, np.float32)])
        if count % 100 == 0:
            sizes.append(megabytes())
    return sizes


def rss_around_huge_input(folder):
    predictor = Predictor(folder)

    def settled():
        for _ in range(20):
            predictor.run([np.ones((1, 3, 160, 160), np.float32)])
            time.sleep(0.05)
        return megabytes()

    before = settled()
    predictor.run([np.ones((1, 3, 3200, 3200), np.float32)])
    return {"before": before, "after": settled()}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
