import pytest

from builders.programs import Builder
from oarlock.runtime.cli import main


@pytest.fixture
def oarlock(capsys):
    """Runs the command, and checks its status and that each error is one line."""

    def call(*arguments, status=0, errors=1):
        try:
            assert main([*map(str, arguments)]) == status
        except SystemExit as end:
            assert end.code == status
        printed = capsys.readouterr()
        assert len(printed.err.splitlines()) == (errors if status else 0), printed.err
        return printed

    return call


@pytest.fixture
def doubler(tmp_path):
    """Saves a Paddle model whose output y is twice its input x."""

    def save(shape=(-1, 3), lod_level=0, factor=2.0):
        (folder := tmp_path / "model").mkdir(exist_ok=True)
        builder = Builder().feed("x", list(shape), lod_level=lod_level)
        builder.op("scale", {"X": "x"}, {"Out": "y"}, scale=factor, bias=0.0, bias_after_scale=True).fetch("y")
        builder.save(folder)
        return folder

    return save
