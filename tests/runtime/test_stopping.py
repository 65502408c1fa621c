"""A loop that never ends can be stopped, and the predictor works afterwards."""

import os
import signal
import threading
import time

import numpy as np
import pytest

from cases import MODELS, assert_same_outputs, load_case
from oarlock.runtime import Predictor

pytestmark = pytest.mark.timeout(30)
FOLDER = MODELS / "paddle2" / "while_if"


@pytest.fixture
def endless():
    predictor, (inputs, expected) = Predictor(FOLDER), load_case(FOLDER / "case0.npz")
    yield predictor, inputs | {"steps": np.full_like(inputs["steps"], 2**62)}
    assert_same_outputs(predictor.run(inputs, timeout=20), expected)


def test_a_timeout_stops_a_run_no_sooner_than_asked(endless):
    predictor, inputs = endless
    start = time.monotonic()
    with pytest.raises(TimeoutError, match="timeout"):
        predictor.run(inputs, timeout=0.1)
    assert time.monotonic() - start >= 0.1


def test_submitted_runs_time_out_however_many_there_are(endless):
    predictor, inputs = endless
    for future in [predictor.submit(inputs, timeout=0.1) for _ in range(20)]:
        assert isinstance(future.exception(), TimeoutError)


def test_ctrl_c_stops_a_run(endless):
    predictor, inputs = endless
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            predictor.run(inputs, timeout=20)
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("timeout", [-1, float("nan")])
def test_a_senseless_timeout_is_refused(endless, timeout):
    predictor, inputs = endless
    with pytest.raises(ValueError, match="timeout is"):
        predictor.run(inputs, timeout=timeout)
