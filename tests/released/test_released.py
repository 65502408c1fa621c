"""What the first release stored, or was compiled against, still works. Never make the files here again."""

import json
import os
import pickle
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from cases import MODELS, load_case
from oarlock.runtime.cli import main
from processes import run_python

HERE = Path(__file__).parent
MODEL = MODELS / "fluid_ops/layer_norm"


@pytest.mark.parametrize("source", ["bytes", "path"])
def test_a_pickled_predictor_runs(source, monkeypatch):
    """The path is relative, so that it holds in any checkout."""
    monkeypatch.chdir(MODELS)
    inputs, expected = load_case(MODEL / "case0.npz")
    predictor = pickle.loads((HERE / f"of_{source}.pickle").read_bytes())
    np.testing.assert_allclose(predictor.run(inputs)[0], expected[0], atol=1e-4)


def test_an_extension_built_on_its_header_runs(tmp_path):
    flags = ["-shared", "-fPIC", "-I", sysconfig.get_path("include")]
    subprocess.run(["cc", *flags, HERE / "extension.c", "-o", tmp_path / "extension.so"], check=True)
    printed = run_python("-c", "import extension; print(extension.sum_of_multiples(3))", cwd=tmp_path).stdout
    assert int(printed) == 3 * sum(range(10_000))


def test_an_output_folder_is_known_to_be_done(tmp_path, monkeypatch, capsys):
    """An output is stamped with the paths and times of its sources, which were in /tmp/run and dated 1970."""
    shutil.copytree(HERE / "run", tmp_path, dirs_exist_ok=True)
    shutil.copytree(MODEL, tmp_path / "model")
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("oarlock.runtime.cli.run.results.os", MovedFolder(tmp_path, "/tmp/run"))

    def skipped():
        assert main(["run", "model", "inputs", "--output", "outputs", "--json"]) == 0
        return json.loads(capsys.readouterr().out)["skipped"]

    assert skipped() == 1
    os.utime("inputs/a.npy", (1, 1))
    assert skipped() == 0


class MovedFolder:
    """Stands for `os`, but tells the real paths of one folder's files as if they lay in another."""

    def __init__(self, folder, told):
        self.path, self.folder, self.told = self, os.path.realpath(folder), told

    def realpath(self, path):
        return os.path.realpath(path).replace(self.folder, self.told)

    def __getattr__(self, name):
        return getattr(os, name)
