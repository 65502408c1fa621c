"""Winograd's method is picked by a count of operations, so these tests assert that they reach each of its forms."""

from itertools import product

import numpy as np
import pytest

from builders.graphs import Builder, interpret
from oarlock.ops.base._isa import available
from oarlock.ops.image._winograd import best_taps
from oarlock.ops.image.conv import conv
from oarlock.ops.image.window import Window
from oarlock.ops.linear.epilogue import sample_epilogue
from oarlock.runtime.cpu.model import CpuModel

pytestmark = pytest.mark.op("conv")


def check(window, taps, sides, inputs, outputs, variant):
    b = Builder()
    x, w = b.input(1, *sides, inputs), b.weights(*window.size, inputs, outputs, scale=0.1)
    assert best_taps(window, x, w) == taps
    attrs = {"window": window, "groups": 1, "epilogue": sample_epilogue(outputs, variant)}
    graph = b.finish(b.op(conv, x, w, b.input(1, *sides, outputs), **attrs))
    (expected,) = interpret(graph, b.feeds)
    tolerance = 2e-6 * np.sqrt(w.const[..., 0].size)
    for isa in available():
        np.testing.assert_allclose(*CpuModel(graph, isa).run(b.feeds), expected, rtol=0, atol=tolerance, err_msg=isa)


@pytest.mark.parametrize("dilation", [(1, 1), (3, 2)])
@pytest.mark.parametrize("taps", list(product([1, 3, 4, 5], repeat=2))[1:], ids=str)
def test_every_pair_of_taps(taps, dilation):
    check(Window(taps, dilation=dilation, same=True), taps, (23, 23), 67, 77, sum(taps))


@pytest.mark.parametrize(("size", "taps", "sides"), [((1, 11), (1, 4), (1, 301)), ((11, 1), (4, 1), (301, 1))])
def test_one_axis_in_stages(size, taps, sides):
    """The transformed weights take over 4 MiB, which is more than any cache counts for."""
    check(Window(size, same=True), taps, sides, 250, 241, 1)


@pytest.mark.parametrize(("size", "taps"), [((1, 127), (1, 4)), ((13, 13), (3, 3))])
def test_a_long_window_rounds_no_worse(size, taps):
    check(Window(size, same=True), taps, (1, 200) if size[0] == 1 else (20, 20), 32, 48, 0)
