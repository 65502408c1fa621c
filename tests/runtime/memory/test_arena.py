"""The arena, the admission of large runs and the count of free memory, without Python."""

import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize("part", ["arena", "admission", "memory_limit"])
def test_part(request, tmp_path, part):
    source, program = Path(__file__).with_name(f"{part}_check.c"), tmp_path / "check"
    options = ["-std=gnu11", "-pthread", "-I", request.config.rootpath / "runtime" / "memory"]
    subprocess.run(["cc", *options, source, "-o", program], check=True)
    subprocess.run([program], check=True, timeout=30, cwd=tmp_path)
