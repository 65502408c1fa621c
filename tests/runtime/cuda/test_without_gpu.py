"""The parts of the CUDA back end that any machine can check."""

import random
import sys

import numpy as np
import pytest

from cases import LINE_READER
from oarlock.ops.tensor.elementwise import RELU, binary, cast, unary
from oarlock.ops.tensor.movement import reshape
from oarlock.runtime import Predictor
from oarlock.runtime.cuda.heap import Heap
from oarlock.runtime.cuda.partition import Partition
from oarlock.runtime.graph.ir import Graph
from oarlock.runtime.lower.emit import Emitter
from oarlock.runtime.lower.foreign import call
from tests.runtime.cuda import networks


def steps(partition):
    return [node.op.name + "@gpu" * (node in partition.on_device) for node in partition.region.nodes]


def test_copies_surround_a_step_that_has_no_gpu_kernel():
    g = Graph()
    whole = g.add(cast, g.input("x", np.float32, [-1]), dtype=np.dtype(np.int64))
    g.output("y", g.add(binary, g.add(binary, whole, whole, kind="div"), whole, kind="add"))
    partition = Partition(g)
    up, down = "copy_to_cuda", "copy_to_cpu"
    assert steps(partition) == [up, "cast@gpu", down, "binary", up, "binary@gpu", down]
    assert not partition.is_replayable


@pytest.mark.parametrize("from_shape", [True, False])
def test_only_sizes_that_come_from_shapes_can_be_replayed(from_shape):
    g = Graph()
    x = g.add(unary, g.input("x", np.float32, [-1, -1]), function=RELU)
    rows = g.add(binary, g.size(x, 0), 2, kind="mul") if from_shape else g.input("rows", np.int64, [1])
    g.output("y", g.add(reshape, x, rows, -1))
    partition = Partition(g)
    assert steps(partition) == [
        "copy_to_cuda",
        "unary@gpu",
        *["size", "binary"] * from_shape,
        "reshape@gpu",
        "copy_to_cpu",
    ]
    assert partition.is_replayable == from_shape


def test_a_python_step_is_never_replayed():
    g = Graph()
    x = g.input("x", np.float32, [-1])
    g.output("y", g.add(binary, x, *call(Emitter(g), np.random.random, [g.size(x, 0)], [("f4", [-1])]), kind="add"))
    assert not Partition(g).is_replayable


def test_a_transformer_is_placed_whole():
    partition = Partition(networks.minilm())
    assert partition.is_replayable
    assert [step for step in steps(partition) if "@" not in step] == [
        *["copy_to_cuda"] * 2,
        "size",
        "size",
        "copy_to_cpu",
    ]


def test_the_heap_never_overlaps_and_merges_what_returns():
    rng, heap, live = random.Random(0), Heap(), {}
    heap.give(1000, 500)
    for _ in range(2000):
        size = rng.randint(1, 60)
        if rng.random() < 0.5 and live:
            start = rng.choice(list(live))
            heap.give(start, live.pop(start))
        elif (start := heap.take(size)) is not None:
            assert 1000 <= start <= 1500 - size
            assert all(start + size <= other or other + live[other] <= start for other in live)
            live[start] = size
    for start, size in live.items():
        heap.give(start, size)
    assert (heap.take(501), heap.take(500)) == (None, 1000)


def test_bad_options_are_named():
    for device in ("gpu", "cuda:", "cuda:-1", 0):
        with pytest.raises(ValueError, match="expected 'cpu', 'cuda' or 'cuda:N'"):
            Predictor(LINE_READER, device=device)
    for fraction in (-1, 1.5, float("nan")):
        with pytest.raises(ValueError, match="fraction_of_gpu_memory"):
            Predictor(LINE_READER, device="cuda", fraction_of_gpu_memory=fraction)


def test_missing_cupy_names_the_extra(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("oarlock.runtime.cuda.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"needs CuPy, which the extra \[cuda\] installs"):
        Predictor(LINE_READER, device="cuda")
