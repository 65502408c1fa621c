"""The arena, without Python."""

import subprocess
from pathlib import Path


def test_arena(request, tmp_path):
    source, program = Path(__file__).with_name("arena_check.c"), tmp_path / "arena_check"
    subprocess.run(["cc", "-std=gnu11", "-I", request.config.rootpath / "runtime", source, "-o", program], check=True)
    subprocess.run([program], check=True)
