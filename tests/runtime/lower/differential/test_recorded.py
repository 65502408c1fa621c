"""A sample of generate.py's models: one or two of every recipe."""

import tarfile

import pytest

from cases import MODELS
from tests.runtime.lower.differential.check import faults


@pytest.mark.parametrize("path", sorted((MODELS / "differential").glob("*.tar.xz")), ids=lambda path: path.name)
def test_recorded_models(path, tmp_path):
    with tarfile.open(path) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    found = {folder.name: list(faults(folder)) for folder in tmp_path.iterdir()}
    assert found
    assert {name: listed for name, listed in found.items() if listed} == {}
