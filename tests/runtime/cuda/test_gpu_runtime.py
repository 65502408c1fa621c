"""Streams, replay, memory and errors on the GPU."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from cases import LINE_READER, load_case
from oarlock.ops.tensor.elementwise import Function, binary, cast, unary
from oarlock.ops.tensor.movement import expand, gather, reshape
from oarlock.ops.tensor.reductions import reduce
from oarlock.runtime import InputError, Predictor
from oarlock.runtime.compile import compile_graph
from oarlock.runtime.graph.ir import Graph, Region

MB = 1 << 20


def model_of(gpu, build, *inputs, fraction=0.0):
    g = Graph()
    g.origin = "op 'y'"
    g.output("y", build(g, *(g.input("x", dtype, dims) for dtype, dims in inputs)))
    return compile_graph(g, gpu, fraction)


def hungry(gpu, fraction=0.0):
    """For an input of n ones it fills n MB on the device, and returns n."""

    def build(g, x):
        large = g.add(expand, x, 1 << 18, g.size(x, 0))
        return g.add(reduce, g.add(reduce, large, axes=(0, 1), kind="max"), axes=(1, 2), kind="sum")

    model = model_of(gpu, build, (np.float32, [-1]), fraction=fraction)
    return lambda megabytes: model.run([np.ones(megabytes, np.float32)])[0].item()


def free_bytes():
    import cupy

    gc.collect()
    return cupy.cuda.runtime.memGetInfo()[0]


def test_a_wrong_device_number_is_named(gpu):
    with pytest.raises(ValueError, match=r"no device cuda:99; this machine has \d"):
        Predictor(LINE_READER, device="cuda:99")
    inputs, (wanted,) = load_case(LINE_READER / "case0.npz")
    (actual,) = Predictor(LINE_READER, device=" CUDA ").clone().submit(inputs).result(60)
    np.testing.assert_allclose(actual, wanted, atol=1e-4)
    assert actual.flags.owndata


def test_repeated_shapes_replay_a_graph_from_a_bounded_cache(gpu):
    from oarlock.runtime.cuda.stream import MAX_RECORDINGS

    model = model_of(gpu, lambda g, x: g.add(unary, x, function=Function("abs")), (np.float32, [-1]))
    for length in [*range(1, 2 * MAX_RECORDINGS), 1]:
        for factor in (1, 2, 3):
            x = -factor * np.arange(length, dtype=np.float32)
            np.testing.assert_array_equal(model.run([x])[0], -x)
    (stream,) = model._idle
    assert len(stream.recordings) == MAX_RECORDINGS
    assert all(recording.graph for recording in stream.recordings.values())


def test_concurrent_runs_wait_on_streams_of_their_own_without_permits(gpu, monkeypatch):
    from oarlock.runtime.cuda import stream

    meeting, blocking = threading.Barrier(5), stream.blocking

    @contextmanager
    def meet_while_blocking():
        with blocking():
            meeting.wait(60)
            yield

    monkeypatch.setattr(stream, "blocking", meet_while_blocking)
    predictor, (inputs, (wanted,)) = Predictor(LINE_READER, device=gpu), load_case(LINE_READER / "case0.npz")
    uploads = len(predictor._model._weights)
    with ThreadPoolExecutor(5) as threads:
        for (actual,) in threads.map(predictor.run, [inputs] * 5):
            np.testing.assert_allclose(actual, wanted, atol=1e-4)
    assert len({each._stream.ptr for each in predictor._model._idle}) == 5
    assert len(predictor._model._weights) == uploads


def test_steps_without_a_kernel_run_on_the_cpu_between_copies(gpu):
    def build(g, x):
        whole = g.add(cast, g.add(unary, x, function=Function("abs")), dtype=np.dtype(np.int64))
        return g.add(cast, g.add(binary, g.constant([12]), whole, kind="div"), dtype=x.dtype)

    model = model_of(gpu, build, (np.float32, [-1]))
    for x, y in [([-3, 4], [4, 3]), ([6, -1], [2, 12])]:
        assert model.run([np.array(x, np.float32)])[0].tolist() == y
    with pytest.raises(InputError, match="op 'y': integer division by zero"):
        model.run([np.zeros(2, np.float32)])


def test_sizes_that_are_data_are_not_replayed(gpu):
    model = model_of(gpu, lambda g, x, rows: g.add(reshape, x, rows, -1), (np.float32, [12]), (np.int64, [1]))
    for rows in (2, 3, 4):
        assert model.run([np.ones(12, np.float32), np.array([rows])])[0].shape == (rows, 12 // rows)


def test_a_branch_runs_on_the_cpu(gpu):
    def build(g, x, condition):
        magnitude, branches = g.add(unary, x, function=Function("abs")), (Region(), Region())
        for branch, kind in zip(branches, ("add", "mul")):
            with g.inside(branch):
                branch.results.append(g.add(binary, magnitude, x, kind=kind))
        return g.add(unary, *g.add_if(condition, *branches), function=Function("abs"))

    model = model_of(gpu, build, (np.float32, [-1]), (bool, []))
    for condition, y in [(True, [0, 8]), (False, [9, 16])]:
        assert model.run([np.array([-3, 4], np.float32), np.array(condition)])[0].tolist() == y


def test_bad_inputs_are_errors_and_leave_the_model_usable(gpu):
    lookup = model_of(gpu, lambda g, ids: g.add(gather, g.constant([5, 6, 7]), ids, axis=0), (np.int64, [-1]))
    for bad in (3, -1, 2**40):
        for _ in range(2):
            assert lookup.run([np.array([2, 0])])[0].tolist() == [7, 5]
        with pytest.raises(InputError, match=r"op 'y': an index is outside \[0, 3\)"):
            lookup.run([np.array([1, bad])])
    adder = model_of(gpu, lambda g, a, b: g.add(binary, a, b, kind="add"), (np.float32, [-1]), (np.float32, [-1]))
    with pytest.raises(InputError, match=r"op 'y': shapes don't broadcast: \[2\] and \[3\]"):
        adder.run([np.ones(2, np.float32), np.ones(3, np.float32)])
    assert adder.run([np.ones(2, np.float32)] * 2)[0].tolist() == [2, 2]


def test_a_fraction_is_reserved_shared_and_never_exceeded(gpu):
    import cupy

    fraction = 256 * MB / cupy.cuda.runtime.memGetInfo()[1]
    assert hungry(gpu)(1) == 1  # loads the kernels
    before = free_bytes()
    first, second = hungry(gpu, fraction), hungry(gpu, fraction)
    assert 250 * MB < before - free_bytes() < 300 * MB
    assert [first(100), second(10), first(180)] == [100, 10, 180]
    with pytest.raises(MemoryError, match=r"op 'y': .* don't fit the pool .* raise fraction_of_gpu_memory"):
        first(300)
    assert first(150) == 150
    del first, second
    assert before - free_bytes() < 50 * MB


def test_running_out_of_memory_leaves_the_model_usable(gpu):
    import cupy

    run = hungry(gpu)
    assert run(10) == 10
    ballast = cupy.cuda.Memory(free_bytes() - 1024 * MB)
    with pytest.raises(MemoryError, match=r"op 'y': cuda:0 has [\d,]+ bytes free"):
        run(2048)
    assert run(10) == 10
    del ballast
    assert run(2048) == 2048
    with pytest.raises(MemoryError, match=r"limited to 2\^31 - 1 elements"):
        run(10_000)
    with pytest.raises(MemoryError, match="bytes free"):
        hungry(gpu, 1.0)


def test_memory_comes_back_after_a_huge_input(gpu):
    run = hungry(gpu)
    assert run(1) == 1
    before = free_bytes()
    assert run(1000) == 1000
    assert before - free_bytes() > 900 * MB
    assert [run(1) for _ in range(20)] == [1] * 20
    assert before - free_bytes() < 50 * MB
