"""One thread forks while another is in the process's first load."""

import subprocess
import sys

import pytest

from limits.dialects import DIALECTS

PROGRAM = """
import gc, os, signal, sys, threading, time
from oarlock.runtime import Predictor

class Lingering:
    def find_spec(self, name, *_):
        if name.startswith(sys.argv[2]) and not importing.is_set():
            importing.set()
            time.sleep(0.2)

importing, usual = threading.Event(), gc.get_threshold()
sys.meta_path.insert(0, Lingering())
threading.Thread(target=Predictor, args=[sys.argv[1]]).start()
assert importing.wait(20)
if not os.fork():
    signal.alarm(20)
    Predictor(sys.argv[1])
    os._exit(gc.get_threshold() != usual)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.parametrize("module", ["formats.schema", "lower.emit"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_child_can_load_and_has_the_usual_collector(tmp_path, dialect, module):
    model, path = dialect(), tmp_path / "model"
    path.write_bytes(model.finish(model.mul(model.input(2), model.fill(2))))
    subprocess.run([sys.executable, "-c", PROGRAM, path, f"oarlock.runtime.{module}"], check=True, timeout=60)
