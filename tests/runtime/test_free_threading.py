"""The runtime needs no GIL: it leaves a free-threaded Python's off, and threads may do anything for the first time."""

import sysconfig
from pathlib import Path

import pytest

from cases import LINE_READER, MODELS
from oarlock import ops, runtime
from processes import run_python

ALL_AT_ONCE = """
import pickle, sys, threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

folders = [Path(folder) for folder in sys.argv[1:]] * 3
together = threading.Barrier(len(folders), timeout=100)

def serve(number, folder):
    together.wait()
    from oarlock.runtime import Predictor, custom_op
    from cases import assert_same_outputs, load_case
    custom_op(f"unused_{number}")(abs)
    inputs, expected = load_case(folder / "case0.npz")
    predictor = Predictor(folder)
    for each in (predictor, predictor.clone(), pickle.loads(pickle.dumps(predictor))):
        assert_same_outputs(each.run(inputs), expected)
        assert_same_outputs(each.submit(inputs).result(), expected)

with ThreadPoolExecutor(len(folders)) as threads:
    list(threads.map(serve, range(len(folders)), folders))
"""


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python")
def test_no_import_turns_the_gil_on(tmp_path):
    extensions = [
        ".".join([package.__name__, *path.relative_to(folder).parent.parts, path.name.partition(".")[0]])
        for package in (ops, runtime)
        for folder in [Path(package.__file__).parent]
        for path in folder.rglob(f"*{sysconfig.get_config_var('EXT_SUFFIX')}")
    ]
    assert "oarlock.runtime.cpu._executor" in extensions
    program = f"""
import sys, {", ".join(extensions)}
import oarlock.runtime.cli, oarlock.runtime.compat.inference, oarlock.runtime.compat.onnxruntime
oarlock.runtime.Predictor({str(LINE_READER)!r})
print(sys._is_gil_enabled())
"""
    assert run_python("-c", program, cwd=tmp_path).stdout == "False\n"


def test_threads_may_import_load_and_run_all_at_once(tmp_path):
    folders = [min(MODELS.glob(f"{family}/*/case0.npz")).parent for family in ("fluid", "paddle2", "paddle3")]
    run_python("-c", ALL_AT_ONCE, LINE_READER, *folders, cwd=tmp_path, path=[MODELS.parent])
