"""An output of a convolution or a pool depends on its own window alone, whatever lies beside it."""

import numpy as np
import pytest

from builders.graphs import Builder, interpret
from oarlock.ops.base._isa import available
from oarlock.ops.image.conv import conv, conv_transpose
from oarlock.ops.image.pooling import pool
from oarlock.ops.image.window import Window, centred
from oarlock.ops.linear.epilogue import Epilogue
from oarlock.runtime.cpu.model import CpuModel

pytestmark = pytest.mark.op("conv", "conv_transpose", "pool")

# The kernel that each is there to reach, the op, its window, the image's sides, channels in and out, and groups.
LAYERS = {
    "3x3": ("winograd", conv, centred(3), (22, 23), 35, 48, 1),
    "dilated": ("winograd", conv, centred(3, dilation=2), (23, 23), 48, 48, 1),
    "2x2": ("winograd", conv, Window((2, 2), same=True), (24, 24), 128, 128, 1),
    "5x5": ("winograd", conv, centred(5), (21, 22), 48, 48, 1),
    "in pieces": ("winograd", conv, centred(7), (20, 22), 32, 32, 1),
    "causal": ("winograd", conv, Window((1, 3), pads=((0, 0), (2, 0))), (1, 255), 64, 64, 1),
    "long causal": ("winograd", conv, Window((1, 11), pads=((0, 0), (30, 0)), dilation=(1, 3)), (1, 300), 40, 40, 1),
    "wide padding": ("winograd", conv, Window((3, 3), pads=((5, 4), (4, 5))), (17, 18), 48, 48, 1),
    "in stages": ("winograd", conv, centred(3), (20, 20), 190, 200, 1),
    "strided": ("direct", conv, centred(3, (2, 2)), (22, 23), 20, 20, 1),
    "shallow": ("direct", conv, centred(3), (22, 30), 3, 20, 1),
    "grouped": ("direct", conv, centred(3), (22, 23), 12, 18, 3),
    "depthwise": ("depthwise", conv, centred(5), (22, 23), 20, 20, 20),
    "transposed": ("conv_transpose", conv_transpose, Window((3, 3), (2, 2)), (22, 23), 20, 20, 1),
    "pool": ("pool", pool, centred(3), (22, 23), 20, 20, 1),
}


@pytest.fixture(scope="module", params=LAYERS)
def layer(request):
    kernel, op, window, sides, inputs, outputs, groups = LAYERS[request.param]
    b = Builder()
    x = b.input(2, *sides, inputs)
    if op is pool:
        graph = b.finish(b.op(op, x, window=window, kind="mean"))
    else:
        w = b.weights(*window.size, inputs // groups, outputs, scale=(inputs * np.prod(window.size)) ** -0.5)
        graph = b.finish(b.op(op, x, w, window=window, groups=groups, epilogue=Epilogue()))
    models = {isa: CpuModel(graph, isa) for isa in available()}
    assert all(f"<{kernel}/" in model.lines[0] for model in models.values())
    return graph, models, b.feeds[0]


@pytest.mark.parametrize("mark", [np.nan, np.inf, -np.inf, -3.4e38, 1e20, -99999])
def test_a_mark_reaches_only_the_windows_that_hold_it(layer, mark):
    graph, models, x = layer
    x, rows, cols = x.copy(), *x.shape[1:3]
    x[0, rows // 2, cols // 2 + 2, 0] = x[1, 0, 0, -1] = x[1, -1, -2, 1] = mark
    (expected,) = interpret(graph, [x])
    for isa, model in models.items():
        np.testing.assert_allclose(*model.run([x]), expected, rtol=1e-3, atol=5e-5, err_msg=isa)


@pytest.mark.parametrize("scale", [1, 1e-25])
def test_a_window_of_zeros_gives_exactly_zero(layer, scale):
    graph, models, x = layer
    x, rows, cols = x * np.float32(scale), *x.shape[1:3]
    x[0, rows // 7 :, cols // 5 : -3] = x[1, : rows // 2 + 1, : cols // 2] = 0
    (expected,) = interpret(graph, [x])
    assert (expected == 0).any()
    for isa, model in models.items():
        (y,) = model.run([x])
        assert not y[expected == 0].any(), isa
        np.testing.assert_allclose(y, expected, rtol=0, atol=5e-5 * scale, err_msg=isa)
