"""Runs the pool, and each model folder named on its recorded case. Then prints `oarlock info --json`."""

import sys
from pathlib import Path

import numpy as np

import oarlock.runtime
from oarlock.runtime.cli import main
from oarlock.threadpool import Async, ThreadPool, parallel_for, when_all

assert Path(oarlock.runtime.__file__).is_relative_to(sys.prefix), oarlock.runtime.__file__

with ThreadPool(3) as pool:
    assert sum(pool.map(abs, range(-100, 0))) == 5050
ranges = []
parallel_for(100, lambda start, stop: ranges.extend(range(start, stop)))
assert sorted(ranges) == Async(list, range(100)).get(60)

for folder in sys.argv[1:]:
    case = np.load(Path(folder, "case0.npz"))
    inputs = {key.removeprefix("in/"): case[key] for key in case if key.startswith("in/")}
    inputs |= {key.removeprefix("in_u8/"): case[key] / 255 for key in case if key.startswith("in_u8/")}
    for precision, tolerance in [("float32", 1e-4), ("float16", 0.1)]:
        predictor = oarlock.runtime.Predictor(folder, precision=precision)
        for outputs in when_all([predictor.submit(inputs) for _ in range(2)]).get(300):
            for index, output in enumerate(outputs):
                np.testing.assert_allclose(output, case[f"out/{index}"], rtol=tolerance, atol=tolerance)

sys.exit(main(["info", "--json"]))
