"""Ctrl-C ends a command whatever its threads are doing."""

import signal
import subprocess
import sys

import numpy as np
import pytest

PROGRAM = """
import os, sys, threading
from oarlock.runtime import Predictor
from oarlock.runtime.cli import main

def stall(*_):
    os.write(1, b"stalled\\n")
    threading.Event().wait()

run = Predictor.run
if sys.argv.pop(1) == "write":
    os.fsync = stall
else:
    Predictor.run = lambda *given: (run if threading.current_thread() is threading.main_thread() else stall)(*given)
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("stage", "command"),
    [("run", "run model a.npy -o out"), ("write", "run model a.npy -o out"), ("run", "bench model --trace out/a.json")],
)
def test_it_ends_quietly_and_leaves_no_part_of_a_result(doubler, tmp_path, stage, command):
    doubler()
    np.save(tmp_path / "a.npy", np.ones((1, 3)))
    (tmp_path / "out").mkdir()
    arguments = [sys.executable, "-c", PROGRAM, stage, *command.split()]
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        try:
            assert run.stdout.readline() == b"stalled\n"
            run.send_signal(signal.SIGINT)
            assert (run.communicate(timeout=30), run.returncode) == ((b"", b""), 130)
        finally:
            run.kill()
    assert not list((tmp_path / "out").iterdir())
