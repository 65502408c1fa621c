"""A slice of the soak passes, and each of its checks can fail."""

import contextlib
import mmap
import os
import random
import re
import threading
from pathlib import Path

import pytest

from processes import run_python
from soak.growth import GAUGES, HEAP, RSS, growth, read_gauges
from soak.work import KINDS

HERE = Path(__file__).parent
CALLS = [20_000 * number for number in range(1, 31)]  # 30 minutes, at a few hundred calls a second


def soak(*options, status):
    return run_python(HERE, "--no-ppocr", *options, cwd=HERE, status=status).stdout


def test_a_slice_passes():
    summary = soak("--minutes=0.12", status=0)
    assert "50 threads" in summary and summary.endswith("Passed.\n")
    assert [work.__name__ for work in KINDS if not re.search(rf"^ +{work.__name__} +[1-9]", summary, re.M)] == []


@pytest.mark.parametrize(
    ("fault", "complaints"),
    [
        ("wrong-answer", ["wrong answer from"]),
        ("wrong-answer-in-child", ["a forked child ended with status 1"]),
        ("lost-task", ["lost task or hang"]),
        ("repeated-task", [r"tasks \[0, 0"]),
        ("large-leak", ["not flat: Python blocks", *["not flat: malloc"] * (HEAP in GAUGES)]),
    ],
)
def test_an_injected_fault_fails_it(fault, complaints):
    patience = ["--patience=1"] * (fault == "lost-task")
    summary = soak("--minutes=0.001", "--threads=4", f"--inject={fault}", *patience, status=1)
    assert all(re.search(complaint, summary) for complaint in complaints), summary


def noisy_rss(seed, leaked):
    """A steep warm-up, then noise, and three wild readings."""
    rng = random.Random(seed)
    readings = [300 - 200 / 2**number + rng.gauss(0, 3) + leaked * calls / 1e6 for number, calls in enumerate(CALLS)]
    for number in rng.sample(range(len(CALLS)), 3):
        readings[number] += 150
    return readings


def test_noise_and_warm_up_are_flat_and_a_hundred_bytes_a_call_are_not():
    for seed in range(100):
        assert growth(CALLS, noisy_rss(seed, 0)) < RSS.allowed < growth(CALLS, noisy_rss(seed, 100))


def test_the_gauges_that_a_slice_does_not_judge_or_move_see_their_leaks():
    """Each leak is far past its allowance, since what earlier tests left may be going away meanwhile."""
    before, stop = read_gauges(), threading.Event()
    with contextlib.ExitStack() as leaks:
        leaks.callback(stop.set)
        pages = leaks.enter_context(mmap.mmap(-1, 1 << 27, mmap.MAP_PRIVATE))
        pages[:: mmap.PAGESIZE] = bytes(len(pages) // mmap.PAGESIZE)
        for _ in range(300):
            threading.Thread(target=stop.wait).start()
            leaks.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        risen = {gauge.name for gauge, value in read_gauges().items() if value - before[gauge] > gauge.allowed}
    assert risen >= {RSS.name, "threads", "open files"}
