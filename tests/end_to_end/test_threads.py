"""Whole models called from several threads: the same answers, and no more threads."""

import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cases import LINE_READER, MODELS, load_case
from oarlock.runtime import Predictor
from pages import text_batch

pytestmark = pytest.mark.timeout(300)

PROBES = "tests/end_to_end/probes.py"
CALLS = [
    ("det", 1, 320, 448),
    ("det", 2, 96, 160),
    ("cls", 1, 48, 192),
    ("cls", 6, 48, 192),
    ("rec", 3, 48, 320),
    ("rec", 1, 48, 131),
]


def in_threads(count, work):
    """Runs work(index) on that many threads, released together."""
    barrier = threading.Barrier(count, timeout=60)

    def start(index):
        barrier.wait()
        work(index)

    with ThreadPoolExecutor(count) as threads:
        list(threads.map(start, range(count)))


@pytest.mark.parametrize("threads", [1, 5])
def test_human_segmentation_with_a_predictor_for_each_thread(threads):
    folder = next(MODELS.rglob("human_segmentation"))
    inputs, [expected] = load_case(folder / "case0.npz")
    assert inputs["image"].shape == (1, 3, 449, 581)

    def work(_):
        predictor = Predictor(folder)
        for _ in range(10):
            np.testing.assert_allclose(predictor.run(inputs)[0], expected, rtol=1e-4, atol=1e-4)

    in_threads(threads, work)


def test_shared_predictors_give_the_bits_that_they_give_alone(predictors):
    jobs = [(predictors[call[0]], text_batch(*call)) for call in CALLS]
    alone = [predictor.run([batch])[0] for predictor, batch in jobs]

    def work(index):
        for step in range(index, index + 3 * len(jobs)):
            predictor, batch = jobs[step % len(jobs)]
            np.testing.assert_array_equal(predictor.run([batch])[0], alone[step % len(jobs)])

    in_threads(5, work)


def test_submitted_and_cloned_runs_give_the_same_bits(predictors):
    jobs = [(predictors[call[0]], text_batch(*call)) for call in CALLS]
    futures = [predictor.clone().submit([batch]) for predictor, batch in jobs]
    for (predictor, batch), future in zip(jobs, futures):
        np.testing.assert_array_equal(predictor.run([batch])[0], future.result()[0])


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_one_core_gives_the_same_bits(ppocr, predictors, run_script, tmp_path, call):
    model, batch = call[0], text_batch(*call)
    np.save(tmp_path / "batch.npy", batch)
    done = run_script(PROBES, "digest", ppocr[model], "batch.npy", OARLOCK_NUM_THREADS="1")
    [output] = predictors[model].run([batch])
    assert json.loads(done.stdout) == {"cores": 1, "sha256": hashlib.sha256(output).hexdigest()}


def test_ten_predictors_add_no_threads(run_script):
    first, *later = json.loads(run_script(PROBES, "threads_after_each_predictor", LINE_READER).stdout)
    assert later == [first] * 10
