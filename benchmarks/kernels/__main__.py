"""Times each op's larger cases on each instruction set, beside its numpy reference, and prints a Markdown table.

    python -m benchmarks.kernels [OP ...]

Every answer is checked before it is timed. Kernels use the whole pool: set OARLOCK_NUM_THREADS=1 to time one core.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import numpy as np

from oarlock.ops.base._isa import available
from oarlock.ops.base.registry import Case, Op
from oarlock.runtime.cpu.model import CpuModel
from oarlock.threadpool import ThreadPool
from tests.ops.harness import ALL_OPS, assert_matches, case_graph, case_label, expected

LARGE = 40_000  # elements of the first input; below that, the time is mostly the call's


def microseconds(call: Callable[[], object], budget: float) -> str:
    """The median of as many calls as fit the budget, and of three at least."""
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return f"{median(times) * 1e6:,.0f}"


def timings(op: Op, case: Case, isas: list[str], budget: float) -> Iterator[str]:
    graph, feeds = case_graph(op, case)
    reference = expected(op, case)
    for isa in isas:
        model = CpuModel(graph, isa)
        assert_matches(model.run(feeds)[0], reference, f"{case_label(op, case)} on {isa}")
        yield microseconds(partial(model.run, feeds), budget)
    # A reference may only make a view, where the kernel has to fill its output.
    yield microseconds(lambda: np.ascontiguousarray(expected(op, case)), budget)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", metavar="OP", help=f"any of {', '.join(ALL_OPS)}; by default all")
    parser.add_argument("--isa", action="append", choices=list(available()), help="by default all but wide")
    parser.add_argument("--seconds", type=float, default=0.2, help="to spend on each figure")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.ops if name not in ALL_OPS]:
        parser.error(f"there is no op {unknown[0]!r}")
    isas = arguments.isa or [isa for isa in available() if isa != "wide"]
    print(f"Median microseconds a call, on {ThreadPool.GetInstance().num_threads} thread(s).\n")
    print(f"| {' | '.join([*isas, 'numpy'])} | case |\n|{' ---: |' * (len(isas) + 1)} --- |")
    for op in map(ALL_OPS.__getitem__, arguments.ops or ALL_OPS):
        for case in op.make_cases():
            if case.inputs[0].size >= LARGE:
                figures = " | ".join(figure.rjust(7) for figure in timings(op, case, isas, arguments.seconds))
                print(f"| {figures} | {case_label(op, case)} |", flush=True)


if __name__ == "__main__":
    main()
