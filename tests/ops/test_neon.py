"""The NEON microkernels, cross-compiled and emulated, against the baseline ones."""

import platform
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
# Barely optimised, since the unrolled tiles are slow to compile at -O3.
FLAGS = ["-std=gnu11", "-Og", "-ffp-contract=off", "-fno-math-errno", "-Werror=implicit"]


@pytest.mark.skipif(platform.machine() == "aarch64", reason="the other tests run NEON natively")
def test_neon_matches_the_baseline(request, tmp_path):
    if not (shutil.which(COMPILER) and shutil.which(EMULATOR)):
        pytest.skip(f"needs the cross tools {COMPILER} and {EMULATOR}")
    ops = request.config.rootpath / "ops"

    def compile_for(isa):
        (tmp_path / isa).mkdir()
        command = [COMPILER, *FLAGS, f"-DISA={isa}", f"-DISA_{isa.upper()}", "-c", *ops.glob("simd/*.c")]
        subprocess.run(command, cwd=tmp_path / isa, check=True)

    with ThreadPoolExecutor() as compilers:
        list(compilers.map(compile_for, ["neon", "baseline"]))
    program, sources = tmp_path / "neon_check", [Path(__file__).with_name("neon_check.c"), *tmp_path.glob("*/*.o")]
    subprocess.run([COMPILER, *FLAGS, "-static", "-I", ops, *sources, "-lm", "-o", program], check=True)
    checked = subprocess.run([EMULATOR, program], stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    entries = re.findall(r"\bX\((\w+)\)", (ops / "simd" / "internal.h").read_text())
    assert sorted(checked) == sorted([*entries, "multipliers", "integer_multipliers", "blocked_multipliers"])
