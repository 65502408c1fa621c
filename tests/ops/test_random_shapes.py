"""Random shapes and windows against the references, on every instruction set that this machine has."""

import numpy as np
import pytest

from oarlock.ops.base._isa import available
from oarlock.ops.base.registry import case
from oarlock.ops.image.window import Window
from oarlock.ops.tensor.elementwise import FUNCTIONS, Function
from oarlock.ops.tensor.reductions import REDUCERS
from oarlock.runtime.cpu.model import CpuModel
from tests.ops.harness import ALL_OPS, assert_matches, case_graph, case_label, expected
from tests.ops.random_cases import DRAWN_OPS, draw_cases


def check(op, drawn):
    reference = expected(op, drawn)
    graph, feeds = case_graph(op, drawn)
    for isa in available():
        assert_matches(*CpuModel(graph, isa).run(feeds), reference, f"{case_label(op, drawn)} on {isa}")


@pytest.mark.parametrize("name", DRAWN_OPS)
def test_random_case(name):
    for drawn in draw_cases(name, 200 if name in ("conv", "binary") else 40):
        check(ALL_OPS[name], drawn)


@pytest.mark.parametrize("name", ["conv", "conv_transpose", "recur_packed", "recur_padded"])
def test_weights_that_arrive_in_a_run(name):
    op = ALL_OPS[name]
    for drawn in draw_cases(name, 100 if name == "conv" else 30):
        if drawn.inputs[1].dtype == np.float32 and not (drawn.attrs.get("planar") or drawn.attrs.get("precision")):
            graph, feeds = case_graph(op, drawn, fed_weights=True)
            for isa in available():
                model = CpuModel(graph, isa)
                assert "[GIL]" not in model.lines[0]
                assert_matches(*model.run(feeds), expected(op, drawn), f"{case_label(op, drawn)} on {isa}")


@pytest.mark.parametrize("channels", [1, 19])
@pytest.mark.parametrize("fill", [-np.inf, np.inf, np.nan])
def test_pooling_what_is_not_finite(fill, channels):
    x = np.full((1, 4, 5, channels), fill, np.float32)
    x[0, 0, 0] = 1
    for kind in ("max", "mean"):
        check(ALL_OPS["pool"], case(x, window=Window((2, 2), pads=((1, 1), (0, 3))), kind=kind))
        check(ALL_OPS["adaptive_pool"], case(x, size=(2, 2), kind=kind))
    for kind in REDUCERS:
        check(ALL_OPS["reduce"], case(x, axes=(2, 3), kind=kind))


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_functions_of_infinity(kind):
    check(ALL_OPS["unary"], case(np.array([-np.inf, np.inf], np.float32), function=Function(kind, 0.25, 0.5)))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("kind", ["add", "sub", "mul", "div"])
def test_integers_wrap_around(kind, dtype):
    extremes = np.array([np.iinfo(dtype).min, -1, np.iinfo(dtype).max], dtype)
    check(ALL_OPS["binary"], case(extremes[:, None], extremes, kind=kind))


def test_same_padding_ignores_ceil():
    drawn = case(np.ones((1, 4, 4, 1), np.float32), window=Window((1, 1), (2, 2), same=True, ceil=True), kind="max")
    assert expected(ALL_OPS["pool"], drawn).shape == (1, 2, 2, 1)
    check(ALL_OPS["pool"], drawn)
