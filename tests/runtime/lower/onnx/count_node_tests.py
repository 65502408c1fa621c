"""Counts the standard's node tests that oarlock and ONNX Runtime pass, and lists by cause those that only it passes.

Both get each case as it is. Training ops, and floats of 8 bits or fewer, are left out.
"""

import re
import warnings

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from oarlock.runtime import Predictor


def is_counted(case):
    trains = any("training" in node.domain for node in case.model.graph.node) or "training" in case.name
    return not trains and not re.search("float[468]|e[45]m[23]|e8m0", f"{case.name} {case.model.graph.input}".lower())


def plain(x):
    if isinstance(x, list):
        return [plain(item) for item in x]
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x if x is None else np.asarray(x)


def same(case, got, expected):
    if isinstance(expected, list):
        return isinstance(got, list) and len(got) == len(expected) and all(same(case, *p) for p in zip(got, expected))
    if got is None or expected is None:
        return got is expected
    if expected.dtype.kind in "OU":
        return np.array_equal(got, expected)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return False
    return np.allclose(got, expected, case.rtol, case.atol, equal_nan=True)


def ours(data, feeds):
    return Predictor(data).run(feeds)


def theirs(data, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"]).run(None, feeds)


def failure(run, case):
    """Why the case fails, less the names and counts that would keep like causes apart. None if it passes."""
    ((inputs, expected),) = case.data_sets
    feeds = {port.name: plain(x) for port, x in zip(case.model.graph.input, inputs)}
    try:
        outputs = run(case.model.SerializeToString(), feeds)
    except Exception as error:
        return re.sub(r" \([^)]*\)| '[^']*'", "", str(error).removeprefix("the program in memory: "))
    return None if same(case, list(outputs), plain(list(expected))) else "other values"


def main():
    cases = [case for case in collect_testcases() if is_counted(case)]
    mine, peers = ({case.name: failure(run, case) for case in cases} for run in (ours, theirs))
    causes = {}
    for name, cause in mine.items():
        if cause and not peers[name]:
            causes.setdefault(cause, []).append(name.removeprefix("test_"))
    for cause, names in sorted(causes.items(), key=lambda item: -len(item[1])):
        print(f"{len(names):4}  {cause}: {', '.join(names[:3])}")
    for engine, failures in (("oarlock", mine), (f"ONNX Runtime {onnxruntime.__version__}", peers)):
        print(f"{engine} passes {list(failures.values()).count(None)} of {len(cases)}")


if __name__ == "__main__":
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        main()
