"""What a first load must not spend time or memory on."""

import json
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from oarlock.ops.base._row_major import row_major
from oarlock.ops.base.weights import WeightStore, largest_magnitude
from oarlock.runtime import Predictor

WEIGHTS = np.random.default_rng(0).standard_normal((512, 1024)).astype(np.float32)
# In a new process, where no other test has imported a family of ops.
IMPORTED = """
import json, sys
from oarlock.runtime import Predictor
before = set(sys.modules)
Predictor(sys.argv[1])
print(json.dumps(sorted(set(sys.modules) - before)))
"""
MISFILED = """
import json, sys
from oarlock.runtime.lower.discover import import_modules
from oarlock.runtime.lower.onnx import op
from oarlock.runtime.lower.onnx.families import FAMILIES

class Table(dict):
    def update(self, entries):
        frame = sys._getframe()
        while frame.f_code.co_name != "<module>":
            frame = frame.f_back
        family = frame.f_globals["__name__"].rpartition(".")[2]
        found.update((family, kind.rpartition(".")[2]) for kind in entries)

found, op.LOWERINGS = set(), Table()
import_modules("oarlock.runtime.lower.onnx")
print(json.dumps(sorted(found ^ {(family, name) for family, names in FAMILIES.items() for name in names.split()})))
"""


def printed(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout)


@pytest.fixture
def layer(tmp_path):
    nodes = [helper.make_node("Gemm", ["x", "w"], ["t"], transB=1), helper.make_node("Relu", ["t"], ["y"])]
    x, y = helper.make_tensor_value_info("x", 1, ["n", 1024]), helper.make_tensor_value_info("y", 1, ["n", 512])
    graph = helper.make_graph(nodes, "layer", [x], [y], [numpy_helper.from_array(WEIGHTS, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path := tmp_path / "layer.onnx")
    return path


def test_a_small_model_imports_only_what_it_needs(layer):
    imported = printed(IMPORTED, layer)
    needless = ["passes.unread", "passes.narrow", "passes.quantized", "passes.blocked", "passes.pick"]
    needless += ["lower.onnx.convolution", "lower.onnx.control_flow", "lower.onnx.blocked", "lower.paddle"]
    needless += ["lower.blocked", "lower.control", "lower.arrays", "lower.onnx.rare_types", "lower.onnx.rare_ports"]
    assert {f"oarlock.runtime.{name}" for name in needless}.isdisjoint(imported)
    assert sum(name.startswith("oarlock.") for name in imported) < 90


def test_each_op_is_listed_under_the_module_that_lowers_it():
    assert printed(MISFILED) == []


def test_a_weight_is_held_only_as_read_and_as_packed(layer):
    Predictor(layer)  # for its imports
    tracemalloc.start()
    try:
        Predictor(layer)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 2 * WEIGHTS.nbytes < peak < 2.25 * WEIGHTS.nbytes


@pytest.mark.parametrize("cached", [False, True])
def test_each_weight_is_freed_once_it_is_packed(tmp_path, cached):
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"t{n}"]) for n in range(16)]
    nodes += [helper.make_node("Relu", [f"t{n}"], [f"x{n + 1}"]) for n in range(16)]
    weights = [numpy_helper.from_array(WEIGHTS[:, n : n + 512], f"w{n}") for n in range(16)]
    x, y = (helper.make_tensor_value_info(name, 1, ["n", 512]) for name in ("x0", "x16"))
    graph = helper.make_graph(nodes, "layers", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path := tmp_path / "layers.onnx")
    Predictor(path, cache=tmp_path / "first" if cached else None)  # for its imports
    tracemalloc.start()
    try:
        Predictor(path, cache=tmp_path / "second" if cached else None)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert path.stat().st_size < peak < 1.4 * path.stat().st_size


def test_the_store_does_not_mistake_a_new_array_for_a_freed_one():
    store, memory = WeightStore(), bytearray(64)
    for number in range(3):
        array = np.frombuffer(memory, np.float32)  # each at the same address
        array[:] = number
        assert store.get(array[::2], "sum", np.sum) == 8 * number
        assert store.get(array[::2], "sum", None) == 8 * number
        del array


@pytest.mark.parametrize("odd", [-9, 9, -np.inf, np.inf, np.nan, 0])
def test_largest_magnitude(odd):
    for at in (0, 700, -1):
        array = WEIGHTS[:37, :29].copy()
        array.flat[at] = odd
        for view in (array, array.T, array[::-1], array[::2], array[:0], array[0, 0, ...], array.astype(float)):
            np.testing.assert_equal(largest_magnitude(view, WeightStore()), np.abs(view).max(initial=0))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    ("shape", "order"), [((67, 130), (1, 0)), ((35, 19, 3, 5), (2, 3, 1, 0)), ((9, 40, 33), (2, 0, 1))]
)
def test_row_major(dtype, shape, order):
    array = np.random.default_rng(0).integers(0, 250, shape).astype(dtype).transpose(order)
    for view in (array, array[::-1], array[..., ::-1], array[1:, 1:]):
        copy = row_major(view)
        assert copy.flags.c_contiguous
        np.testing.assert_array_equal(copy, view, strict=True)
