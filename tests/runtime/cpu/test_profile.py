"""What a profile counts. Speed itself is never asserted."""

import math

from builders.graphs import Builder
from oarlock.ops.linear.attention import attention
from oarlock.ops.linear.matmul import matmul
from oarlock.runtime.cpu.profile import Profiler, measure_peaks
from oarlock.runtime.passes import optimize


def test_flops_and_bytes_follow_the_sizes_of_the_run():
    b = Builder()
    image = b.conv(b.input(2, 40, 50, 8, unknown=(0, 1, 2)), 16)
    rows = b.op(matmul, b.reshape(image, [-1, 16]), b.weights(16, 4))
    heads = b.input(1, 9, 2, 5, unknown=(1,))
    optimize(b.finish(rows, b.op(attention, heads, heads, heads, scale=1.0, heads=2)))
    profiler = Profiler(b.graph, b.feeds, repeats=2)
    steps = profiler.steps()
    assert [step.flops for step in steps] == [2 * 4000 * 72 * 16, 0, 2 * 4000 * 16 * 4, 4 * 2 * 9 * 9 * 5]
    assert [step.moved_bytes / 4 for step in steps[:3]] == [4000 * 24 + 72 * 16, 0, 4000 * 20 + 64]
    assert all(step.seconds > 0 for step in steps)
    serial, speed_ups = profiler.scaling(4, 64)
    assert 0 < serial < 1 and len(speed_ups) == 2 and all(0 < each < 1 / serial for each in speed_ups)


def test_peaks_are_measured():
    peaks = measure_peaks()
    assert 0 < peaks.flops < math.inf and 0 < peaks.memory_bytes < math.inf
