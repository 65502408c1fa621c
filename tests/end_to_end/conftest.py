"""The models that the end-to-end tests share, and a way to run a script as a user would."""

import os
import subprocess
import sys

import pytest

import ppocr_models
from oarlock.runtime import Predictor


@pytest.fixture(scope="session")
def ppocr():
    """The Paddle folder of "det", "cls" and "rec"."""
    if ppocr_models.missing():
        pytest.skip("the PP-OCR models are not in .models/: run benchmarks/ppocr_models.py")
    return ppocr_models.PADDLE


@pytest.fixture(scope="module")
def predictors(ppocr):
    return {model: Predictor(folder) for model, folder in ppocr.items()}


@pytest.fixture
def run_script(request, tmp_path):
    """Runs a script of the checkout from another folder, and checks its exit status."""

    def run(script, *arguments, status=0, **environment):
        command = [sys.executable, request.config.rootpath / script, *map(str, arguments)]
        environment = {**os.environ, "COLUMNS": "200", "PYTHONUTF8": "1", **environment}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
