"""A constant is packed once for each form, whichever steps, branches and compilations read it."""

import tracemalloc

import numpy as np
import pytest

from builders.graphs import Builder
from oarlock.ops.image.conv import conv, conv_transpose
from oarlock.ops.image.window import centred
from oarlock.ops.linear.epilogue import Epilogue
from oarlock.ops.linear.matmul import dense, matmul
from oarlock.ops.tensor.movement import gather
from oarlock.runtime.cpu.model import CpuModel
from oarlock.runtime.graph.allowances import limit_packing


@pytest.fixture
def b():
    return Builder()


def test_steps_branches_and_later_plans_share_one_copy(b):
    w, x = b.weights(1024, 1024), b.input(1, 1024)

    def layers():
        y = x
        for _ in range(20):
            y = b.op(dense, y, b.constant(w.const.T), epilogue=Epilogue())  # a new view each time
        return [y]

    graph = b.finish(*b.branch(b.feed([True]), layers, layers))
    tracemalloc.start()
    try:
        models = [CpuModel(graph) for _ in range(3)]
        allocated, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(models[0].lines) > 40
    assert w.const.nbytes < allocated < 1.5 * w.const.nbytes
    assert w.const.nbytes < limit_packing(graph) < 1.5 * w.const.nbytes


@pytest.mark.parametrize(("stored_rows", "copies"), [(1024, 0), (2048, 1)])
def test_a_table_is_copied_only_to_free_the_rest_of_its_buffer(b, stored_rows, copies):
    table = np.frombuffer(bytes(stored_rows * 4096), np.float32).reshape(-1, 1024)[:1024]
    graph = b.finish(b.op(gather, b.constant(table), b.feed([3]), axis=0))
    tracemalloc.start()
    try:
        CpuModel(graph)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert round(peak / table.nbytes) == copies


def test_each_form_of_a_weight_is_its_own(b):
    w, plain = b.weights(3, 3, 48, 48, scale=0.05), {"epilogue": Epilogue()}
    x, wide, square = b.input(1, 20, 20, 48), b.input(1, 20, 20, 96), b.weights(48, 48)
    model = b.check(
        b.op(conv, x, w, window=centred(3), groups=1, **plain),
        b.op(conv, x, w, window=centred(3, (2, 2)), groups=1, **plain),
        b.op(conv, b.nchw(b.mul(x, x)), w, window=centred(3, (2, 2)), groups=1, planar=True, **plain),
        b.op(conv, wide, w, window=centred(3), groups=2, **plain),
        b.op(conv_transpose, x, w, window=centred(3), groups=1, **plain),
        b.op(matmul, x, square),
        b.op(matmul, x, square, transpose_b=True),
    )
    assert any("<winograd/" in line for line in model.lines)
