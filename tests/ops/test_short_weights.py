"""Float32 weights that fit bfloat16 are held in 16 bits, which changes no result."""

import numpy as np
import pytest

from oarlock.ops.base._isa import available
from oarlock.ops.base.registry import case, f32
from oarlock.ops.linear.epilogue import Epilogue
from oarlock.ops.linear.matmul import dense
from oarlock.runtime.cpu.model import CpuModel, plan_graph
from tests.ops.harness import case_graph


def run(x, w, isa):
    """The result, and the bytes of the packed weights."""
    graph, feeds = case_graph(dense, case(x, w, epilogue=Epilogue()))
    (step,) = (plan := plan_graph(graph, isa)).steps
    return *CpuModel(plan, isa).run(feeds), step.answers[0].memory.nbytes


@pytest.mark.parametrize("isa", available().values(), ids=available())
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [1, 29])
def test_the_same_bits_in_half_the_memory(isa, order, rows):
    x, w = f32(rows, 1500), (f32(1500, 77).view(np.int32) & -65536).view(np.float32).copy(order)
    w[5, :3] = np.inf, 2.0**-130, -0.0
    finer = w.copy(order)
    finer[-1, -1] = 1 + 2.0**-23
    (short, short_bytes), (long, long_bytes) = run(x, w, isa), run(x, finer, isa)
    assert 2 * short_bytes == long_bytes
    np.testing.assert_array_equal(short[:, :-1], long[:, :-1])
