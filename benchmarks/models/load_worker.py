"""One process of load_race.py, which imports as little as a user's would.

    python load_worker.py RUNTIME MODEL FEEDS SECONDS

It loads the model, runs it once, and then for SECONDS. It prints what it measured, and ends when its input does.
"""

import pickle
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any


def loader(runtime: str) -> Callable[[str], Callable[[Any], Any]]:
    if runtime == "oarlock":
        from oarlock.runtime import Predictor

        return lambda path: Predictor(path).run
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    return lambda path: partial(onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run, None)


def main(runtime: str, model: str, feeds_file: str, seconds: str) -> None:
    load = loader(runtime)
    start = time.monotonic()
    run = load(model)
    loaded = time.monotonic()
    with open("/proc/self/status") as status:
        peak_kib = next(line.split()[1] for line in status if line.startswith("VmHWM"))
    with open(feeds_file, "rb") as file:
        feeds = pickle.load(file)
    run(feeds)
    moments = [time.monotonic()]
    while moments[-1] < moments[0] + float(seconds):
        run(feeds)
        moments.append(time.monotonic())
    laps = sorted(later - earlier for earlier, later in zip(moments, moments[1:])) or [0.0]  # noqa: RUF007
    print(loaded - start, moments[0], peak_kib, laps[len(laps) // 2], flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
