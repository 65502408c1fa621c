"""One thread forks while another is in the process's first load."""

import subprocess
import sys

import pytest

from builders.dialects import DIALECTS
from cases import MODELS

PROGRAM = """
import os, signal, sys, threading, time
from oarlock.runtime import Predictor

class Lingering:
    def find_spec(self, name, *_):
        if name.startswith(sys.argv[2]) and not importing.is_set():
            importing.set()
            time.sleep(0.2)

importing = threading.Event()
sys.meta_path.insert(0, Lingering())
threading.Thread(target=Predictor, args=[sys.argv[1]]).start()
assert importing.wait(20)
if not os.fork():
    signal.alarm(20)
    Predictor(sys.argv[1])
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.parametrize("module", ["formats.schema", "lower.emit"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_child_can_load(tmp_path, dialect, module):
    model, path = dialect(), tmp_path / "model"
    path.write_bytes(model.finish(model.mul(model.input(2), model.fill(2))))
    subprocess.run([sys.executable, "-c", PROGRAM, path, f"oarlock.runtime.{module}"], check=True, timeout=60)


LATE = """
import importlib.util, os, signal, sys, threading
from contextlib import suppress
import oarlock.runtime
from oarlock.runtime import late_imports

class Lingering:
    def find_spec(self, name, *_):
        if name == sys.argv[2]:
            return importlib.util.spec_from_loader(name, self) if not importing.is_set() else None

    def create_module(self, spec):
        importing.set()
        forked.wait(float(sys.argv[3]))
        raise ImportError

    exec_module = None

def load():
    with suppress(ValueError, ImportError):
        eval(sys.argv[1])

os.environ.update(HF_HUB_OFFLINE="1")
late_imports._PATIENCE = late_imports._CALL_PATIENCE = 0.5
importing, forked = threading.Event(), threading.Event()
sys.meta_path.insert(0, Lingering())
threading.Thread(target=load).start()
assert importing.wait(30)
if not os.fork():
    signal.alarm(30)
    load()
    os._exit(0)
forked.set()
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.parametrize("seconds", ["0.1", "30"], ids=["brief", "longer than the fork waits"])
@pytest.mark.parametrize(
    ("call", "module"),
    [
        ("oarlock.runtime.Predictor", "oarlock.runtime.graph.feeds"),
        ("oarlock.runtime.Predictor('hf://crew/boat')", "huggingface_hub.file_download"),
        (f"oarlock.runtime.Predictor({str(MODELS / 'fluid_ops/gather')!r}, device='cuda')", "cupy"),
    ],
    ids=["runtime", "hub", "cuda"],
)
def test_the_child_never_waits_for_a_late_import(call, module, seconds):
    subprocess.run([sys.executable, "-c", LATE, call, module, seconds], check=True, timeout=90)
