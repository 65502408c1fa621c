"""Where a run's time goes, step by step, beside what this machine can do."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...ops.base._isa import chosen
from ...ops.base._kernel import RANK_LIMIT
from ...ops.base.registry import Op
from ...ops.tensor.elementwise import RELU, unary
from ...threadpool import ThreadPool
from ..graph.ir import Graph, Node
from ._executor import Program
from .plan import Plan

LOOP_SECONDS = 2e-6  # to start and join a loop on many cores: an assumption, at three times what two cores take


class _Record(NamedTuple):
    """The executor's struct of that name."""

    seconds: float
    moved_bytes: float
    calls: float
    results: float  # of the last call
    band_rows: float
    loops: float
    shared_seconds: float
    chunk_seconds: float
    chunks: float
    lanes: float
    scratch_bytes: float
    dims: list[float]  # of the last call's first two operands, each padded to RANK_LIMIT


RECORD_LENGTH = len(_Record._fields) - 1 + 2 * RANK_LIMIT


@dataclass(frozen=True)
class StepProfile:
    text: str
    kernel: str
    origin: str
    seconds: float
    flops: float  # of the direct method, so Winograd may seem to pass the peak
    moved_bytes: float  # each operand and the output, once


@dataclass(frozen=True)
class Peaks:
    flops: float  # a second, in registers
    memory_bytes: float  # a second, read plus written, on arrays far larger than the caches


class Profiler:
    """Runs an optimised graph, and keeps each step's best time."""

    def __init__(self, graph: Graph, inputs: list[np.ndarray], repeats: int = 20) -> None:
        self._isa, self._inputs, self._repeats = chosen(), inputs, repeats
        self._plan = Plan(graph, self._isa)

    def _records(self, threads: int, lanes: int = 0) -> list[_Record]:
        program = Program(self._plan, self._isa, threads, lanes)
        runs = np.zeros((self._repeats + 1, len(self._plan.steps), RECORD_LENGTH))
        for records in runs:
            program.run(self._inputs, records)
        best = [min(records.tolist()) for records in runs.swapaxes(0, 1)]
        return [_Record._make([*numbers[: -2 * RANK_LIMIT], numbers[-2 * RANK_LIMIT :]]) for numbers in best]

    def steps(self, threads: int = 0) -> list[StepProfile]:
        return [
            StepProfile(
                step.text + "  [in bands]" * bool(r.band_rows),
                step.kernel_name,
                step.origin,
                r.seconds,
                _flops(step.node, r),
                r.moved_bytes,
            )
            for step, r in zip(self._plan.steps, self._records(threads))
        ]

    def scaling(self, *core_counts: int) -> tuple[float, list[float]]:
        """The serial fraction of a run on one core, and the speed-up that it predicts for each number of cores.

        The prediction counts serial time, loops with too few chunks, and each loop's start; not memory bandwidth.
        """
        records = self._records(threads=1, lanes=max(core_counts, default=0))
        total = sum(record.seconds for record in records)
        serial = total - sum(record.shared_seconds for record in records)

        def shared(cores: int) -> float:
            cut = self._records(threads=1, lanes=cores)
            return sum(max(r.shared_seconds / cores, r.chunk_seconds) + r.loops * LOOP_SECONDS for r in cut)

        return (serial / total, [total / (serial + shared(cores)) for cores in core_counts]) if total else (1.0, [])


def _flops(node: Node | None, record: _Record) -> float:
    if node is None or not isinstance(node.op, Op) or not (node.op.product and node.op.multiply_adds):
        return 0.0
    first, second = ([*map(int, record.dims[i * RANK_LIMIT :][: node.inputs[i].rank])] for i in range(2))
    return (
        2 * record.calls * node.op.multiply_adds(first, second, node.attrs, int(record.results))
        if record.calls
        else 0.0
    )


def _best_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(7):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_peaks(threads: int = 0) -> Peaks:
    cores, count = threads or ThreadPool.GetInstance().num_threads, 1 << 30
    with ThreadPoolExecutor(cores) as spinners:
        seconds = _best_seconds(lambda: list(spinners.map(chosen().spin, [count] * cores)))
    graph, array = Graph(), np.ones(32 << 20, np.float32)
    copied = graph.add(unary, graph.input("x", array.dtype, array.shape), function=RELU)
    graph.output("size", graph.add(unary, graph.add(unary, copied, function=RELU), function=RELU))
    in_place = Profiler(graph, [array], repeats=4).steps(threads)[1]  # the only one that touches no fresh pages
    return Peaks(2 * count * cores / seconds, in_place.moved_bytes / in_place.seconds)
