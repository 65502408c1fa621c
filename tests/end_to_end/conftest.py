"""The models that the end-to-end tests share, and a way to run a script as a user would."""


import pytest

import ppocr_models
from oarlock.runtime import Predictor
from processes import run_python


@pytest.fixture(scope="session")
def ppocr():
    """The Paddle folder of "det", "cls" and "rec"."""
    if ppocr_models.missing():
        pytest.skip("the PP-OCR models are not in .models/: run benchmarks/models/ppocr_models.py")
    return ppocr_models.PADDLE


@pytest.fixture(scope="module")
def predictors(ppocr):
    return {model: Predictor(folder) for model, folder in ppocr.items()}


@pytest.fixture
def run_script(request, tmp_path):
    """Runs a script of the checkout from another folder, and checks its exit status."""

    def run(script, *arguments, **options):
        done = run_python(request.config.rootpath / script, *arguments, cwd=tmp_path, **options)
        assert "Traceback" not in done.stderr
        return done

    return run
