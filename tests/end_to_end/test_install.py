"""Installed into a bare environment, with its source deleted, the package runs a model from Python and from C."""

import json
import os
import shutil
import subprocess
import sys
import venv

import pytest

from capi.c_programs import build, execute, write_case
from demo import MODEL as LINE_READER

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]

USE = """
import os, pathlib, sys
import numpy as np
import oarlock.runtime
import oarlock.threadpool

assert pathlib.Path(oarlock.runtime.__file__).is_relative_to(sys.prefix), oarlock.runtime.__file__
assert {"oarlock.h", "oarlock_api.pxd"} <= set(os.listdir(oarlock.threadpool.get_include()))
case = np.load(pathlib.Path(sys.argv[1], "case0.npz"))
[output] = oarlock.runtime.Predictor(sys.argv[1]).run([case["in/image"]])
np.testing.assert_allclose(output, case["out/0"], rtol=1e-4, atol=1e-4)
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(request, tmp_path):
    """A copy of the working tree, so that uncommitted work is tested too."""
    probe = [sys.executable, "-m", "pip", "download", "--no-deps", "--retries=1", "--dest", tmp_path, "setuptools"]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("an isolated build needs a package index")
    built = "build", "dist", "*.egg-info", "*.so", "interpreter.txt"
    leftovers = shutil.ignore_patterns(".git", ".*venv", ".models", ".*_cache", *built)
    return shutil.copytree(request.config.rootpath, tmp_path / "source", ignore=leftovers)


def install_and_use(requirement, source):
    home = source.parent
    venv.create(home / "venv", with_pip=True, symlinks=True)
    python = home / "venv/bin/python"
    run(python, "-m", "pip", "install", requirement, cwd=home)
    shutil.rmtree(source)
    run(python, "-c", USE, LINE_READER, cwd=home)

    flags = json.loads(run(home / "venv/bin/oarlock", "c-flags", "--json", cwd=home))
    assert flags["cflags"][0].startswith(f"-I{home}")
    program = build("original.c", home, oarlock_flags=flags["cflags"] + flags["libs"])
    execute(program, *write_case(home, "fluid/mobilenet_ssd"))


def test_from_a_wheel_built_from_the_sdist(source, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", "dist", source, cwd=tmp_path)  # the sdist, then a wheel from it
    [wheel] = tmp_path.glob("dist/*.whl")
    install_and_use(wheel, source)


def test_from_a_git_url(source):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", *settings, "commit", "-m", "Snapshot", cwd=source)
    install_and_use(f"git+{source.as_uri()}", source)
